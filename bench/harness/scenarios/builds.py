"""This build against another, to tell what a change has cost."""

from collections.abc import Iterator
from dataclasses import replace
from statistics import mean

from ..figures import Figure, Target
from ..setup import BenchError, Setup
from ..workload import Workload, run_far
from .misses import daemon_cpu_us, remote_latency_us, wall_us

NOISE = 1.05


def measure(setup: Setup) -> dict[tuple[str, str], float]:
    random = run_far(setup, Workload("random", setup.size(), options=("--quantiles=1000",)))
    costs = {
        ("Miss, p50", "µs"): remote_latency_us(random, 0.5),
        ("Wall time for each remote miss", "µs"): wall_us(random),
        ("Daemons' CPU time for each miss", "µs"): daemon_cpu_us(random),
    }
    for name, label in [("scan", "Scan"), ("rewrite", "Rewriting scan")]:
        scan = run_far(setup, Workload(name, setup.size(), 3))
        costs[label, "s/GB"] = 1 / scan.gigabytes_per_second
    return costs


def compare(setup: Setup) -> Iterator[Figure]:
    if setup.against is None:
        raise BenchError("name the other build's directory with --against")
    other = replace(setup, build=setup.against)
    # In this order, a machine that drifts favours neither.
    before, first, second, after = [measure(build) for build in (other, setup, setup, other)]
    for key in first:
        ours, theirs = mean([first[key], second[key]]), mean([before[key], after[key]])
        yield Figure(*key, ours, theirs, "other build", Target("≤", NOISE))
