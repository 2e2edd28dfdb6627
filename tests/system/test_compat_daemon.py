"""What the daemon does and reports when programs fork, reserve, stop or keep pages local."""

import resource
import select
import signal
from functools import partial
from pathlib import Path

import pytest
from harness import MIB, program, read_line, status_bytes, stop, wait_until

COMPAT = program("compat")
BUDGET = "8M"
AT_ONCE = {"FAR_MIN_HEAP": 0}
SYS_MADVISE, SYS_CLONE, SYS_FORK = "28", "56", "57"


def run_case(far, case, **options):
    run = far.run([COMPAT, BUDGET, case], local=BUDGET, env=AT_ONCE, **options)
    assert run.stdout.endswith("passed\n"), run.stderr
    return run


def start_case(far, fard, case):
    return far.start([COMPAT, BUDGET, case], env=far.shim(fard, BUDGET, **AT_ONCE))


def start_paused(far, fard, case):
    process = start_case(far, fard, f"daemon/{case}")
    assert read_line(process.stdout) == "ready"
    return process


def test_a_fork_copies_no_remote_data(far):
    stats = run_case(far, "fork/eight_children_of_a_128_mib_heap").stats
    assert stats["processes"] == 9
    assert 128 * MIB <= stats["written_bytes"] < 2 * 128 * MIB
    assert stats["fetched_bytes"] < 128 * MIB


def test_tables_grow_with_memory_used_not_reserved(far):
    fard = far.fard()
    state = Path(fard.address).parent / "state"

    def footprint():
        files = sum(file.stat().st_blocks * 512 for file in state.rglob("*"))
        return files + status_bytes(fard.pid, "VmHWM")

    run_case(far, "fork/new_program", fard=fard)
    before = footprint()
    run_case(far, "mapping/tebibyte_reservation_is_committed_by_protect/libc", fard=fard)
    # One bit for each page of the reservation would be 32 MiB.
    assert footprint() - before < 24 * MIB


def test_exit_and_exec_give_remote_memory_back(far):
    # Each run leaves over 40 MiB remote, so the node fills up unless they are freed.
    fard = far.fard([far.node(capacity="160M")])
    for _ in range(5):
        run_case(far, "fork/exec_while_another_thread_faults", fard=fard)


@pytest.mark.parametrize("cause", ["shared", "file", "locked", "pinned", "read_only"])
def test_memory_that_stays_local_is_reported_by_cause(far, cause):
    stats = run_case(far, f"daemon/hold_{cause}").stats
    stays = stats["stays_local_bytes"]
    assert 20 * MIB <= stays.pop(cause) <= 32 * MIB
    assert max(stays.values()) < 8 * MIB
    assert any(cause.replace("_", "-") in warning for warning in stats["warnings"]), stats


def test_a_heap_that_can_leave_draws_no_warning(far):
    assert run_case(far, "fork/new_program").stats["warnings"] == []


@pytest.mark.parametrize("how", [signal.SIGSTOP, signal.SIGKILL], ids=["stopped", "killed"])
def test_a_job_that_halts_while_faulting_never_stalls_another(far, how):
    fard = far.fard(flags=["--workers", "1"])
    halted = start_paused(far, fard, "read_after_a_pause")

    def faults():
        return sum(map(int, Path(f"/proc/{halted.pid}/stat").read_text().split()[9:12:2]))

    before = faults()
    print(file=halted.stdin, flush=True)
    while faults() == before:
        pass
    halted.send_signal(how)
    run_case(far, "fork/children_share_the_budget_and_are_evicted", fard=fard)
    if how == signal.SIGSTOP:
        halted.send_signal(signal.SIGCONT)
        assert far.finish(halted).stdout == "passed\n"


def test_a_stopped_daemon_does_not_cut_an_mlock_short(far):
    """The evictor must not take the unread unmap for a remap that is stuck."""
    fard = far.fard()
    process = start_paused(far, fard, "lock_beside_an_unmap_after_a_pause")
    stop(fard.pid)
    try:
        print(file=process.stdin, flush=True)
        assert not select.select([process.stdout], [], [], 1.5)[0], "it did not wait"
    finally:
        fard.process.send_signal(signal.SIGCONT)
    assert far.finish(process).stdout == "passed\n"


@pytest.mark.parametrize("fork", ["libc_fork", "raw_fork"])
def test_a_child_does_not_inherit_pages_that_left_before_the_fork(far, fork):
    fard = far.fard()
    process = start_paused(far, fard, f"{fork}_overtakes_a_remap")

    def sleeps_in_fork():
        call = Path(f"/proc/{process.pid}/syscall").read_text().split()[0]
        # The shim rings the doorbell before it forks.
        return call in (SYS_MADVISE, SYS_CLONE, SYS_FORK)

    stop(fard.pid)
    try:
        print(file=process.stdin, flush=True)
        wait_until(sleeps_in_fork, "the fork waits for fard")
    finally:
        fard.process.send_signal(signal.SIGCONT)
    run = far.finish(process)
    assert run.stdout == "passed\n", run.stderr


