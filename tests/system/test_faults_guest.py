"""Faults on Debian's kernel, and the seeded fault test over Soft-RoCE."""

import json
import subprocess

from harness import BUILD, guest_directory, in_guest


def test_children_outlive_the_daemon_and_a_full_state_directory_on_debians_kernel():
    tests = [
        "test_faults_daemon.py::test_raw_children_outlive_the_daemon_and_its_keeper_again_and_again",
        "test_faults_state.py::test_children_that_find_no_room_go_on_and_are_stopped_by_a_restart",
    ]
    with guest_directory("tests/system") as copy:
        variables = [f"FAR_BUILD={BUILD}", "FAR_TEST_SLOWDOWN=20"]
        pytest = ["/usr/bin/python3", "-B", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        line = ["env", *variables, *pytest, *(f"{copy}/{test}" for test in tests)]
        assert "2 passed" in in_guest(line, stdout=subprocess.PIPE).stdout


def test_a_program_outlives_every_kind_of_fault_over_rdma():
    with guest_directory("tests/system") as copy:
        variables = [f"FAR_BUILD={BUILD}", "FAR_TEST_SLOWDOWN=20"]
        storm = ["/usr/bin/python3", "-B", copy / "fault_storm.py"]
        flags = ["--transport=rdma", "--rounds=1", "--faults=14", "--verbose"]
        run = in_guest(["env", *variables, *storm, *flags], stdout=subprocess.PIPE)
    report = json.loads(run.stdout)
    assert len(report["faults"]) == 14
    assert report["work"]["remote_pages"] >= 14
    assert report["work"]["bad_copies_found"] > 0
