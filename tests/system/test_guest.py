"""Whole programs on kernels and devices that this machine lacks. Each kernel boots once."""

import re

import pytest
from harness import MIB, guest_directory, in_guest, recorded_runs

CASES = [
    "advice/a_locked_mapping_grows_over_remote_pages/raw",
    "advice/a_locked_mapping_moves_to_grow/libc",
    "advice/discard_racing_with_eviction_never_revives_old_bytes/raw",
    "advice/discarded_pages_read_as_zeros/libc",
    "advice/locked_pages_come_back_and_stay_until_unlocked/libc",
    "bypass/hooks_in_libc_hear_of_memory_that_goes",
    "bypass/mapping_that_grew_before_the_attach_grows_again/libc",
    "bypass/mapping_that_grew_before_the_attach_grows_again/raw",
    "bypass/forks_without_handlers_wait_for_a_remap",
    "exit/a_robust_mutex_is_marked_when_its_owner_ends",
    "exit/a_thread_on_the_programs_own_stack_can_be_joined",
    "fork/advice_that_fails_part_way_holds_up_to_there/libc",
    "fork/advice_that_fails_part_way_holds_up_to_there/raw",
    "fork/advice_holds_in_the_child_of_a_raw_fork",
    "fork/pages_that_a_fork_shared_can_still_leave",
    "fork/parent_and_child_keep_their_own_snapshots/libc",
    "fork/parent_and_child_keep_their_own_snapshots/raw",
    "mapping/remap_moves_to_grow/libc",
    "mapping/remap_that_shrinks_leaves_what_follows_its_target/libc",
    "mapping/remap_that_shrinks_leaves_what_follows_its_target/raw",
    "mapping/remap_without_unmapping_leaves_zeros/raw",
    "mapping/remap_without_unmapping_outlives_a_part_of_its_source/raw",
]

FAULT_TESTS = [
    "test_faults_daemon.py::test_raw_children_outlive_the_daemon_and_its_keeper_again_and_again",
    "test_faults_state.py::test_children_that_find_no_room_go_on_and_are_stopped_by_a_restart",
]


def runs_in_guest(kernel, scene, tests=(), cpus=1):
    with guest_directory("tests/system", "scripts/common.sh") as results:
        in_guest([results / "guest/runs.sh", scene, results, *tests], ["--kernel", kernel], cpus)
        return recorded_runs(results)


@pytest.fixture(scope="module")
def current():
    return runs_in_guest("6.12", "current", [" ".join(CASES), " ".join(FAULT_TESTS)], cpus=2)


@pytest.fixture(scope="module")
def old():
    return runs_in_guest("6.1", "old")


@pytest.mark.parametrize(("asked", "used"), [("tcp", "tcp"), ("rdma", "rdma"), ("auto", "rdma")])
def test_sort_gives_the_same_output_over_each_transport(current, asked, used):
    run = current[asked]
    assert (run.returncode, run.stdout) == (0, current["native"].stdout), run.stderr
    assert run.stats["transport"] == used
    run.assert_paged(12 * MIB)


def test_a_shared_region_is_read_over_rdma(current):
    run = current["region"]
    assert (run.returncode, run.stats["transport"]) == (0, "rdma"), run
    assert run.stats["fetched_bytes"] >= 20 * MIB


@pytest.mark.parametrize("transport", ["tcp", "rdma"])
def test_a_loop_moves_as_little_over_each_transport(current, transport):
    run = current[f"loop-{transport}"]
    assert (run.returncode, run.stats["transport"]) == (0, transport), run.stderr
    size, excess = 64 * MIB, 16 * MIB
    # The first two of the five passes may fetch everything.
    assert 5 * excess <= run.stats["fetched_bytes"] <= 2 * size + 3 * (1.2 * excess + 8 * MIB)
    # Unchanged pages are not written again, but for a few chunks that a late evictor moved in.
    assert excess <= run.stats["written_bytes"] <= size + excess < run.stats["evicted_bytes"]
    # Most come before they are needed.
    assert run.stats["remote_faults"] <= run.stats["fetched_bytes"] / (MIB / 2)


