"""Prefetch, replacement and sections."""

from collections.abc import Iterator

from ..figures import Figure, Target
from ..setup import PAGE, BenchError, Setup
from ..workload import Workload, run_far, run_floor

NO_PREFETCH = """
[[section]]
name = "default"
line = "4K"
prefetch = "none"
"""

TWO_SECTIONS = """
[[section]]
name = "scanned"
match = {{ min_size = "{half}" }}
size = "18%"
line = "{line}"
replace = "fifo"

[[section]]
name = "default"
prefetch = "none"
"""


def scans(setup: Setup) -> Iterator[Figure]:
    floor = run_floor(setup, "scan")["bytes_per_second"] / 1e9
    for name, label, bound in [("scan", "Scan", 2), ("rewrite", "Rewriting scan", 0.9)]:
        far = run_far(setup, Workload(name, setup.size(), 3))
        rate = far.gigabytes_per_second
        # On the slow link, the floor too is bound by the link.
        target = None if setup.link else Target("≥", bound)
        yield Figure(label, "GB/s", rate, floor, "floor", target)
        # Part of a loop stays local, whereas the floor fetches every page.
        scanned = (far.result["steps"] + far.result["warm_up_steps"]) * PAGE
        fetched = rate * far.stats["fetched_bytes"] / scanned
        yield Figure(f"{label}, fetched", "GB/s", fetched, floor, "floor")
        if setup.link:
            link = setup.link.from_node / 1e9
            label += ", fetched encrypted"
            yield Figure(label, "GB/s", fetched, link, "the link", Target("≥", 0.9))


def strides(setup: Setup) -> Iterator[Figure]:
    for name, label in [
        ("stride-forwards", "Stride forwards, with strays"),
        ("stride-backwards", "Stride backwards, with strays"),
        ("interleaved", "Four interleaved scans"),
    ]:
        workload = Workload(name, setup.size(), 0.6)
        plain = run_far(setup, workload, config=NO_PREFETCH).result["steps_per_second"]
        far = run_far(setup, workload).result["steps_per_second"]
        yield Figure(label, "pages/s", far, plain, "no prefetch", Target("≥", 3))


def hot_set(setup: Setup) -> Iterator[Figure]:
    result = run_far(setup, Workload("hot-set", setup.size(), 3)).result
    percent = 100 * result["misses"] / result["steps"]
    yield Figure("Hot reads that miss", "%", percent, target=Target("<", 5))


def sections(setup: Setup) -> Iterator[Figure]:
    workload = Workload("two-arrays", setup.size(), 3)
    config = TWO_SECTIONS.format(half=workload.size // 2, line="64K" if setup.smoke else "2M")
    one = run_far(setup, workload)
    two = run_far(setup, workload, config=config)
    if not any(s["name"] == "scanned" and s["fetched_bytes"] for s in two.stats["sections"]):
        raise BenchError("the scanned array did not land in its section")
    rates = two.result["steps_per_second"], one.result["steps_per_second"]
    yield Figure("Two sections", "steps/s", *rates, "default config", Target(">", 1))
