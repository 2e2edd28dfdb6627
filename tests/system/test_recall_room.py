"""A recall needs room on the host. Cgroups are in guest/cgroups.py."""

import signal

from control import command, fard_with_memory, only_job, refusal, start_job
from harness import MIB, program, stop, wait_until


def test_a_recall_is_refused_with_the_figures_if_the_host_lacks_the_memory(far):
    fard, set_available = fard_with_memory(far, 200 * MIB)
    job = start_job(far, fard, "job")
    reason = refusal(far, fard, "recall", "job")
    assert "this machine has 200 MiB free" in reason and "MiB that is on the nodes" in reason
    assert only_job(far, fard)["state"] == "paging" and job.resident() < 24 * MIB

    set_available(300 * MIB)
    command(far, fard, "recall", "job")
    assert job.resident() > 90 * MIB

    set_available(10 * MIB)
    wait_until(lambda: job.resident() < 24 * MIB, "the budget is back")
    found = only_job(far, fard)
    assert (found["state"], found["local_budget_bytes"]) == ("paging", 16 * MIB)
    assert any("memory ran short" in warning for warning in found["warnings"])
    job.finish()


def test_a_recall_stops_if_memory_runs_short_while_it_runs(far):
    node = far.node()
    fard, set_available = fard_with_memory(far, 300 * MIB, [node])
    job = start_job(far, fard, "job")
    stop(node.pid)
    recall = far.start([program("far"), "recall", "job", "--socket", fard.address])
    wait_until(lambda: only_job(far, fard)["state"] == "recalling", "it has started")
    set_available(100 * MIB)
    run = far.finish(recall, check=False)
    node.process.send_signal(signal.SIGCONT)
    assert run.returncode == 1 and "memory ran short" in run.stderr
    assert only_job(far, fard)["state"] == "paging"
    job.finish()
