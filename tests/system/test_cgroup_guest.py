"""Budgets that follow a cgroup's limit. The checks are in guest/cgroups.py, and share one boot."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest
from guest.cgroups import CHECKS
from harness import BUILD, ROOT


@pytest.fixture(scope="module")
def failures():
    # The guest is sure to see only the directory that it starts in.
    with tempfile.TemporaryDirectory(dir=BUILD) as shared:
        for name in "guest/cgroups.py", "harness.py", "scrape.py":
            shutil.copy(ROOT / "tests/system" / name, shared)
        results = Path(shared, "results.json")
        script = ["/usr/bin/python3", "-B", f"{shared}/cgroups.py", results]
        variables = [f"FAR_BUILD={BUILD}", "FAR_TEST_SLOWDOWN=5"]
        command = [ROOT / "scripts/in-guest", "env", *variables, *script]
        subprocess.run(command, cwd=BUILD, check=True)
        return json.loads(results.read_text())


@pytest.mark.parametrize("check", [check.__name__ for check in CHECKS])
def test_in_the_guest(failures, check):
    assert not failures[check], failures[check]
