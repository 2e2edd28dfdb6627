"""Runs bench-workload natively or in far memory, and bench-floor."""

from dataclasses import dataclass, field

from .child import Child, Record
from .cluster import Cluster
from .job import Job
from .setup import PAGE, Setup


@dataclass(frozen=True)
class Workload:
    name: str
    size: int
    seconds: float = 2
    """The most that the warm-up may take, and the timed part too."""
    options: tuple[str, ...] = ()
    timed_parts: int = 1
    program: str = "bench-workload"

    def command(self, setup: Setup) -> list[str]:
        program = str(setup.program(self.program))
        return [program, self.name, *setup.sized(self.size, self.seconds), *self.options]


@dataclass(frozen=True)
class Outcome:
    parts: list[Record]
    stats: Record = field(default_factory=dict)
    """Of the whole run, from the first allocation on."""
    daemon_cpu_seconds: float = 0
    """In the timed parts."""
    table_bytes: int = 0
    fard_resident_bytes: int = 0

    @property
    def result(self) -> Record:
        return self.parts[0]

    @property
    def gigabytes_per_second(self) -> float:
        """Of a workload that takes a page in each step."""
        return float(self.result["steps_per_second"] * PAGE / 1e9)

    def step_us(self, part: int = 0) -> float:
        return float(1e6 * self.parts[part]["seconds"] / self.parts[part]["steps"])


def run_floor(setup: Setup, name: str) -> Record:
    options = [f"--node={setup.node_host}", *setup.sized(setup.size(), 2)]
    with Child(setup, [setup.program("bench-floor"), name, *options]) as floor:
        record = floor.read_record()
        floor.finish()
    return record


def run_native(setup: Setup, workload: Workload) -> Outcome:
    with Child(setup, workload.command(setup)) as child:
        child.read_record()
        parts = [child.read_record() for _ in range(workload.timed_parts)]
        child.finish()
    return Outcome(parts)


def run_far(
    setup: Setup,
    workload: Workload,
    share: float = 0.25,
    config: str = "",
    nodes: int = 1,
    replicas: int = 1,
) -> Outcome:
    command = [*workload.command(setup), "--hold"]
    with (
        Cluster(setup, workload.size, nodes, replicas) as cluster,
        Job(cluster, command, budget(workload.size, share), config) as job,
    ):
        job.read_record()
        cpu_before = cluster.cpu_seconds()
        parts = [job.read_record() for _ in range(workload.timed_parts)]
        cpu = cluster.cpu_seconds() - cpu_before
        tables, resident = cluster.table_bytes(), cluster.resident_bytes()
        return Outcome(parts, job.stats(paged=share < 1), cpu, tables, resident)


def budget(size: int, share: float) -> int:
    """For data to fit, there must be room too for the allocator's rounding and libc's own heap."""
    return int(size * share) if share < 1 else size + size // 16
