"""Random loops give the same results from far-cc as from Clang. FAR_SEEDS="7 8" picks seeds."""

import os
import re

import pytest
from differential import FULL, at_levels, build_fixture, compare  # noqa: F401
from loop_generator import generate

SEEDS = [int(seed) for seed in os.environ.get("FAR_SEEDS", "").split()]
SEEDS = SEEDS or range(1, 41 if FULL else 4)


def source_of(build, seed):
    source = build.directory / f"seed-{seed}.c"
    source.write_text(generate(seed))
    return source


@pytest.mark.parametrize(("seed", "level"), at_levels(SEEDS))
def test_staged_loops_give_clangs_results(far, build, seed, level):
    source = source_of(build, seed)
    compare(far, build.reference(source), build.staged(source, level), what=f"seed {seed}, {level}")


@pytest.mark.parametrize(("seed", "level"), at_levels(SEEDS[: 8 if FULL else 1]))
def test_loops_that_may_be_handed_back_give_clangs_results(far, build, seed, level):
    source = source_of(build, seed)
    programs = build.reference(source), build.staged(source, level)
    functions = re.findall(r"u64 (loop_\w+)", source.read_text())[:: 1 if FULL else 3]
    compare(far, *programs, functions, what=f"seed {seed}, {level}", loops=None)
