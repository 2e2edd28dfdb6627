"""Breaks nodes and fard at random, one at a time, under a program that checks every byte.

A seed fixes the faults and their order, but not the instants at which they land.
test_faults_storm.py runs this briefly, and scripts/fault-soak at length.
"""

import argparse
import contextlib
import itertools
import json
import logging
import random
import re
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

from cluster import Cluster, Node, Rewriter
from harness import PATIENCE, Far, program, read_line, wait_until
from rdma_port import rdma_port
from scrape import Scrape

# By seed. The last gives a job with no short lines at all.
LINES = ("64", "256", "1K", "4K")


class Storm:
    """Three nodes with two replicas. The first stop, cut and corruption each last until fard
    has noticed; later ones may be too brief for that."""

    transport = "tcp"
    # Behind a relay the pages are encrypted, so none can be told by its start.
    flags, mark = (), b""

    def __init__(self, far, seed):
        self.far = far
        self.random = random.Random(seed)
        self.noticed = set()
        nodes = [self.new_node() for _ in range(3)]
        flags = ["--transport", self.transport, "--movers", seed % 3, *self.flags]
        self.cluster = Cluster(far, nodes, 2, flags)
        self.line = LINES[seed % len(LINES)]
        config = far.directory / "storm.toml"
        config.write_text(f'[[section]]\nname = "default"\nline = "{self.line}"\n')
        self.program = Rewriter(self.cluster, "fork remap rows", seed, FAR_CONFIG=config)
        assert {node["transport"] for node in self.cluster.status()["nodes"]} == {self.transport}
        self.faults = {
            self.kill_fard: 5,
            self.kill_fard_while_it_recovers: 1,
            self.kill_fard_and_keeper: 2,
            self.upgrade_fard: 2,
            self.stop_fard: 1,
            self.kill_node: 3,
            self.kill_node_and_fard: 2,
            self.stop_node: 2,
            self.corrupt_node: 1,
            self.fill_node: 1,
            self.drain_node: 1,
            self.terminate_node: 1,
            self.cut_node_off: 2,
            self.reset_connections: 2,
        }

    def new_node(self):
        return Node(self.far, "160M", relayed=True)

    def run(self, count, only=None):
        """Applies each kind of fault once, and more at random up to `count`. Returns how many."""
        if only:
            self.faults = {getattr(self, name): 1 for name in only.split(",")}
        kinds = list(self.faults)
        more = max(count - len(kinds), 0)
        plan = kinds + self.random.choices(kinds, self.faults.values(), k=more)
        self.random.shuffle(plan)
        for number, fault in enumerate(plan):
            logging.info("fault %d: %s", number, fault.__name__)
            try:
                # It is at its busiest just after a step.
                self.program.step()
                fault(self.random.choice(self.cluster.nodes))
                self.program.advance()
                self.cluster.await_whole()
            except Exception as error:
                error.add_note(f"in fault {number}, {fault.__name__}")
                raise
        lines = self.await_lines() if self.line != "4K" else {}
        self.program.finish()
        assert "SIGBUS" not in self.cluster.log()
        counts = self.program.counts
        assert counts["forks"] > 0 and counts["remaps"] > 0, counts
        return Counter(fault.__name__ for fault in plan), Counter(counts | lines)

    def await_lines(self):
        """Goes on until the last fard has fetched short lines, and merged scatters."""

        def figures():
            self.program.step()
            scrape = Scrape(self.cluster.fard)
            names = ("line_fetched_bytes", "merged_bytes")
            found = {name: int(scrape.one(f"far_section_{name}_total")) for name in names}
            return all(found.values()) and found

        return wait_until(figures, "lines were fetched and merged", PATIENCE)

    def close(self):
        for node in self.cluster.nodes:
            if node.relay:
                node.relay.close()

    def linger(self):
        time.sleep(self.random.uniform(0, 0.05))

    def sit_out(self):
        """Either a moment, or for as long as the program needs to get on without the node."""
        if self.random.randrange(3) == 0:
            self.program.advance(by=5)
        else:
            self.linger()

    def count(self, what, node):
        return self.cluster.metrics()[f"node_{what}_total", node.address]

    def be_missed(self, node, fault):
        """The first time for each `fault`, keeps the program going until fard misses the node."""

        def is_missed():
            self.program.step()
            states = {each["address"]: each["state"] for each in self.cluster.status()["nodes"]}
            return states[node.address] != "up"

        if fault not in self.noticed:
            wait_until(is_missed, "fard misses the node")
            self.program.advance(by=5)
            self.noticed.add(fault)
        self.sit_out()

    def node_in_use(self, preferred):
        return next(filter(self.cluster.bytes_on, [preferred, *self.cluster.nodes]))

    def replace(self, node, how=signal.SIGKILL):
        assert node.end(how) == (0 if how == signal.SIGTERM else -how)
        self.cluster.await_down(node)
        self.sit_out()
        node.start()

    def kill_fard(self, _):
        self.cluster.end_fard()
        self.linger()
        self.cluster.start_fard()

    def kill_fard_while_it_recovers(self, _):
        self.cluster.end_fard()
        for _ in range(3):
            doomed = self.far.start(self.cluster.fard.process.args[:-2])
            self.linger()
            doomed.kill()
            assert self.far.reap(doomed) == -signal.SIGKILL
        self.cluster.start_fard()

    def kill_fard_and_keeper(self, _):
        # A process whose fork fard is just recording would be stopped.
        self.program.operations = "remap rows"
        self.program.step()
        self.cluster.restart_fard(keeper_too=True)
        self.program.operations = "fork remap rows"

    def upgrade_fard(self, _):
        self.cluster.restart_fard(signal.SIGTERM)

    def stop_fard(self, _):
        self.cluster.fard.process.send_signal(signal.SIGSTOP)
        time.sleep(self.random.uniform(0, 0.4))
        self.cluster.fard.process.send_signal(signal.SIGCONT)

    def kill_node(self, node):
        self.replace(self.node_in_use(node))

    def kill_node_and_fard(self, node):
        node = self.node_in_use(node)
        node.end()
        self.linger()
        self.cluster.restart_fard()
        self.sit_out()
        node.start()

    def stop_node(self, node):
        node = self.node_in_use(node)
        node.send_signal(signal.SIGSTOP)
        self.be_missed(node, "stop")
        node.send_signal(signal.SIGCONT)

    def cut_node_off(self, node):
        node = self.node_in_use(node)
        node.relay.hold(new_connections=self.random.randrange(2) == 0 or "cut" not in self.noticed)
        self.be_missed(node, "cut")
        node.relay.release()

    def reset_connections(self, node):
        self.node_in_use(node).relay.reset()

    def corrupt_node(self, node):
        # The reads may all go to the other replica, so this can take more than one node.
        nodes = itertools.chain([node], itertools.cycle(self.cluster.nodes))

        def corrupt():
            victim = self.node_in_use(next(nodes))
            before = self.count("bad_pages", victim)
            if victim.corrupt(self.mark) > 0:
                self.program.advance(by=10)
            if self.count("bad_pages", victim) > before:
                self.noticed.add("corruption")
            # Damage that nobody has read yet counts against the replicas, so the node has to go.
            self.replace(victim)
            self.cluster.await_whole()
            return "corruption" in self.noticed

        wait_until(corrupt, "fard has met a damaged page", PATIENCE)

    def fill_node(self, node):
        """Another host takes all the room that is left."""

        def take_the_rest():
            rest = self.cluster.bytes_on(node, "capacity") - self.cluster.bytes_on(node, "leased")
            flags = ["--memnode", node.daemon.address, "--transport", "tcp", "--reserve", rest]
            tenant = self.far.start([program("far"), "run", *flags, "--", "cat"])
            print("full", file=tenant.stdin, flush=True)
            if read_line(tenant.stdout) == "full":
                return tenant
            self.far.reap(tenant)

        tenant = wait_until(take_the_rest, "the node is full")
        self.program.advance(by=10)
        self.far.finish(tenant)
        self.far.reap(tenant)

    def drain_node(self, node):
        node = self.node_in_use(node)

        def drain():
            """It is refused while any node is late, as on a busy machine."""
            run = self.cluster.command("drain", node.address, check=False)
            assert run.returncode == 0 or re.search("lack room|not connected", run.stderr), run
            return run.returncode == 0

        wait_until(drain, "the node is drained")
        assert self.cluster.bytes_on(node) == 0
        self.replace(node)

    def terminate_node(self, node):
        node = self.node_in_use(node)
        daemon = node.daemon
        self.replace(node, signal.SIGTERM)
        assert "stopping with" not in daemon.log()


