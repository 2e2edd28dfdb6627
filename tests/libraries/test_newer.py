"""What differs in the build that `scripts/test-libraries newer` makes."""

import re
import socket
import subprocess

import pytest
from harness import LIBFAR, program

CASES = subprocess.check_output([program("compat"), "--list"], text=True).split()
FIFO = '[[section]]\nname = "default"\nreplace = "fifo"\n'


def test_the_build_has_the_newer_libraries():
    libraries = subprocess.check_output(["ldd", program("fard")], text=True)
    assert "libfmt.so.11" in libraries and "libgrpc++.so.1.67" in libraries
    version = re.search(rb"(\d+)\.(\d+)\.(\d+)-\d+-g[0-9a-f]{40}", LIBFAR.read_bytes())
    assert tuple(map(int, version.groups())) >= (5, 3, 1)


@pytest.mark.parametrize(
    "case",
    [case for case in CASES if case.startswith("allocator/")]
    + ["allocator/sized_frees_give_blocks_back"],
)
def test_the_allocator_keeps_its_promises(far, case):
    command = [program("compat"), "8M", case]
    assert far.run(command, "8M", FIFO, ["--min-heap=0"]).stdout == "passed\n"


@pytest.mark.parametrize("level", ["info", "debug"])
def test_grpcs_own_lines_are_debug_lines_of_the_log(far, level):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"127.0.0.1:{taken.getsockname()[1]}"
        flags = ["--listen", address, "--capacity", "64M", "--log-level", level]
        lines = far.plain([program("far-memnode"), *flags], check=False).stderr.splitlines()
    assert "the port is taken" in lines[-1]
    assert all(line.startswith("far-memnode: ") for line in lines), lines
    assert any("debug: gRPC: " in line for line in lines) == (level == "debug")
