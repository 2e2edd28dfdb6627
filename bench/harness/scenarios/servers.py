"""Redis and the JVM, where the tail matters as much as the mean."""

import re
import signal
import socket
from collections.abc import Iterator
from pathlib import Path

from ..child import Child, Command, Record
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..setup import MIB, PROGRAMS, BenchError, Setup
from ..workload import Outcome, Workload, run_native
from .host import spinning_cores

PAUSE = re.compile(r"^\[(\d+)ms\] GC\(\d+\) Pause .* ([\d.]+)ms$", re.MULTILINE)


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def redis_command(setup: Setup, port: int) -> Command:
    place = ["--bind", "127.0.0.1", "--port", str(port), "--dir", str(setup.scratch)]
    return ["redis-server", *place, "--save", ""]


def await_redis(server: Child) -> None:
    # This line also shows that the port is our server's, and nobody else's.
    while "Ready to accept connections" not in server.read_line():
        pass


def drive_redis(setup: Setup, server: Child, port: int, size: int) -> Outcome:
    await_redis(server)
    return run_native(setup, Workload("redis-client", size, 1, (f"--port={port}",), timed_parts=2))


def native_redis(setup: Setup, size: int) -> tuple[Outcome, int]:
    port = free_port()
    with Child(setup, redis_command(setup, port)) as server:
        return drive_redis(setup, server, port, size), server.anonymous_bytes()


def redis(setup: Setup) -> Iterator[Figure]:
    size = setup.size(256 * MIB)
    plain, heap = native_redis(setup, size)
    # far's polling keeps cores from sleeping, which alone would make it look faster than native.
    with spinning_cores(setup, "chrt", "--idle", "0"):
        awake, _ = native_redis(setup, size)
    port = free_port()
    with (
        Cluster(setup, heap) as cluster,
        Job(cluster, redis_command(setup, port), heap // 2) as job,
    ):
        far = drive_redis(setup, job, port, size)
        job.send(signal.SIGTERM)
        job.stats()
    for part, (label, bound) in enumerate([("One GET", 1.4), ("A pipeline of 16", 2.5)]):
        native = plain if plain.step_us(part) < awake.step_us(part) else awake
        times = far.step_us(part), native.step_us(part)
        yield Figure(f"{label}, 50% local", "µs", *times, "native", Target("≤", bound))
        tails = far.parts[part]["p999_us"], native.parts[part]["p999_us"]
        yield Figure(f"{label}, p99.9", "µs", *tails, "native")


def longest_pause_ms(gc_log: str, run: Record) -> float:
    pauses = [float(ms) for at, ms in PAUSE.findall(gc_log) if int(at) >= run["timed_from_ms"]]
    if not pauses:
        raise BenchError("G1 never paused after the warm-up")
    return max(pauses)


def java_command(setup: Setup, heap: int) -> Command:
    """Up to the name of the class, which it compiles."""
    if not (setup.scratch / "Churn.class").exists():
        with Child(setup, ["javac", "-d", setup.scratch, PROGRAMS / "Churn.java"]) as compiler:
            compiler.finish()
    memory = ["-XX:+UseG1GC", f"-Xms{heap}", f"-Xmx{heap}", "-XX:-UsePerfData"]
    return ["java", *memory, "-cp", setup.scratch]


def churn_command(setup: Setup, gc_log: Path) -> Command:
    heap = 2 * setup.size(128 * MIB)
    return [
        *java_command(setup, heap),
        f"-Xlog:gc:file={gc_log}:uptimemillis:filecount=0",
        *("Churn", str(heap // 2), str(round(1000 * setup.seconds(2)))),
    ]


def native_churn(setup: Setup, command: Command) -> tuple[Record, int]:
    with Child(setup, command) as child:
        record = child.read_record()
        used = child.anonymous_bytes()
        child.finish()
    return record, used


def jvm(setup: Setup) -> Iterator[Figure]:
    gc_log = setup.scratch / "gc.log"
    command = churn_command(setup, gc_log)
    native, used = native_churn(setup, command)
    native_pause = longest_pause_ms(gc_log.read_text(), native)
    with Cluster(setup, used) as cluster, Job(cluster, command, used // 2) as job:
        far = job.read_record()
        job.stats()
    far_pause = longest_pause_ms(gc_log.read_text(), far)
    yield Figure("Longest G1 pause, 50% local", "ms", far_pause, native_pause, "native")
