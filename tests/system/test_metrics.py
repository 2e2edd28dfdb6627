"""Metrics, health endpoints and systemd's notifications, of both daemons."""

import contextlib
import ctypes
import json
import os
import re
import signal
import socket
import subprocess
from pathlib import Path

import pytest
from control import command, only_job
from harness import MIB, ROOT, await_pause, paging, program, wait_until
from scrape import METRICS, Scrape, endpoint, get

TWO_SECTIONS = '[[section]]\nname = "big"\nmatch = { min_size = "40M" }\nsize = "8M"\n'


def paused(far, command, env=None):
    process = far.start(command, env)
    await_pause(process)
    return process


def assert_promtool_accepts(scrape):
    subprocess.run(["promtool", "check", "metrics"], input=scrape.text, text=True, check=True)


def test_metrics_follow_the_conventions_and_the_manual_lists_exactly_them(far):
    node = far.node(flags=METRICS)
    fard = far.fard([node], METRICS)
    paused(far, paging("new:24M fill pause"), far.shim(fard, "8M"))
    served = {}
    for scrape in Scrape(fard), Scrape(node):
        assert_promtool_accepts(scrape)
        served |= scrape.types
    manual = (ROOT / "docs/metrics.md").read_text()
    assert dict(re.findall(r"^\| `(far_\w+)` \| (\w+) \|", manual, re.MULTILINE)) == served


def test_the_figures_are_those_of_the_job_and_totals_outlive_it(far):
    node = far.node("256M", METRICS)
    fard = far.fard([node], METRICS)
    steps = "new:24M fill random:500 new:48M fill scan scan pause"
    flags = ["--name", "work", "--stats", "stats.json"]
    run = paused(far, far.command_line(paging(steps), "16M", TWO_SECTIONS, flags, fard))
    now = Scrape(fard)

    def big(metric):
        return now.one(f"far_section_{metric}", name="work", section="big")

    assert now.one("far_job_budget_bytes", name="work") == 16 * MIB
    assert big("budget_bytes") == 8 * MIB >= big("local_bytes")
    assert big("local_bytes") + big("remote_bytes") == pytest.approx(48 * MIB, abs=2 * MIB)
    assert sum(now.all("far_section_remote_bytes")) == now.one("far_job_remote_bytes") > 50 * MIB
    # It was written once and then only read, and some of it may never have left.
    assert big("remote_bytes") <= big("written_bytes_total") <= 50 * MIB
    assert big("write_avoided_bytes_total") > 64 * MIB
    assert big("prefetched_bytes_total") >= big("prefetch_used_bytes_total") > 48 * MIB
    assert 0 < now.one("far_miss_seconds_sum") <= now.one("far_stall_seconds_total")

    at_node = Scrape(node)
    assert at_node.one("far_memnode_capacity_bytes") == 256 * MIB
    assert at_node.one("far_memnode_leased_bytes") == at_node.one("far_memnode_leases") * 16 * MIB
    assert at_node.one("far_memnode_read_bytes_total", transport="tcp") > 64 * MIB
    assert now.one("far_node_read_bytes_total", node=node.address) > 64 * MIB
    assert now.one("far_node_transport", node=node.address, transport="tcp") == 1
    assert now.one("far_node_transport", node=node.address, transport="rdma") == 0

    far.finish(run, "\n")
    stats = json.loads((far.directory / "stats.json").read_text())
    wait_until(lambda: Scrape(fard).one("far_jobs") == 0, "the job has closed")
    after = Scrape(fard)
    assert after.all("far_job_budget_bytes") == []
    assert after.one("far_faults_total") == stats["faults"]
    assert after.one("far_miss_seconds_count") == stats["remote_faults"] > 0


