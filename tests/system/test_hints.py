"""far.h, and madvise's hints. The cases are in tests/programs/hints."""

import signal
import subprocess

import pytest
from cluster import Cluster, Node
from harness import LIBFAR, program, read_line, stop

HINTS = program("hints")
CASES = sorted(subprocess.check_output([HINTS, "--list"], text=True).split())
BUDGET = "8M"
# The default policy keeps a page that was missed twice through gigabytes of ballast.
FIFO = '[[section]]\nname = "default"\nreplace = "fifo"\n'
NAMED = '[[section]]\nname = "named"\nsize = "2M"\n'


@pytest.fixture
def cluster(far):
    return Cluster(far, [Node(far)], flags=["--workers", 1, "--log-level", "debug"])


def start(cluster, case, config=FIFO, local=BUDGET, **variables):
    """Nothing is preloaded, since the program links the library."""
    path = cluster.far.directory / "far.toml"
    path.write_text(config)
    basics = {"LD_PRELOAD": None, "FAR_MIN_HEAP": 0, "FAR_CONFIG": path, "FAR_JOB": case}
    environment = cluster.far.shim(cluster.fard, local, **(basics | variables))
    return cluster.far.start([HINTS, BUDGET, f"hints/{case}"], env=environment)


def await_ready(process):
    assert read_line(process.stdout) == "ready", process.stderr.read()


def pass_pause(process):
    print(file=process.stdin, flush=True)
    await_ready(process)


def assert_passes(cluster, process):
    run = cluster.far.finish(process)
    assert (run.stdout, run.stderr) == ("passed\n", "")


@pytest.mark.parametrize("case", [case.removeprefix("hints/") for case in CASES])
def test_case(cluster, case):
    assert_passes(cluster, start(cluster, case, FAR_JOB=None))


def test_every_call_is_harmless_without_a_daemon(far):
    run = far.plain([HINTS, "native", "hints/call_everything_without_a_daemon"])
    assert run.stdout == "passed\n"


def test_advice_from_before_the_heap_attached_is_kept(cluster):
    case = "sequential_advice_reads_ahead_at_once_and_spares_other_pages"
    assert_passes(cluster, start(cluster, case, FAR_MIN_HEAP="1G"))


@pytest.mark.parametrize("preload", [None, f"{LIBFAR} libjemalloc.so.2"], ids=["far", "jemalloc"])
def test_allocations_go_to_the_section_that_is_named(cluster, preload):
    # What another allocator maps before the attach may be in huge pages.
    variables = {"FAR_MIN_HEAP": "16M", "LD_PRELOAD": preload}
    process = start(cluster, "allocate_by_name", NAMED, "12M", **variables)
    assert_passes(cluster, process)


@pytest.mark.parametrize("how", ["stopped", "killed"])
def test_hints_wait_for_no_daemon_and_pins_outlive_it(cluster, how):
    process = start(cluster, "hint_while_the_daemon_is_away")
    await_ready(process)
    if how == "stopped":
        stop(cluster.fard.pid)
    else:
        cluster.end_fard()
    pass_pause(process)
    if how == "stopped":
        cluster.fard.process.send_signal(signal.SIGCONT)
    else:
        cluster.start_fard()
    assert_passes(cluster, process)


def test_a_smaller_budget_sheds_pins_and_a_larger_one_brings_them_back(cluster):
    process = start(cluster, "pin_all_that_is_allowed")
    await_ready(process)
    cluster.command("set", "pin_all_that_is_allowed", "--local", "4M")
    pass_pause(process)
    cluster.command("set", "pin_all_that_is_allowed", "--local", BUDGET)
    assert_passes(cluster, process)


def test_a_prefetch_is_not_overtaken_by_an_earlier_eviction(cluster):
    assert_passes(cluster, start(cluster, "prefetch_the_end_of_a_long_eviction", local="128M"))


def test_discard_unmap_and_fork_meet_fetches_in_flight(cluster):
    process = start(cluster, "change_mappings_under_fetches")
    await_ready(process)
    cluster.nodes[0].stop()
    pass_pause(process)
    cluster.nodes[0].send_signal(signal.SIGCONT)
    assert_passes(cluster, process)


def test_the_longest_name_of_a_phase_arrives_whole(cluster):
    assert_passes(cluster, start(cluster, "phases_are_counted_and_their_names_checked"))
    assert f'the phase "{"".join(map(str, range(10, 42)))}"' in cluster.log()


def test_a_flood_of_hints_keeps_its_budget_and_starves_no_other_job(cluster):
    flood = start(cluster, "flood")
    await_ready(flood)
    assert_passes(cluster, start(cluster, "a_batch_brings_scattered_pages"))
    assert_passes(cluster, flood)
