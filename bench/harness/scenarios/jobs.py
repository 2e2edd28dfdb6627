"""Several jobs on one fard."""

import os
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace

from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..setup import MIB, BenchError, Setup
from ..workload import Outcome, Workload
from .misses import remote_latency_us

ENDLESS = "--steps=4000000000"


def read_beside_scan(setup: Setup, priorities: tuple[int, int], *flags: str) -> Outcome:
    """The scan has warmed up before the reader starts, and goes on until after its end."""
    size = setup.size(256 * MIB)
    reads = Workload("random", size, 1.5, ("--quantiles=1000",)).command(setup)
    scan = [*Workload("scan", size).command(setup), ENDLESS, "--milliseconds=600000"]
    reader_flags, scan_flags = ([f"--priority={priority}"] for priority in priorities)
    with (
        Cluster(replace(setup, fard_options=("--workers=1", *flags)), 2 * size) as cluster,
        Job(cluster, scan, size // 4, flags=scan_flags) as scanner,
    ):
        scanner.read_record()
        with Job(cluster, reads, size // 4, flags=reader_flags) as reader:
            reader.read_record()
            outcome = Outcome([reader.read_record()], reader.stats())
        if scanner.has_ended(within=0):
            raise BenchError("the scan ended before the reader did")
    return outcome


def priority(setup: Setup) -> Iterator[Figure]:
    unfair = read_beside_scan(setup, (3, 3), "--no-fairness")
    fair = read_beside_scan(setup, (7, 0))
    for name, quantile, target in [("p50", 0.5, None), ("p99", 0.99, Target("≤", 0.5))]:
        latencies = remote_latency_us(fair, quantile), remote_latency_us(unfair, quantile)
        label = f"Miss at priority 7 beside a scan at 0, {name}"
        yield Figure(label, "µs", *latencies, "equal, fairness off", target)


def reads_each_second(setup: Setup, jobs: int, workers: int) -> float:
    size = setup.size(128 * MIB)
    limit = f"--milliseconds={round(1000 * setup.seconds(1.5))}"
    command = [*Workload("random", size).command(setup), ENDLESS, limit]
    setup = replace(setup, fard_options=(f"--workers={workers}",))
    with Cluster(setup, jobs * size) as cluster, ExitStack() as stack:
        started = [stack.enter_context(Job(cluster, command, size // 4)) for _ in range(jobs)]
        total = 0.0
        for job in started:
            job.read_record()
            total += job.read_record()["steps_per_second"]
            job.stats()
    return total


def scaling(setup: Setup) -> Iterator[Figure]:
    jobs = min(max(len(os.sched_getaffinity(0)) // 2, 2), 8)
    rates = reads_each_second(setup, jobs, jobs), reads_each_second(setup, jobs, 1)
    yield Figure(f"{jobs} jobs, a worker for each", "reads/s", *rates, "one worker")


def crowd(setup: Setup) -> Iterator[Figure]:
    """Each process checks every word that it reads, and all are attached until the last is done."""
    count, size = (8 if setup.smoke else 200), 16 * MIB
    command = [*Workload("rewrite", size).command(setup), "--milliseconds=600000", "--hold"]
    with Cluster(setup, count * size) as cluster, ExitStack() as stack:
        start = time.monotonic()
        jobs = [
            stack.enter_context(
                Job(cluster, command, size // 4, flags=["--min-heap=0", f"--priority={number % 8}"])
            )
            for number in range(count)
        ]
        for job in jobs:
            job.read_record()
            job.read_record()
        seconds = time.monotonic() - start
        resident = cluster.resident_bytes()
        finished = [job.stats() for job in jobs]
    label = "Processes that paged and finished correctly"
    yield Figure(label, "processes", len(finished), count, "started", Target("≥", 1))
    yield Figure("Until the last had finished", "s", seconds)
    yield Figure("fard's resident memory, shared buffers included", "MiB", resident / MIB)