class RdmaStorm(Storm):
    """RDMA cannot pass through a relay, so each node has a device of its own."""

    transport = "rdma"
    # Emulation makes encryption slow.
    flags, mark = ("--no-encrypt",), b"rewriter"

    def __init__(self, far, seed):
        self.ports = {}
        super().__init__(far, seed)

    def new_node(self):
        port = rdma_port(len(self.ports))
        node = Node(self.far, "160M", ["--insecure"], host=port.host)
        self.ports[node] = port
        return node

    def break_link(self, node, how):
        before = self.count("link_failures", node)
        how()
        wait_until(
            lambda: self.program.step() or self.count("link_failures", node) > before,
            "fard gives the link up",
        )

    def cut_node_off(self, node):
        node = self.node_in_use(node)
        self.break_link(node, self.ports[node].unplug)
        self.sit_out()
        self.ports[node].plug_in()

    def reset_connections(self, node):
        node = self.node_in_use(node)
        self.break_link(node, self.ports[node].silence_open_connections)


def run_storm(far, seed, count, transport="tcp", only=None):
    """Returns how often each fault was applied, and what the program and fard did meanwhile."""
    storm = (RdmaStorm if transport == "rdma" else Storm)(far, seed)
    try:
        faults, work = storm.run(count, only)
    finally:
        storm.close()
    log = storm.cluster.log()
    work["bad_copies_found"] = log.count("wrong checksum")
    work["links_given_up"] = log.count("stopped answering")
    return faults, work


