"""memcached, with half of the memory that it takes natively."""

import signal
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

from ..child import Child, Command
from ..cluster import Cluster
from ..figures import Figure
from ..job import Job
from ..session import ask, check_resident, traffic_figures
from ..setup import MIB, BenchError, Setup
from ..workload import Outcome, Workload
from .host import spinning_cores

LABELS = ("One get", "A pipeline of 16")
T = TypeVar("T")


class Server:
    """It picks its own port, and writes that to a file once it listens."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._ports: Path = setup.scratch / f"memcached-{uuid4()}"
        self.command: Command = [
            *("env", f"MEMCACHED_PORT_FILENAME={self._ports}", "memcached", "--user=root"),
            *("--listen=127.0.0.1", "--port=-1", "--udp-port=0", "--memory-limit=1024"),
        ]

    def drive(self, server: Child, observe: Callable[[], T]) -> tuple[Outcome, list[T]]:
        """Also returns what was observed after each timed part."""
        options = (f"--port={self.port(server)}", "--hold")
        workload = Workload("memcached-client", self._setup.size(320 * MIB), 1, options)
        parts, observed = [], []
        with Child(self._setup, workload.command(self._setup)) as client:
            client.read_record()
            observe()
            for _ in LABELS:
                parts.append(ask(client, ""))
                observed.append(observe())
            client.finish()
        return Outcome(parts), observed

    def port(self, server: Child) -> int:
        deadline = time.monotonic() + 20
        while not self._ports.exists():
            if server.has_ended(within=0.01) or time.monotonic() > deadline:
                raise BenchError("memcached did not start; see scripts/packages")
        return int(self._ports.read_text().split()[-1])


def native_run(setup: Setup) -> tuple[Outcome, int]:
    server = Server(setup)
    with Child(setup, server.command) as child:
        outcome, heaps = server.drive(child, child.anonymous_bytes)
    return outcome, max(heaps)


def gets(setup: Setup) -> Iterator[Figure]:
    plain, heap = native_run(setup)
    # far's polling keeps cores from sleeping, which alone would make it look faster than native.
    with spinning_cores(setup, "chrt", "--idle", "0"):
        awake, _ = native_run(setup)
    server = Server(setup)
    with Cluster(setup, heap) as cluster, Job(cluster, server.command, heap // 2) as job:
        far, traffic = server.drive(job, job.traffic)
        check_resident(job.program_anonymous_bytes(), heap // 2)
        job.send(signal.SIGTERM)
        job.stats()
    for part, label in enumerate(LABELS):
        native = plain if plain.step_us(part) < awake.step_us(part) else awake
        yield Figure(f"{label}, 50% local", "µs", far.step_us(part), native.step_us(part), "native")
        tails = far.parts[part]["p999_us"], native.parts[part]["p999_us"]
        yield Figure(f"{label}, p99.9", "µs", *tails, "native")
        yield Figure(f"{label}: requests", "exchanges", far.parts[part]["steps"])
        yield from traffic_figures(label, traffic[part])
    yield Figure("Native heap", "MiB", heap / MIB)
