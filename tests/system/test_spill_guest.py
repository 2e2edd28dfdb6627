"""One machine runs a job larger than its memory, with fard and the node inside the limit."""

import signal
import subprocess

from harness import MIB, guest_directory, in_guest, recorded_runs

LIMIT_MIB = 96


def test_a_job_three_times_its_cgroups_limit_finishes_by_spilling():
    with guest_directory("tests/system/guest/spill.sh") as results:
        disk = results / "disk"
        subprocess.run(["/sbin/mkfs.ext4", "-q", disk, f"{8 * LIMIT_MIB}M"], check=True)
        in_guest([results / "spill.sh", results, str(LIMIT_MIB)], ["--disk", disk])
        runs = recorded_runs(results)
        events = (results / "spilled.events").read_text().splitlines()
    assert runs["confined"].returncode == 128 + signal.SIGKILL
    assert runs["spilled"].returncode == 0, runs["spilled"].stderr
    runs["spilled"].assert_paged(2 * LIMIT_MIB * MIB)
    # `far run` would have replaced a fard that was killed.
    assert "oom_kill 0" in events
