"""Jobs under a cgroup's limit, in one boot. Most of the checks are in guest/cgroups.py."""

import json
import signal
import subprocess

import pytest
from guest.cgroups import CHECKS
from harness import BUILD, MIB, guest_directory, in_guest, recorded_runs

SPILL_LIMIT_MIB = 96


@pytest.fixture(scope="module")
def results():
    with guest_directory("tests/system", "tests/system/guest") as shared:
        disk = shared / "disk"
        subprocess.run(["/sbin/mkfs.ext4", "-q", disk, f"{8 * SPILL_LIMIT_MIB}M"], check=True)
        script = f"""
            "$1/spill.sh" "$1" {SPILL_LIMIT_MIB}
            FAR_BUILD=$2 FAR_TEST_SLOWDOWN=5 /usr/bin/python3 -B "$1/cgroups.py" "$1/failures"
        """
        in_guest(["sh", "-c", script, "sh", shared, BUILD], ["--disk", disk])
        yield shared


@pytest.mark.parametrize("check", [check.__name__ for check in CHECKS])
def test_in_the_guest(results, check):
    failure = json.loads((results / "failures").read_text())[check]
    assert not failure, failure


def test_a_job_three_times_its_cgroups_limit_finishes_by_spilling(results):
    """fard and the node are inside the limit too."""
    runs = recorded_runs(results)
    assert runs["confined"].returncode == 128 + signal.SIGKILL
    assert runs["spilled"].returncode == 0, runs["spilled"].stderr
    runs["spilled"].assert_paged(2 * SPILL_LIMIT_MIB * MIB)
    # `far run` would have replaced a fard that was killed.
    assert "oom_kill 0" in (results / "spilled.events").read_text().splitlines()
