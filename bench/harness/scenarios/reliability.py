"""What replicas cost, and how long a program waits when a part fails."""

import signal
import time
from collections.abc import Callable, Iterator
from dataclasses import replace

from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import BUDGET_ALLOWANCE, Job
from ..setup import GIB, MIB, BenchError, Setup
from ..workload import Workload, run_far


def with_own_nodes(setup: Setup) -> Setup:
    """The user's nodes are not ours to kill, and may be too few."""
    return replace(setup, transport="tcp", memnodes=())


def replicas(setup: Setup) -> Iterator[Figure]:
    setup = with_own_nodes(setup)
    workload = Workload("random-then-scan", setup.size(), 1, timed_parts=2)
    one = run_far(setup, workload, nodes=2, replicas=1)
    two = run_far(setup, workload, nodes=2, replicas=2)
    for part, label in enumerate(["Each random read", "Each scanned page"]):
        times = two.step_us(part), one.step_us(part)
        yield Figure(f"{label}, two replicas", "µs", *times, "one replica", Target("≤", 1.15))


def longest_stall_ms(setup: Setup, size: int, disturb: Callable[[Cluster], None]) -> float:
    setup = with_own_nodes(setup)
    size = 64 * MIB if setup.smoke else size
    with (
        Cluster(setup, size, nodes=3, replicas=2) as cluster,
        Job(cluster, Workload("stalls", size).command(setup), size // 4) as job,
    ):
        job.read_record()
        disturb(cluster)
        job.end_input()
        result = job.read_record()
        job.finish()
    # The kernel's figure is the proof here, since fard's counters do not survive a restart.
    if result["peak_resident_bytes"] > size // 4 + BUDGET_ALLOWANCE:
        raise BenchError(f"{result['peak_resident_bytes'] // MIB} MiB of {size // MIB} was local")
    return float(1000 * result["longest_stall_seconds"])


def signal_busiest_node(cluster: Cluster, number: signal.Signals, watch_seconds: float) -> None:
    """A node that serves no reads would not be missed."""
    before = {node: node.cpu_seconds() for node in cluster.nodes}
    time.sleep(cluster.setup.seconds(0.3))
    max(cluster.nodes, key=lambda node: node.cpu_seconds() - before[node]).send(number)
    time.sleep(cluster.setup.seconds(watch_seconds))


def stall_figure(label: str, stall_ms: float, bound_ms: float) -> Figure:
    return Figure(label, "ms", stall_ms, target=Target("<", bound_ms), worst_case=True)


def node_killed(setup: Setup) -> Iterator[Figure]:
    stall = longest_stall_ms(
        setup, 512 * MIB, lambda cluster: signal_busiest_node(cluster, signal.SIGKILL, 1.5)
    )
    yield stall_figure("Longest stall, a node killed", stall, 200)


def node_stopped(setup: Setup) -> Iterator[Figure]:
    stall = longest_stall_ms(
        setup, 512 * MIB, lambda cluster: signal_busiest_node(cluster, signal.SIGSTOP, 3)
    )
    yield stall_figure("Longest stall, a node stopped", stall, 2000)


def restart(setup: Setup) -> Iterator[Figure]:
    def kill_repeatedly(cluster: Cluster) -> None:
        time.sleep(setup.seconds(0.3))
        for _ in range(setup.repeats):
            cluster.kill_and_restart_fard()
            time.sleep(1)

    stall = longest_stall_ms(setup, 5 * GIB, kill_repeatedly)
    yield stall_figure("Longest stall, fard killed holding 5 GiB", stall, 1000)