def test_counters_start_from_zero_with_each_daemon(far):
    node = far.node()
    fard = far.fard([node], METRICS, name="host")
    script = '"$0" new:24M fill pause scan; "$0" new:24M fill pause'
    run = paused(far, far.command_line(["sh", "-c", script, program("paging")], "8M", fard=fard))
    node.kill()
    far.node(listen=node.address)
    print(file=run.stdin, flush=True)
    await_pause(run)
    lost = Scrape(fard).one("far_lost_pages_total")
    assert lost > 0
    fard.process.terminate()
    fard.process.wait()

    fard = far.fard([node], METRICS, name="host")
    assert only_job(far, fard)["lost_pages"] == lost
    now = Scrape(fard)
    for kind in "lost_pages", "faults", "stall_seconds":
        assert now.one(f"far_{kind}_total") == 0
    assert now.one("far_job_lost_pages_total") == now.one("far_section_faults_total") == 0
    far.finish(run, "\n")
    wait_until(lambda: Scrape(fard).one("far_jobs") == 0, "the job has closed")
    assert Scrape(fard).one("far_lost_pages_total") == 0


def test_a_nameless_jobs_label_is_the_id_that_far_set_takes(far):
    fard = far.fard(flags=METRICS)
    paused(far, paging("pause"), far.shim(fard, FAR_MIN_HEAP=0))
    (labels,) = [labels for name, labels, _ in Scrape(fard).samples if name == "far_job_info"]
    command(far, fard, "set", labels["id"], "--local=48M")
    assert Scrape(fard).one("far_job_budget_bytes", id=labels["id"]) == 48 * MIB


def test_a_section_is_counted_whole_although_its_tables_are_read_in_slices(far):
    fard = far.fard(flags=METRICS)
    steps = paging("new:24M fill new:300M fill pause")
    paused(far, far.command_line(steps, "16M", TWO_SECTIONS, fard=fard))
    now = Scrape(fard)
    assert 288 * MIB <= now.one("far_section_remote_bytes", section="big") <= 301 * MIB
    assert 14 * MIB <= now.one("far_section_remote_bytes", section="default") <= 28 * MIB


def test_any_name_stays_one_label_and_the_number_of_jobs_shown_is_bounded(far):
    fard = far.fard(flags=METRICS)
    odd = ['a"} 1\nfar_forged{b="', "back\\slash", os.fsdecode(b"\xff"), os.fsdecode(b"\xfe"), "é"]
    for name in [*odd, None, None]:
        paused(far, paging("new:4M fill pause"), far.shim(fard, FAR_JOB=name, FAR_MIN_HEAP=0))
    for number in range(60):
        paused(far, paging("pause"), far.shim(fard, FAR_JOB=number, FAR_MIN_HEAP=0))
    now = Scrape(fard)
    assert_promtool_accepts(now)
    assert (now.one("far_jobs"), now.one("far_jobs_omitted")) == (67, 3)
    jobs = [labels for name, labels, _ in now.samples if name == "far_job_info"]
    assert len({tuple(labels.items()) for labels in jobs}) == 64
    assert {"é", r"\\xff", r"\\xfe", "paging"} <= {labels["name"] for labels in jobs}
    assert now.all("far_forged") == []


def test_a_lost_node_shows_and_fard_is_unready_only_with_none_left(far):
    nodes = [far.node(), far.node()]
    fard = far.fard(nodes, [*METRICS, "--replicas", "2"])
    paused(far, paging("new:32M fill pause"), far.shim(fard, "8M"))
    assert Scrape(fard).one("far_remote_bytes") > 16 * MIB
    nodes[0].kill()
    wait_until(lambda: Scrape(fard).one("far_pages_short_of_replicas") > 4096, "replicas are short")
    assert Scrape(fard).one("far_node_up", node=nodes[0].address) == 0
    assert get(endpoint(fard), "/readyz") == (200, "ok\n")
    nodes[1].kill()
    wait_until(lambda: get(endpoint(fard), "/readyz")[0] == 503, "fard is unready")
    assert nodes[1].address in get(endpoint(fard), "/readyz")[1]
    assert get(endpoint(fard), "/healthz")[0] == 200


def test_a_draining_node_is_healthy_but_not_ready(far):
    node = far.node(flags=METRICS)
    paused(far, paging("new:32M fill pause"), far.shim(far.fard([node]), "8M"))
    assert get(endpoint(node), "/readyz")[0] == 200
    node.process.terminate()
    wait_until(lambda: get(endpoint(node), "/readyz") == (503, "draining\n"), "it drains")
    assert get(endpoint(node), "/healthz")[0] == 200
    assert get(endpoint(node), "/etc/passwd")[0] == 404


