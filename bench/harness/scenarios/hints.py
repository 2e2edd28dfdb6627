"""Reads that no prefetcher can guess, with and without far.h's batched hints."""

from collections.abc import Iterator

from ..figures import Figure, Target
from ..setup import Setup
from ..workload import Workload, run_far


def batched(setup: Setup) -> Iterator[Figure]:
    for name, label in [
        ("indirect", "B[A[i]]"),
        ("embedding-uniform", "Uniform lookups"),
        ("embedding-zipf", "Zipf lookups"),
    ]:
        plain, hinted = (
            run_far(setup, Workload(variant, setup.size(), 2, program="bench-hinted")).result
            for variant in (name, f"{name}-hinted")
        )
        rates = hinted["steps_per_second"], plain["steps_per_second"]
        yield Figure(f"{label}, hinted", "reads/s", *rates, "no hints", Target("≥", 2))
