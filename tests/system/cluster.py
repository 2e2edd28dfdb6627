"""A fard and its nodes, each of which a test can break and bring back."""

import contextlib
import json
import os
import re
import signal
from http.client import HTTPConnection
from pathlib import Path

from harness import KIB, PATIENCE, QUIET, SLOWDOWN, program, read_line, stop, wait_until
from relay import Relay

PAGE = 4 * KIB


class Node:
    """One address, and the far-memnode that is there now."""

    def __init__(self, far, capacity="256M", flags=(), relayed=False, host="127.0.0.1"):
        self._far = far
        self._capacity = capacity
        self._flags = flags
        self._listen = f"{host}:0"
        self.relay = Relay() if relayed else None
        self.start()

    def start(self):
        self.daemon = self._far.node(self._capacity, self._flags, self._listen)
        if self.relay:
            self.relay.lead_to(self.daemon)
            self.address = self.relay.address
        else:
            self.address = self._listen = self.daemon.address

    def send_signal(self, number):
        self.daemon.process.send_signal(number)

    def stop(self):
        stop(self.daemon.pid)

    def end(self, how=signal.SIGKILL):
        """Returns its exit status."""
        self.send_signal(how)
        status = self._far.reap(self.daemon.process)
        if self.relay:
            self.relay.lead_nowhere()
        return status

    def corrupt(self, mark=b"rewriter"):
        """Flips a bit in each page of its slabs that starts with `mark`, and counts them."""
        smaps = Path(f"/proc/{self.daemon.pid}/smaps").read_text()
        areas = re.findall(r"^(\w+)-(\w+) rw.*?^VmFlags:([^\n]*)", smaps, re.M | re.S)
        slabs = [(int(first, 16), int(end, 16)) for first, end, flags in areas if " hg" in flags]
        count = 0
        with open(f"/proc/{self.daemon.pid}/mem", "r+b", buffering=0) as memory:
            for page in (page for first, end in slabs for page in range(first, end, PAGE)):
                # The slab may have been given back meanwhile.
                with contextlib.suppress(OSError):
                    start = os.pread(memory.fileno(), len(mark) + 1, page)
                    if start.startswith(mark):
                        os.pwrite(memory.fileno(), bytes([start[-1] ^ 1]), page + len(mark))
                        count += 1
        return count


class Name:
    """A host name for --memnode. A fard started under `wrapper` knows no other, and asks no DNS."""

    def __init__(self, far, port=7470):
        self.address = f"pool.test:{port}"
        self._hosts, switch = far.directory / "hosts", far.directory / "nsswitch.conf"
        self.stand_for()
        switch.write_text("hosts: files\n")
        script = 'mount --bind "$1" /etc/hosts && mount --bind "$2" /etc/nsswitch.conf'
        script += ' && shift 2 && exec "$@"'
        self.wrapper = ["unshare", "--mount", "sh", "-c", script, "sh", self._hosts, switch]

    def stand_for(self, *hosts):
        self._hosts.write_text("".join(f"{host} pool.test\n" for host in hosts))


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().split()[2] != "Z"
    except OSError:
        return False


def children_of(pid, name=None):
    """The pids of a process's children, or of those with this name."""
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with contextlib.suppress(OSError):
            start, _, rest = stat.read_text(errors="replace").rpartition(")")
            if int(rest.split()[1]) == pid and name in (None, start.partition("(")[2]):
                found.append(int(stat.parent.name))
    return found


def keeper_of(fard):
    """The pid of a running fard's keeper."""
    return wait_until(lambda: children_of(fard.pid, "fard-keeper"), "fard has a keeper")[0]


