"""What runahead gains: the same work without it, and then with it."""

import signal
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from ..child import Child
from ..cluster import Cluster
from ..comparison import LITTLE_WASTE, NO_SLOWER, OFF
from ..figures import Figure, Target
from ..job import Job, Traffic
from ..postgres import postgres_program
from ..session import Program, ask, far_session, native_session
from ..setup import MIB, PROGRAMS, UNLIMITED_SECONDS, Setup
from ..workload import Workload
from . import servers
from .programs import long_lines_size, sorting

SIZE = 256 * MIB
INDEXED = {
    "indexed-read": "B[A[i]], read",
    "indexed-update": "B[A[i]], updated",
    "hash-probes": "Hash probes",
    "records": "Records by pointer",
    "sparse": "Sparse matrix times vector",
}


@dataclass(frozen=True)
class Run:
    """The timed part of one far run."""

    seconds: float
    traffic: Traffic
    scale: float = 1
    """Brings the traffic to the same amount of work, where runs do different amounts."""

    @property
    def waits(self) -> float:
        return self.traffic.remote_faults * self.scale

    @property
    def fetched_mib(self) -> float:
        return self.traffic.fetched_bytes * self.scale / MIB


@dataclass(frozen=True)
class Targets:
    fewer_waits: Target | None = None
    speed_up: Target | None = None
    fetched: Target | None = None
    slowdown: Target | None = None
    """In place of a speed-up."""


NO_TARGETS = Targets()


def large_gain(setup: Setup) -> Targets:
    return Targets(Target("≥", 10), Target("≥", 6 if setup.link else 2.5))


def modest_gain(setup: Setup) -> Targets:
    return Targets(Target("≥", 4), Target("≥", 3 if setup.link else 1.5))


def figures(label: str, off: Run, on: Run, targets: Targets) -> Iterator[Figure]:
    # A baseline cannot be zero.
    waits = off.waits, on.waits or 1
    yield Figure(f"{label}: waits, {OFF}", "faults", *waits, "runahead", targets.fewer_waits)
    if targets.slowdown:
        yield Figure(f"{label}: time", "s", on.seconds, off.seconds, OFF, targets.slowdown)
    else:
        name = f"{label}: time, {OFF}"
        yield Figure(name, "s", off.seconds, on.seconds, "runahead", targets.speed_up)
    yield Figure(f"{label}: fetched", "MiB", on.fetched_mib, off.fetched_mib, OFF, targets.fetched)
    yield Figure(f"{label}: runahead asked for", "pages", on.traffic.runahead_pages * on.scale)
    yield Figure(f"{label}: runahead took", "s", on.traffic.runahead_seconds * on.scale)


def compare(
    setup: Setup, label: str, run: Callable[[Setup], Run], targets: Targets = NO_TARGETS
) -> Iterator[Figure]:
    return figures(label, run(replace(setup, runahead=False)), run(setup), targets)


def compare_program(
    setup: Setup, label: str, program: Program, percent: int, targets: Targets = NO_TARGETS
) -> Iterator[Figure]:
    (task,) = program.tasks
    native = native_session(setup, program)

    def run(setup: Setup) -> Run:
        far = far_session(setup, program, native, native.heap * percent // 100)
        return Run(far.answers[task]["seconds"], far.traffic[task])

    return compare(setup, f"{label}, {percent}% local", run, targets)


def workload(setup: Setup, name: str) -> Program:
    return Program([*Workload(name, setup.size(SIZE)).command(setup), "--hold"], ("timed",))


def script(setup: Setup, name: str) -> Program:
    return Program([sys.executable, PROGRAMS / name, str(setup.size(SIZE))], ("timed",))


def indexed(setup: Setup) -> Iterator[Figure]:
    programs = {label: workload(setup, name) for name, label in INDEXED.items()}
    programs["NumPy's take"] = script(setup, "numpy_take.py")
    for label, program in programs.items():
        yield from compare_program(setup, label, program, 25, large_gain(setup))


def tables(setup: Setup) -> Iterator[Figure]:
    for kind in ("chained", "vectorised"):
        program = workload(setup, f"{kind}-table")
        yield from compare_program(setup, f"A {kind} table", program, 50, modest_gain(setup))


def sort(setup: Setup) -> Iterator[Figure]:
    with sorting(setup, long_lines_size(setup), width=80) as (_, in_far):

        def run(setup: Setup) -> Run:
            far = in_far(setup)
            return Run(far["seconds"], Traffic.between({}, far["stats"]))

        label = "GNU sort, lines of 80 digits, 50% local"
        yield from compare(setup, label, run, modest_gain(setup))


def postgres(setup: Setup) -> Iterator[Figure]:
    for task, label in [("sort", "Sort"), ("join", "Hash join")]:
        with postgres_program(setup, task) as program:
            yield from compare_program(setup, label, program, 50, modest_gain(setup))


def chase(setup: Setup) -> Iterator[Figure]:
    targets = Targets(fetched=LITTLE_WASTE, slowdown=NO_SLOWER)
    return compare_program(setup, "A pointer chase", workload(setup, "chase"), 25, targets)


def redis(setup: Setup) -> Iterator[Figure]:
    size = setup.size(SIZE)
    _, heap = servers.native_redis(setup, size)

    def run(setup: Setup) -> Run:
        port = servers.free_port()
        options = (f"--port={port}", f"--steps={size >> 15}", "--hold")
        command = Workload("redis-client", size, UNLIMITED_SECONDS, options).command(setup)
        with (
            Cluster(setup, heap) as cluster,
            Job(cluster, servers.redis_command(setup, port), heap // 2) as job,
        ):
            servers.await_redis(job)
            with Child(setup, command) as client:
                client.read_record()
                ask(client, "")
                job.traffic()
                pipelines = ask(client, "")
                traffic = job.traffic()
                client.finish()
            job.send(signal.SIGTERM)
            job.stats()
        return Run(pipelines["seconds"], traffic)

    return compare(setup, "Redis in pipelines of 16, 50% local", run)


def jvm(setup: Setup) -> Iterator[Figure]:
    gc_log = setup.scratch / "gc.log"
    command = servers.churn_command(setup, gc_log)
    _, used = servers.native_churn(setup, command)
    pauses = []

    def run(setup: Setup) -> Run:
        with Cluster(setup, used) as cluster, Job(cluster, [*command, "hold"], used // 2) as job:
            job.read_record()
            job.traffic()
            churn = ask(job, "")
            scale = 100_000 / churn["steps"]
            timed = Run(churn["seconds"] * scale, job.traffic(), scale)
            job.stats()
        pauses.append(servers.longest_pause_ms(gc_log.read_text(), churn))
        return timed

    yield from compare(setup, "A JVM replacing 100,000 records, 50% local", run)
    yield Figure(f"Its longest G1 pause, {OFF}", "ms", pauses[0], pauses[1], "runahead")


def others(setup: Setup) -> Iterator[Figure]:
    yield from redis(setup)
    yield from jvm(setup)
    yield from compare_program(setup, "A Python dictionary", script(setup, "dictionary.py"), 50)
