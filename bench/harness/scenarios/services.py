"""Programs that load their data and then work for a given time, natively or in far memory."""

import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass

from ..child import Child, Command
from ..session import ask
from ..setup import MIB, Setup
from ..workload import Workload
from . import memcached as memcached_server
from . import servers

ENDLESS = "--steps=4000000000"


@dataclass(frozen=True)
class Work:
    steps: int
    rate: float
    """Steps each second, by the clock."""


Start = Callable[[Command], Child]
Loaded = tuple[Child, Callable[[], Work]]
Service = Callable[[Setup, Start, float], AbstractContextManager[Loaded]]


def timed_work(worker: Child) -> Work:
    start = time.monotonic()
    steps = ask(worker, "")["steps"]
    return Work(steps, steps / (time.monotonic() - start))


@contextmanager
def with_client(setup: Setup, server: Child, client: Workload, seconds: float) -> Iterator[Loaded]:
    limits = [f"--milliseconds={round(1000 * seconds)}", ENDLESS, "--hold"]
    with Child(setup, [*client.command(setup), *limits]) as child:
        child.read_record()
        yield server, lambda: timed_work(child)


@contextmanager
def redis(setup: Setup, start: Start, seconds: float, *options: str) -> Iterator[Loaded]:
    port = servers.free_port()
    client = Workload("redis-client", setup.size(256 * MIB), options=(f"--port={port}", *options))
    with start(servers.redis_command(setup, port)) as server:
        servers.await_redis(server)
        with with_client(setup, server, client, seconds) as loaded:
            yield loaded


@contextmanager
def memcached(
    setup: Setup, start: Start, seconds: float, *options: str, flags: Command = ()
) -> Iterator[Loaded]:
    program = memcached_server.Server(setup)
    with start([*program.command, *flags]) as server:
        options = (f"--port={program.port(server)}", *options)
        client = Workload("memcached-client", setup.size(320 * MIB), options=options)
        with with_client(setup, server, client, seconds) as loaded:
            yield loaded


@contextmanager
def jvm(setup: Setup, start: Start, seconds: float) -> Iterator[Loaded]:
    heap = 2 * setup.size(128 * MIB)
    churn = ["Churn", str(heap // 2), str(round(1000 * seconds)), "hold"]
    with start([*servers.java_command(setup, heap), *churn]) as program:
        program.read_record()
        yield program, lambda: timed_work(program)
