"""Reads that no prefetcher can guess, with and without far.h's batched hints."""

from collections.abc import Iterator

from ..figures import Figure, Target
from ..setup import PAGE, Setup
from ..workload import Workload, run_far, run_floor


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


def scattered(setup: Setup) -> Iterator[Figure]:
    floor = run_floor(setup, "random")["misses_per_second"]
    workload = Workload("embedding-uniform-hinted", setup.size(), 2, program="bench-hinted")
    far = run_far(setup, workload, share=0.25)
    reads = far.result["steps"] + far.result["warm_up_steps"]
    # A quarter of the reads should find their page, so fetching more than the rest earns nothing.
    share = min(0.75, far.stats["fetched_bytes"] / PAGE / reads)
    rate = share * far.result["steps_per_second"]
    yield Figure("Scattered pages, in batches", "pages/s", rate, floor, "floor", Target("≥", 5))
