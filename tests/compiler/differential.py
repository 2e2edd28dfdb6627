"""Builds one source with Clang and with far-cc, and compares what the two programs print."""

import functools
import os
import subprocess
from pathlib import Path

import pytest
from harness import PATIENCE, program

PROGRAMS = Path(__file__).resolve().parent / "programs"
FULL = os.environ.get("FAR_FULL") == "1"
LEVELS = ["-O1", "-O2", "-O3"]


def at_levels(cases):
    """Each case with one level, in rotation, or with all of them under FAR_FULL."""
    return [
        (case, level)
        for turn, case in enumerate(cases)
        for level in (LEVELS if FULL else [LEVELS[turn % len(LEVELS)]])
    ]


class Builder:
    """Makes each file once for a whole module of tests."""

    def __init__(self, directory):
        self.directory = directory
        self._made = {}

    def make(self, *command):
        """Runs a compiler, and returns the path of its output."""
        if command not in self._made:
            output = self.directory / f"made-{len(self._made)}{'.o' if '-c' in command else ''}"
            words = [str(word) for word in (*command, f"-I{PROGRAMS}", "-o", output)]
            run = subprocess.run(words, capture_output=True, text=True, timeout=PATIENCE)
            assert run.returncode == 0, f"{' '.join(words)}:\n{run.stderr[-4000:]}"
            self._made[command] = output
        return self._made[command]

    @functools.cached_property
    def support(self):
        return self.make("gcc", "-O2", "-fPIC", "-c", PROGRAMS / "support.c")

    def reference(self, source, *flags):
        """Unoptimised, which is the quickest to build and the closest to the source."""
        return self._program("clang-19", "clang++-19", source, "-O0", *flags)

    def staged(self, source, level, *flags):
        return self._program(program("far-cc"), program("far-c++"), source, level, *flags)

    def _program(self, cc, cxx, source, *flags):
        compiler = [cxx, "-std=c++17"] if str(source).endswith(".cpp") else [cc]
        # A fused multiply and add rounds differently.
        basics = ["-ffp-contract=off", "-pthread", PROGRAMS / source, self.support]
        return self.make(*compiler, *basics, *flags, "-lm")


@pytest.fixture(scope="module", name="build")
def build_fixture(tmp_path_factory):
    return Builder(tmp_path_factory.mktemp("build"))


def variables(loops="always"):
    """With loops=None, the runtime may hand a loop back where staging does not pay."""
    return {"SEND_AWAY": 1, "FAR_LOOPS": loops}


def run_paged(far, command, loops="always", local="2M", **options):
    flags = ["--min-heap", 0]
    return far.run(command, local, flags=flags, env=variables(loops), check=False, **options)


def assert_same(run, expected, what):
    """Each line starts with the name of a function, so the first that differs is the culprit."""
    lines = run.stdout.splitlines()
    for at, line in enumerate(expected.stdout.splitlines()):
        got = lines[at] if at < len(lines) else f"nothing, and status {run.returncode}"
        assert got == line, f"{what}: Clang's program gave {line}, far-cc's {got}\n{run.stderr}"
    assert (run.returncode, run.stdout) == (expected.returncode, expected.stdout), (
        f"{what}: ended with {run.returncode}, after:\n{run.stdout[-500:]}\n{run.stderr}"
    )


def assert_staged(run):
    assert run.stats["line_fetched_bytes"] > 0, "no staged loop ran"


def compare(far, reference, staged, words=(), what="", expect_staging=True, **options):
    """Runs far-cc's program with no daemon and then under paging. Options are run_paged()'s."""
    what = what or " ".join(words)
    expected = far.plain([reference, *words])
    assert expected.stdout, f"{what}: the program printed nothing"
    alone = far.plain([staged, *words], env={"FAR_LOOPS": "always"}, check=False)
    assert_same(alone, expected, f"{what}, with no daemon")
    run = run_paged(far, [staged, *words], **options)
    assert_same(run, expected, f"{what}, under paging")
    run.assert_paged()
    if expect_staging:
        assert_staged(run)
