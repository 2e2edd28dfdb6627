"""How much of a miss's work is on the one thread that owns a job's tables."""

from collections.abc import Iterator
from dataclasses import replace

from ..child import cpu_seconds, thread_cpu_seconds
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..setup import BenchError, Setup
from ..workload import Outcome
from .misses import miss_rate, missing_threads, remote_misses


def cpu_so_far(cluster: Cluster, job: Job) -> dict[str, float]:
    """The processes' clocks include the threads that have ended, as the faulting ones will."""
    fard, program = cluster.fard.pid, job.program_pid()
    wholes = {"fard": cpu_seconds(fard), "program": cpu_seconds(program)}
    return thread_cpu_seconds(fard) | thread_cpu_seconds(program) | wholes


def profile(setup: Setup, movers: int) -> tuple[Outcome, dict[str, float]]:
    # Polling would count as work.
    setup = replace(setup, fard_options=(f"--movers={movers}", "--spin-us=0"))
    workload = missing_threads(setup, 32)
    with (
        Cluster(setup, workload.size) as cluster,
        Job(cluster, [*workload.command(setup), "--hold"], workload.size // 4) as job,
    ):
        job.read_record()
        before = cpu_so_far(cluster, job)
        result = job.read_record()
        spent = {name: s - before.get(name, 0) for name, s in cpu_so_far(cluster, job).items()}
        return Outcome([result], job.stats()), spent


def shares(setup: Setup) -> Iterator[Figure]:
    alone, _ = profile(setup, 0)
    helped, spent = profile(setup, 2)
    for thread in ("far-worker", "far-mover", "far-evictor"):
        if not spent.get(thread):
            raise BenchError(f"no thread called {thread} did any work")
        micros = 1e6 * spent[thread] / remote_misses(helped)
        yield Figure(f"CPU time of {thread} for each miss", "µs", micros)
    worker = 100 * spent["far-worker"]
    yield Figure("far-worker's share of fard's CPU time", "%", worker / spent["fard"])
    host = worker / (spent["fard"] + spent["program"])
    yield Figure("far-worker's share of a miss's CPU time", "%", host, target=Target("≤", 25))
    yield Figure("2 movers", "misses/s", miss_rate(helped), miss_rate(alone), "--movers 0")
