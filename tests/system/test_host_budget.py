"""The host's budget follows need."""

from control import only_job, start_job, status
from harness import MIB, wait_until


def budgets(far, fard):
    return {job["name"]: job["local_budget_bytes"] for job in status(far, fard)["jobs"]}


def test_the_budget_moves_from_an_idle_job_to_one_that_misses(far):
    fard = far.fard(flags=["--host-local=64M", "--workers=2"])
    idle = start_job(far, fard, "idle", "new:64M fill pause scan", local=None)
    busy = start_job(far, fard, "busy", "new:64M fill pause random:1G", local=None)
    wait_until(lambda: budgets(far, fard)["idle"] <= 34 * MIB, "they share the budget")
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
