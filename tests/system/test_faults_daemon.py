"""Programs outlive fard; where they cannot, they are stopped with a message."""

import json
import os
import select
import shutil
import signal
import time
from pathlib import Path

import pytest
from cluster import Cluster, Node, Rewriter, is_running, keeper_of
from control import fard_with_memory
from harness import MIB, await_pause, paging, program, read_line, status_bytes, stop, wait_until


@pytest.fixture
def cluster(far):
    return Cluster(far, [Node(far)])


def start_paused(cluster, **variables):
    """A program whose heap is mostly remote, and which checks it once it is given a line."""
    process = cluster.start(paging("new:32M fill pause scan"), **variables)
    assert status_bytes(await_pause(process), "RssAnon") < 16 * MIB
    return process


def start_orphan(cluster, kind):
    """The same in the `child` or `raw_child` of a process that has ended."""
    process = cluster.start([program("compat"), "8M", f"daemon/{kind}_reads_after_a_pause"])
    assert read_line(process.stdout) == "ready"
    return process


def resume(process):
    print(file=process.stdin, flush=True)


def assert_stopped(far, process, message):
    run = far.finish(process, check=False)
    assert run.returncode == -signal.SIGKILL
    assert message in run.stderr


@pytest.mark.parametrize(
    ("operations", "count", "how", "keeper_too"),
    [
        ("", "remote_pages", signal.SIGKILL, False),
        ("fork", "forks", signal.SIGKILL, False),
        ("remap", "remaps", signal.SIGKILL, False),
        ("remap", "remaps", signal.SIGKILL, True),
        ("fork remap", "forks", signal.SIGTERM, False),
    ],
    ids=["evictions", "forks", "remaps", "keeper-killed-too", "upgrade"],
)
def test_work_under_way_goes_on_under_the_next_daemon(cluster, operations, count, how, keeper_too):
    rewriter = Rewriter(cluster, operations)
    for _ in range(6):
        cluster.restart_fard(how, keeper_too)
        rewriter.advance(count)
    rewriter.finish()


def test_every_kind_of_memory_call_outlives_the_daemon(far, cluster):
    torture = [program("torture"), "--seconds", 3]
    process = far.start(far.command_line(torture, "16M", fard=cluster.fard))
    wait_until(lambda: any(job["remote_bytes"] for job in cluster.status()["jobs"]), "it pages")
    restarts = 0
    while process.poll() is None:
        cluster.restart_fard()
        restarts += 1
        time.sleep(0.15)
    assert "passed" in far.finish(process).stdout
    assert restarts > 1


@pytest.mark.parametrize("kind", ["child", "raw_child"])
def test_a_child_waits_for_the_next_daemon(far, cluster, kind):
    process = start_orphan(cluster, kind)
    cluster.restart_fard()
    cluster.end_fard()
    resume(process)
    cluster.start_fard()
    assert far.finish(process).stdout == "passed\n"


def test_a_signal_to_the_daemons_process_group_spares_its_keeper(far, cluster):
    process = start_orphan(cluster, "raw_child")
    os.killpg(cluster.fard.pid, signal.SIGKILL)
    cluster.restart_fard()
    assert far.finish(process, "\n").stdout == "passed\n"


def test_raw_children_outlive_the_daemon_and_its_keeper_again_and_again(far, cluster):
    process = cluster.start([program("compat"), "8M", "daemon/raw_family_reads_after_a_pause"])
    for _ in range(2):
        assert read_line(process.stdout) == "ready"
        cluster.end_fard(keeper_too=True)
        resume(process)
        assert select.select([process.stdout, process.stderr], [], [], 0.3)[0] == []
        cluster.start_fard()
    assert far.finish(process).stdout == "passed\n"


def test_a_fork_that_waits_outlives_the_daemon_and_its_keeper(far, cluster):
    process = cluster.start([program("compat"), "8M", "fork/child_grows_over_a_hole_after_a_pause"])
    assert read_line(process.stdout) == "ready"
    cluster.end_fard(keeper_too=True)
    resume(process)
    call = Path(f"/proc/{process.pid}/syscall")
    wait_until(lambda: call.read_text().startswith("56 "), "it waits in clone")
    cluster.start_fard()
    assert far.finish(process).stdout == "passed\n"


def test_without_io_uring_a_raw_child_that_outlives_its_parent_comes_home(far, cluster):
    process = start_orphan(cluster, "ringless_raw_child")
    wait_until(lambda: cluster.status()["jobs"][0]["remote_bytes"] == 0, "its pages are home")
    cluster.end_fard(keeper_too=True)
    assert far.finish(process, "\n").stdout == "passed\n"


def test_without_io_uring_or_room_such_a_child_is_stopped_and_reads_no_zeros(far):
    fard, _ = fard_with_memory(far, 10 * MIB)
    command = [program("compat"), "8M", "daemon/ringless_raw_child_reads_after_a_pause"]
    process = far.start(command, env=far.shim(fard, "8M", FAR_MIN_HEAP=0))
    assert read_line(process.stdout) == "ready"
    wait_until(lambda: "gets SIGBUS at its next far page" in fard.log(), "the log has the cause")
    os.kill(keeper_of(fard), signal.SIGKILL)
    fard.kill()
    run = far.finish(process, "\n")
    # Its parent has gone, so only its silence tells: it would report zeros, or that it had passed.
    assert (run.stdout, run.stderr) == ("", "")


