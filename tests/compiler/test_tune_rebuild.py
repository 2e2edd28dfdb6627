"""far tune --rebuild. Long sleeps, and not the machine's speed, decide which build is faster."""

import json
import re
import signal
import tomllib

import pytest
from harness import PATIENCE, ROOT, SLOWDOWN, program, wait_until

# Each build first runs the script in its own variable: WHEN_on or WHEN_off.
SOURCE = r"""
#include <stdlib.h>
#include <string.h>

enum { LARGE = 6 << 20, SMALL = 2 << 20, STEPS = 1500 };

__attribute__((noinline)) long walk(volatile char* large, volatile char* small) {
  long sum = 0;
  for (long step = 0; step < STEPS; ++step) {
    sum += large[step * step * 4099 % LARGE] + small[step * step * 4099 % SMALL];
  }
  return sum;
}

int main(void) {
  __asm__ volatile(PADDING);
  const char* script = getenv(VARIABLE);
  if (script && system(script) != 0) return 7;
  return walk(memset(malloc(LARGE), 1, LARGE), memset(malloc(SMALL), 1, SMALL)) != 2 * STEPS;
}
"""
LOG = 'echo "$FAR_CC $FAR_CC_PROFILE" >>builds'
SLEEP = f"sleep {3 * SLOWDOWN}"
NO_PLAN = '[ -z "$FAR_CONFIG" ]'
# The run that is profiled is not compared with any other.
SLOW = f'{NO_PLAN} && {{ [ -n "$FAR_CONTEXT_TABLE" ] || {SLEEP}; }}'


def build_command(padding=1):
    names = rf'-DVARIABLE=\"WHEN_${{FAR_CC:-on}}\" "-DPADDING=\".nops {padding}\""'
    return f"{LOG}; {program('far-cc')} -O2 {names} walk.c -o walk"


BUILD = build_command()


@pytest.fixture(autouse=True)
def source(tmp_path):
    (tmp_path / "walk.c").write_text(SOURCE)


def tune(build=BUILD, *more, output="out"):
    flags = ["--local=4M", "--min-heap=0", "--rounds=1", "--wins=1", "--output", output]
    return [program("far"), "tune", *flags, *more, "--rebuild", build, "--", "./walk"]


def builds(far):
    return [line.split() for line in (far.directory / "builds").read_text().splitlines()]


def in_place(far):
    return re.search(rb"WHEN_(on|off)", (far.directory / "walk").read_bytes())[1].decode()


def repeat_build(far, said):
    (far.directory / "walk").unlink()
    far.plain(["sh", "-c", re.search(r"(?:To repeat the build|made by): (.*)", said)[1]])


def test_a_faster_compiled_build_is_kept_with_its_profile(far):
    said = far.plain(tune(output="it's"), env={"WHEN_off": SLOW}).stderr
    profile = far.directory / "it's.profile.json"
    assert builds(far) == [["off"], ["on", str(profile)]]
    assert in_place(far) == "on"
    assert ["walk"] in [item["symbols"] for item in json.loads(profile.read_text())["functions"]]
    config, page = ((far.directory / name).read_text() for name in ("it's", "it's.html"))
    assert all("Kept the compiled build" in text for text in (said, config, page))
    assert tomllib.loads(config)["local"] == "4M"
    repeat_build(far, said)
    assert (in_place(far), builds(far)[-1]) == ("on", [str(profile)])


def test_a_slower_one_is_reverted(far):
    env = {"WHEN_on": SLOW, "WHEN_off": NO_PLAN, "FAR_CC_PROFILE": "stale"}
    said = far.plain(tune(), env=env).stderr
    assert [build[0] for build in builds(far)] == ["off", "on", "off"]
    assert all("stale" not in build for build in builds(far))
    assert in_place(far) == "off"
    assert re.search(r"Kept the plain build\. It takes .* s compiled", said)
    repeat_build(far, said)
    assert in_place(far) == "off"


def test_one_that_fails_is_reverted_and_the_config_fits_though_the_code_has_moved(far):
    env = {"WHEN_on": "false", "WHEN_off": f'[ -n "$FAR_CONFIG$FAR_CONTEXT_TABLE" ] || {SLEEP}'}
    said = far.plain(tune(build_command(padding="$(wc -c <builds)")), env=env).stderr
    assert "with the compiled build, ./walk ended with status 7" in said
    assert "Kept the plain build, since the compiled one failed" in said
    assert in_place(far) == "off"
    run = far.run(["./walk"], "4M", (far.directory / "out").read_text(), ["--min-heap=0"])
    sections = [item for item in run.stats["sections"] if item["name"] != "default"]
    assert sections and all(item["faults"] > 0 for item in sections)


@pytest.mark.parametrize(
    "build, cause, state",
    [
        ("echo no rule; exit 2", "ended with status 2, and said:\n  no rule", "did not finish"),
        (f"{program('far-cc')} --version", "compiled nothing with far-cc", "has built nothing"),
        (f"[ -e walk ] || {{ {BUILD}; }}", "compiled nothing", "the plain build is in place"),
    ],
    ids=["fails", "compiles nothing", "is up to date"],
)
def test_a_bad_build_command_is_named_with_what_it_left(far, build, cause, state):
    run = far.plain(tune(build), env={"WHEN_off": NO_PLAN}, check=False)
    assert run.returncode == 1
    assert re.search(f"^far: the build command .*{cause}", run.stderr, re.M), run.stderr
    assert state in run.stderr.splitlines()[-1]
    assert not (far.directory / "out").exists()


def test_a_profile_with_no_functions_is_not_given_to_the_compiler(far):
    profile = json.loads((ROOT / "tests/tuning/old_profile.json").read_text())
    (far.directory / "saved").write_text(json.dumps(profile | {"functions": []}))
    fails_second = f"{BUILD}; [ $FAR_CC = off ]"
    run = far.plain(tune(fails_second, "--profile=saved"), env={"WHEN_off": NO_PLAN}, check=False)
    assert "building with far-cc on every function, since no miss was traced" in run.stderr
    assert builds(far) == [["off"], ["on"]]
    assert "the last build did not finish" in run.stderr


def test_an_interrupt_says_which_build_is_in_place(far):
    process = far.start(tune(), env={"WHEN_off": NO_PLAN, "WHEN_on": "touch began; sleep 600"})
    wait_until((far.directory / "began").exists, "the compiled build runs", PATIENCE)
    process.send_signal(signal.SIGINT)
    run = far.finish(process, check=False)
    assert run.returncode == 1
    assert "far: the compiled build is in place, made by: FAR_CC_PROFILE=" in run.stderr


def test_the_profile_needs_a_place_beside_the_output(far):
    run = far.plain(tune(output="/dev/stdout"), check=False)
    assert (run.returncode, "so that must be a file" in run.stderr) == (2, True)
    assert not (far.directory / "builds").exists()
