"""Runahead saves real programs waits, changes nothing else, and can fail without harm.

It turns itself off where it loses time, which a busy machine can make it do. So the node is behind
a slow relay, and a step is repeated until it gains.
"""

import json
import os
import re
import shutil
import signal
from pathlib import Path

import control
import pytest
from cluster import children_of
from harness import LIBFAR, MIB, PATIENCE, QUIET, program, read_line, status_bytes, wait_until
from scrape import METRICS, Scrape
from users import ALICE

# Of a step's 1000 lookups, about 750 miss.
MANY_WAITS = 600
FEW_WAITS = 200
DELAY_SECONDS = 0.0002
SECTION = """[[section]]
name = "table"
match = { min_size = "8M" }
size = "6M"
prefetch = "none"
"""
SYS_PTRACE, BROKERS_CAPABILITIES = 1 << 19, 1 << 2 | 1 << 21 | 1 << 38


class Host:
    def __init__(self, far, node):
        self.far = far
        self.node = node

    def start_fard(self, flags=(), wrapper=()):
        self.fard = self.far.fard([self.node], [*QUIET, *METRICS, *flags], "host", wrapper)

    def count(self, name):
        return sum(Scrape(self.fard).all(f"far_section_{name}_total"))

    def broker(self):
        (pid,) = children_of(self.fard.pid, "far-runahead")
        return pid

    def interpreters(self):
        return children_of(self.broker(), "far-interpreter")

    def doctor(self):
        """Its verdict on runahead, and its explanation."""
        lines = control.command(self.far, self.fard, "doctor", check=False).stdout
        return re.search(r"^(\w+) +runahead +(.*)", lines, re.M).groups()

    def start(self, flags=(), config=None, wrapper=(), **options):
        command = [*wrapper, program("gather")]
        words = self.far.command_line(command, "8M", config, ["--min-heap=0", *flags], self.fard)
        return Gather(self, words, **options)


class Gather:
    """tests/programs/gather, most of whose table has left."""

    def __init__(self, host, words, **options):
        self._host = host
        host.node.relay.delay_seconds = 0
        written = host.count("written_bytes")
        self.process = host.far.start(words, **options)
        assert read_line(self.process.stdout) == "ready", self.process.stderr.read()
        wait_until(lambda: host.count("written_bytes") - written > 20 * MIB, "the table has left")
        host.node.relay.delay_seconds = DELAY_SECONDS

    def send(self, steps):
        print(steps, file=self.process.stdin, flush=True)

    def answer(self):
        assert (line := read_line(self.process.stdout)), self.process.stderr.read()
        return int(line)

    def take(self, step):
        self.send(step)
        return self.answer()

    def gain(self, step="read"):
        def gains():
            before = self._host.count("runahead_pages")
            waits = self.take(step)
            print(step, waits)
            return waits < FEW_WAITS and self._host.count("runahead_pages") - before > FEW_WAITS

        wait_until(gains, f'runahead saves "{step}" most of its waits', PATIENCE)

    def miss_one_by_one(self):
        before = self._host.count("runahead_pages")
        assert self.take("read") > MANY_WAITS
        assert self._host.count("runahead_pages") == before

    def finish(self):
        self._host.node.relay.delay_seconds = 0
        run = self._host.far.finish(self.process, "verify")
        assert run.stdout == "0\n"
        return run


@pytest.fixture
def bare_host(far, relayed):
    return Host(far, relayed)


@pytest.fixture
def host(bare_host):
    bare_host.start_fard()
    return bare_host


def status_of(pid):
    return dict(re.findall(r"^(\w+):\s*(.*)$", Path(f"/proc/{pid}/status").read_text(), re.M))


def has_ended(pid):
    try:
        return status_of(pid)["State"].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


def await_end(pids):
    assert pids
    wait_until(lambda: all(map(has_ended, pids)), f"{pids} have ended")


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


@pytest.mark.parametrize(
    "switch",
    [
        {"env": {"FAR_RUNAHEAD": "off"}},
        {"config": SECTION},
    ],
    ids=["variable", "section"],
)
def test_a_job_can_turn_it_off(host, switch):
    job = host.start(**switch)
    job.miss_one_by_one()
    assert not host.interpreters()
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
    job.take("timer")
    job.gain("update")
    assert job.take("signals") > 0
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
    os.kill(interpreter, signal.SIGSTOP)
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


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [
        ("flag", "--runahead off"),
        ("seccomp", "leave to call perf_event_open"),
        ("missing", "/far-runahead: No such file"),
        ("namespace", "needs hostPID"),
    ],
)
def test_where_it_cannot_work_all_goes_on_and_doctor_says_why(far, bare_host, obstacle, reason):
    alone = far.directory / "fard"
    if obstacle == "missing":
        shutil.copy(program("fard"), alone)
    options = {
        "flag": {"flags": ["--runahead=off"]},
        "seccomp": {"wrapper": [program("without_perf")]},
        "missing": {"wrapper": ["sh", "-c", 'shift; exec "$0" "$@"', alone]},
        "namespace": {"wrapper": ["unshare", "--pid", "--fork", "--mount-proc"]},
    }
    bare_host.start_fard(**options[obstacle])
    job = bare_host.start()
    job.miss_one_by_one()
    verdict, explanation = bare_host.doctor()
    assert (verdict, reason in explanation) == ("note", True), explanation
    job.finish()


def test_stats_metrics_status_and_top_count_its_work(far, host):
    job = host.start(["--name=table", "--stats=stats.json"])
    job.gain()
    fields = ["runahead_pages", "runahead_runs", "runahead_seconds"]
    assert all(host.count(field) > 0 for field in fields)
    assert all(control.only_job(far, host.fard)[field] > 0 for field in fields)

    def top_shows_pages():
        top = far.start([program("far"), "top", "--count=1", "--interval-ms=200", *socket])
        while top.poll() is None:
            job.take("read")
        lines = far.finish(top).stdout.splitlines()
        heading = next(line for line in lines if "AHEAD%" in line)
        row = next(line for line in lines if line.startswith("table"))
        return int(row[: heading.index("AHEAD/s") + len("AHEAD/s")].split()[-1]) > 0

    socket = ["--socket", host.fard.address]
    wait_until(top_shows_pages, "far top shows pages", PATIENCE)
    job.finish()
    stats = json.loads((far.directory / "stats.json").read_text())
    assert all(figures[field] > 0 for field in fields for figures in (stats, stats["sections"][0]))
