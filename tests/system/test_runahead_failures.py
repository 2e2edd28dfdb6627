"""Runahead's helpers can die or stall without harm, and end when they are not needed."""

import os
import signal
from pathlib import Path

import pytest
from cluster import children_of, is_running
from gather import DELAY_SECONDS, MANY_WAITS, Host
from harness import MIB, program, read_line, status_bytes, stop, wait_until


@pytest.fixture
def host(far, relayed):
    return Host(far, relayed)


def await_end(pids):
    assert pids
    wait_until(lambda: not any(map(is_running, pids)), f"{pids} have ended")


def test_a_program_whose_interpreter_is_killed_goes_on_and_gets_another(host):
    job = host.start()
    job.gain("update")
    (interpreter,) = host.interpreters()
    job.send("update")
    os.kill(interpreter, signal.SIGKILL)
    job.answer()
    job.gain("update")
    assert "far-interpreter crashed or was killed" in host.fard.log()
    assert host.doctor()[0] == "ok"
    job.finish()


def test_a_stopped_interpreter_does_not_stop_the_program(host):
    job = host.start()
    job.gain("update")
    (interpreter,) = host.interpreters()
    stop(interpreter)
    assert job.take("update") > MANY_WAITS
    # Its answers are then long out of date.
    os.kill(interpreter, signal.SIGCONT)
    job.take("update")
    job.finish()
    await_end([interpreter])


def test_a_program_goes_on_without_the_broker_and_doctor_says_so(host):
    job = host.start()
    job.gain()
    broker, interpreters = host.broker(), host.interpreters()
    job.send("read")
    os.kill(broker, signal.SIGKILL)
    job.answer()
    await_end([broker, *interpreters])
    job.miss_one_by_one()
    verdict, reason = host.doctor()
    assert (verdict, "far-runahead has ended; restart fard" in reason) == ("note", True)
    assert not Path(f"/proc/{broker}").exists()
    job.finish()


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["killed", "stopped"])
def test_fard_ends_with_its_helpers_while_a_thread_is_held_and_the_next_runs_ahead(host, how):
    job = host.start()
    job.gain("update")
    helpers = [host.broker(), *host.interpreters()]
    # The thread is then held for nearly all of its time.
    host.node.relay.delay_seconds = 0.003
    runs = host.count("runahead_runs")
    job.send("update " * 3)
    wait_until(lambda: host.count("runahead_runs") > runs, "a thread is held")
    host.fard.process.send_signal(how)
    host.far.reap(host.fard.process)
    await_end(helpers)
    host.node.relay.delay_seconds = DELAY_SECONDS
    host.start_fard()
    for _ in range(3):
        job.answer()
    job.gain("update")
    job.finish()


def test_an_idle_programs_interpreter_ends_and_a_new_one_comes_when_needed(host):
    job = host.start()
    job.gain()
    await_end(host.interpreters())
    assert "perf_event" not in Path(f"/proc/{host.fard.pid}/maps").read_text()
    job.gain()
    job.finish()


def test_the_helpers_of_a_private_fard_end_with_far_run(far):
    process = far.start(far.command_line([program("gather")], "8M", flags=["--min-heap=0"]))
    assert read_line(process.stdout) == "ready"
    print("pid", file=process.stdin, flush=True)
    assert status_bytes(read_line(process.stdout), "RssAnon") < 16 * MIB

    def descendants(pid):
        return [each for child in children_of(pid) for each in (child, *descendants(child))]

    def family_with_an_interpreter():
        print("read", file=process.stdin, flush=True)
        read_line(process.stdout)
        family = descendants(process.pid)
        return family if any(children_of(pid, "far-interpreter") for pid in family) else None

    family = wait_until(family_with_an_interpreter, "an interpreter starts")
    far.finish(process, "verify")
    await_end(family)
