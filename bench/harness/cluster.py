"""A fresh fard and its nodes, so that no run inherits another's state."""

import json
import signal
import subprocess
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from .child import Child, Record, kernel_figure
from .setup import GIB, MIB, BenchError, Setup


class Cluster:
    """Uses the user's nodes if there are any, and otherwise starts `nodes` on loopback."""

    def __init__(self, setup: Setup, heap: int, nodes: int = 1, replicas: int = 1) -> None:
        self.setup = setup
        self.nodes: list[Child] = []
        self._replicas = replicas
        self._addresses = list(setup.memnodes)
        require_memory(heap * (1 if setup.memnodes else 1 + replicas))
        with ExitStack() as self._stack:
            self.folder = Path(self._stack.enter_context(TemporaryDirectory(dir=setup.scratch)))
            self.socket = self.folder / "fard.sock"
            self._state = self.folder / "state"
            self._state.mkdir(mode=0o700)
            # A node refuses to lend more than the machine has.
            capacity = min(2 * heap + GIB, kernel_figure("/proc/meminfo", "MemAvailable"))
            for _ in range(0 if setup.memnodes else nodes):
                self._start_node(capacity)
            self.fard = self._start_fard()
            self._anonymous_at_start = self.fard.anonymous_bytes()
            self._stack = self._stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    @property
    def addresses(self) -> tuple[str, ...]:
        return tuple(self._addresses)

    def cpu_seconds(self) -> float:
        """Of the daemons on this machine."""
        return sum(daemon.cpu_seconds() for daemon in [self.fard, *self.nodes])

    def status(self) -> Record:
        command = [str(self.setup.program("far")), "status", "--json", f"--socket={self.socket}"]
        status: Record = json.loads(subprocess.check_output(command, timeout=30))
        return status

    def table_bytes(self) -> int:
        """Leaves out the buffers of pages in transit, whose size does not follow the heap's."""
        tables = (path for path in self._state.rglob("*") if path.name != "buffers")
        files = sum(path.stat().st_blocks * 512 for path in tables)
        return files + max(0, self.fard.anonymous_bytes() - self._anonymous_at_start)

    def resident_bytes(self) -> int:
        return kernel_figure(f"/proc/{self.fard.pid}/status", "VmRSS")

    def kill_and_restart_fard(self) -> None:
        self.fard.send(signal.SIGKILL)
        if not self.fard.has_ended(within=10):
            raise BenchError("fard outlived SIGKILL")
        self.fard = self._start_fard()

    def _start(self, name: str, *options: str) -> Child:
        command = [str(self.setup.program(name)), *options, "--ready-fd=1"]
        return self._stack.enter_context(Child(self.setup, command))

    def _start_node(self, capacity: int) -> None:
        options = [f"--listen={self.setup.node_host}:0", f"--capacity={capacity}"]
        node = self._start("far-memnode", *options, *self.setup.node_options)
        # SIGTERM would make it wait to be drained.
        self._stack.callback(node.send, signal.SIGKILL)
        self._addresses.append(node.read_line())
        self.nodes.append(node)

    def _start_fard(self) -> Child:
        encryption = ["--encrypt"] if self.setup.must_encrypt else []
        fard = self._start(
            "fard",
            f"--socket={self.socket}",
            f"--state-dir={self._state}",
            f"--transport={self.setup.transport}",
            f"--replicas={self._replicas}",
            *dict.fromkeys([*self.setup.fard_options, *encryption]),
            *(f"--memnode={address}" for address in self._addresses),
        )
        fard.read_line()
        return fard


def require_memory(needed: int) -> None:
    available = kernel_figure("/proc/meminfo", "MemAvailable")
    if available < needed:
        raise BenchError(f"needs {needed // MIB} MiB of memory, and {available // MIB} MiB is free")
