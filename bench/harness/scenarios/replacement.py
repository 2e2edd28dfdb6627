"""Which pages stay local, judged by counts and not by time."""

from collections.abc import Iterator
from contextlib import contextmanager

from ..child import Child
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..session import ask
from ..setup import MIB, PAGE, Setup
from ..workload import Workload

SLACK_MIB = 8
NO_PAGES = range(0)
# So many reads pass before the next page becomes the hottest.
DRIFTS = (8, 32)


@contextmanager
def scripted(setup: Setup, size: int, local: int) -> Iterator[Job]:
    command = Workload("scripted", size).command(setup)
    with Cluster(setup, size) as cluster, Job(cluster, command, local) as job:
        job.read_record()
        yield job
        job.stats()


def one_pass(scanned: range, hot: range = NO_PAGES, reads: int = 0) -> str:
    return f"pass {scanned.start} {len(scanned)} {hot.start} {len(hot)} {reads}"


def fetched_mib(job: Job, untimed: list[str], counted: list[str]) -> float:
    """The most that any of the counted requests fetched."""
    for request in untimed:
        ask(job, request)
    job.traffic()
    fetched = []
    for request in counted:
        ask(job, request)
        fetched.append(job.traffic().fetched_bytes / MIB)
    return max(fetched)


def loops(setup: Setup) -> Iterator[Figure]:
    size = setup.size(200 * MIB)
    loop = one_pass(range(size // PAGE))
    for percent in (50,) if setup.smoke else (50, 75, 95):
        local = size * percent // 100
        with scripted(setup, size, local) as job:
            worst = fetched_mib(job, [loop] * 2, [loop] * (1 if setup.smoke else 6))
        allowed = 1.2 * (size - local) / MIB + SLACK_MIB
        label = f"Fetched in the worst pass after the second, {percent}% local"
        yield Figure(label, "MiB", worst, allowed, "1.2 × the excess + 8", Target("≤", 1))


def handover(setup: Setup) -> Iterator[Figure]:
    """A loop has settled in a budget of half its size. Then other pages, which fit, are wanted."""
    looped = range(setup.size(200 * MIB) // PAGE)
    second = range(len(looped), len(looped) * 7 // 5)
    hot = range(len(looped), len(looped) * 13 // 10)
    size, local = second.stop * PAGE, len(looped) * PAGE // 2
    settle = [one_pass(looped)] * 5
    for label, request in [
        ("A smaller loop takes over", one_pass(second)),
        ("A hot set takes over", one_pass(NO_PAGES, hot, len(looped))),
    ]:
        with scripted(setup, size, local) as job:
            third = fetched_mib(job, [*settle, request, request], [request])
        label += ": fetched in its third pass"
        yield Figure(label, "MiB", third, target=Target("≤", SLACK_MIB))
    with scripted(setup, size, local) as job:
        *_, last = [ask(job, line) for line in settle + [one_pass(looped, hot, len(looped))] * 3]
    label = "A hot set joins the loop: its reads that miss in the third pass"
    yield Figure(label, "%", 100 * last["hot_misses"] / len(looped), target=Target("<", 5))


def lru_misses(setup: Setup, size: int, local: int, request: str) -> int:
    """In the second of two requests."""
    with Child(setup, Workload("scripted", size).command(setup)) as model:
        model.read_record()
        *_, last = [ask(model, line) for line in (f"lru {local // PAGE}", request, request)]
        model.finish()
    return int(last["lru_misses"])


def zipf(setup: Setup) -> Iterator[Figure]:
    size = setup.size(128 * MIB)
    local, reads = size // 4, (1 if setup.smoke else 6) * size // PAGE
    drifting = [(f"Hot set drifting every {drift} reads", drift, 1.1) for drift in DRIFTS]
    for label, drift, bound in [("Fixed hot set", 0, 1.0), *drifting[: 1 if setup.smoke else None]]:
        request = f"zipf {reads} {drift}"
        lru = lru_misses(setup, size, local, request)
        with scripted(setup, size, local) as job:
            ask(job, request)
            job.traffic()
            ask(job, request)
            far = job.traffic()
        yield Figure(label, "misses", far.remote_faults, lru, "true LRU", Target("≤", bound))
        yield Figure(f"{label}: fetched", "pages", far.fetched_bytes / PAGE, lru, "true LRU")
