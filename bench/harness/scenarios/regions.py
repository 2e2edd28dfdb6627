"""One copy of GPT-2's weights in the pool, for eight hosts."""

import os
import subprocess
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from statistics import median

from ..cache import cached, packaged_python, prepare
from ..child import Command
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..session import ask
from ..setup import MIB, BenchError, Setup

MODEL = "openai-community/gpt2"
HOSTS = 8
TURNS = 5
DOWNLOAD = """
import sys
from huggingface_hub import hf_hub_download
hf_hub_download(sys.argv[1], "model.safetensors", local_dir=sys.argv[2])
"""


def weights(setup: Setup, folder: Path) -> Path:
    if setup.smoke:
        (folder / "weights").write_bytes(os.urandom(setup.size()))
        return folder / "weights"

    def download(to: Path) -> None:
        prepare(setup, [packaged_python(setup), "-c", DOWNLOAD, MODEL, to])

    return cached("gpt2-weights", MODEL, download) / "model.safetensors"


def leased_in_pool(host: Cluster) -> int:
    """By the nodes' own count, so with all that any host holds there."""
    return sum(node["capacity_bytes"] - node["free_bytes"] for node in host.status()["nodes"])


def shared_weights(setup: Setup) -> Iterator[Figure]:
    # A region is always encrypted, so the private copy must be too.
    key = f"--share-key={setup.scratch / 'share.key'}"
    setup = replace(setup, encrypt=True, fard_options=(*setup.fard_options, key))
    program = setup.program("bench-regions")
    with ExitStack() as stack:
        maker = stack.enter_context(Cluster(setup, 2 * setup.size()))
        path = weights(setup, maker.folder)
        size = path.stat().st_size
        local = max(size // 10, 8 * MIB)
        put: Command = [setup.program("far"), "share", "put", "weights", path]
        subprocess.run(
            [*setup.prefix, *put, f"--socket={maker.socket}"], check=True, capture_output=True
        )

        others = replace(setup, memnodes=maker.addresses)
        readers, openings = [], []
        for _ in range(HOSTS):
            host = stack.enter_context(Cluster(others, local))
            readers.append(stack.enter_context(Job(host, [program, "shared", "weights"], local)))
            openings.append(readers[-1].read_record()["open_seconds"])
        sums = {ask(reader, "scan")["sum"] for reader in readers}
        yield Figure(
            f"The pool's room for {HOSTS} hosts",
            "MiB",
            leased_in_pool(maker) / MIB,
            size / MIB,
            "one copy",
            Target("≤", 1.05),
        )
        yield Figure("The slowest opening", "ms", 1000 * max(openings), target=Target("<", 100))

        private = stack.enter_context(Job(maker, [program, "private", path], local))
        private.read_record()
        sums.add(ask(private, "scan")["sum"])
        turns = [(ask(readers[0], "scan"), ask(private, "scan")) for _ in range(TURNS)]
        if len(sums | {record["sum"] for turn in turns for record in turn}) != 1:
            raise BenchError("a region's bytes differ from its file's")
        if readers[0].traffic().fetched_bytes < TURNS * size / 2:
            raise BenchError("the region was not read from the pool")
        shared, own = (
            median(record["seconds"] for record in side) for side in zip(*turns, strict=True)
        )
        yield Figure("A scan, 10% local", "s", shared, own, "private", Target("≤", 1.1))
