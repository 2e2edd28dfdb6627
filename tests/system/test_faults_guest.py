"""The seeded fault test over Soft-RoCE."""

import json
import shutil
import subprocess
import tempfile
from pathlib import Path

from harness import BUILD, ROOT


def test_a_program_outlives_killed_daemons_and_a_bad_copy_over_rdma():
    # The guest is sure to see only the directory that it starts in.
    with tempfile.TemporaryDirectory(dir=BUILD) as copy:
        shutil.copytree(ROOT / "tests/system", copy, dirs_exist_ok=True)
        variables = [f"FAR_BUILD={BUILD}", "FAR_TEST_SLOWDOWN=2"]
        storm = ["/usr/bin/python3", "-B", Path(copy) / "fault_storm.py"]
        flags = ["--transport=rdma", "--rounds=1", "--faults=3", "--jobs=1", "--verbose"]
        # Each fault takes half a minute under emulation.
        flags.append("--only=kill_fard,kill_node,corrupt_node")
        command = [ROOT / "scripts/in-guest", "env", *variables, *storm, *flags]
        run = subprocess.run(command, cwd=BUILD, stdout=subprocess.PIPE, text=True)
    assert run.returncode == 0, run.stdout
    report = json.loads(run.stdout)
    assert len(report["faults"]) == 3
    assert report["work"]["remote_pages"] >= 3
