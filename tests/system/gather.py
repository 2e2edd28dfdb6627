"""Drives tests/programs/gather on a host's fard, for the tests of runahead.

Runahead turns itself off where it loses time, which a busy machine can make it do. So the node is
behind a slow relay, and a step is repeated until it gains.
"""

import re

import control
from cluster import children_of
from harness import MIB, PATIENCE, QUIET, program, read_line, wait_until
from scrape import METRICS, Scrape

# Of a step's 1000 lookups, about 750 miss.
MANY_WAITS = 600
FEW_WAITS = 200
DELAY_SECONDS = 0.0002


class Host:
    def __init__(self, far, node, **fard_options):
        self.far = far
        self.node = node
        self.start_fard(**fard_options)

    def start_fard(self, flags=(), wrapper=()):
        self.fard = self.far.fard([self.node], [*QUIET, *METRICS, *flags], "host", wrapper)

    def count(self, name):
        return sum(Scrape(self.fard).all(f"far_section_{name}_total"))

    def delay_node(self, seconds):
        if self.node.relay:
            self.node.relay.delay_seconds = seconds

    def broker(self):
        (pid,) = children_of(self.fard.pid, "far-runahead")
        return pid

    def interpreters(self):
        return children_of(self.broker(), "far-interpreter")

    def doctor(self):
        """Its verdict on runahead, and its explanation."""
        lines = control.command(self.far, self.fard, "doctor", check=False).stdout
        return re.search(r"^(\w+) +runahead +(.*)", lines, re.M).groups()

    def start(self, flags=(), config=None, **options):
        command = [program("gather")]
        words = self.far.command_line(command, "8M", config, ["--min-heap=0", *flags], self.fard)
        return Gather(self, words, **options)


class Gather:
    """tests/programs/gather, most of whose table has left."""

    def __init__(self, host, words, **options):
        self._host = host
        host.delay_node(0)
        written = host.count("written_bytes")
        self.process = host.far.start(words, **options)
        assert read_line(self.process.stdout) == "ready", self.process.stderr.read()
        wait_until(lambda: host.count("written_bytes") - written > 20 * MIB, "the table has left")
        host.delay_node(DELAY_SECONDS)

    def send(self, steps):
        print(steps, file=self.process.stdin, flush=True)

    def answer(self):
        assert (line := read_line(self.process.stdout)), self.process.stderr.read()
        return int(line)

    def take(self, step):
        self.send(step)
        return self.answer()

    def gain(self, step="read"):
        def gains():
            before = self._host.count("runahead_pages")
            waits = self.take(step)
            print(step, waits)
            return waits < FEW_WAITS and self._host.count("runahead_pages") - before > FEW_WAITS

        wait_until(gains, f'runahead saves "{step}" most of its waits', PATIENCE)

    def miss_one_by_one(self):
        before = self._host.count("runahead_pages")
        assert self.take("read") > MANY_WAITS
        assert self._host.count("runahead_pages") == before

    def finish(self):
        self._host.delay_node(0)
        run = self._host.far.finish(self.process, "verify")
        assert run.stdout == "0\n"
        return run
