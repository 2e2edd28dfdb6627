"""Programs give the same output in a fraction of their memory, and have room to spare in it."""

import random
from pathlib import Path

import pytest
from control import only_job, start_job
from harness import KIB, MIB, ROOT, wait_until

BUDGET = 96 * MIB
ALLOWANCE = 32 * MIB


def sort_commands(directory):
    generator = random.Random(1)
    with (directory / "input").open("w") as lines:
        # Shuffled blocks, one in ten of them shuffled within. A whole shuffle takes minutes.
        for block in generator.sample(range(400), 400):
            texts = [f"{block:03}{generator.randbytes(500).hex()}\n" for _ in range(1100)]
            lines.writelines(sorted(texts) if block % 10 else texts)
    sort = ["sort", "--buffer-size=2G", "--parallel=2"]
    return [*sort, "input"], [*sort, "/dev/null"]


def python_commands(_directory):
    script = ROOT / "tests/programs/paging/objects.py"
    return ["/usr/bin/python3", script], ["/usr/bin/python3", "-c", "import hashlib"]


def measured(command):
    """Wraps a command so that it prints a hash of its output, and leaves its peak RSS in a file."""
    script = 'set -o pipefail; LC_ALL=C /usr/bin/time -f %M -o peak "$@" | b2sum'
    return ["bash", "-c", script, "-", *command]


def peak(far):
    return int(Path(far.directory, "peak").read_text()) * KIB


@pytest.mark.parametrize("commands", [sort_commands, python_commands])
def test_a_program_gives_the_same_output_within_the_budget(far, commands):
    command, idle_command = commands(far.directory)
    far.plain(measured(idle_command))
    limit = BUDGET + ALLOWANCE + peak(far)
    expected = far.plain(measured(command)).stdout
    assert peak(far) > 400 * MIB

    run = far.run(measured(command), local="96M")
    assert run.stdout == expected
    assert peak(far) <= limit
    assert run.stats["peak_local_bytes"] <= BUDGET + ALLOWANCE
    run.assert_paged(300 * MIB)

    bare = far.plain(measured(command), env=far.shim(far.fard(), local="96M"))
    assert bare.stdout == expected
    assert peak(far) <= limit
    Path(far.directory, "input").unlink(missing_ok=True)


def test_eviction_runs_ahead_of_need(far):
    # With misses of one page, eviction on demand would leave the budget full to within a page.
    config = '[[section]]\nname = "default"\nline = "4K"\nreplace = "fifo"\nprefetch = "none"\n'
    fard = far.fard()
    job = start_job(far, fard, "idle", "new:64M fill random:3000 pause", "16M", config=config)
    assert only_job(far, fard)["remote_bytes"] >= 48 * MIB
    wait_until(
        lambda: 14 * MIB < only_job(far, fard)["local_bytes"] <= 16 * MIB - 64 * KIB,
        "the idle job is a little below its budget",
    )
    job.finish()
