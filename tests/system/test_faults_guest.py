"""The seeded fault test over Soft-RoCE."""

import json
import subprocess

from harness import BUILD, guest_directory, in_guest


def test_a_program_outlives_every_kind_of_fault_over_rdma():
    with guest_directory("tests/system") as copy:
        variables = [f"FAR_BUILD={BUILD}", "FAR_TEST_SLOWDOWN=20"]
        storm = ["/usr/bin/python3", "-B", copy / "fault_storm.py"]
        flags = ["--transport=rdma", "--rounds=1", "--faults=14", "--verbose"]
        run = in_guest(["env", *variables, *storm, *flags], cpus=2, stdout=subprocess.PIPE)
    report = json.loads(run.stdout)
    assert len(report["faults"]) == 14
    assert report["work"]["remote_pages"] >= 14
    assert report["work"]["bad_copies_found"] > 0
