"""What `far tune` gains. Every figure is a whole process's time, at 25% local."""

import sys
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product
from statistics import median

from ..child import Child, Command
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..setup import MIB, PROGRAMS, BenchError, Setup
from ..workload import Workload
from .programs import TIMED, native_run, write_random_lines
from .servers import free_port, java_command

DEFAULT = ""
FINALISTS = 2

GRID_POINT = """
[[section]]
name = "edges"
match = {{ min_size = "{half}" }}
size = "{size}"
line = "{line}"
replace = "fifo"
prefetch = "{prefetch}"

[[section]]
name = "default"
prefetch = "none"
"""

OTHER_WORKLOADS = [
    "random",
    "random --threads=8",
    "random-then-scan",
    "scan",
    "rewrite",
    "stride-forwards",
    "stride-backwards",
    "interleaved",
    "hot-set",
    "two-arrays",
    "embedding-zipf",
    "embedding-uniform",
    "fits",
    "churn",
]
HINTED_WORKLOADS = ["indirect", "indirect-hinted", "embedding-zipf-hinted"]


@dataclass(frozen=True)
class Subject:
    cluster: Cluster
    command: Command
    heap: int

    def tune(self) -> str:
        setup = self.cluster.setup
        output = self.cluster.folder / "tuned.toml"
        options = [f"--local={self.heap // 4}", f"--output={output}"]
        options += ["--rounds=1", "--wins=1"] if setup.smoke else []
        command: Command = [setup.program("far"), "tune", *options, "--", *self.command]
        with Child(setup, command, {"FAR_SOCKET": str(self.cluster.socket)}, 3600) as tuner:
            tuner.finish()
        if self.cluster.fard.has_ended(within=0):
            raise BenchError("fard ended during the tuning")
        config = output.read_text()
        with setup.log.open("a") as log:
            print(config, file=log)
        return config if "[[section]]" in config else DEFAULT

    def time(self, config: str) -> float:
        with Job(self.cluster, [TIMED, *self.command], self.heap // 4, config) as job:
            while set(record := job.read_record()) != {"seconds"}:
                pass
            if any(section["matched_nothing"] for section in job.stats()["sections"]):
                raise BenchError("a section matched nothing")
        return float(record["seconds"])

    def in_turns(self, configs: Sequence[str]) -> list[list[float]]:
        """Each turn has a time for each config, so that drift favours none."""
        return [[self.time(c) for c in configs] for _ in range(self.cluster.setup.repeats)]

    def speed_ups(self, label: str, tuned: str, target: Target) -> Iterator[Figure]:
        for before, after in self.in_turns([DEFAULT, tuned]):
            yield Figure(label, "s", before, after, "tuned", target)


def workload(cluster: Cluster, words: str, size: int, program: str = "bench-workload") -> Subject:
    name, *options = words.split()
    # The time limit is out of reach, so every run does the same work.
    work = Workload(name, size, 600, tuple(options), program=program)
    return Subject(cluster, work.command(cluster.setup), size)


def best_of_grid(subject: Subject) -> str:
    points = product(("40%", "12%", "4%"), ("4K", "64K", "1M"), ("auto", "next"))
    grid = [
        GRID_POINT.format(half=subject.heap // 2, size=size, line=line, prefetch=prefetch)
        for size, line, prefetch in points
    ]
    if subject.cluster.setup.smoke:
        return grid[2]
    finalists = sorted(grid, key=subject.time)[:FINALISTS]
    medians = [median(times) for times in zip(*subject.in_turns(finalists), strict=True)]
    best = finalists[medians.index(min(medians))]
    with subject.cluster.setup.log.open("a") as log:
        print("The best of the grid:", best, file=log)
    return best


def graph(setup: Setup) -> Iterator[Figure]:
    with Cluster(setup, setup.size()) as cluster:
        subject = workload(cluster, "graph", setup.size())
        configs = [DEFAULT, subject.tune(), best_of_grid(subject)]
        for before, after, best in subject.in_turns(configs):
            yield Figure("Graph, default", "s", before, after, "tuned", Target("≥", 1.2))
            yield Figure("Graph, tuned", "s", after, best, "best of a grid", Target("≤", 1.1))


def phases(setup: Setup) -> Iterator[Figure]:
    size = (20 if setup.smoke else 64) * MIB
    with Cluster(setup, 2 * size) as cluster:
        subject = workload(cluster, "joins", size)
        tuned = subject.tune()
        yield from subject.speed_ups("Joins, default", tuned, Target("≥", 1.3))
        if setup.smoke:
            return
        other = workload(cluster, "joins", size * 3 // 2)
        yield from other.speed_ups("Joins on another input, default", tuned, Target(">", 1))
        # The budget stays, so the tables outgrow what was planned for them.
        grown = replace(workload(cluster, "joins", size * 21 // 20), heap=size)
        yield from grown.speed_ups("Joins on 5% more, default", tuned, Target(">", 1))


def slowdown(subject: Subject, label: str) -> Iterator[Figure]:
    tuned = subject.tune()
    if tuned == DEFAULT:
        # Timing one config against itself would measure only the noise.
        yield Figure(f"{label}, which keeps the default", "s", subject.time(DEFAULT))
        return
    for before, after in subject.in_turns([DEFAULT, tuned]):
        yield Figure(f"{label}, tuned", "s", after, before, "default", Target("≤", 1.03))


def workloads(setup: Setup) -> Iterator[Figure]:
    size = setup.size(64 * MIB)
    with Cluster(setup, size) as cluster:
        for name in ["scan"] if setup.smoke else OTHER_WORKLOADS:
            yield from slowdown(workload(cluster, name, size), name)
        for name in [] if setup.smoke else HINTED_WORKLOADS:
            yield from slowdown(workload(cluster, name, size, "bench-hinted"), name)


def servers(setup: Setup, size: int) -> list[tuple[str, Command, int]]:
    port = str(free_port())
    client = Workload("redis-client", size, 600, (f"--port={port}",)).command(setup)
    # With no time to fill, it runs until its second collection.
    java = [*java_command(setup, 2 * size), "Churn", str(size), "0"]
    return [
        ("Redis", [PROGRAMS / "loaded_redis.sh", port, *client], 2 * size),
        ("The JVM", ["sh", "-c", 'exec "$@" </dev/null', "sh", *java], 4 * size),
    ]


def programs(setup: Setup) -> Iterator[Figure]:
    lines = setup.scratch / "lines"
    write_random_lines(lines, (4 if setup.smoke else 8) * MIB, width=12)
    sort: Command = ["sort", "--buffer-size=2G", "--parallel=1", lines, "--output=/dev/null"]
    numpy: Command = [sys.executable, PROGRAMS / "analytics.py", str(setup.size(256 * MIB))]
    subjects = [("GNU sort", sort, native_run(setup, [TIMED, *sort])["peak_rss"])]
    if not setup.smoke:
        subjects.append(("NumPy", numpy, native_run(setup, numpy)["heap_bytes"]))
        subjects += servers(setup, 32 * MIB)
    for label, command, heap in subjects:
        with Cluster(setup, heap) as cluster:
            yield from slowdown(Subject(cluster, command, heap), label)
