"""Freed memory is not written, fetched or zeroed for nothing. The program is tests/programs/reuse.

It proves with mincore that pages have left, checks every byte, and reports what the counts gained.
"""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from harness import MIB, Far, program

KIB = 1024
BUDGET = 16 * MIB
# The program pushes pages out by age.
FIFO = '[[section]]\nname = "default"\nreplace = "fifo"\n'
# A thread's cache of small objects keeps a few pages in use.
SLACK = 32 * KIB


@pytest.fixture(scope="module")
def tell(tmp_path_factory):
    """Runs a story for each (way, size, total). They mostly wait, so they run side by side."""
    with Far.open(tmp_path_factory.mktemp("daemons")) as far:
        config = far.directory / "far.toml"
        config.write_text(FIFO)
        environment = far.shim(far.fard(), BUDGET, FAR_CONFIG=config, FAR_MIN_HEAP=0)

        def run_all(story, cases):
            def run(case):
                command = [program("reuse"), BUDGET, story, *case]
                return case, json.loads(far.plain(command, env=environment).stdout)

            with ThreadPoolExecutor(6) as pool:
                return list(pool.map(run, cases))

        yield run_all


def test_far_memory_that_is_freed_and_taken_again_is_not_fetched(tell):
    cases = [("malloc", size, MIB) for size in (64, 4 * KIB, 20_000, 256 * KIB, 4 * MIB, 64 * MIB)]
    cases += [("calloc", size, MIB) for size in (64, 20_000, MIB)]
    ways = ("realloc", "mmap", "brk", "MADV_FREE", "MADV_DONTNEED")
    cases += [(way, 256 * KIB, MIB) for way in ways]
    for case, counts in tell("far_then_freed", cases):
        assert counts["fetched_bytes"] <= (SLACK if case[1] < 4 * KIB else 0), case


def test_free_memory_that_has_gone_far_is_not_fetched(tell):
    cases = [("malloc", 64, MIB), ("malloc", 20_000, MIB), ("calloc", 256 * KIB, MIB)]
    for case, counts in tell("freed_then_far", cases):
        assert counts["written_bytes"] >= MIB // 2, case
        assert counts["fetched_bytes"] <= SLACK, case


def test_freed_memory_is_not_written(tell):
    cases = [("malloc", size, 4 * MIB) for size in (256 * KIB, 4 * MIB)]
    for case, counts in tell("freed", cases):
        assert counts["written_bytes"] == 0, case


@pytest.mark.parametrize("story", ["fresh", "untouched"])
def test_calloc_leaves_absent_pages_alone(tell, story):
    for case, counts in tell(story, [("calloc", MIB, MIB), ("calloc", 4 * MIB, 4 * MIB)]):
        assert counts["resident_bytes"] == counts["faults"] == 0, case


LOOPS = [("malloc", MIB, 3 * MIB), ("malloc", 2 * MIB, 4 * MIB), ("calloc", 3 * MIB, 3 * MIB)]


def test_a_loop_gets_the_pages_of_its_temporaries_back(tell):
    for case, counts in tell("loop", LOOPS):
        # There are 100 rounds, and each would need several.
        assert counts["faults"] < 100, case
        assert counts["fetched_bytes"] == counts["written_bytes"] == 0, case


def test_what_was_kept_for_a_loop_is_given_up_before_it_is_written(tell):
    for case, counts in tell("loop_ends", LOOPS):
        assert counts["written_bytes"] <= SLACK, case
