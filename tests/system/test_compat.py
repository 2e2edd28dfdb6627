"""Memory behaves as Linux says it does. The cases are in tests/programs/compat."""

import os
import shutil
import subprocess
import tempfile

import pytest
from harness import LIBFAR, Far, program

COMPAT = program("compat")
CASES = sorted(subprocess.check_output([COMPAT, "--list"], text=True).split())
BUDGET = "8M"
NOBODY = {"user": 65534, "group": 65534, "extra_groups": []}


def cases(*prefixes):
    """The cases whose names start with any of `prefixes`, each of which must match."""
    for prefix in prefixes:
        assert any(case.startswith(prefix) for case in CASES), f"no case starts with {prefix}"
    return [case for case in CASES if case.startswith(prefixes)]


# These never call push_out(), so in-transit mode would only repeat them.
AT_REST = cases("mapping/tebibyte", "mapping/ten_thousand")


@pytest.fixture(scope="module")
def fard(tmp_path_factory):
    """One daemon for every case, so that each also inherits the slots that others have freed."""
    with Far.open(tmp_path_factory.mktemp("daemons")) as owner:
        yield owner.fard()


def assert_passes(far, command, **options):
    run = far.plain(command, **options)
    # A case whose first process leaves early shows its result only here.
    assert run.stdout.endswith("passed\n") and not run.stderr, run.stderr


def shim(far, fard, local=BUDGET, section="", **variables):
    # The default policy keeps a page that was missed twice through gigabytes of ballast.
    config = far.directory / "far.toml"
    config.write_text(f'[[section]]\nname = "default"\nreplace = "fifo"\n{section}\n')
    return far.shim(fard, local, **({"FAR_MIN_HEAP": 0, "FAR_CONFIG": config} | variables))


@pytest.mark.parametrize("case", CASES)
def test_the_case_itself_is_right_about_linux(far, case):
    assert_passes(far, [COMPAT, "native", case])


def test_a_case_fails_when_no_page_leaves(far):
    run = far.plain([COMPAT, BUDGET, "allocator/tuning_and_trimming_lose_nothing"], check=False)
    assert run.returncode == 1
    assert "rounds of pressure" in run.stderr


@pytest.mark.parametrize("case", CASES)
def test_with_pages_remote(far, fard, case):
    assert_passes(far, [COMPAT, BUDGET, case], env=shim(far, fard))


def test_a_robust_list_of_the_programs_own_keeps_its_pages_local(far, fard):
    run = far.plain([COMPAT, BUDGET, "exit/own_robust_list"], env=shim(far, fard))
    assert run.stdout == "passed\n"
    assert "robust futex list of its own" in run.stderr


@pytest.mark.parametrize(
    "case",
    cases(
        "allocator/memory_allocated_before_main",
        "allocator/small_objects",
        "allocator/thread_destructors",
        "fork/child_reads",
        "fork/advice_holds",
    ),
)
def test_with_no_settings_but_the_budget(far, fard, case):
    assert_passes(far, [COMPAT, BUDGET, case], env=far.shim(fard, BUDGET))


def test_pages_are_still_arriving_in_transit_mode_and_only_then(far, fard):
    def late_arrivals(mode):
        run = far.plain([COMPAT, mode, "daemon/count_late_arrivals"], env=shim(far, fard))
        return int(run.stdout.split()[0])

    assert late_arrivals(f"{BUDGET},in-transit") > 0
    assert late_arrivals(BUDGET) == 0


@pytest.mark.parametrize(
    "case",
    [case for case in cases("fork/", "mapping/", "advice/", "kernel/") if case not in AT_REST],
)
def test_with_pages_in_transit(far, fard, case):
    assert_passes(far, [COMPAT, f"{BUDGET},in-transit", case], env=shim(far, fard))


@pytest.mark.parametrize(
    "case",
    cases(
        "bypass/mapping_that_grew",
        "exit/",
        "fork/child_reads",
        "libc/heap_that_grows_after_main_exits",
        "libc/new_threads_allocate",
        "mapping/remap_moves_to_grow/libc",
        "mapping/tebibyte_reservation_is_committed_by_fixed",
        "mapping/tebibyte_reservation_is_committed_by_protect/raw",
        "process/pipe",
        "process/no_signal",
        "process/errno",
        "process/process_ends",
    ),
)
def test_when_the_shim_attaches_as_the_heap_grows(far, fard, case):
    assert_passes(far, [COMPAT, BUDGET, case], env=shim(far, fard, FAR_MIN_HEAP=None))


def test_an_executable_with_its_own_malloc_gets_far_memory(far, fard):
    executable = program("compat_own_malloc")
    assert " T malloc\n" in far.plain(["nm", "--dynamic", executable]).stdout
    for case in cases(
        "libc/heap_stays_far", "fork/fork_while_other_threads_allocate_and_fault/libc"
    ):
        assert_passes(far, [executable, BUDGET, case], env=shim(far, fard, FAR_MIN_HEAP=None))


@pytest.mark.parametrize("name", ["compat", "compat_own_malloc"])
def test_sized_frees_reach_the_allocator_that_made_the_block(far, fard, name):
    command = [program(name), BUDGET, "allocator/sized_frees_give_blocks_back"]
    assert_passes(far, command, env=shim(far, fard, FAR_MIN_HEAP=None))


@pytest.mark.parametrize("section", ['line = "64K"\nways = 1', 'line = "1M"'], ids=["direct", "1M"])
@pytest.mark.parametrize(
    "case",
    cases(
        "advice/discarded_pages",
        "advice/lines_are_fetched",
        "advice/locked_pages",
        "fork/parent_and_child",
        "kernel/one_instruction",
        "mapping/partial_unmap",
        "mapping/remap_takes_the_middle",
    ),
)
def test_with_lines_of_many_pages(far, fard, case, section):
    assert_passes(far, [COMPAT, BUDGET, case], env=shim(far, fard, section=section))


@pytest.mark.parametrize(
    "case",
    cases(
        "advice/collapsing",
        "advice/huge_page",
        "advice/lock_all",
        "advice/writes_after_a_free",
        "fork/children_share",
        "kernel/direct_read",
        "mapping/fixed_mapping",
        "mapping/remap_moves_to_grow",
    ),
)
def test_with_a_budget_large_enough_for_huge_pages(far, fard, case):
    assert_passes(far, [COMPAT, "32M", case], env=shim(far, fard, "32M"))


def test_the_kernel_reads_and_writes_far_memory_for_nobody(far):
    fard = far.fard()
    os.chmod(fard.address, 0o666)
    with tempfile.TemporaryDirectory(prefix="far-test-") as public:
        os.chmod(public, 0o755)
        compat = shutil.copy(COMPAT, public)
        env = shim(far, fard, LD_PRELOAD=shutil.copy(LIBFAR, public))
        env["FAR_CONFIG"] = shutil.copy(env["FAR_CONFIG"], public)
        for case in cases(
            "kernel/one_read",
            "kernel/direct_io",
            "kernel/registered",
            "kernel/futex",
            "fork/grandchildren",
        ):
            assert_passes(far, [compat, BUDGET, case], env=env, cwd=public, **NOBODY)
