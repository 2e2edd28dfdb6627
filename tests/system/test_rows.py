"""far_gather, far_scatter and the cache of short lines. The cases are in tests/programs/rows."""

import signal
import subprocess
from pathlib import Path

import pytest
from cluster import Cluster, Node
from harness import MIB, program, read_line, stop, wait_until
from rows import Table, assert_passes, section, start
from scrape import Scrape

ROWS = program("rows")
LISTED = subprocess.check_output([ROWS, "--list"], text=True).split()
CASES = sorted(case.removeprefix("rows/") for case in LISTED)
FUTEX = "202"
STRADDLE = "rows_may_straddle_lines_and_pages"


@pytest.fixture
def cluster(far):
    return Cluster(far, [Node(far)], flags=["--workers", 1])


@pytest.mark.parametrize("case", CASES)
def test_case(cluster, case):
    assert_passes(cluster, start(cluster, case))


def test_every_case_holds_without_a_daemon(far):
    for case in STRADDLE, *CASES:
        assert far.plain([ROWS, "native", f"rows/{case}"]).stdout == "passed\n"


@pytest.mark.parametrize("line", [64, 128, 256, 512, 1024, 2048])
def test_every_size_of_line_serves_rows(far, line):
    config = section("default", line=str(line))
    run = far.run([ROWS, "16M", f"rows/{STRADDLE}"], "16M", config, ["--min-heap", 0])
    assert run.section("default")["line_bytes"] == line
    assert run.stats["line_fetched_bytes"] > 1000 * line


def test_rows_work_before_and_after_the_attach(cluster):
    case = "rows_work_before_and_after_the_attach"
    assert_passes(cluster, start(cluster, case, FAR_MIN_HEAP="16M"))


@pytest.mark.parametrize(
    "case",
    [
        "a_gather_fetches_only_its_lines_and_only_once",
        "a_prefetch_brings_the_lines_of_the_next_gather_and_no_page",
        "a_family_shares_one_budget_for_its_caches",
        "a_pin_takes_room_from_the_cache",
        "pages_win_their_room_back",
    ],
)
def test_cache(cluster, case):
    assert_passes(cluster, start(cluster, case, local="32M"))


def test_the_cache_takes_its_room_from_pages_and_shrinks_with_the_budget(cluster):
    case = "the_cache_takes_its_room_from_pages_and_shrinks_with_the_budget"
    process = start(cluster, case, local="32M")
    assert read_line(process.stdout) == "ready", process.stderr.read()
    cluster.command("set", "rows", "--local", "8M")
    assert_passes(cluster, process)


def start_and_stop_fard(cluster, case, **options):
    process = start(cluster, case, **options)
    assert read_line(process.stdout) == "ready", process.stderr.read()
    stop(cluster.fard.pid)
    print(file=process.stdin, flush=True)
    return process


@pytest.mark.parametrize("case", ["a_gathered_line_is_unmapped", "a_scattered_line_is_unmapped"])
def test_a_gather_gets_no_old_line_where_a_raw_unmap_has_yet_to_return(cluster, case):
    def has_gathered_or_waits():
        if process.poll() is not None:
            return True
        return Path(f"/proc/{process.pid}/syscall").read_text().split()[0] == FUTEX

    process = start_and_stop_fard(cluster, case)
    wait_until(has_gathered_or_waits, "the gather waits for fard, or has gone on")
    cluster.fard.process.send_signal(signal.SIGCONT)
    assert_passes(cluster, process)


@pytest.mark.parametrize("min_heap", [0, "1M", "8M"], ids=["before", "by-it", "later"])
def test_cached_rows_of_the_allocators_memory_need_no_daemon(cluster, min_heap):
    case = "cached_rows_of_the_allocators_memory_need_no_daemon"
    config = section("rows", line="256")
    process = start_and_stop_fard(cluster, case, config=config, FAR_MIN_HEAP=min_heap)
    assert read_line(process.stdout) == "ready", process.stderr.read()
    cluster.fard.process.send_signal(signal.SIGCONT)
    assert_passes(cluster, process)


def test_mlockall_does_not_fill_the_room_that_the_cache_may_grow_into(cluster):
    case = "mlockall_does_not_fill_the_room_that_the_cache_may_grow_into"
    assert_passes(cluster, start(cluster, case, FAR_LOCAL="256M"))


def misses(cluster, case, key, values):
    """For a section with each value of `key`: how often a pass fetches each hot line."""
    sections = (
        section(name, **{"line": "256", "size": "2M", key: value})
        for name, value in zip("abc", values, strict=True)
    )
    run = cluster.far.finish(start(cluster, case, "".join(sections), "32M"))
    print(run.stdout)
    return map(float, run.stdout.split()[:3])


def test_a_larger_section_fetches_less(cluster):
    small, fitting, large = misses(
        cluster, "loop_over_a_mebibyte_of_lines", "size", ["1M", "2M", "8M"]
    )
    assert small > 2 * fitting > 0 and large < 0.02


def test_more_ways_fetch_less(cluster):
    one, four, sixteen = misses(cluster, "loop_over_a_mebibyte_of_lines", "ways", [1, 4, 16])
    assert one > 1.5 * four > 3 * sixteen


def test_a_scan_displaces_hot_lines_only_under_fifo(cluster):
    policies = ["fifo", "clock", "s3-fifo"]
    fifo, clock, s3_fifo = misses(cluster, "mix_hot_lines_with_a_scan", "replace", policies)
    assert fifo > 0.3 and clock < fifo / 2 and s3_fifo < fifo / 2


def test_the_metrics_count_lines_the_cache_and_merges(cluster):
    def value(name, section="default"):
        return Scrape(cluster.fard).one(f"far_section_{name}", section=section)

    table = Table(cluster)
    before = value("line_fetched_bytes_total")
    table.take("gather-by-lines scatter-by-lines")
    wait_until(lambda: value("merged_bytes_total") > 3 * MIB, "the scatters are merged")
    # A pause within the scatter has some pages merged twice.
    assert value("merged_bytes_total") <= 2 * table.size
    assert MIB / 2 < value("line_fetched_bytes_total") - before < 2 * MIB
    assert value("fetched_bytes_total") > value("line_fetched_bytes_total")
    assert 0 < value("line_cache_bytes") <= value("local_bytes")
    assert value("line_fetched_bytes_total", "pages") == value("line_cache_bytes", "pages") == 0
    table.take("gather-by-lines")
    table.finish()


def test_scatters_may_outgrow_their_log(cluster):
    table = Table(cluster, "overflow-the-log send-away gather-by-lines")
    assert Scrape(cluster.fard).one("far_section_merged_bytes_total", section="default") > 0
    table.finish()


@pytest.mark.parametrize("step", ["fork", "start-churning"])
def test_every_slot_comes_back_at_exit(cluster, step):
    table = Table(cluster, f"scatter-by-lines {step}")
    wait_until(lambda: cluster.bytes_on(cluster.nodes[0]) >= table.size, "the node has the table")
    assert table.end_with("exit").returncode == 0
    wait_until(lambda: cluster.bytes_on(cluster.nodes[0]) == 0, "the node is empty")


def test_a_recall_brings_back_the_scatters_and_ends_the_cache(cluster):
    table = Table(cluster, "gather-by-lines scatter-by-lines")
    cluster.command("recall", "rows")
    caches = "far_section_line_cache_bytes"
    wait_until(lambda: not any(Scrape(cluster.fard).all(caches)), "no cache is left")
    cluster.nodes[0].end()
    table.take("gather")
    table.finish()
