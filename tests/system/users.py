"""Runs programs, and opens connections, as users who are not root."""

import os
import re
import shutil
import socket
import struct
from contextlib import contextmanager
from pathlib import Path

from control import PausedJob
from harness import LIBFAR, MIB, PATIENCE, await_pause, program

ALICE, BOB = 60001, 60002
HELLO, WELCOME, REFUSAL, ATTACH, RESUME = range(1, 6)
ASK_STATS = 8


class Host:
    """A fard that every user may reach, and a copy of the programs that every user may run."""

    def __init__(self, far, public, flags=()):
        self.far = far
        self.public = public
        self._flags = flags
        self.node = far.node()
        self.start_fard()

    def start_fard(self):
        self.fard = self.far.fard([self.node], self._flags, name="host")
        for suffix in ("", ".api"):
            Path(self.fard.address + suffix).chmod(0o666)

    def start(self, user, *words):
        """Starts `far WORDS...`."""
        env = {"FAR_SOCKET": self.fard.address, "LD_LIBRARY_PATH": self.public / "lib"}
        identity = {"user": user, "group": user, "extra_groups": [], "cwd": "/"}
        return self.far.start([self.public / "bin/far", *words], env=env, **identity)

    def command(self, user, *words, check=True):
        return self.far.finish(self.start(user, *words), check=check)

    def start_job(self, user, *flags, steps="new:64M fill pause scan"):
        words = ["run", "--local=8M", *flags, "--", self.public / "bin/paging", *steps.split()]
        process = self.start(user, *words)
        return PausedJob(self.far, process, await_pause(process))

    def refusal(self, user, *flags):
        run = self.command(user, "run", *flags, "--", "echo", "started", check=False)
        assert (run.returncode, run.stdout) == (125, ""), run
        return run.stderr

    def connect(self, user=0, suffix=""):
        connection = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        connection.settimeout(PATIENCE / 4)
        with acting_as(user):
            connection.connect(self.fard.address + suffix)
        return connection

    def hello(self):
        """One that asks for nothing but a budget. Its size is that of the longest message."""
        with self.connect() as connection:
            connection.send(bytes(150_000))
            size = int(re.search(rb"up to (\d+) bytes", connection.recv(MIB))[1])
        return message(HELLO, struct.pack("<Q", 8 * MIB)).ljust(size, b"\0")


def message(kind, body=b"", version=9):
    return struct.pack("<4sHH", b"fars", version, kind) + body


@contextmanager
def acting_as(user):
    os.seteuid(user)
    try:
        yield
    finally:
        os.seteuid(0)


def publish_programs(root):
    root.chmod(0o755)
    for folder in ("bin", "lib"):
        (root / folder).mkdir()
    for name in ("far", "far-control", "fard", "far-runahead", "far-memnode", "paging", "regions"):
        shutil.copy(program(name), root / "bin")
    for path in (LIBFAR, LIBFAR.with_name("libpaging_plugin.so")):
        shutil.copy(path, root / "lib")
