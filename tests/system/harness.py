"""Drives the built programs. Tests get a `Far` from the `far` fixture."""

import contextlib
import json
import os
import re
import select
import shutil
import signal
import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("FAR_BUILD", ROOT / "build")).resolve()
LIBFAR = BUILD / "lib" / "libfar.so"
KIB = 1 << 10
MIB = 1 << 20
# Only a hang reaches a time limit. Under emulation everything takes much longer.
SLOWDOWN = int(os.environ.get("FAR_TEST_SLOWDOWN", "1"))
PATIENCE = 120 * SLOWDOWN
# Spinning only takes time from the other tests.
QUIET = ["--spin-us", 0]


def program(name):
    """The path of a program that the build made."""
    path = BUILD / "bin" / name
    assert path.exists(), f"{path} is not built; run scripts/test"
    return str(path)


def wait_until(condition, what, seconds=PATIENCE / 4):
    """Polls `condition`, and returns its first true value."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.01 * SLOWDOWN)
    return value


def read_line(stream):
    """One line, without its end. Reads no further, so that later waits see the rest."""
    line = b""
    while not line.endswith(b"\n"):
        assert select.select([stream], [], [], PATIENCE)[0], f"no line came after {line!r}"
        if not (letter := os.read(stream.fileno(), 1)):
            break
        line += letter
    return line.decode().rstrip("\r\n")


def status_of(pid):
    """The fields of /proc/PID/status."""
    return dict(re.findall(r"^(\w+):[ \t]*(.*)$", Path(f"/proc/{pid}/status").read_text(), re.M))


def status_bytes(pid, field):
    """A size from there, such as VmRSS."""
    status = status_of(pid)
    assert field in status, f"process {pid} has no {field}"
    return int(status[field].split()[0]) * KIB


def await_resident(pid, most):
    """Waits until a process has at most so much anonymous memory."""
    wait_until(lambda: status_bytes(pid, "RssAnon") <= most, f"process {pid} keeps to its budget")


def threads_of(pid):
    """The status of each, by its name."""
    statuses = [status_of(thread.name) for thread in Path(f"/proc/{pid}/task").iterdir()]
    return {status["Name"]: status for status in statuses}


def stop(pid):
    """Returns once every thread has stopped. On a busy machine some run on long after SIGSTOP."""

    def is_still(thread):
        try:
            return status_of(thread.name)["State"][0] in "TtZX"
        except (FileNotFoundError, ProcessLookupError):
            return True

    os.kill(pid, signal.SIGSTOP)
    threads = Path(f"/proc/{pid}/task")
    wait_until(lambda: all(map(is_still, threads.iterdir())), f"process {pid} has stopped")


def within_memory(size):
    """A node in RAM refuses to lend more than the machine has, and a guest has little."""
    # It counts its page tables too.
    return min(size, os.sysconf("SC_PHYS_PAGES") * 255 // 256 * os.sysconf("SC_PAGE_SIZE"))


@dataclass
class Run:
    """A command that has ended."""

    returncode: int
    stdout: str
    stderr: str
    # What --stats wrote, where there is any.
    stats: dict | None = None

    def section(self, name):
        return next(section for section in self.stats["sections"] if section["name"] == name)

    def assert_paged(self, at_least=MIB):
        """Proves that pages really left, and came back."""
        assert self.stats["written_bytes"] >= at_least, self.stats
        assert self.stats["fetched_bytes"] > 0, self.stats


@dataclass
class Daemon:
    """A running fard or far-memnode."""

    process: subprocess.Popen
    # A node's HOST:PORT, or fard's socket.
    address: str
    log_path: Path

    @property
    def pid(self):
        return self.process.pid

    def log(self):
        return self.log_path.read_text(errors="replace")

    def kill(self):
        self.process.kill()
        self.process.wait()


class Far:
    """Starts commands and daemons, and ends all that it started."""

    def __init__(self, directory, state_directory):
        self.directory = directory
        self._state_directory = state_directory
        self._processes = []
        self._logs = []
        self._names = 0

    @classmethod
    @contextlib.contextmanager
    def open(cls, directory):
        """Gives one with a new state directory, and closes it afterwards."""
        # Short, because a socket's path is, and open to tests that run as another user.
        with tempfile.TemporaryDirectory(prefix="far-test-", dir="/dev/shm") as state:
            Path(state).chmod(0o755)
            with contextlib.closing(cls(directory, Path(state))) as far:
                yield far

    def environment(self, extra=None):
        """This process's variables without far's, and a socket that no fard of the host's has."""
        inherited = {key: value for key, value in os.environ.items() if not key.startswith("FAR_")}
        own = {"FAR_SOCKET": self.directory / "absent.sock"} | (extra or {})
        return inherited | {key: str(value) for key, value in own.items() if value is not None}

    def shim(self, fard, local="32M", **variables):
        """The variables of the bare LD_PRELOAD form, to pass as `env`."""
        basics = {"LD_PRELOAD": LIBFAR, "FAR_SOCKET": fard.address, "FAR_REQUIRE": 1}
        return basics | {"FAR_LOCAL": local} | variables

    def start(self, command, env=None, **options):
        """Starts a command in a session of its own, by default with pipes for streams."""
        streams = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        defaults = streams | {"cwd": self.directory, "start_new_session": True}
        process = subprocess.Popen(
            [str(word) for word in command],
            env=self.environment(env),
            text=True,
            errors="replace",
            **(defaults | options),
        )
        self._processes.append(process)
        return process

    def finish(self, process, input=None, check=True, timeout=PATIENCE):
        """Waits for a started command. With `check`, it must succeed."""
        stdout, stderr = process.communicate(input, timeout=timeout)
        assert not check or process.returncode == 0, (
            f"{process.args} ended with {process.returncode}:\n{(stdout or '')[-2000:]}\n{stderr}"
        )
        return Run(process.returncode, stdout, stderr)

    def plain(self, command, input=None, check=True, timeout=PATIENCE, **options):
        """Runs a command without `far run`."""
        return self.finish(self.start(command, **options), input, check, timeout)

    def command_line(self, command, local="32M", config=None, flags=(), fard=None):
        """The words of a `far run`. `config` is TOML text. Without `fard` it starts its own."""
        words = [program("far"), "run", *flags]
        if local:
            words += ["--local", local]
        if config is not None:
            path = self._new_path("config.toml")
            path.write_text(config)
            words += ["--config", path]
        if fard:
            words += ["--socket", fard.address]
        return [*words, "--", *command]

    def run(self, command, local="32M", config=None, flags=(), fard=None, **options):
        """Runs a command under `far run`, and reads its stats. Other options are plain()'s."""
        stats = self._new_path("stats.json")
        words = self.command_line(command, local, config, ["--stats", stats, *flags], fard)
        run = self.plain(words, **options)
        if stats.exists() and stats.stat().st_size > 0:
            run.stats = json.loads(stats.read_text())
        return run

    def node(self, capacity=None, flags=(), listen="127.0.0.1:0", wrapper=()):
        capacity = capacity or within_memory(2048 * MIB)
        words = ["--listen", listen, "--capacity", capacity, *QUIET, *flags]
        return self._daemon("far-memnode", words, wrapper)

    def fard(self, nodes=None, flags=(), name=None, wrapper=()):
        """Starts fard, by default with a new node. The same `name` gives the same directory."""
        home = self._state_directory / (name or self._new_path("fard").name)
        (home / "state").mkdir(parents=True, exist_ok=True, mode=0o700)
        words = ["--socket", home / "fard.sock", "--state-dir", home / "state", *flags]
        for node in nodes or [self.node()]:
            words += ["--memnode", node.address]
        return self._daemon("fard", words, wrapper)

    def reap(self, process):
        """Waits for a started process, and forgets it: in a long test its pid may be reused."""
        if process.returncode is None:
            process.communicate(timeout=PATIENCE)
        self._processes.remove(process)
        return process.returncode

    def close(self, show_logs=True):
        for process in reversed(self._processes):
            # A keeper has its own session, and would go on writing in the state directory.
            if process.poll() is None:
                children = Path(f"/proc/{process.pid}/task/{process.pid}/children")
                with contextlib.suppress(FileNotFoundError, ProcessLookupError):
                    for child in children.read_text().split():
                        os.kill(int(child), signal.SIGKILL)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.kill()
            process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                with contextlib.suppress(BrokenPipeError):
                    stream.close()
        # pytest shows this only when the test has failed.
        for log in self._logs if show_logs else []:
            print(f"--- {log.name}\n{log.read_text(errors='replace')[-4000:]}")

    def _new_path(self, name):
        self._names += 1
        return self.directory / f"{self._names}-{name}"

    def _daemon(self, name, flags, wrapper=()):
        log_path = self._new_path(f"{name}.log")
        self._logs.append(log_path)
        reader, writer = os.pipe()
        with open(reader, "rb") as ready, log_path.open("w") as log:
            command = [*wrapper, program(name), *flags, "--ready-fd", writer]
            process = self.start(command, stdout=log, stderr=log, pass_fds=[writer])
            os.close(writer)
            address = read_line(ready)
        assert address, f"{name} did not start:\n{log_path.read_text()}"
        return Daemon(process, address, log_path)


