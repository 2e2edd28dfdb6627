"""What every scenario is given: where the programs are, and how large to run."""

from dataclasses import dataclass
from pathlib import Path

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30
PAGE = 4 * KIB

REPOSITORY = Path(__file__).resolve().parents[2]
PROGRAMS = REPOSITORY / "bench" / "programs"

# A time limit that no run reaches, so that each does all of its work.
UNLIMITED_SECONDS = 600


class BenchError(Exception):
    """A scenario cannot give a figure that deserves trust."""


@dataclass(frozen=True)
class Link:
    """The slow link, as it was measured. Rates are in bytes each second."""

    namespace: str
    round_trip_us: float = 0
    from_node: float = 0
    to_node: float = 0

    def describe(self) -> str:
        return (
            f"a round trip of {self.round_trip_us:.0f} µs, {8 * self.from_node / 1e9:.2f} Gb/s "
            f"from the node and {8 * self.to_node / 1e9:.2f} Gb/s to it"
        )


@dataclass(frozen=True)
class JobCost:
    """What one far run took, for each of its steps if it counts any."""

    name: str
    seconds: float
    fetched_bytes: float
    runahead_share: float
    """The interpreter's time, over the job's whole life."""


@dataclass(frozen=True)
class Setup:
    build: Path
    scratch: Path
    """In memory, so that neither fard's tables nor a workload's input wait for a disk."""
    log: Path
    """Receives every command line, and every process's standard error."""
    smoke: bool = False
    repeats: int = 1
    transport: str = "tcp"
    encrypt: bool = False
    memnodes: tuple[str, ...] = ()
    python: str | None = None
    """An interpreter with PyTorch, in place of the one that the benchmark would install."""
    against: Path | None = None
    """Another build, for the scenario that compares two."""
    prefix: tuple[str, ...] = ()
    """Goes before every command, the daemons' included."""
    fard_options: tuple[str, ...] = ()
    node_options: tuple[str, ...] = ()
    link: Link | None = None
    """Every command runs in its namespace."""
    node_host: str = "127.0.0.1"
    runahead: bool = True
    costs: list[JobCost] | None = None
    """Receives each job's cost. Workloads then have no time limit, so that runs are comparable."""

    @property
    def must_encrypt(self) -> bool:
        """fard would take the slow link's nodes for local ones, and send them plain pages."""
        return (self.encrypt or self.link is not None) and "--no-encrypt" not in self.fard_options

    def program(self, name: str) -> Path:
        path = self.build / "bin" / name
        if not path.exists():
            raise BenchError(f"{path} is missing; run scripts/build, or give --build")
        return path

    def size(self, full: int = 512 * MIB) -> int:
        return 32 * MIB if self.smoke else full

    def seconds(self, full: float) -> float:
        return min(full, 0.1) if self.smoke else full

    def sized(self, size: int, seconds: float) -> list[str]:
        """The options that bench-floor and bench-workload share."""
        limit = self.seconds(seconds) if self.costs is None else UNLIMITED_SECONDS
        return [f"--size={size}", f"--milliseconds={round(limit * 1000)}"]
