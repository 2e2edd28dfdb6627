"""Functions that run on the node, against the same program in a section that forbids it."""

import time
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import median

from ..child import Command
from ..cluster import Cluster
from ..compiling import far_build
from ..figures import Figure, Target
from ..job import Job
from ..session import ask
from ..setup import MIB, BenchError, Setup
from ..wire import Wire

SECTION = '[[section]]\nname = "data"\nmatch = {{ min_size = "16M" }}\noffload = {}\n'
BASELINE = "no offload"
# What the first call costs is not hidden in the others' figures, nor they in its.
LATER_CALLS = 3


@dataclass(frozen=True)
class Calls:
    seconds: list[float]
    wire_bytes: list[int]
    digest: str
    offloaded_bytes: int


def call(setup: Setup, command: Command, count: int, *, offload: bool) -> Calls:
    size = setup.size()
    allowing = replace(setup, node_options=(*setup.node_options, "--allow-offload"))
    config = SECTION.format(str(offload).lower())
    with Cluster(allowing, size) as cluster, Job(cluster, command, size // 10, config) as job:
        ask(job, "digest")
        seconds, wire_bytes = [], []
        for _ in range(count):
            # The last of the writes before it.
            time.sleep(0.2)
            wire = Wire(cluster)
            seconds.append(ask(job, "run 1")["seconds"])
            wire_bytes.append(wire.bytes())
        digest = ask(job, "digest")["digest"]
        job.end_input()
        return Calls(seconds, wire_bytes, digest, job.stats()["offloaded_bytes"])


def compare(setup: Setup, function: int, count: int) -> tuple[Calls, Calls]:
    command: Command = [far_build(setup, "offload"), str(setup.size() // MIB), str(function)]
    without, allowed = (call(setup, command, count, offload=choice) for choice in (False, True))
    if allowed.digest != without.digest:
        raise BenchError("the result differs from that without offload")
    return allowed, without


def figures(setup: Setup, label: str, function: int, later: int) -> Iterator[Figure]:
    allowed, without = compare(setup, function, 1 + later)
    speed = Target("≥", 4) if setup.link else None
    for name, part in [("first call", slice(1)), ("later calls", slice(1, None))]:
        rates = (1 / median(calls.seconds[part]) for calls in (allowed, without))
        yield Figure(f"{label}, {name}", "calls/s", next(rates), next(rates), BASELINE, speed)
        moved = (median(calls.wire_bytes[part]) / MIB for calls in (allowed, without))
        yield Figure(
            f"{label}, {name}, on the wire",
            "MiB",
            next(moved),
            next(moved),
            BASELINE,
            Target("<", 0.05),
        )


def scans(setup: Setup) -> Iterator[Figure]:
    yield from figures(setup, "A sum", 1, LATER_CALLS)
    yield from figures(setup, "A filter", 2, LATER_CALLS)
    allowed, without = compare(setup, 4, 1)
    yield Figure("A sum that computes much", "s", allowed.seconds[0], without.seconds[0], BASELINE)
    yield Figure(
        "What ran of it on the node", "MiB", allowed.offloaded_bytes / MIB, target=Target("≤", 0)
    )


def walk(setup: Setup) -> Iterator[Figure]:
    yield from figures(setup, "A walk of a list", 3, 1)