def run_round(options, seed):
    if options.before_round:
        subprocess.run(options.before_round, shell=True, check=True)
    with tempfile.TemporaryDirectory(prefix="far-storm-", dir="/dev/shm") as directory:
        far = Far(Path(directory), Path(directory))
        try:
            faults, work = run_storm(far, seed, options.faults, options.transport, options.only)
        except BaseException:
            print(f"seed {seed} failed:", traceback.format_exc(), file=sys.stderr)
            # The output is for the report, and its reader drops it on a failure.
            with contextlib.redirect_stdout(sys.stderr):
                far.close()
            raise
        far.close(show_logs=False)
    print(f"seed {seed} passed: {faults.total()} faults", file=sys.stderr)
    return faults, work


def main():
    parser = argparse.ArgumentParser(prog="scripts/fault-soak", description=__doc__)
    parser.add_argument("--rounds", type=int, default=21, help="each has a new cluster (21)")
    parser.add_argument("--faults", type=int, default=50, help="in each round (50)")
    parser.add_argument("--seed", type=int, default=1, help="of the first round (1)")
    parser.add_argument("--jobs", type=int, default=3, help="rounds at a time, on TCP (3)")
    parser.add_argument("--transport", choices=["tcp", "rdma"], default="tcp")
    parser.add_argument("--only", metavar="FAULT,...", help="apply only these, such as kill_node")
    parser.add_argument("--before-round", metavar="COMMAND", help="a shell command to wait for")
    parser.add_argument("--verbose", action="store_true", help="name each fault as it starts")
    options = parser.parse_args()
    if options.verbose:
        logging.basicConfig(level=logging.INFO, format="%(relativeCreated)d ms: %(message)s")
    faults, work, started = Counter(), Counter(), time.monotonic()
    seeds = range(options.seed, options.seed + options.rounds)
    with ProcessPoolExecutor(options.jobs if options.transport == "tcp" else 1) as pool:
        for more_faults, more_work in pool.map(partial(run_round, options), seeds):
            faults.update(more_faults)
            work.update(more_work)
    seconds = round(time.monotonic() - started)
    report = {"total": faults.total(), "faults": faults, "work": work, "seconds": seconds}
    print(json.dumps(report, indent=2))


if __name__ == "__main__":
    main()
