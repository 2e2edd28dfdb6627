"""Rows of a table through short lines, against the same loop with pages."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from ..child import Child, Record
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job, Traffic
from ..session import ask, check_answer
from ..setup import KIB, MIB, PAGE, BenchError, Setup
from ..wire import Wire

# For the keys and the buffers, which stay local on both sides.
REST = 96 * MIB
BATCHES = (64, 128, 256, 512, 1024, 2048, 4096)
USUAL_BATCH = 1024
MOST_WARM_UPS = 20
# Short lines get this many times the rows, so that their timed part is not over at once.
LONGER = 8


def section(name: str, size: int, line: int) -> str:
    return f'[[section]]\nname = "{name}"\nsize = "{size // PAGE * PAGE}"\nline = "{line}"\n'


def check_room(local: int, room: int) -> None:
    """The job's budget is larger, so fard's check of that would not show this."""
    if local > room + max(room // 16, 4 * MIB):
        raise BenchError(f"{local // MIB} MiB was local, in a section of {room // MIB} MiB")


@dataclass(frozen=True)
class Twins:
    """A program in far memory, and a native twin that gets the same requests."""

    cluster: Cluster
    job: Job
    twin: Child

    def ask_both(self, request: str) -> tuple[Record, Record]:
        native, far = ask(self.twin, request), ask(self.job, request)
        check_answer(request, far, native)
        return far, native

    def ask(self, request: str) -> Record:
        return self.ask_both(request)[0]


def warm_up(table: Twins, request: str) -> None:
    """The cache of lines takes its room from the pages as it misses."""
    before = 0
    for _ in range(MOST_WARM_UPS):
        now = table.ask(request)["line_cache_bytes"]
        if now <= 1.01 * before:
            return
        before = now
    raise BenchError("the cache of lines never stopped growing")


@contextmanager
def table_in_far(setup: Setup, room: int, line: int) -> Iterator[Twins]:
    program, size = setup.program("bench-rows"), f"--size={setup.size()}"
    command = [str(program), "pages" if line == PAGE else "lines", size]
    # The twin links libfar.so too, and must not find a fard of the host's.
    alone = {"FAR_SOCKET": str(setup.scratch / "absent.sock")}
    with (
        Child(setup, [program, "pages", size], alone) as twin,
        Cluster(setup, setup.size()) as cluster,
        Job(cluster, command, room + REST, section("rows", room, line)) as job,
    ):
        yield Twins(cluster, job, twin)
        job.stats()


@dataclass(frozen=True)
class Timed:
    rows: int
    rate: float
    batch: int
    traffic: Traffic
    wire_bytes: int


def time_rows(setup: Setup, work: str, rows: int, percent: int, line: int) -> Timed:
    room = setup.size() * percent // 100
    with table_in_far(setup, room, line) as table:
        warm_up(table, f"{work} {rows // 2} {USUAL_BATCH}")
        rates = {n: table.ask(f"{work} {rows // 8} {n}")["steps_per_second"] for n in BATCHES}
        batch = max(rates, key=rates.__getitem__)
        table.job.traffic()
        wire = Wire(table.cluster)
        answer = table.ask(f"{work} {rows} {batch}")
        traffic = table.job.traffic()
        timed = Timed(rows, answer["steps_per_second"], batch, traffic, wire.bytes())
        check_room(answer["present_pages"] * PAGE + answer["line_cache_bytes"], room)
        if not traffic.fetched_bytes:
            raise BenchError("the timed part fetched nothing")
        if line < PAGE and not answer["line_cache_bytes"]:
            raise BenchError("no short line was cached")
        if work == "update":
            table.ask("digest")
    return timed


def compare(
    setup: Setup, work: str, label: str, *, rows: int, row: int, percent: int, gain: float
) -> Iterator[Figure]:
    rows //= 64 if setup.smoke else 1
    pages = time_rows(setup, work, rows, percent, PAGE)
    lines = time_rows(setup, work, LONGER * rows, percent, row)
    title = f"{label} of {row} bytes, {percent}% local"
    yield Figure(title, "rows/s", lines.rate, pages.rate, "pages", Target("≥", gain))
    yield Figure("The best batch", "rows", lines.batch, pages.batch, "pages")
    if setup.transport != "tcp":
        return
    target = Target("≤", 1.3) if work == "uniform" else None
    wire, moved = lines.wire_bytes, lines.traffic.fetched_bytes + lines.traffic.written_bytes
    yield Figure("On the wire, for each row", "bytes", wire / lines.rows, row, "the row", target)
    yield Figure("The same with pages", "bytes", pages.wire_bytes / pages.rows, row, "the row")
    yield Figure("On the wire, in all", "MiB", wire / MIB, moved / MIB, "fetched and written")


def uniform(setup: Setup) -> Iterator[Figure]:
    return compare(setup, "uniform", "Uniform rows", rows=1 << 19, row=256, percent=25, gain=10)


def zipf(setup: Setup) -> Iterator[Figure]:
    return compare(setup, "zipf", "Zipf rows", rows=1 << 20, row=256, percent=10, gain=15)


def updates(setup: Setup) -> Iterator[Figure]:
    return compare(setup, "update", "Uniform updates", rows=1 << 18, row=64, percent=25, gain=5)


def time_cached(table: Twins, request: str) -> tuple[Record, Record]:
    """Repeats until a whole run fetches nothing, with none of the table's pages present."""
    for attempt in range(MOST_WARM_UPS):
        table.job.traffic()
        # By chance, more rows may fall into one set than it has ways. Other rows are then drawn.
        far, native = table.ask_both(f"{request} {attempt // 4}")
        if far["present_pages"]:
            ask(table.job, "evict")
        elif not table.job.traffic().fetched_bytes:
            return far, native
    raise BenchError("the rows were never all cached, with their pages gone")


def cached(setup: Setup) -> Iterator[Figure]:
    """With the fewest rows, memcpy misses neither the TLB nor the processor's cache."""
    rows = setup.size() // 128
    with table_in_far(setup, setup.size() // 4, 256) as table:
        ask(table.job, "evict")
        for size in (setup.size() // part for part in (8192, 512, 64)):
            runs = time_cached(table, f"cached {rows} {USUAL_BATCH} {size // 256}")
            far, native = (1e9 * run["copy_seconds"] / rows for run in runs)
            label = f"A cached row, among {size // KIB:,} KiB of them"
            yield Figure(label, "ns", far, native, "native memcpy", Target("≤", 2))
