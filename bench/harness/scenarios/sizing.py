"""What far size predicts for the real programs, against what then happens."""

import json
import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from .. import postgres
from ..child import Child, Command, Record
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job, Traffic
from ..session import WARM_UP, Program
from ..setup import GIB, MIB, PROGRAMS, Setup
from . import analytics, decoding, programs, services

PERCENTS = (25, 50, 75)
ROOM = 4 * GIB
CHEAP = Target("≤", 1.15)
CLOSE_COUNT = Target("within", 1.5)
CLOSE_TIME = Target("within", 1.3)
NAME = "sized"


@dataclass(frozen=True)
class Batch:
    """A command that reads these lines and ends. All of it counts, loading too."""

    command: Command
    lines: tuple[str, ...] = ()

    @classmethod
    def of(cls, program: Program) -> "Batch":
        return cls(program.command, (WARM_UP, *program.tasks))

    @property
    def timed(self) -> Command:
        return [programs.TIMED, *self.command]

    def seconds_of(self, child: Child) -> float:
        for line in self.lines:
            child.write_line(line)
        child.end_input()
        while not (last := child.read_line()).endswith("e-6}"):
            pass
        return float(json.loads(last[last.rindex("{") :])["seconds"])

    def time(self, setup: Setup, prefix: Command = ()) -> float:
        with Child(setup, [*prefix, *self.timed]) as child:
            seconds = self.seconds_of(child)
            child.finish()
        return seconds

    def second_time(self, setup: Setup, prefix: Command = ()) -> float:
        second = programs.second_of_two(setup, lambda: {"seconds": self.time(setup, prefix)})
        return float(second["seconds"])


def point_at(forecast: Record, percent: int) -> Record:
    wanted = forecast["heap_bytes"] * percent / 100
    point: Record = min(forecast["curve"], key=lambda point: abs(point["local_bytes"] - wanted))
    return point


def compare(
    label: str, point: Record, scale: float, traffic: Traffic, slowdown: float
) -> Iterator[Figure]:
    """`scale` turns the forecast's work into that of the real run."""
    # Each page that runahead asks for is a miss that was spared its own wait.
    misses = max(traffic.remote_faults + traffic.runahead_pages, 1)
    fetched = scale * point["fetched_bytes"] / MIB, max(traffic.fetched_bytes, 1) / MIB
    yield Figure(f"{label}: misses", "faults", scale * point["misses"], misses, "real", CLOSE_COUNT)
    yield Figure(f"{label}: fetched", "MiB", *fetched, "real", CLOSE_COUNT)
    yield Figure(f"{label}: slowdown", "×", point["slowdown"], slowdown, "real", CLOSE_TIME)


def far_size(cluster: Cluster) -> tuple[Command, Path]:
    path = cluster.folder / "size.json"
    flags = [f"--socket={cluster.socket}", f"--json={path}"]
    return [cluster.setup.program("far"), "size", *flags], path


def size_batch(setup: Setup, label: str, batch: Batch) -> Iterator[Figure]:
    native = batch.second_time(setup)
    with Cluster(setup, ROOM) as cluster:
        words, path = far_size(cluster)
        sized = batch.second_time(setup, [*words, "--"])
        forecast = json.loads(path.read_text())
    yield Figure(f"{label}, under far size", "s", sized, native, "native", CHEAP)
    for percent in PERCENTS:
        point = point_at(forecast, percent)
        with (
            Cluster(setup, ROOM) as cluster,
            Job(cluster, batch.timed, point["local_bytes"]) as job,
        ):
            seconds = batch.seconds_of(job)
            traffic = Traffic.between({}, job.stats(paged=False))
        yield from compare(f"{label}, {percent}% local", point, 1, traffic, seconds / native)


def size_service(setup: Setup, label: str, service: services.Service) -> Iterator[Figure]:
    seconds = 3 if setup.smoke else 9
    with service(setup, partial(Child, setup), seconds / 3) as (_, work):
        native = work()
    with Cluster(setup, ROOM) as cluster:
        words, path = far_size(cluster)
        start = partial(Job, cluster, local=ROOM, flags=[f"--name={NAME}"])
        with (
            service(setup, start, seconds) as (_, work),
            Child(setup, [*words, NAME, f"--seconds={seconds - 2}"]) as sizing,
        ):
            sized = work()
            sizing.finish()
        forecast = json.loads(path.read_text())
    steps = 1e6 / sized.rate, 1e6 / native.rate
    yield Figure(f"{label}, under far size", "µs", *steps, "native", CHEAP)
    for percent in PERCENTS:
        point = point_at(forecast, percent)
        with Cluster(setup, ROOM) as cluster:
            start = partial(Job, cluster, local=point["local_bytes"])
            with service(setup, start, seconds / 3) as (job, work):
                assert isinstance(job, Job)
                job.traffic()
                real = work()
                traffic = job.traffic()
        scale = real.steps / (native.rate * forecast["seconds"])
        slowdown = native.rate / real.rate
        yield from compare(f"{label}, {percent}% local", point, scale, traffic, slowdown)


@contextmanager
def sorting(setup: Setup, size: int, width: int) -> Iterator[Batch]:
    with TemporaryDirectory(dir=setup.scratch) as name:
        lines = Path(name) / "lines"
        programs.write_random_lines(lines, size, width)
        yield Batch(["sort", "--buffer-size=2G", lines, "--output=/dev/null"])


@contextmanager
def query(setup: Setup, task: str) -> Iterator[Batch]:
    with postgres.postgres_program(setup, task) as program:
        yield Batch(program.command, (postgres.QUERIES[task],))


def size_each(setup: Setup, batches: dict[str, AbstractContextManager[Batch]]) -> Iterator[Figure]:
    for label, prepared in batches.items():
        with prepared as batch:
            yield from size_batch(setup, label, batch)


def sort(setup: Setup) -> Iterator[Figure]:
    short = sorting(setup, (4 if setup.smoke else 48) * MIB, width=12)
    long = sorting(setup, programs.long_lines_size(setup), width=80)
    yield from size_each(setup, {"sort, short lines": short, "sort, long lines": long})


def queries(setup: Setup) -> Iterator[Figure]:
    batches = {f"PostgreSQL's {task}": query(setup, task) for task in ("sort", "join")}
    yield from size_each(setup, dict(batches))
    yield from size_batch(setup, "DuckDB", Batch.of(analytics.duckdb_program(setup)))


def arrays(setup: Setup) -> Iterator[Figure]:
    numpy = Batch([sys.executable, PROGRAMS / "analytics.py", str(setup.size())])
    yield from size_batch(setup, "NumPy", numpy)
    yield from size_batch(setup, "pandas", Batch.of(analytics.pandas_program(setup)))


def models(setup: Setup) -> Iterator[Figure]:
    yield from size_batch(setup, "onnxruntime", Batch.of(decoding.onnxruntime_program(setup)))
    yield from size_batch(setup, "GPT-2", Batch.of(decoding.gpt2_program(setup)))


def servers(setup: Setup) -> Iterator[Figure]:
    yield from size_service(setup, "Redis", services.redis)
    yield from size_service(setup, "memcached", services.memcached)
    yield from size_service(setup, "A JVM", services.jvm)
