"""The daemons' threads: movers, and the priority that a busy host needs."""

import os
from pathlib import Path

import pytest
from harness import MIB, await_pause, program, wait_until

MISSES = [program("paging"), "new:64M", "fill", "pause", "random:100000000"]
WITHOUT_PRIORITY = ["setpriv", "--bounding-set=-sys_nice", "prlimit", "--rtprio=0"]


def threads(pid, name):
    """Those of a process and of its descendants."""
    for task in Path(f"/proc/{pid}/task").iterdir():
        if (task / "comm").read_text().strip() == name:
            yield int(task.name)
        for child in (task / "children").read_text().split():
            yield from threads(child, name)


def cpu_seconds(thread):
    return int(Path(f"/proc/{thread}/schedstat").read_text().split()[0]) / 1e9


def is_real_time(thread):
    return os.sched_getscheduler(thread) & ~os.SCHED_RESET_ON_FORK == os.SCHED_FIFO


@pytest.mark.parametrize("encryption", ["--encrypt", "--no-encrypt"])
def test_far_memory_agrees_with_the_model_when_movers_carry_it(far, encryption):
    fard = far.fard(flags=["--movers", 3, "--workers", 1, "--spin-us", 0, encryption])
    command = [program("torture"), "--seed", 4, "--threads", 8, "--seconds", 4]
    run = far.run(command, local="16M", fard=fard)
    assert "passed" in run.stdout
    run.assert_paged(at_least=16 * MIB)
    assert run.stats["lost_pages"] == 0
    movers = list(threads(fard.pid, "far-mover"))
    assert len(movers) == 3 and all(cpu_seconds(mover) > 0.002 for mover in movers)


def test_on_a_busy_host_the_daemons_of_far_run_take_priority_and_the_program_does_not(far):
    job = far.start(far.command_line(MISSES, local="16M"))
    await_pause(job)
    daemons = [next(threads(job.pid, name)) for name in ("far-worker", "far-tcp")]
    own = [*threads(job.pid, "paging"), *threads(job.pid, "far-evictor")]
    for core in os.sched_getaffinity(0):
        far.start(["taskset", "--cpu-list", core, "sh", "-c", "while :; do :; done"])
    print(file=job.stdin, flush=True)
    for thread in daemons:
        wait_until(lambda thread=thread: is_real_time(thread), "it has priority")
    assert len(own) == 2 and not any(map(is_real_time, own))


def test_daemons_that_may_not_take_priority_serve_all_the_same(far):
    fard = far.fard(flags=["--spin-us", 0], wrapper=WITHOUT_PRIORITY)
    run = far.run([program("paging"), "new:32M", "fill", "random:2000"], local="8M", fard=fard)
    run.assert_paged(at_least=16 * MIB)
    workers = list(threads(fard.pid, "far-worker"))
    assert workers and not any(map(is_real_time, workers))
