"""The workloads that far-memory research uses, against native time."""

from collections.abc import Iterator

from ..figures import Figure
from ..setup import MIB, Setup
from ..workload import Workload, run_far, run_native

CURVES = {"scan": "Scan", "graph": "Graph traversal", "embedding-zipf": "Zipf lookups"}


def slowdown(setup: Setup, name: str, label: str) -> Figure:
    workload = Workload(name, setup.size(), 1)
    native = run_native(setup, workload)
    return Figure(label, "µs", run_far(setup, workload).step_us(), native.step_us(), "native")


def graph(setup: Setup) -> Iterator[Figure]:
    yield slowdown(setup, "graph", "512 edges, 25% local")


def embedding(setup: Setup) -> Iterator[Figure]:
    yield slowdown(setup, "embedding-zipf", "A Zipf lookup, 25% local")
    yield slowdown(setup, "embedding-uniform", "A uniform lookup, 25% local")


def curve(setup: Setup) -> Iterator[Figure]:
    for name, line in CURVES.items():
        workload = Workload(name, setup.size(128 * MIB), 0.5)
        native = run_native(setup, workload).step_us()
        for percent in (10, 100) if setup.smoke else (10, 25, 50, 75, 90, 100):
            far = run_far(setup, workload, percent / 100).step_us()
            label = f"{line}, {percent}% local"
            yield Figure(label, "µs", far, native, "native", point=(line, percent))