@pytest.mark.parametrize("name", ["lines", "lines-with-swap"])
def test_short_lines_serve_rows_over_rdma(current, name):
    run = current[name]
    assert (run.returncode, run.stdout) == (0, "passed\n"), run.stderr
    assert run.stats["transport"] == "rdma" and run.stats["line_fetched_bytes"] > MIB / 8


def test_auto_says_which_transport_it_chose(current):
    assert "connected over RDMA" in current["auto"].stderr
    # A node that keeps pages in a file serves TCP only.
    assert "connected over TCP, not RDMA: " in current["file-node"].stderr


@pytest.mark.parametrize("case", CASES)
def test_memory_behaves_as_linux_says_on_debians_kernel(current, case):
    run = current[case.replace("/", "-")]
    assert (run.returncode, run.stdout, run.stderr) == (0, "passed\n", "")


def test_far_memory_agrees_with_the_model_on_debians_kernel(current):
    run = current["torture"]
    assert run.returncode == 0 and "passed" in run.stdout, run.stderr
    run.assert_paged()


def test_children_outlive_the_daemon_and_a_full_state_directory_on_debians_kernel(current):
    run = current["faults"]
    assert run.returncode == 0 and "2 passed" in run.stdout, run.stdout


def test_the_scripts_choose_the_guest_on_an_old_kernel_only(current, old):
    assert (current["needs-guest"].returncode, current["needs-guest"].stderr) == (1, "")
    assert old["needs-guest"].returncode == 0
    assert "an emulated guest with Linux 6.12 is used" in old["needs-guest"].stderr


@pytest.mark.parametrize("name", ["exposed", "exposed-everywhere"])
def test_a_node_listens_beyond_loopback_only_when_told_that_it_is_insecure(current, name):
    assert current[name].returncode == 2
    assert "add --insecure" in current[name].stderr


def test_a_full_disk_refuses_slabs_and_loses_nothing(current):
    run = current["full-disk"]
    assert run.returncode == 0, run.stderr
    run.assert_paged(8 * MIB)
    assert "No space left on device" in run.stderr


def test_where_io_uring_is_forbidden_far_says_how_to_allow_it(current):
    run = current["no-io-uring"]
    assert (run.returncode, run.stdout) == (125, "")
    assert "io_uring_disabled" in run.stderr


def test_doctor_passes_a_sound_machine_and_names_its_rdma_device(current):
    assert current["doctor-sound"].returncode == 0, current["doctor-sound"].stdout
    assert "active: rxe0" in current["doctor-sound"].stdout


def test_doctor_says_that_an_iwarp_device_is_not_used(current):
    assert "rxe0 is neither InfiniBand nor RoCE" in current["doctor-iwarp"].stdout


@pytest.mark.parametrize(
    ("machine", "name", "finding", "cure"),
    [
        ("current", "doctor-broken", "FAIL  io_uring", "kernel.io_uring_disabled=0"),
        ("current", "doctor-broken", "note  locked memory", "LimitMEMLOCK=infinity"),
        ("current", "doctor-broken", "note  RDMA +rxe0 has no active port", "see rdma link"),
        ("old", "doctor", "FAIL  kernel", "Linux 6.8 or later"),
    ],
)
def test_doctor_gives_the_cure_for_what_the_machine_lacks(request, machine, name, finding, cure):
    run = request.getfixturevalue(machine)[name]
    assert run.returncode == 1
    assert re.search(rf"^{finding}.*\n +cure: .*{cure}", run.stdout, re.M), run.stdout


def test_on_an_old_kernel_far_run_gives_the_administrators_step(old):
    assert (old["run"].returncode, old["run"].stdout) == (125, "")
    assert "6.8 or later" in old["run"].stderr
    assert "apt-get install linux-image-6.12-amd64" in old["run"].stderr


def test_on_an_old_kernel_fard_refuses_to_start(old):
    assert old["fard"].returncode == 1
    assert "6.8" in old["fard"].stderr


def test_on_an_old_kernel_a_preloaded_program_says_why_and_runs_unless_far_is_required(old):
    assert old["bare"].returncode == 0
    (line,) = old["bare"].stderr.splitlines()
    assert "6.8" in line
    assert old["required"].returncode != 0
    assert old["required"].stdout == ""