def assert_waits_for_the_next_daemon(far, node, fard, process):
    fard.kill()
    print(file=process.stdin, flush=True)
    # A wrong byte would be reported at once.
    if select.select([process.stderr], [], [], 0.5)[0]:
        assert " found " not in read_line(process.stderr)
    assert not select.select([process.stdout], [], [], 0)[0], "it did not wait"
    far.fard([node], name="restarted")
    run = far.finish(process)
    assert run.stdout == "passed\n", run.stderr


@pytest.mark.parametrize("reader", ["read", "child_reads", "raw_child_reads"])
def test_remote_pages_never_read_as_zeros_once_the_daemon_is_gone(far, reader):
    node = far.node()
    fard = far.fard([node], name="restarted")
    process = start_paused(far, fard, f"{reader}_after_a_pause")
    assert_waits_for_the_next_daemon(far, node, fard, process)


def test_forks_still_wait_for_the_check_of_their_child_after_a_restart(far):
    node = far.node()
    fard = far.fard([node], name="restarted")
    process = start_case(far, fard, "fork/child_grows_over_a_hole_after_a_pause")
    assert read_line(process.stdout) == "ready"
    assert_waits_for_the_next_daemon(far, node, fard, process)


def test_a_raw_child_survives_a_daemon_that_had_outgrown_its_first_descriptor_limit(far):
    limit = 10
    node = far.node()
    fard = far.fard([node], name="restarted", wrapper=["prlimit", f"--nofile={limit}:"])
    process = start_paused(far, fard, "raw_child_reads_after_a_pause")
    in_use = {int(entry.name) for entry in Path(f"/proc/{fard.pid}/fd").iterdir()}
    assert in_use > set(range(limit))
    assert_waits_for_the_next_daemon(far, node, fard, process)


def test_a_program_that_loses_access_before_it_attaches_still_pages(far):
    fard = far.fard()
    Path(fard.address).chmod(0o600)
    command = [COMPAT, BUDGET, "libc/heap_grows_after_setuid"]
    run = far.plain(command, env=far.shim(fard, BUDGET, FAR_REQUIRE=1))
    assert (run.stdout, run.stderr) == ("passed\n", "")


def test_a_child_with_no_room_for_descriptors_says_so_and_goes_on(far):
    run = run_case(far, "fork/a_child_with_room_for_one_descriptor_goes_on")
    assert "leaves no room" in run.stderr


def test_a_daemon_in_another_pid_namespace_finds_the_advice_of_raw_children(far):
    apart = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc"]
    fard = far.fard(wrapper=apart)
    process = start_case(far, fard, "fork/advice_holds_in_the_child_of_a_raw_fork")
    assert far.finish(process).stdout == "passed\n"


def test_a_page_that_is_lost_raises_sigbus(far):
    node = far.node()
    process = start_paused(far, far.fard([node], ["--outage-limit", 1]), "read_after_a_pause")
    node.kill()
    assert far.finish(process, "\n", check=False).returncode == -signal.SIGBUS


def test_a_daemon_that_is_full_of_processes_can_be_restarted(far):
    node = far.node()
    start_fard = partial(far.fard, [node], name="full", wrapper=["prlimit", "--nofile=600:600"])
    fard = start_fard()
    env = far.shim(fard, BUDGET, FAR_JOB="echoes", FAR_REQUIRE=1, **AT_ONCE)
    attached = []
    while True:
        echo = far.start(["sh", "-c", 'echo attached; read -r line; echo "$line"'], env=env)
        if echo.stdout.readline() != "attached\n":
            break
        attached.append(echo)
    assert "short of descriptors" in far.finish(echo, check=False).stderr
    assert len(attached) > 40
    fard.kill()
    start_fard()
    for echo in attached:
        assert far.finish(echo, "alive\n").stdout == "alive\n"


def test_forks_do_not_hang_when_the_daemon_is_short_of_descriptors(far, monkeypatch):
    node = far.node()
    with monkeypatch.context() as patch:
        limit = partial(resource.setrlimit, resource.RLIMIT_NOFILE, (128, 128))
        patch.setattr(far, "start", partial(far.start, preexec_fn=limit))
        fard = far.fard([node])
    run = far.finish(start_case(far, fard, "daemon/forty_children_at_once"))
    assert run.stdout == "passed\n"
    assert "short of descriptors" in run.stderr
