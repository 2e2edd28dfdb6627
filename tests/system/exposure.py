"""Looks for a program's pages, and a session's secret, in bytes that have left."""

import contextlib
import os
import struct
from pathlib import Path


def shows_pages(data):
    """Whether any of some pages that paging("new:24M fill") writes is in `data`."""
    words = (page * 512 + 1 for page in range(100, 6000, 500))
    return any(struct.pack("<Q", word * 0x9E3779B97F4A7C15 % 2**64) in data for word in words)


def secret_of(fard, node):
    """From the first worker's record of the node: its address, a session's id, and the secret."""
    state = (Path(fard.address).parent / "state/worker-0/store").read_bytes()
    start = state.index(node.address.encode()) + 80 + 8
    return state[start : start + 16]


def spill_file(far_run, folder):
    """What the nameless file holds that a descendant of this process has open in `folder`."""
    pids = [far_run.pid]
    for pid in pids:
        with contextlib.suppress(OSError):
            pids += Path(f"/proc/{pid}/task/{pid}/children").read_text().split()
            for descriptor in Path(f"/proc/{pid}/fd").iterdir():
                if os.readlink(descriptor).startswith(f"{folder}/far-spill-"):
                    return descriptor.read_bytes()
    raise AssertionError("no node has a spill file open")
