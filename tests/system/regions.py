"""A pool of nodes and hosts for the tests of shared regions."""

import json
import random
from pathlib import Path

from cluster import Node
from harness import MIB, QUIET, await_pause, program, wait_until
from scrape import METRICS, Scrape

PART = 16 * MIB
# Three parts, and a last page that is not full.
SIZE = 2 * PART + 3 * MIB + 123
MARK = b"not for the nodes"


def room_for(size):
    """On the nodes, for one copy: each page has a tag of 16 bytes."""
    parts = [min(PART, size - start) for start in range(0, size, PART)]
    return sum(-(-(-(-part // 4096) * 4112) // 4096) * 4096 for part in parts)


def write_data(path, size=SIZE, seed=1):
    content = bytearray(random.Random(seed).randbytes(size))
    for start in range(64, size - len(MARK), 4096):
        content[start : start + len(MARK)] = MARK
    path.write_bytes(content)
    return path


class Host:
    def __init__(self, pool, name, flags):
        self.pool, self.far, self.name = pool, pool.far, name
        self.flags = [*QUIET, "--workers=1", *flags]
        if not any(flag in ("--share-key", "--tls") for flag in flags):
            self.flags += ["--share-key", self.far.directory / "share.key"]
        self.start()

    def start(self):
        self.fard = self.far.fard(self.pool.nodes, self.flags, name=self.name)
        for suffix in ("", ".api"):
            Path(self.fard.address + suffix).chmod(0o666)

    def command(self, *words, **options):
        return self.far.plain([program("far"), *words, "--socket", self.fard.address], **options)

    def share(self, *words, **options):
        return self.command("share", *words, **options)

    def refusal(self, *words, **options):
        run = self.share(*words, check=False, **options)
        assert (run.returncode, run.stdout) == (1, ""), run
        return run.stderr

    def listing(self):
        return {each["name"]: each for each in json.loads(self.share("list", "--json").stdout)}

    def await_state(self, name, state="sealed", **facts):
        wanted = (facts | {"state": state}).items()
        wait_until(lambda: wanted <= self.listing()[name].items(), f"{name} is {state}, {facts}")

    def run(self, steps, local="8M", **options):
        """Runs tests/programs/regions."""
        words = [program("regions"), *steps.split()]
        return self.far.run(words, local, fard=self.fard, **options)

    def error_of(self, steps):
        run = self.run(steps, check=False)
        assert run.returncode == 1, run
        return run.stdout.strip()

    def read(self, name="data"):
        """Maps all of a region, and compares it with the file "data"."""
        run = self.run(f"open:{name} check:data")
        assert run.stats["fetched_bytes"] >= SIZE and run.stats["evicted_bytes"] > SIZE / 2
        return run

    def start_paused(self, steps, local="8M"):
        words = self.far.command_line([program("regions"), *steps.split()], local, fard=self.fard)
        process = self.far.start(words)
        process.program_pid = await_pause(process)
        return process


class Pool:
    def __init__(self, far, nodes=1, capacity="256M", flags=()):
        self.far = far
        self.nodes = [Node(far, capacity, [*METRICS, *flags]) for _ in range(nodes)]
        self.data = write_data(far.directory / "data")
        self._hosts = 0

    def host(self, *flags):
        self._hosts += 1
        return Host(self, f"host-{self._hosts}", flags)

    def figure(self, name="region_bytes", nodes=None):
        """Summed over the nodes."""
        return sum(Scrape(node.daemon).one(f"far_memnode_{name}") for node in nodes or self.nodes)

    def fullest(self):
        return max(self.nodes, key=lambda node: self.figure(nodes=[node]))

    def await_empty(self):
        wait_until(lambda: self.figure() == 0, "nothing is left on the nodes")
