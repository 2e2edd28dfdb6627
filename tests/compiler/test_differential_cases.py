"""Programs that could tell a staged loop from a plain one cannot."""

import signal

import pytest
from cluster import Cluster, Node
from differential import (
    FULL,
    LEVELS,
    PROGRAMS,
    assert_same,
    at_levels,
    build_fixture,  # noqa: F401
    compare,
    run_paged,
    variables,
)
from harness import program, read_line, wait_until
from scrape import Scrape


def check(far, build, source, case, level, *flags, **options):
    programs = build.reference(source, *flags), build.staged(source, level, *flags)
    compare(far, *programs, [case], **options)


def cases(names):
    return pytest.mark.parametrize(("case", "level"), at_levels(names.split()))


def cases_at(level, names):
    """For C++, which takes too long to build at every level."""
    pairs = at_levels(names.split()) if FULL else [(name, level) for name in names.split()]
    return pytest.mark.parametrize(("case", "level"), pairs)


@cases("protected_edge unmapped_edge unmapped_meanwhile")
def test_memory_beyond_a_loops_end_may_be_missing(far, build, case, level):
    check(far, build, "hazards.c", case, level)


@cases("wild_indexes zero_divisors float_traps")
def test_what_a_guard_skips_cannot_trap(far, build, case, level):
    check(far, build, "hazards.c", case, level)


@cases("read_only read_only_unchanged")
def test_a_store_to_a_read_only_far_page_raises_sigsegv(far, build, case, level):
    expected = far.plain([build.reference("hazards.c"), case], check=False)
    assert expected.returncode == -signal.SIGSEGV
    run = run_paged(far, [build.staged("hazards.c", level), case])
    assert run.returncode in (-signal.SIGSEGV, 128 + signal.SIGSEGV), run.stdout + run.stderr
    run.assert_paged()


@cases_at("-O2", "converted_in_place reused_as_another_type")
def test_memory_may_change_its_type(far, build, case, level):
    check(far, build, "hazards.c", case, level, expect_staging=case != "converted_in_place")


@pytest.mark.parametrize("config", [None, '[[section]]\nname = "default"\nline = "4K"\n'])
def test_a_protected_range_keeps_its_bytes_until_it_is_overwritten(far, build, config):
    case = "saved_before_overwrite"
    check(far, build, "hazards.c", case, "-O2", config=config, expect_staging=False)


def test_a_cycle_with_two_entries_ends(far, build):
    check(far, build, "hazards.c", "two_entries", "-O2", expect_staging=False)


@cases("timer unprotecting_handler")
def test_a_signal_handler_sees_the_stores_before_it(far, build, case, level):
    check(far, build, "hazards.c", case, level)


@cases("long_jump forking_callee staged_callee")
def test_a_callee_may_jump_away_fork_or_stage_its_own_loop(far, build, case, level):
    check(far, build, "hazards.c", case, level)


@cases_at("-O2", "iterators growing_keys growing_table")
def test_a_loop_may_grow_its_vectors(far, build, case, level):
    check(far, build, "containers.cpp", case, level)


@cases_at("-O2", "at_caught_outside at_caught_inside callee_caught_outside callee_caught_inside")
def test_an_exception_keeps_the_stores_before_it_and_no_others(far, build, case, level):
    check(far, build, "containers.cpp", case, level)


@cases_at("-O3", "neighbouring_bytes bytes_beside_atomics")
def test_threads_may_write_different_bytes_of_a_line(far, build, case, level):
    check(far, build, "threads.cpp", case, level, "-fopenmp")


@cases_at("-O3", "by_mutex by_atomics")
def test_threads_may_hand_data_over_in_mid_loop(far, build, case, level):
    check(far, build, "threads.cpp", case, level, "-fopenmp")


@cases_at("-O3", "openmp_reduction openmp_barrier openmp_atomic openmp_critical")
def test_openmp_loops_give_clangs_results(far, build, case, level):
    by_lines = case != "openmp_atomic"
    check(far, build, "threads.cpp", case, level, "-fopenmp", expect_staging=by_lines)


@cases("position_independent fixed_address shared_libraries link_time_optimised")
def test_staged_objects_link_with_gccs(far, build, case, level):
    def objects(compiler, *flags):
        source = PROGRAMS / "linked_loops.c"
        return [build.make(compiler, *flags, f"-DNAME={name}", "-c", source) for name in names]

    names, far_cc = ("outer", "inner"), program("far-cc")
    main = ["gcc", "-O2", PROGRAMS / "linked_main.c", build.support]
    if case == "position_independent":
        staged = build.make(*main, "-pie", *objects(far_cc, level, "-fPIE"))
    elif case == "fixed_address":
        staged = build.make(*main, "-no-pie", *objects(far_cc, level, "-fno-pic"))
    elif case == "shared_libraries":
        parts = objects(far_cc, level, "-fPIC")
        staged = build.make(*main, *(build.make("gcc", "-shared", part) for part in parts))
    else:
        # Only Clang can link its own bitcode.
        rest = build.make("gcc", "-O2", "-c", PROGRAMS / "linked_main.c"), build.support
        staged = build.make(far_cc, level, "-flto", *rest, *objects(far_cc, level, "-flto"))
    compare(far, build.make(*main, *objects("clang-19")), staged, what=case)


@pytest.mark.parametrize(("line", "level"), at_levels(["4K", "256"]))
def test_a_sections_own_line_changes_no_result(far, build, line, level):
    config = f'[[section]]\nname = "table"\nmatch = {{ min_size = "1M" }}\nline = "{line}"\n'
    # A config that asks for pages may well get them.
    check(far, build, "hazards.c", "plain", level, config=config, expect_staging=line != "4K")


@pytest.mark.parametrize("level", LEVELS if FULL else ["-O2"])
def test_a_staged_loop_outlives_fard(far, build, level):
    def finish_a_round():
        # The first answer may come from a round that was already ending.
        for _ in range(2):
            print(file=process.stdin, flush=True)
            assert read_line(process.stdout) == "" and process.poll() is None

    def lines_fetched():
        finish_a_round()
        return Scrape(cluster.fard).one("far_section_line_fetched_bytes_total", section="default")

    cluster = Cluster(far, [Node(far)], flags=["--workers", 1])
    process = cluster.start([build.staged("hazards.c", level), "endless"], "2M", **variables())
    finish_a_round()
    wait_until(lambda: cluster.bytes_on(cluster.nodes[0]) > 0, "pages have left")
    for _ in range(6 if FULL else 2):
        cluster.restart_fard()
        finish_a_round()
    before = lines_fetched()
    wait_until(lambda: lines_fetched() > before, "the loop is staged again")
    run = far.finish(process)
    rounds = run.stdout.split()[0]
    expected = far.plain([build.reference("hazards.c"), "endless"], env={"ROUNDS": rounds})
    assert_same(run, expected, f"{rounds} rounds")
