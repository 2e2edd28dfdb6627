"""What one miss costs."""

from collections.abc import Iterator

from ..figures import Figure, Target
from ..setup import GIB, MIB, PAGE, Setup
from ..workload import Outcome, Workload, run_far, run_floor


def remote_share(outcome: Outcome) -> float:
    """Of the accesses that were slow, those that waited for a node.

    The rest met a page that fard held back locally. They are quicker, and would flatter far.
    """
    slow = outcome.result["misses"] + outcome.result["warm_up_misses"]
    return min(1.0, float(outcome.stats["remote_faults"] / slow))


def remote_latency_us(outcome: Outcome, quantile: float) -> float:
    """Takes the slowest accesses for the remote ones, which can only count against far."""
    table = outcome.result["quantiles_us"]
    position = 1 - remote_share(outcome) * (1 - quantile)
    return float(table[round(position * (len(table) - 1))])


def remote_misses(outcome: Outcome) -> float:
    return float(outcome.result["misses"] * remote_share(outcome))


def wall_us(outcome: Outcome) -> float:
    return float(1e6 * outcome.result["seconds"] / remote_misses(outcome))


def daemon_cpu_us(outcome: Outcome) -> float:
    return 1e6 * outcome.daemon_cpu_seconds / remote_misses(outcome)


def miss_rate(outcome: Outcome) -> float:
    return float(remote_misses(outcome) / outcome.result["seconds"])


def timed_misses(setup: Setup, size: int) -> Workload:
    """On the slow link, the warm-up needs longer to replace what the filling left."""
    return Workload("random", size, 7 if setup.link else 2, ("--quantiles=10000",))


def missing_threads(setup: Setup, threads: int) -> Workload:
    return Workload("random", setup.size(), 2, (f"--threads={threads}", "--steps=200000"))


def one_thread(setup: Setup) -> Iterator[Figure]:
    floor = run_floor(setup, "random")
    far = run_far(setup, timed_misses(setup, setup.size()))
    p99, p999 = remote_latency_us(far, 0.99), remote_latency_us(far, 0.999)
    for label, value, bound in [
        ("Miss, p50", remote_latency_us(far, 0.5), 1.15),
        ("Miss, p99", p99, 5),
        ("Miss, p99.9", p999, 15),
        ("Wall time for each remote miss", wall_us(far), 1.5),
    ]:
        yield Figure(label, "µs", value, floor["p50_us"], "floor's p50", Target("≤", bound))
    for name, value, key in [("p99", p99, "p99_us"), ("p99.9", p999, "p999_us")]:
        label = f"Miss, {name}, against the floor's own"
        yield Figure(label, "µs", value, floor[key], f"floor's {name}")
    fetched, missed = far.stats["fetched_bytes"], far.stats["remote_faults"] * PAGE
    yield Figure("Fetched", "MiB", fetched / MIB, missed / MIB, "pages missed", Target("≤", 1.2))
    yield Figure("Daemons' CPU time for each miss", "µs", daemon_cpu_us(far))


def eight_threads(setup: Setup) -> Iterator[Figure]:
    floor = run_floor(setup, "random")["misses_per_second"]
    far = run_far(setup, Workload("random", setup.size(), options=("--threads=8",)))
    yield Figure("8 threads", "misses/s", miss_rate(far), floor, "floor", Target("≥", 1.3))
    yield Figure("Daemons' CPU time for each miss", "µs", daemon_cpu_us(far))


def many_threads(setup: Setup) -> Iterator[Figure]:
    one = miss_rate(run_far(setup, timed_misses(setup, setup.size())))
    many = miss_rate(run_far(setup, missing_threads(setup, 32)))
    # Without a link to wait for, the cores are the limit.
    target = Target("≥", 8) if setup.link else None
    yield Figure("32 threads", "misses/s", many, one, "one thread", target)


def large_heap(setup: Setup) -> Iterator[Figure]:
    size = 96 * MIB if setup.smoke else 5 * GIB
    usual = run_far(setup, Workload("random-then-scan", setup.size(), 4, timed_parts=2))
    large = run_far(setup, Workload("random-then-scan", size, 40, timed_parts=2))
    for part, label in enumerate(["5 GiB, each random read", "5 GiB, each scanned page"]):
        times = large.step_us(part), usual.step_us(part)
        yield Figure(label, "µs", *times, "512 MiB", Target("≤", 1.2))
    # Both runs fill the same fixed buffers, so the difference is what the heap's size costs.
    percent = 100 * (large.table_bytes - usual.table_bytes) / (size - setup.size())
    yield Figure("fard's tables", "% of the heap", percent, target=Target("<", 1))
    yield Figure("fard's tables and fixed buffers", "% of the heap", 100 * large.table_bytes / size)
    yield Figure("All of fard's resident memory", "MiB", large.fard_resident_bytes / MIB)
