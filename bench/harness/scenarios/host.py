"""How far shares a machine."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace

from ..child import Child
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..setup import MIB, Setup
from ..workload import Outcome, Workload, run_far
from .misses import remote_latency_us, timed_misses


def idle(setup: Setup) -> Iterator[Figure]:
    size = setup.size()
    command = [*Workload("scan", size).command(setup), "--hold"]
    with Cluster(setup, size) as cluster, Job(cluster, command, size // 4) as job:
        job.read_record()
        job.read_record()
        time.sleep(setup.seconds(0.5))
        start, cpu_before = time.monotonic(), cluster.cpu_seconds()
        time.sleep(setup.seconds(3))
        percent = 100 * (cluster.cpu_seconds() - cpu_before) / (time.monotonic() - start)
        job.stats()
    yield Figure("Daemons holding an idle job", "% of a core", percent, target=Target("<", 1))


def read_and_scan(setup: Setup) -> Outcome:
    return run_far(setup, Workload("random-then-scan", setup.size(256 * MIB), 0.6, timed_parts=2))


@contextmanager
def spinning_cores(setup: Setup, *prefix: str) -> Iterator[None]:
    with ExitStack() as spinners:
        for cpu in os.sched_getaffinity(0):
            spin = ["taskset", "--cpu-list", str(cpu), "sh", "-c", "while :; do :; done"]
            spinners.enter_context(Child(setup, [*prefix, *spin]))
        yield


def under_pressure(setup: Setup, free: Outcome, against: str) -> Iterator[Figure]:
    """Some slowdown is fair. Polling must not add to it."""
    never = ("--spin-us=0",)
    crowded = read_and_scan(setup)
    asleep = read_and_scan(replace(setup, fard_options=never, node_options=never))
    for part, label in enumerate(["Each random read", "Each scanned page"]):
        time_us = crowded.step_us(part)
        yield Figure(label, "µs", time_us, free.step_us(part), against)
        label += ", against daemons that never poll"
        yield Figure(label, "µs", time_us, asleep.step_us(part), "--spin-us 0", Target("≤", 1.25))


def busy(setup: Setup) -> Iterator[Figure]:
    quiet = read_and_scan(setup)
    with spinning_cores(setup):
        yield from under_pressure(setup, quiet, "quiet host")


def busy_misses(setup: Setup) -> Iterator[Figure]:
    workload = timed_misses(setup, setup.size(256 * MIB))
    quiet = run_far(setup, workload)
    with spinning_cores(setup):
        crowded = run_far(setup, workload)
    p50 = remote_latency_us(quiet, 0.5)
    yield Figure("Miss, p50", "µs", remote_latency_us(crowded, 0.5), p50, "quiet p50")
    p99 = remote_latency_us(crowded, 0.99)
    yield Figure("Miss, p99", "µs", p99, p50, "quiet p50", Target("≤", 6))
    times = crowded.step_us(), quiet.step_us()
    yield Figure("Each random read", "µs", *times, "quiet host", Target("≤", 2.5))


def single_core(setup: Setup) -> Iterator[Figure]:
    confine = ("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))))
    yield from under_pressure(replace(setup, prefix=confine), read_and_scan(setup), "all cores")
