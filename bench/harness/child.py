"""A process that the benchmark started, and that never outlives its `with` block."""

import json
import os
import select
import shlex
import shutil
import signal
import subprocess
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import IO, Any, Self

from .setup import KIB, BenchError, Setup

Command = Sequence[str | Path]
Record = dict[str, Any]


def clean_environment() -> dict[str, str]:
    """The caller's own settings for far would change what is measured."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("FAR_", "LD_PRELOAD"))}
    return kept | {"LC_ALL": "C"}


def kernel_figure(file: str, name: str) -> int:
    """The number after `name` in a file such as /proc/vmstat, in bytes if it is a size."""
    for line in Path(file).read_text().splitlines():
        words = line.split()
        if words[0].rstrip(":") == name:
            return int(words[1]) * (KIB if words[-1] == "kB" else 1)
    raise BenchError(f"{file} has no {name}")


def family(pid: int) -> list[int]:
    """A process and its descendants."""
    lists = Path(f"/proc/{pid}/task").glob("*/children")
    children = [int(word) for path in lists for word in path.read_text().split()]
    return [pid, *(member for child in children for member in family(child))]


def cpu_seconds(pid: int) -> float:
    # The clock that clock_getcpuclockid(3) gives; /proc/PID/stat counts only in ticks of 10 ms.
    return time.clock_gettime(~pid << 3 | 2)


def thread_cpu_seconds(pid: int) -> dict[str, float]:
    """Of the threads that are alive, summed by name."""
    seconds: dict[str, float] = {}
    for thread in Path(f"/proc/{pid}/task").iterdir():
        with suppress(FileNotFoundError, ProcessLookupError):
            name = (thread / "comm").read_text().strip()
            nanoseconds = int((thread / "schedstat").read_text().split()[0])
            seconds[name] = seconds.get(name, 0) + nanoseconds / 1e9
    return seconds


class Child:
    def __init__(
        self,
        setup: Setup,
        command: Command,
        environment: Mapping[str, str] | None = None,
        patience: float = 180,
        directory: Path | None = None,
    ) -> None:
        enter = ["nsenter", f"--net={setup.link.namespace}"] if setup.link else []
        words = [*enter, *setup.prefix, *map(str, command)]
        self.name = Path(command[0]).name
        if not shutil.which(command[0]):
            raise BenchError(f"{self.name} is not installed; see scripts/packages")
        self.peak_rss = 0
        self._log = setup.log
        self._patience = patience
        with setup.log.open("a") as log:
            print("$", shlex.join(words), file=log, flush=True)
            self._log_start = log.tell()
            self._process = subprocess.Popen(
                words,
                bufsize=0,
                cwd=directory,
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                env=clean_environment() | dict(environment or {}),
                process_group=0,
            )
        assert self._process.stdin and self._process.stdout
        self._input: IO[bytes] = self._process.stdin
        self._output: IO[bytes] = self._process.stdout
        self._unread = b""
        self.pid = self._process.pid
        self._pidfd = os.pidfd_open(self.pid)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.returncode is None:
            self.send(signal.SIGTERM)
            self.send(signal.SIGCONT)
            self.has_ended(within=5)
            self._reap()
        self._input.close()
        self._output.close()
        os.close(self._pidfd)

    def send(self, number: signal.Signals) -> None:
        if self._process.returncode is None:
            os.kill(self.pid, number)

    def has_ended(self, within: float) -> bool:
        return bool(select.select([self._pidfd], [], [], within)[0])

    def read_line(self) -> str:
        while b"\n" not in self._unread:
            if not select.select([self._output], [], [], self._patience)[0]:
                raise self._failure(f"printed nothing for {self._patience:g} s")
            more = self._output.read(65536)
            if not more:
                self.finish()
                raise self._failure("ended without a result")
            self._unread += more
        line, self._unread = self._unread.split(b"\n", 1)
        return line.decode(errors="replace")

    def read_record(self) -> Record:
        line = self.read_line()
        with self._log.open("a") as log:
            print(line, file=log)
        record: Record = json.loads(line)
        return record

    def write_line(self, line: str) -> None:
        self._input.write(f"{line}\n".encode())

    def end_input(self) -> None:
        self._input.close()

    def finish(self) -> None:
        """Waits for a successful end."""
        self.end_input()
        if not self.has_ended(within=self._patience):
            raise self._failure(f"did not end within {self._patience:g} s")
        if status := self._reap():
            raise self._failure(f"ended with status {status}")

    def cpu_seconds(self) -> float:
        return cpu_seconds(self.pid)

    def anonymous_bytes(self) -> int:
        return kernel_figure(f"/proc/{self.pid}/status", "RssAnon")

    def _reap(self) -> int:
        # Until it is waited for, the child keeps its group's number from being reused.
        os.killpg(self.pid, signal.SIGKILL)
        _, status, usage = os.wait4(self.pid, 0)
        self.peak_rss = usage.ru_maxrss * KIB
        self._process.returncode = os.waitstatus_to_exitcode(status)
        return self._process.returncode

    def _failure(self, what: str) -> BenchError:
        written = self._log.read_bytes()[self._log_start :].decode(errors="replace")
        said = [line for line in written.splitlines() if not line.startswith(("$", "{"))]
        return BenchError(": ".join([f"{self.name} {what}", *said[-1:]]))
