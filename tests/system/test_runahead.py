"""Runahead saves real programs waits, and changes nothing else."""

import os
import re
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import control
import pytest
from cluster import children_of
from gather import MANY_WAITS, Gather, Host
from harness import LIBFAR, PATIENCE, program, status_of, wait_until
from users import ALICE

SYS_PTRACE, BROKERS_CAPABILITIES = 1 << 19, 1 << 2 | 1 << 21 | 1 << 38


@pytest.fixture
def host(far, relayed):
    return Host(far, relayed)


def mapped_files(pid):
    return set(re.findall(r" (/.*)", Path(f"/proc/{pid}/maps").read_text()))


def test_it_is_on_by_default_and_saves_most_misses(host):
    def misses_of(job):
        before = control.only_job(host.far, host.fard)["remote_faults"]
        job.take("read")
        return control.only_job(host.far, host.fard)["remote_faults"] - before

    without = host.start(["--runahead=off"])
    plain = misses_of(without)
    assert (plain > MANY_WAITS, host.count("runahead_pages")) == (True, 0)
    without.finish()
    wait_until(lambda: not control.status(host.far, host.fard)["jobs"], "the job has gone")
    job = host.start()
    wait_until(lambda: misses_of(job) < plain / 5, "runahead saves four misses in five", PATIENCE)
    assert host.doctor()[0] == "ok"
    job.finish()


@pytest.mark.parametrize("step", ["threads", "thread-local", "update"])
def test_it_serves_every_thread_and_thread_local_data_and_stores(host, step):
    job = host.start()
    job.gain(step)
    job.finish()


def test_a_forked_child_gets_an_interpreter_of_its_own(host):
    job = host.start()
    job.gain()
    parents = set(host.interpreters())
    job.take("fork")
    job.gain("update")
    assert set(host.interpreters()) - parents
    job.finish()


def test_it_follows_generated_code_and_other_code_at_the_same_address(host):
    job = host.start()
    for step in "generated", "regenerated", "generated":
        job.gain(step)
    job.finish()


def test_it_serves_a_user_with_no_privilege(host, public):
    shutil.copy(program("gather"), public / "bin")
    for suffix in "", ".api":
        Path(host.fard.address + suffix).chmod(0o666)
    flags = ["--local=8M", "--min-heap=0", "--socket", host.fard.address]
    words = [public / "bin/far", "run", *flags, "--", public / "bin/gather"]
    job = Gather(host, words, user=ALICE, group=ALICE, extra_groups=[], cwd="/")
    assert int(status_of(job.take("pid"))["CapPrm"], 16) == 0
    job.gain()
    job.finish()


def test_it_serves_a_process_that_has_changed_its_user(host):
    job = host.start()
    assert job.take("setuid") == 0, "it is still dumpable"
    job.gain()
    job.finish()


def test_it_finds_the_threads_of_a_program_in_its_own_pid_namespace(host):
    shim = host.far.shim(host.fard, "8M", FAR_MIN_HEAP=0)
    inside = ["env", *(f"{name}={value}" for name, value in shim.items()), program("gather")]
    job = Gather(host, ["unshare", "--pid", "--fork", "--mount-proc", *inside])
    assert job.take("pid") == 1
    job.gain()
    job.gain("threads")
    job.finish()


def test_a_program_has_the_same_signals_descriptors_threads_and_libraries(host):
    def traits(job):
        assert job.take("signals") == 0
        folder = Path(f"/proc/{job.take('pid')}")
        fields = ["Name", "SigPnd", "ShdPnd", "SigBlk", "SigIgn", "SigCgt", "TracerPid", "Seccomp"]
        threads = [status_of(task.name) for task in (folder / "task").iterdir()]
        return (
            sorted([thread[field] for field in fields] for thread in threads),
            sorted(re.sub(r"\d+", "", os.readlink(each)) for each in (folder / "fd").iterdir()),
            mapped_files(folder.name),
        )

    without = host.start(["--runahead=off"])
    without.take("signals")
    without.miss_one_by_one()
    job = host.start()
    job.take("signals")
    job.gain()
    assert traits(job) == traits(without)
    job.finish()


def test_a_held_thread_takes_its_own_signals(host):
    job = host.start()
    job.take("signals")
    pid, sent = job.take("pid"), 0
    with ThreadPoolExecutor(1) as pool:
        gaining = pool.submit(job.gain, "update")
        while not wait([gaining], timeout=0.005).done:
            # These are queued, so none merges with another.
            os.kill(pid, signal.SIGRTMIN)
            sent += 1
        gaining.result()
    assert job.take("signals") == sent > 0
    job.finish()


def test_it_never_faults_in_a_page_on_a_path_that_the_program_does_not_take(host):
    job = host.start()

    def has_run_often():
        job.take("tempt")
        return host.count("runahead_runs") > 50

    wait_until(has_run_often, "runahead has run often", PATIENCE)
    assert job.take("touched") == 0
    job.take("touch")
    assert job.take("touched") == 3
    job.finish()


def test_only_the_broker_has_the_privileges_and_only_an_interpreter_reads_code(host):
    job = host.start()
    job.gain()
    (interpreter,) = host.interpreters()
    own = status_of(interpreter)
    assert (int(own["CapPrm"], 16), own["Seccomp"], own["NoNewPrivs"]) == (0, "2", "1")
    assert "libZydis" in str(mapped_files(interpreter))
    assert "libZydis" not in str(mapped_files(host.fard.pid))
    threads = [task.name for task in Path(f"/proc/{host.fard.pid}/task").iterdir()]
    for pid in *threads, *children_of(host.fard.pid, "fard-keeper"):
        assert int(status_of(pid)["CapPrm"], 16) & (BROKERS_CAPABILITIES | SYS_PTRACE) == SYS_PTRACE
    job.finish()


def test_the_shim_needs_only_libc(far):
    headers = far.plain(["objdump", "--private-headers", LIBFAR]).stdout
    assert set(re.findall(r"NEEDED +(\S+)", headers)) - {"ld-linux-x86-64.so.2"} == {"libc.so.6"}
