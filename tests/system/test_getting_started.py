"""The commands of docs/getting-started.md work as they are written."""

import contextlib
import json
import os
import re
import socket
import tempfile
from pathlib import Path

from harness import BUILD, MIB, ROOT

READY = "lending|serving on|[Rr]eady to accept"


def free_ports(count):
    with contextlib.ExitStack() as stack:
        servers = (socket.create_server(("127.0.0.1", 0)) for _ in range(count))
        return [stack.enter_context(server).getsockname()[1] for server in servers]


def script_of_the_page():
    """Every block after the build. Like a reader, it waits for a block's servers to start."""
    page = (ROOT / "docs/getting-started.md").read_text().partition("## Run a program")[2]
    script = ""
    for block in re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S):
        script += block
        for log in re.findall(r"> (\S+) 2>&1 &$", block, re.M):
            script += f"until grep -sqE '{READY}' {log}; do kill -0 $!; sleep 0.05; done\n"
    addresses = set(re.findall(r"127\.0\.0\.1:\d+", script))
    free = dict(zip(addresses, free_ports(len(addresses)), strict=True))
    return re.sub(r"127\.0\.0\.1:\d+", lambda address: f"127.0.0.1:{free[address[0]]}", script)


def test_the_first_hour_goes_as_the_page_says(far):
    # Not under the test's own directory, whose path may be too long for a socket.
    with tempfile.TemporaryDirectory() as scratch:
        variables = {"PATH": f"{BUILD}/bin:{os.environ['PATH']}", "TMPDIR": scratch}
        run = far.plain(["bash", "-ec", script_of_the_page()], env=variables)
        (trial,) = Path(scratch).glob("*/trial.json")
        assert json.loads(trial.read_text())["fetched_bytes"] > 8 * MIB

    assert re.search(r"^\w+ +cache .* MiB +0 B +paging +redis-server$", run.stdout, re.M)
    assert re.search(r"^127\.0\.0\.1:\d+ +(down|suspect) ", run.stdout, re.M)
    assert "\ndegraded: " in run.stdout
    checksums = re.findall(r"^[0-9a-f]{40}$", run.stdout, re.M)
    assert len(checksums) == 3 and len(set(checksums)) == 1 and int(checksums[0], 16) != 0
