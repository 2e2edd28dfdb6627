"""What is written, where it goes, and what happens when nodes are slow, full or gone."""

import select
import signal
import time
from pathlib import Path

import pytest
from harness import MIB, await_pause, paging, status_bytes, wait_until

# What a process may use beyond its budget.
ALLOWANCE = 32 * MIB


def resident(node):
    return status_bytes(node.pid, "RssAnon")


def test_unchanged_pages_are_written_once(far):
    run = far.run(paging("new:64M fill scan scan scan"), local="16M")
    assert run.stats["fetched_bytes"] >= 3 * 48 * MIB
    assert 48 * MIB <= run.stats["written_bytes"] <= 65 * MIB


def test_changed_pages_are_written_again(far):
    run = far.run(paging("new:64M fill scan fill scan"), local="16M")
    assert run.stats["written_bytes"] >= 2 * 48 * MIB


def test_zero_pages_are_never_written(far):
    run = far.run(paging("new:64M zero scan"), local="16M")
    assert run.stats["evicted_bytes"] >= 48 * MIB
    assert run.stats["written_bytes"] <= MIB


def test_zero_pages_that_left_come_back_in_runs(far):
    run = far.run(paging("new:64M zero scan"), local="16M")
    assert run.stats["evicted_bytes"] >= 96 * MIB
    assert run.stats["faults"] < 1000


def test_new_memory_that_is_touched_in_no_order_is_filled_in_runs(far):
    run = far.run(paging("new:48M fill new:16M random:40000 back scan"), local="32M")
    run.assert_paged()
    assert run.stats["faults"] < 16 * MIB / 4096 / 4


def test_freed_pages_are_never_written(far):
    # Each block fits in the budget, and any two do not. Growing sizes keep them from being reused.
    sizes = [f"new:{size}M fill" for size in range(40, 50, 2)]
    assert far.run(paging(" ".join(sizes)), local="64M").stats["written_bytes"] >= 128 * MIB
    assert far.run(paging(" free ".join(sizes)), local="64M").stats["written_bytes"] <= MIB


@pytest.mark.parametrize("ending", ["exit", "kill", "abort", "exec"])
def test_slots_are_freed_however_a_process_ends(far, ending):
    # The node has room for one of these processes, and not for two.
    fard = far.fard([far.node(capacity="160M")])
    shim = far.shim(fard, local="16M")
    last_step = ending if ending in ("abort", "exec") else ""
    first = far.start(paging(f"new:128M fill pause {last_step}"), env=shim)
    await_pause(first)
    assert status_bytes(first.pid, "VmRSS") <= 16 * MIB + ALLOWANCE
    if ending == "kill":
        first.kill()
    elif ending == "exec":
        print(file=first.stdin, flush=True)
        wait_until(lambda: Path(f"/proc/{first.pid}/comm").read_text() == "cat\n", "it has exec'd")
    if ending != "exec":
        far.finish(first, input="\n", check=ending == "exit")

    second = far.plain(paging("new:128M fill scan peak"), env=shim)
    assert int(second.stdout) <= 16 * MIB + ALLOWANCE


def test_pages_spread_over_all_nodes(far):
    nodes = [far.node() for _ in range(3)]
    before = [resident(node) for node in nodes]
    flags = ["--replicas=1", *(f"--memnode={node.address}" for node in nodes)]
    job = far.start(far.command_line(paging("new:208M fill scan pause"), "16M", flags=flags))
    await_pause(job)
    for node, earlier in zip(nodes, before, strict=True):
        assert 32 * MIB <= resident(node) - earlier <= 112 * MIB

    assert "trial" not in far.finish(job, input="\n").stderr
    for node, earlier in zip(nodes, before, strict=True):
        assert resident(node) - earlier < 16 * MIB, "the private fard kept its leases"


def test_one_daemon_serves_many_processes_at_once(far):
    fard = far.fard()
    command = paging("new:64M fill:2 random:500 scan peak")
    jobs = [far.start(command, env=far.shim(fard, local="8M")) for _ in range(6)]
    for job in jobs:
        assert int(far.finish(job).stdout) <= 8 * MIB + ALLOWANCE


def test_the_budget_holds_when_eight_writers_outrun_a_slow_node(far):
    node = far.node()
    command = paging("new:192M fill:8 pause scan peak")
    fard = far.fard([node])
    node.process.send_signal(signal.SIGSTOP)
    job = far.start(command, env=far.shim(fard, local="16M"))
    wait_until(lambda: resident(job) >= 8 * MIB, "the writers have begun")
    assert not select.select([job.stdout], [], [], 0.3)[0], "nothing held the writers back"
    for _ in range(10):
        time.sleep(0.1)
        node.process.send_signal(signal.SIGCONT)
        time.sleep(0.002)
        node.process.send_signal(signal.SIGSTOP)
    assert status_bytes(fard.pid, "VmHWM") < 128 * MIB
    node.process.send_signal(signal.SIGCONT)
    await_pause(job)
    assert int(far.finish(job, input="\n").stdout) <= 16 * MIB + ALLOWANCE


def test_pages_stay_local_when_the_nodes_are_full_and_the_log_says_so(far):
    fard = far.fard([far.node(capacity="32M")])
    run = far.run(paging("new:128M fill scan fill scan peak"), local="16M", fard=fard)
    run.assert_paged(16 * MIB)
    assert int(run.stdout) >= 80 * MIB
    assert run.stats["lost_pages"] == 0
    assert "full" in fard.log()


def test_a_page_that_cannot_be_fetched_raises_sigbus(far):
    node = far.node()
    fard = far.fard([node], flags=["--outage-limit", "1"])
    job = far.start(paging("new:96M fill pause scan"), env=far.shim(fard, local="16M"))
    await_pause(job)
    assert resident(node) >= 48 * MIB
    node.kill()
    assert far.finish(job, input="\n", check=False).returncode == -signal.SIGBUS
    assert node.address in fard.log()
    assert "SIGBUS" in fard.log()


def test_a_node_that_comes_back_empty_gives_sigbus_and_not_zeros(far):
    node = far.node()
    fard = far.fard([node], flags=["--outage-limit", "5"])
    job = far.start(paging("new:96M fill pause scan"), env=far.shim(fard, local="16M"))
    await_pause(job)
    node.kill()
    far.node(listen=node.address)
    assert far.finish(job, input="\n", check=False).returncode == -signal.SIGBUS


def test_a_node_given_sigterm_is_drained_while_a_program_runs(far):
    leaving, staying = far.node(), far.node()
    shim = far.shim(far.fard([leaving, staying], ["--replicas=1"]), local="16M")
    job = far.start(paging("new:96M fill pause scan"), env=shim)
    await_pause(job)
    assert resident(leaving) >= 24 * MIB
    leaving.process.terminate()
    far.finish(leaving.process)
    assert "are lost" not in leaving.log()
    far.finish(job, input="\n")


def test_idle_daemons_use_under_one_percent_of_a_core(far):
    def seconds_used(pid):
        tasks = Path(f"/proc/{pid}/task").iterdir()
        return sum(int((task / "schedstat").read_text().split()[0]) for task in tasks) / 1e9

    node = far.node()
    fard = far.fard([node])
    job = far.start(paging("new:64M fill scan pause"), env=far.shim(fard, local="16M"))
    pids = {"program": await_pause(job), "fard": fard.pid, "node": node.pid}
    time.sleep(0.5)
    before = {name: seconds_used(pid) for name, pid in pids.items()}
    assert all(before.values())
    time.sleep(3)
    for name, pid in pids.items():
        assert seconds_used(pid) - before[name] < 0.03, name