def test_a_metrics_address_that_cannot_be_used_is_refused(far):
    node = far.node(flags=METRICS)
    command = [program("far-memnode"), "--listen", "127.0.0.1:0", "--capacity", "16M", "--metrics"]
    taken = far.plain([*command, endpoint(node)], check=False)
    assert (taken.returncode, endpoint(node) in taken.stderr) == (1, True)
    assert "HOST:PORT" in far.plain([*command, "9471"], check=False).stderr


@contextlib.contextmanager
def thread_stopped(daemon, name):
    """Holds one thread still, as a debugger would, while the others run."""
    seize, interrupt, detach, any_thread = 0x4206, 0x4207, 17, 0x40000000
    tasks = Path(f"/proc/{daemon.pid}/task").iterdir()
    thread = next(int(task.name) for task in tasks if (task / "comm").read_text() == name + "\n")
    libc = ctypes.CDLL(None)
    assert libc.ptrace(seize, thread, None, None) == libc.ptrace(interrupt, thread, None, None) == 0
    os.waitpid(thread, any_thread)
    try:
        yield
    finally:
        libc.ptrace(detach, thread, None, None)


def waiting_notices(manager):
    notices = []
    with contextlib.suppress(BlockingIOError):
        while True:
            notices.append(manager.recv(4096, socket.MSG_DONTWAIT))
    return notices


@pytest.mark.parametrize(("kind", "thread"), [("fard", "far-worker"), ("node", "far-tcp")])
def test_the_watchdog_is_fed_only_while_pages_can_be_served(far, monkeypatch, kind, thread):
    nodes = [far.node()]
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(f"\0far-test-{os.getpid()}")
        monkeypatch.setenv("NOTIFY_SOCKET", f"@far-test-{os.getpid()}")
        monkeypatch.setenv("WATCHDOG_USEC", "800000")
        daemon = far.fard(nodes, METRICS) if kind == "fard" else far.node(flags=METRICS)
        assert wait_until(lambda: waiting_notices(manager), "it is ready")[0] == b"READY=1"
        wait_until(lambda: b"WATCHDOG=1" in waiting_notices(manager), "it feeds the watchdog")

        with thread_stopped(daemon, thread):
            assert get(endpoint(daemon), "/healthz")[0] == 503
            waiting_notices(manager)
            assert (
                Scrape(daemon).one("far_healthy" if kind == "fard" else "far_memnode_healthy") == 0
            )
            assert waiting_notices(manager) == []
        wait_until(lambda: b"WATCHDOG=1" in waiting_notices(manager), "it feeds it again")
        assert get(endpoint(daemon), "/healthz")[0] == 200

        daemon.process.send_signal(signal.SIGTERM)
        wait_until(lambda: b"STOPPING=1" in waiting_notices(manager), "it says that it stops")
        assert daemon.process.wait() == 0


def test_jobs_without_a_budget_divide_the_hosts_by_demand_across_workers(far):
    fard = far.fard(flags=[*METRICS, "--workers", "2", "--host-local", "96M"])
    # Whatever limit this test itself runs under stays out of sight.
    hidden = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none /sys/fs/cgroup; "$@"', "-"]

    def start(name, size, local=None):
        shim = far.shim(fard, local, FAR_JOB=name, FAR_MIN_HEAP=0)
        words = [f"{key}={value}" for key, value in shim.items() if value is not None]
        return paused(far, [*hidden, "env", *words, *paging(f"new:{size} fill pause scan")])

    def settles(**wanted):
        def holds():
            now = Scrape(fard)
            return all(
                abs(now.one("far_job_budget_bytes", name=name) - size * MIB) < 2 * MIB
                and now.one("far_job_local_bytes", name=name) < (size + 2) * MIB
                for name, size in wanted.items()
            )

        wait_until(holds, f"the budgets are {wanted}")

    first = start("first", "128M")
    settles(first=96)
    second, own = start("second", "128M"), start("own", "16M", local="8M")
    settles(first=48, second=48, own=8)
    small = start("small", "3M")
    settles(first=38, second=38, small=20)
    for process in second, own, small:
        far.finish(process, "\n")
    settles(first=96)
    far.finish(first, "\n")