def paging(steps):
    """The command for tests/programs/paging, whose steps are separated by spaces."""
    return [program("paging"), *steps.split()]


def await_pause(process):
    """Waits for the "pause" step of paging(), and returns that program's pid."""
    line = read_line(process.stdout)
    assert line.startswith("paused "), line + process.stderr.read()
    return int(line.split()[1])


@contextlib.contextmanager
def guest_directory(*sources):
    """A directory that the guest shares, with copies of these files and folders' contents."""
    # The guest is sure to see only the directory that it starts in.
    with tempfile.TemporaryDirectory(dir=BUILD) as shared:
        for source in (ROOT / source for source in sources):
            if source.is_dir():
                shutil.copytree(source, shared, dirs_exist_ok=True)
            else:
                shutil.copy(source, shared)
        yield Path(shared)


def in_guest(command, flags=(), cpus=1, **options):
    """Runs a command in a new guest, from the build directory. It must succeed.

    Waking another emulated CPU is costly, so a second one is only for tests of races.
    """
    words = [ROOT / "scripts/in-guest", "--repeatable", *flags, *command]
    env = os.environ | {"IN_GUEST_CPUS": str(cpus)}
    return subprocess.run(words, cwd=BUILD, env=env, check=True, text=True, **options)


def recorded_runs(directory):
    """By name, what a guest's script left as NAME.status, .out, .err and perhaps .json."""
    runs = {}
    for status in directory.glob("*.status"):
        stdout, stderr = (status.with_suffix(end).read_text() for end in (".out", ".err"))
        stats = status.with_suffix(".json")
        figures = json.loads(stats.read_text() or "null") if stats.exists() else None
        runs[status.stem] = Run(int(status.read_text()), stdout, stderr, figures)
    return runs