def test_a_stopped_program_can_sleep_through_a_restart(far, cluster):
    process = start_paused(cluster)
    stop(process.pid)
    cluster.restart_fard(keeper_too=True)
    cluster.restart_fard()
    process.send_signal(signal.SIGCONT)
    far.finish(process, "\n")


def test_a_job_can_start_commands_while_the_daemon_is_away(far, cluster):
    process = start_paused(cluster, FAR_JOB="build")
    cluster.end_fard(signal.SIGTERM)
    command = cluster.start(paging("new:32M fill scan"), FAR_JOB="build")
    time.sleep(1.5)
    cluster.start_fard()
    far.finish(command)
    far.finish(process, "\n")


def test_a_jobs_figures_outlive_the_daemon(far, cluster, tmp_path):
    command = paging("new:32M fill pause")
    process = far.start(far.command_line(command, "8M", flags=["--stats", "s"], fard=cluster.fard))
    await_pause(process)
    cluster.restart_fard(signal.SIGTERM)
    far.finish(process, "\n")
    stats = json.loads((tmp_path / "s").read_text())
    assert stats["processes"] == 1
    assert stats["written_bytes"] >= 20 * MIB


def test_a_keeper_ends_with_its_last_program_or_when_it_is_relieved(cluster):
    process = start_paused(cluster)
    first = cluster.keeper()
    cluster.restart_fard()
    wait_until(lambda: not is_running(first), "the first keeper ends")
    second = cluster.keeper()
    cluster.end_fard()
    process.kill()
    wait_until(lambda: not is_running(second), "the second keeper ends")


def test_a_program_that_ends_while_the_daemon_is_away_gives_its_memory_back(cluster):
    process = start_paused(cluster)
    keeper = cluster.keeper()
    cluster.end_fard()
    wait_until((cluster.state / "keeper.sock").exists, "the keeper has taken over")
    process.kill()
    wait_until(lambda: not is_running(keeper), "the keeper ends")
    cluster.start_fard()
    wait_until(lambda: cluster.status()["jobs"] == [], "the job is forgotten")
    assert cluster.bytes_on(cluster.nodes[0]) == 0


def test_a_program_that_has_waited_for_too_long_is_stopped(far, cluster):
    process = start_paused(cluster, FAR_WAIT=1)
    started = time.monotonic()
    cluster.end_fard()
    assert_stopped(far, process, "out of reach for longer than FAR_WAIT")
    assert time.monotonic() - started >= 1


def test_a_second_daemon_on_the_same_state_is_refused(far, cluster):
    process = start_paused(cluster)
    assert "another fard is using" in cluster.refused_fard(cluster.fard.address + "2")
    far.finish(process, "\n")


DAMAGE = {
    "removed": lambda content: None,
    "emptied": lambda content: b"",
    "halved": lambda content: content[: len(content) // 2],
    "header only": lambda content: content[:64],
    "overwritten": lambda content: b"\xff" * 16 + content[16:],
}


@pytest.mark.parametrize("name", ["jobs", "processes", "regions", "pages", "slabs", "digests"])
def test_damaged_state_is_refused_and_programs_wait_for_it_to_be_restored(far, cluster, name):
    process = start_paused(cluster)
    cluster.end_fard()
    resume(process)
    file = cluster.state / "worker-0" / name
    sound = file.read_bytes()
    for what, damage in DAMAGE.items():
        file.unlink()
        if (content := damage(sound)) is not None:
            file.write_bytes(content)
        assert "is damaged" in cluster.refused_fard(), what
    file.write_bytes(sound)
    cluster.start_fard()
    far.finish(process)


def test_state_of_a_newer_format_is_refused(cluster):
    start_paused(cluster)
    cluster.end_fard(signal.SIGTERM)
    with (cluster.state / "worker-0" / "pages").open("r+b") as file:
        file.write((99).to_bytes(4, "little"))
    assert "has format 99" in cluster.refused_fard()


def test_a_program_whose_state_was_emptied_is_stopped(far, cluster):
    process = start_paused(cluster)
    cluster.end_fard()
    wait_until((cluster.state / "keeper.sock").exists, "the keeper has taken over")
    resume(process)
    shutil.rmtree(cluster.state)
    cluster.start_fard()
    assert_stopped(far, process, "fard has no record of this process")


def test_a_raw_child_whose_tables_were_removed_gets_sigbus(far, cluster):
    process = start_orphan(cluster, "raw_child")
    cluster.end_fard()
    shutil.rmtree(cluster.state / "worker-0")
    cluster.start_fard()
    run = far.finish(process, "\n")
    assert (run.stdout, run.stderr) == ("", "")
    assert "SIGBUS" in cluster.log()


def test_a_raw_child_reads_no_zeros_when_the_whole_state_directory_goes(cluster):
    process = start_orphan(cluster, "raw_child")
    cluster.end_fard()
    wait_until((cluster.state / "keeper.sock").exists, "the keeper has taken over")
    shutil.rmtree(cluster.state)
    resume(process)
    assert select.select([process.stdout, process.stderr], [], [], 1)[0] == []


def test_a_raw_child_that_has_lost_ancestors_daemon_and_keeper_reads_no_zeros(cluster):
    process = start_orphan(cluster, "raw_child")
    cluster.restart_fard(keeper_too=True)
    resume(process)
    assert select.select([process.stdout, process.stderr], [], [], 1)[0] == []
    assert "(compat): a child that has no evictor waits" in cluster.log()
