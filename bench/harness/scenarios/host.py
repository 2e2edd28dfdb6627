"""How far shares a machine."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from ..child import Child
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..setup import MIB, Setup
from ..workload import Outcome, Workload, run_far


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


def compare(crowded: Outcome, free: Outcome, against: str) -> Iterator[Figure]:
    for part, label in enumerate(["Each random read", "Each scanned page"]):
        yield Figure(label, "µs", crowded.step_us(part), free.step_us(part), against)


def busy(setup: Setup) -> Iterator[Figure]:
    quiet = read_and_scan(setup)
    with ExitStack() as spinners:
        for cpu in os.sched_getaffinity(0):
            spin = ["taskset", "--cpu-list", str(cpu), "sh", "-c", "while :; do :; done"]
            spinners.enter_context(Child(setup, spin))
        crowded = read_and_scan(setup)
    yield from compare(crowded, quiet, "quiet host")


def single_core(setup: Setup) -> Iterator[Figure]:
    free = read_and_scan(setup)
    confine = ("taskset", "--cpu-list", str(min(os.sched_getaffinity(0))))
    yield from compare(read_and_scan(replace(setup, prefix=confine)), free, "all cores")
