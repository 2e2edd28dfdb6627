"""Automatic budgets follow need."""

import os
import signal
import time

import pytest
from control import command, only_job, refusal, start_job, status
from harness import MIB, await_pause, paging, program, stop, wait_until


def budgets(far, fard):
    return {job["name"]: job["local_budget_bytes"] for job in status(far, fard)["jobs"]}


def test_the_budget_moves_from_an_idle_job_to_one_that_misses(far):
    fard = far.fard(flags=["--host-local=64M", "--workers=2"])
    idle = start_job(far, fard, "idle", "new:64M fill pause scan", local=None)
    busy = start_job(far, fard, "busy", "new:64M fill pause random:1G", local=None)
    # One miss on a page that has just left tips the shares by 2 MiB, and an idle host leaves them.
    wait_until(lambda: max(budgets(far, fard).values()) <= 42 * MIB, "they share the budget")
    print(file=busy.process.stdin, flush=True)
    wait_until(lambda: budgets(far, fard)["busy"] > 44 * MIB, "the busy job has the most")
    wait_until(lambda: idle.resident() < 28 * MIB, "the idle job has given way")
    assert budgets(far, fard)["idle"] >= 8 * MIB
    idle.finish()


def test_idle_pages_leave_with_no_pressure_and_come_back_on_demand(far):
    fard = far.fard(flags=["--idle-stall=5%"])
    job = start_job(far, fard, "job", "new:32M fill pause scan scan pause", local=None)
    wait_until(lambda: only_job(far, fard)["remote_bytes"] > 8 * MIB, "idle pages have left")
    job.go_to_next_pause()
    assert only_job(far, fard)["fetched_bytes"] > 4 * MIB
    job.finish()


def test_max_stall_shrinks_an_idle_job_and_gives_way_up_to_the_hosts_limit(far):
    fard = far.fard(flags=["--host-local=48M"])
    steps = "new:64M fill pause random:1G"
    job = start_job(far, fard, "job", steps, local=None, flags=["--max-stall=5"])
    other = start_job(far, fard, "other", "new:20M fill pause scan", local=None)
    wait_until(lambda: budgets(far, fard)["job"] < 12 * MIB, "the idle job has shrunk")
    wait_until(lambda: job.resident() < 24 * MIB, "its pages have left")
    assert budgets(far, fard)["other"] > 20 * MIB
    other.finish()
    print(file=job.process.stdin, flush=True)
    wait_until(lambda: job.resident() > 40 * MIB, "the job has grown")
    assert budgets(far, fard)["job"] <= 48 * MIB
    assert job.process.poll() is None


def test_with_max_stall_a_given_budget_is_only_the_start_and_a_restart_keeps_both(far):
    nodes = [far.node()]
    fard = far.fard(nodes, name="host")
    shim = far.shim(fard, "8M", FAR_MAX_STALL="0.5%")
    process = far.start(paging("pause new:48M fill random:1G"), env=shim | {"FAR_MIN_HEAP": 0})
    await_pause(process)
    assert only_job(far, fard)["local_budget_bytes"] == 8 * MIB
    fard.kill()
    fard = far.fard(nodes, name="host")
    print(file=process.stdin, flush=True)
    wait_until(lambda: only_job(far, fard)["local_bytes"] > 40 * MIB, "the job has grown")
    job = only_job(far, fard)
    assert (job["automatic_budget"], job["max_stall_percent"]) == (True, 0.5)
    assert job["fetched_bytes"] > 0


def test_far_set_takes_a_share_of_the_heap_auto_and_max_stall(far):
    fard = far.fard(flags=["--host-local=512M"])
    job = start_job(far, fard, "job", "new:64M fill pause scan", local="128M")
    command(far, fard, "set", "job", "--local=25%")
    assert 16 * MIB <= budgets(far, fard)["job"] < 17 * MIB
    wait_until(lambda: job.resident() < 24 * MIB, "pages have left")
    command(far, fard, "set", "job", "--local", "50 %")
    assert 32 * MIB <= budgets(far, fard)["job"] < 34 * MIB

    # Until its evictor has had a look at its cgroup, nothing says that more would fit.
    stop(job.pid)
    assert "by itself" in command(far, fard, "set", "job", "--local=Auto").stdout
    time.sleep(1.2)
    assert budgets(far, fard)["job"] < 34 * MIB
    os.kill(job.pid, signal.SIGCONT)
    wait_until(lambda: budgets(far, fard)["job"] > 256 * MIB, "it has the host's budget")
    assert "2.5% of its time" in command(far, fard, "set", "job", "--max-stall=2.5").stdout
    wait_until(lambda: budgets(far, fard)["job"] < 16 * MIB, "the idle job has shrunk")

    command(far, fard, "set", "job", "--local=20M")
    now = only_job(far, fard)
    assert (now["automatic_budget"], now["max_stall_percent"]) == (False, 0)
    assert "too small" in refusal(far, fard, "set", "job", "--local=0%")
    job.finish()


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        (["set", "job", "--local=101%"], "a share up to 100%, or auto"),
        (["set", "job", "--local=1G", "--max-stall=5"], "--local can only be auto"),
        (["set", "job", "--max-stall=51"], "not a percentage from 0 to 50"),
        (["run", "--max-stall=five", "--", "true"], "not a percentage from 0 to 50"),
    ],
)
def test_a_wrong_share_is_explained(far, words, complaint):
    run = far.plain([program("far"), *words], check=False)
    assert run.returncode == 2 and complaint in run.stderr
