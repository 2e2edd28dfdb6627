"""Budgets that follow a cgroup's limit. The checks are in guest/cgroups.py, and share one boot."""

import json

import pytest
from guest.cgroups import CHECKS
from harness import BUILD, guest_directory, in_guest


@pytest.fixture(scope="module")
def failures():
    names = ("guest/cgroups.py", "control.py", "cores.py", "harness.py", "scrape.py")
    files = [f"tests/system/{name}" for name in names]
    with guest_directory(*files) as shared:
        results = shared / "results.json"
        script = ["/usr/bin/python3", "-B", shared / "cgroups.py", results]
        in_guest(["env", f"FAR_BUILD={BUILD}", "FAR_TEST_SLOWDOWN=5", *script])
        return json.loads(results.read_text())


@pytest.mark.parametrize("check", [check.__name__ for check in CHECKS])
def test_in_the_guest(failures, check):
    assert not failures[check], failures[check]
