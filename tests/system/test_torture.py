"""Random operations from several threads agree with a model. scripts/soak runs this for longer."""

import re
import signal

import pytest
from harness import BUILD, MIB, ROOT, program, read_line

TORTURE = program("torture")
SHORT_LINES = ROOT / "tests/programs/torture/short_lines.toml"
SECTIONS = """
[[section]]
name = "large"
match = { min_size = "2M" }
size = "50%"
line = "256K"
ways = 4
"""


def assert_did_everything(run):
    summary = re.search(r"passed: (\d+) operations, (\d+) forks", run.stdout)
    assert summary and int(summary[1]) > 100 and int(summary[2]) > 0, run.stdout


def test_the_model_is_right_about_linux(far):
    assert_did_everything(far.plain([TORTURE, "--native", "--seconds", 3]))


def test_a_run_in_which_no_page_leaves_fails(far):
    run = far.plain([TORTURE, "--seconds", 0], check=False)
    assert run.returncode == 1
    assert "no page ever left" in run.stderr


def test_a_wrong_byte_is_reported_with_its_history(far):
    broken = {"LD_PRELOAD": BUILD / "lib" / "libignore_discards.so"}
    run = far.plain([TORTURE, "--native", "--seed", 7], env=broken, check=False)
    assert run.returncode == 1
    assert re.search(r"MISMATCH with seed 7 .* at 0x\w+: expected 0{16}, found \w{16}", run.stderr)
    assert re.search(r"MADV_DONTNEED +libc", run.stderr)


def test_a_hang_is_a_failure(far):
    fard = far.fard()
    process = far.start([TORTURE, "--hang-seconds", 1], env=far.shim(fard, "16M", FAR_MIN_HEAP=0))
    # Until this line, the thread that watches may need fard itself, to start the others.
    assert "running" in read_line(process.stdout)
    fard.process.send_signal(signal.SIGSTOP)
    assert "HANG with seed 1" in read_line(process.stderr)
    fard.process.send_signal(signal.SIGCONT)
    assert process.wait() == 1


@pytest.mark.parametrize(
    ("seed", "local", "config", "min_heap"),
    [(1, "16M", None, "16M"), (2, "32M", None, "1G"), (3, "16M", SECTIONS, "16M")],
)
def test_far_memory_agrees_with_the_model(far, seed, local, config, min_heap):
    command = [TORTURE, "--seed", seed, "--seconds", 6]
    run = far.run(command, local=local, config=config, env={"FAR_MIN_HEAP": min_heap})
    assert_did_everything(run)
    run.assert_paged(at_least=16 * MIB)
    assert run.stats["lost_pages"] == 0


def test_short_lines_agree_with_the_model(far):
    command = [TORTURE, "--seed", 4, "--seconds", 8]
    run = far.run(command, local="16M", config=SHORT_LINES.read_text())
    assert_did_everything(run)
    run.assert_paged(at_least=16 * MIB)
    assert run.section("rows")["line_fetched_bytes"] > 0
    assert run.section("default")["line_fetched_bytes"] > 0
    assert run.stats["merged_bytes"] > 0
    assert run.stats["lost_pages"] == 0
