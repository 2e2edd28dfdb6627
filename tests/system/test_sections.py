"""Every setting of a section changes what moves."""

import json

import pytest
from harness import KIB, MIB, paging


@pytest.fixture
def section_after(far):
    """Runs steps on a 32 MiB block in a section with these settings, and returns its figures."""
    fard = far.fard()

    def run(steps, block="32M", **settings):
        settings = {"size": "4M", "prefetch": "none"} | settings
        config = '[[section]]\nname = "block"\nmatch = { min_size = "8M" }\n'
        config += "".join(f"{key} = {json.dumps(value)}\n" for key, value in settings.items())
        command = paging(f"new:{block} fill {steps}")
        run = far.run(command, local="64M", config=config, flags=["--min-heap=0"], fard=fard)
        return run.section("block")

    return run


def test_size_decides_how_much_of_a_block_stays(section_after):
    assert section_after("scan", size="48M")["written_bytes"] == 0
    assert 14 * MIB <= section_after("", size="25%")["evicted_bytes"] <= 22 * MIB
    assert section_after("", size="4M")["evicted_bytes"] >= 26 * MIB


def test_a_longer_line_means_fewer_misses_in_a_scan(section_after):
    short, long = section_after("scan", line="4K"), section_after("scan", line="256K")
    assert (short["line_bytes"], long["line_bytes"]) == (4 * KIB, 256 * KIB)
    assert short["remote_faults"] >= 7000
    assert 100 <= long["remote_faults"] <= 140


def test_a_longer_line_fetches_more_for_each_random_read(section_after):
    short, long = (section_after("random:200", size="8M", line=line) for line in ("4K", "2M"))
    assert 120 * 4 * KIB <= short["fetched_bytes"] <= 210 * 4 * KIB
    assert long["fetched_bytes"] >= 120 * 2 * MIB


@pytest.mark.parametrize(("ways", "conflicts"), [(1, True), (2, True), (8, False), ("full", False)])
def test_ways_decide_whether_lines_of_one_set_evict_each_other(section_after, ways, conflicts):
    # Four pages, a section's size apart, read 50 times.
    misses = section_after("cycle:4:1024:50", ways=ways, replace="fifo")["remote_faults"]
    assert misses >= 25 if conflicts else 1 <= misses <= 12


def test_replacement_decides_whether_a_scan_flushes_the_hot_pages(section_after):
    rounds, hot, cold = 20, 512, 600
    hot_misses = {
        policy: section_after(f"mix:{hot}:{cold}:{rounds}", replace=policy)["remote_faults"]
        - cold * rounds
        for policy in ("fifo", "clock", "s3-fifo")
    }
    assert hot_misses["fifo"] >= 0.9 * hot * rounds, hot_misses
    assert hot_misses["clock"] <= 0.8 * hot_misses["fifo"], hot_misses
    assert hot_misses["s3-fifo"] <= 0.5 * hot_misses["clock"], hot_misses


def test_drop_behind_gives_up_scanned_lines_although_there_is_room(section_after):
    def fetched(policy):
        # Freeing the second block empties the section. The same 8 MiB are then read three times.
        steps = "new:32M fill free cycle:2048:1:3"
        figures = section_after(steps, size="16M", replace=policy, prefetch="readahead")
        return figures["fetched_bytes"]

    assert 7 * MIB <= fetched("fifo") <= 12 * MIB
    assert fetched("drop-behind") >= 18 * MIB


@pytest.mark.parametrize("prefetch", ["next", "stride", "readahead", "leap", "auto"])
def test_each_prefetcher_spares_a_scan_most_of_its_misses(section_after, prefetch):
    figures = section_after("scan", prefetch=prefetch)
    assert figures["prefetched_bytes"] >= 20 * MIB
    assert figures["remote_faults"] <= 7000 / 2


def test_no_prefetcher_fetches_nothing_ahead(section_after):
    figures = section_after("scan", prefetch="none")
    assert figures["fetched_bytes"] >= 28 * MIB
    assert figures["prefetched_bytes"] == 0


@pytest.mark.parametrize(
    ("prefetch", "follows"),
    [("stride", True), ("leap", True), ("auto", True), ("readahead", False), ("next", False)],
)
def test_only_some_prefetchers_follow_a_stride(section_after, prefetch, follows):
    figures = section_after("scan:16", block="64M", prefetch=prefetch)
    reads = 64 * MIB // (16 * 4 * KIB)
    if follows:
        assert figures["prefetched_bytes"] >= 0.7 * reads * 4 * KIB
        assert figures["fetched_bytes"] <= 1.5 * reads * 4 * KIB
    else:
        assert figures["remote_faults"] >= 0.8 * reads


@pytest.mark.parametrize(("prefetch", "wastes"), [("next", True), ("leap", False), ("auto", False)])
def test_only_some_prefetchers_hold_back_from_random_reads(section_after, prefetch, wastes):
    figures = section_after("random:1000", prefetch=prefetch)
    assert figures["remote_faults"] >= 700
    assert (figures["prefetched_bytes"] > 1000 * 4 * KIB) == wastes


@pytest.mark.parametrize(
    ("match", "matching", "other"),
    [
        ('min_size = "20M"', "new:24M", "new:12M"),
        ('min_size = "1M", max_size = "30M"', "new:24M", "new:40M"),
        ('site = "load_edges"', "new-in-function:24M", "new:40M"),
        ('site = "libpaging_plugin.so"', "new-in-module:24M", "new-in-function:40M"),
    ],
)
def test_a_match_takes_its_blocks_and_no_others(far, match, matching, other):
    config = f'[[section]]\nname = "chosen"\nsize = "4M"\nmatch = {{ {match} }}\n'
    run = far.run(paging(f"{matching} fill scan {other} fill scan"), local="96M", config=config)
    assert 19 * MIB <= run.section("chosen")["written_bytes"] <= 25 * MIB
    assert run.section("default")["written_bytes"] == 0


def test_the_first_match_wins(far):
    config = "".join(
        f'[[section]]\nname = "{name}"\nsize = "4M"\nmatch = {{ min_size = "{size}" }}\n'
        for name, size in [("first", "8M"), ("second", "20M")]
    )
    run = far.run(paging("new:24M fill scan"), config=config)
    assert run.section("first")["fetched_bytes"] >= 19 * MIB
    assert run.section("second")["faults"] == 0
