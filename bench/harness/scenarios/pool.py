"""Nodes that are shared, and not trusted."""

import json
import signal
import time
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from ..child import Child
from ..cluster import require_memory
from ..figures import Figure, Target
from ..job import check_encrypted, check_stats
from ..setup import MIB, BenchError, Setup
from ..workload import Workload, run_far

HOST_HEAP = 24 * MIB
HOST_BUDGET = 4 * MIB
HOST_LIMIT = 96 * MIB


def encryption(setup: Setup) -> Iterator[Figure]:
    for name, label, target in [
        ("scan", "Encrypted scan", Target("≥", 0.7)),
        ("rewrite", "Encrypted rewriting scan", None),
    ]:
        workload = Workload(name, setup.size(), 3)
        plain = run_far(replace(setup, fard_options=("--no-encrypt",)), workload)
        sealed = run_far(replace(setup, fard_options=("--encrypt",)), workload)
        if plain.stats["encrypted"] or not sealed.stats["encrypted"]:
            raise BenchError("fard did not encrypt as it was told")
        rates = (run.gigabytes_per_second for run in (sealed, plain))
        yield Figure(label, "GB/s", next(rates), next(rates), "unencrypted", target)


def many_hosts(setup: Setup) -> Iterator[Figure]:
    """Each host is a fard with its own certificate, and a job that checks all that it reads."""
    names = [f"host-{number}" for number in range(4 if setup.smoke else 100)]
    require_memory(len(names) * HOST_LIMIT)
    with ExitStack() as stack:
        folder = Path(stack.enter_context(TemporaryDirectory(dir=setup.scratch)))
        address = start_node(setup, stack, folder, names)
        start = time.monotonic()
        jobs = [stack.enter_context(start_host(setup, folder, name, address)) for name in names]
        # Each holds its pages until its input ends, so all are on the node at once.
        for job in jobs:
            job.read_record()
            job.read_record()
        seconds = time.monotonic() - start
        for job in jobs:
            job.finish()
        runs = [json.loads((folder / f"{name}.json").read_text()) for name in names]
    for stats in runs:
        check_stats(stats, HOST_BUDGET, "tcp", paged=True)
        check_encrypted(stats, setup)
    moved = sum(stats["fetched_bytes"] + stats["written_bytes"] for stats in runs)
    yield Figure("Hosts that finished correctly", "hosts", len(runs), target=Target("≥", 100))
    yield Figure("Moved by all of them, their start included", "GB/s", moved / seconds / 1e9)


def start_node(setup: Setup, stack: ExitStack, folder: Path, hosts: list[str]) -> str:
    certs = [str(setup.program("far")), "certs", str(folder), "--node=node"]
    with Child(setup, [*certs, f"--host={','.join(hosts)}"]) as child:
        child.finish()
    # It stands for a machine of its own. With a hundredth of the cores, it would answer too late.
    command = ["nice", "--adjustment=-15", str(setup.program("far-memnode"))]
    command += [f"--listen={setup.node_host}:0", "--ready-fd=1"]
    command += [f"--tls={folder}/nodes/node", f"--capacity={len(hosts) * HOST_LIMIT}"]
    node = stack.enter_context(Child(setup, [*command, f"--host-limit={HOST_LIMIT}"]))
    # SIGTERM would make it wait to be drained.
    stack.callback(node.send, signal.SIGKILL)
    return node.read_line()


def start_host(setup: Setup, folder: Path, name: str, address: str) -> Child:
    command = [str(setup.program("far")), "run", f"--memnode={address}", "--transport=tcp"]
    command += [f"--tls={folder}/hosts/{name}", f"--stats={folder}/{name}.json"]
    command += ["--encrypt"] if setup.must_encrypt else []
    command += [f"--local={HOST_BUDGET}", "--", str(setup.program("bench-workload")), "rewrite"]
    # So long that each makes all its passes, however little of the machine it gets.
    return Child(setup, [*command, f"--size={HOST_HEAP}", "--milliseconds=120000", "--hold"])
