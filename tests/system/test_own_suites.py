"""Programs' own checks give the same results with their pages far. FAR_FULL=1 runs more."""

import os
import re
from xml.etree import ElementTree

import pytest
from harness import MIB, PATIENCE

FULL = os.environ.get("FAR_FULL") == "1"
MODULES = ["array", "dict", "fork1", "mmap", "resource"]
if FULL:
    MODULES += [
        "bytes",
        "ctypes",
        "deque",
        "gc",
        "heapq",
        "json",
        "list",
        "os",
        "posix",
        "re",
        "set",
        "signal",
        "struct",
        "zlib",
    ]
STRESSORS = [
    "--vm=1 --vm-bytes=32M --vm-method=flip --vm-ops=4096",
    "--malloc=1 --malloc-bytes=64K --malloc-max=1024 --malloc-touch --malloc-ops=8000",
    "--bigheap=1 --bigheap-growth=262144 --bigheap-ops=128",
    "--mmap=1 --mmap-bytes=32M --mmap-ops=1",
    "--mremap=1 --mremap-bytes=32M --mremap-ops=1",
    "--vm-rw=1 --vm-rw-bytes=32M --vm-rw-ops=2",
]


def outcomes(path):
    cases = ElementTree.parse(path).iter("testcase")
    return {
        case.get("name"): [part.tag for part in case if "system" not in part.tag] for case in cases
    }


def test_cpythons_suite(far):
    def suite(report):
        modules = [f"test_{name}" for name in MODULES]
        return ["/usr/bin/python3", "-m", "test", f"--junit-xml={report}", *modules]

    options = {"check": False, "timeout": PATIENCE * 10}
    native = far.plain(suite("native.xml"), **options)
    run = far.run(suite("far.xml"), "24M" if FULL else "12M", fard=far.fard(), **options)
    run.assert_paged(8 * MIB)
    expected = outcomes(far.directory / "native.xml")
    assert list(expected.values()).count([]) > 500
    assert (outcomes(far.directory / "far.xml"), run.returncode) == (expected, native.returncode)


@pytest.mark.parametrize("stressor", STRESSORS)
def test_stress_ng(far, stressor):
    words = ["stress-ng", "--verify", *stressor.split()]
    run = far.run(words, "8M", flags=["--min-heap=4M"], fard=far.fard())
    assert run.stats["evicted_bytes"] > 8 * MIB and run.stats["lost_pages"] == 0, run.stats
    for each in (far.plain(words), run):
        # Its versions differ in where they report.
        said = each.stdout + each.stderr
        assert re.search(r"\bsuccessful run", said) and "fail:" not in said, said
