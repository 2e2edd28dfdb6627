"""The seeded fault test over Soft-RoCE."""

import json
import subprocess

from harness import BUILD, guest_directory, in_guest


def test_a_program_outlives_killed_daemons_and_a_bad_copy_over_rdma():
    with guest_directory("tests/system") as copy:
        variables = [f"FAR_BUILD={BUILD}", "FAR_TEST_SLOWDOWN=2"]
        storm = ["/usr/bin/python3", "-B", copy / "fault_storm.py"]
        flags = ["--transport=rdma", "--rounds=1", "--faults=3", "--jobs=1", "--verbose"]
        # Each fault takes half a minute under emulation.
        flags.append("--only=kill_fard,kill_node,corrupt_node")
        run = in_guest(["env", *variables, *storm, *flags], stdout=subprocess.PIPE)
    report = json.loads(run.stdout)
    assert len(report["faults"]) == 3
    assert report["work"]["remote_pages"] >= 3
