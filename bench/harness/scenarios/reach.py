"""Programs that far reaches in other ways than by their malloc: Go, and a server's children."""

import socket
import struct
import time
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

from .. import postgres
from ..cache import cached, prepare
from ..child import Child
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..setup import GIB, KIB, MIB, PROGRAMS, BenchError, Setup


def go_collection(setup: Setup) -> Iterator[Figure]:
    source = PROGRAMS / "collect.go"

    def build(folder: Path) -> None:
        words = ["env", "--unset=GOROOT", "CGO_ENABLED=0", "/usr/bin/go", "build", "-o"]
        prepare(setup, [*words, folder / "collect", source])

    size = setup.size()
    command = [str(cached("go", source.read_text(), build) / "collect"), str(size // MIB)]
    with Child(setup, command) as child:
        native = child.read_record()
        child.finish()
    with Cluster(setup, size) as cluster, Job(cluster, command, size // 2) as job:
        far = job.read_record()
        stats = job.stats()
    if far["digest"] != native["digest"]:
        raise BenchError("the tree differs from the native one")
    yield Figure("A Go collection, 50% local", "s", far["seconds"], native["seconds"], "native")
    yield Figure("Its longest pause", "ms", far["pause_ms"], native["pause_ms"], "native")
    yield Figure(
        "Peak resident", "MiB", stats["peak_resident_bytes"] / MIB, size / 2 / MIB, "budget"
    )


def connect(path: Path) -> socket.socket:
    """Returns once the backend has answered a query."""
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(str(path))
    greeting = b"\0\3\0\0user\0nobody\0database\0postgres\0\0"
    query = b"SELECT count(*) FROM pg_class\0"
    for kind, body in [(b"", greeting), (b"Q", query)]:
        connection.sendall(kind + struct.pack("!I", len(body) + 4) + body)
        answer = b""
        while not answer.endswith(b"Z\0\0\0\5I"):
            if not (more := connection.recv(4096)):
                raise BenchError(f"PostgreSQL hung up after {answer!r}")
            answer += more
    return connection


def children(setup: Setup) -> Iterator[Figure]:
    count = 5 if setup.smoke else 200
    with TemporaryDirectory(dir=setup.scratch) as name:
        data = Path(name)
        postgres.give_to_nobody(data)
        prepare(
            setup, [*postgres.as_nobody("initdb"), "--no-locale", "--no-sync", "--auth=trust", data]
        )
        # A socket's path must be short.
        with TemporaryDirectory() as sockets:
            postgres.give_to_nobody(Path(sockets))
            server = [*postgres.as_nobody("postgres"), "-D", name, "-k", sockets]
            server += ["--listen_addresses=", f"--max_connections={count + 10}", "--fsync=off"]
            for label, local in [("with room", 4 * GIB), ("short of room", 128 * MIB)]:
                each = cost_of_connection(
                    setup, server, Path(sockets) / ".s.PGSQL.5432", local, count
                )
                yield Figure(
                    f"fard's memory for each of {count} connections, {label}",
                    "KiB",
                    each / KIB,
                    target=Target("<", 100),
                )


def cost_of_connection(
    setup: Setup, server: list[str], path: Path, local: int, count: int
) -> float:
    with (
        Cluster(setup, 2 * GIB) as cluster,
        Job(cluster, server, local),
        ExitStack() as connections,
    ):
        deadline = time.monotonic() + 20
        while True:
            try:
                connect(path).close()
                break
            except (OSError, BenchError):
                if time.monotonic() > deadline:
                    raise
                time.sleep(0.05)
        time.sleep(1)
        before = cluster.resident_bytes()
        for _ in range(count):
            connections.enter_context(connect(path))
        time.sleep(3)
        (job,) = cluster.status()["jobs"]
        if job["processes"] <= count:
            raise BenchError("the backends are not attached")
        return (cluster.resident_bytes() - before) / count