class Cluster:
    def __init__(self, far, nodes, replicas=1, flags=()):
        self.far = far
        self.nodes = nodes
        self._flags = [*QUIET, "--metrics", "127.0.0.1:0", "--replicas", replicas, *flags]
        self._daemons = []
        self.start_fard()

    def start_fard(self):
        self.fard = self.far.fard(self.nodes, self._flags, name="host")
        self._daemons.append(self.fard)
        self.state = Path(self.fard.address).parent / "state"

    def refused_fard(self, socket=None, flags=()):
        """Tries to start one more fard on the same state, which must fail. Returns what it said."""
        words = ["--socket", socket or self.fard.address, "--state-dir", self.state, *flags]
        run = self.far.plain(
            [program("fard"), *words, "--memnode", self.nodes[0].address], check=False
        )
        assert run.returncode == 1, run.stderr
        return run.stderr

    def keeper(self):
        return keeper_of(self.fard)

    def end_fard(self, how=signal.SIGKILL, keeper_too=False):
        if keeper_too:
            os.kill(self.keeper(), signal.SIGKILL)
        self.fard.process.send_signal(how)
        assert self.far.reap(self.fard.process) == (0 if how == signal.SIGTERM else -how)

    def restart_fard(self, how=signal.SIGKILL, keeper_too=False):
        self.end_fard(how, keeper_too)
        self.start_fard()

    def log(self):
        """What every fard so far has logged."""
        return "".join(daemon.log() for daemon in self._daemons)

    def command(self, name, *words, check=True):
        line = [program("far"), name, "--socket", self.fard.address, *words]
        # The command's own patience does not grow under emulation.
        for _ in range(SLOWDOWN):
            process = self.far.start(line)
            run = self.far.finish(process, check=False)
            self.far.reap(process)
            if "gave no answer" not in run.stderr:
                break
        assert not check or run.returncode == 0, f"{line}: {run.stdout}{run.stderr}"
        return run

    def status(self):
        return json.loads(self.command("status", "--json").stdout)

    def metrics(self):
        """Each sample by its name, and by its node's address too. Far cheaper than status()."""
        port = int(re.search(r"metrics are at http://127.0.0.1:(\d+)", self.fard.log())[1])
        with contextlib.closing(HTTPConnection("127.0.0.1", port, PATIENCE)) as connection:
            connection.request("GET", "/metrics")
            text = connection.getresponse().read().decode()
        samples = re.findall(r'^far_(\w+)(?:\{.*?node="([^"]+)".*\})? (\S+)$', text, re.M)
        return {(name, node) if node else name: float(value) for name, node, value in samples}

    def bytes_on(self, node, kind="used"):
        return int(self.metrics()[f"node_{kind}_bytes", node.address])

    def await_down(self, node):
        wait_until(lambda: not self.metrics()["node_up", node.address], "fard misses the node")

    def await_written(self):
        wait_until(lambda: not self.metrics()["write_buffer_bytes"], "the nodes have every page")

    def await_whole(self, without=None):
        """Waits until every page has all its replicas, so that one more node may fail."""

        def is_whole():
            metrics = self.metrics()
            away = [node for node in self.nodes if not metrics["node_up", node.address]]
            return away == ([without] if without else []) and not metrics["pages_short_of_replicas"]

        wait_until(is_whole, "every page has its replicas")

    def start(self, command, local="8M", **variables):
        """Starts a program with the bare shim."""
        shim = self.far.shim(self.fard, local, FAR_MIN_HEAP=0, **variables)
        return self.far.start(command, env=shim)


class Rewriter:
    """tests/programs/rewriter, running on a cluster."""

    def __init__(self, cluster, operations="fork remap", seed=1, **variables):
        self._far = cluster.far
        self.operations = operations
        self.process = cluster.start([program("rewriter"), seed, SLOWDOWN], **variables)
        self.counts = {"remote_pages": 0}
        self.advance()

    def step(self):
        """Waits until every thread has made progress."""
        with contextlib.suppress(BrokenPipeError):
            print(self.operations, file=self.process.stdin, flush=True)
        if not (line := read_line(self.process.stdout)):
            status = self.process.wait(PATIENCE)
            raise AssertionError(f"rewriter ended with {status}: {read_line(self.process.stderr)}")
        self.counts = json.loads(line)

    def advance(self, count="remote_pages", by=1):
        """Steps until a count has risen: by default, until a page has come back from a node."""
        self.step()
        goal = self.counts[count] + by
        wait_until(lambda: self.step() or self.counts[count] >= goal, f"{count} rises")

    def finish(self):
        run = self._far.finish(self.process)
        assert (run.stdout, run.stderr) == ("passed\n", "")
