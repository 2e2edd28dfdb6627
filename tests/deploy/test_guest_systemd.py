"""The packages and their units under real systemd, in one boot of the guest."""

import re

import pytest
from harness import guest_directory, in_guest, recorded_runs


@pytest.fixture(scope="module")
def steps():
    with guest_directory("tests/deploy/systemd.sh") as results:
        in_guest([results / "systemd.sh", results], ["--systemd"])
        runs = recorded_runs(results)
        # pytest shows this only when a test has failed.
        print(runs["journal"].stdout)
        return runs


def output(run):
    assert run.returncode == 0, run.stderr
    return run.stdout


def assert_read_its_remote_pages(run):
    assert (run.returncode, run.stdout) == (0, "ready\npassed\n"), run.stderr


def test_both_units_start_as_shipped_and_are_spared_by_the_oom_killer(steps):
    assert output(steps["oom"]).split() == ["-1000", "-900"]


def test_only_the_far_group_is_served(steps):
    assert output(steps["sockets"]) == "/run/far/fard.sock 660 far\n/run/far/state 700 far\n"
    assert (steps["outsider"].returncode != 0, steps["outsider"].stdout) == (True, "")
    assert "usermod -aG far" in steps["outsider"].stderr


def test_a_member_shares_a_region_under_the_units_as_shipped(steps):
    for step in ("share-put", "share-get", "share-remove"):
        output(steps[step])


def test_a_member_gets_runahead_though_debians_kernel_forbids_it_perf_events(steps):
    assert output(steps["paranoid"]) == "3\n"
    output(steps["runahead"])
    steps["runahead"].assert_paged()
    assert steps["runahead"].stats["runahead_pages"] > 0
    assert re.search(r"^ok +runahead", steps["doctor"].stdout, re.M), steps["doctor"].stdout


def test_only_the_broker_keeps_the_capabilities_for_runahead(steps):
    daemon, broker, interpreter = (
        output(steps[name]).split() for name in ("daemon", "broker", "interpreter")
    )
    ptrace, more = 1 << 19, 1 << 2 | 1 << 21 | 1 << 38
    assert [int(each[0], 16) for each in (daemon, broker, interpreter)] == [
        ptrace,
        ptrace | more,
        0,
    ]
    assert int(interpreter[1]) == int(broker[1]) + 1


@pytest.mark.parametrize("program", ["member", "raw-child", "namespaces", "seccomp"])
def test_a_program_keeps_its_memory_across_systemctl_restart(steps, program):
    output(steps["restart"])
    assert output(steps["before"]) != output(steps["after"])
    assert_read_its_remote_pages(steps[program])


def test_the_program_in_namespaces_shared_none_of_the_four_with_fard(steps):
    own = set(steps["namespaces"].stderr.splitlines()[:4])
    assert {name.split(":")[0] for name in own} == {"pid", "mnt", "net", "user"}
    assert not own & set(output(steps["host-namespaces"]).splitlines())


def test_a_restart_leaves_no_old_keeper_or_broker_behind(steps):
    assert output(steps["brokers"]) == "1\n"
    output(steps["old-keeper-left"])


def test_a_program_with_an_evictor_outlives_both_fard_and_its_keeper(steps):
    output(steps["revived"])
    assert_read_its_remote_pages(steps["orphan"])


def test_a_node_beyond_loopback_stays_down_until_it_has_tls(steps):
    assert steps["exposed"].returncode != 0
    assert output(steps["exposed-state"]) == "failed\n"
    assert "add --insecure" in steps["journal"].stdout


def test_the_sandboxes_allow_rdma_tls_and_encryption(steps):
    assert 'host "db-1" opened a session' in steps["journal"].stdout
    assert steps["rdma"].stats["encrypted"]
    assert_read_its_remote_pages(steps["rdma"])
    assert steps["rdma"].stats["transport"] == "rdma"
    steps["rdma"].assert_paged()


def test_the_sandboxes_allow_real_time_priority(steps):
    output(steps["priority"])


def test_the_watchdog_replaces_a_hung_fard_and_no_other(steps):
    assert output(steps["fed"]) == "0\n"
    output(steps["watchdog"])
    assert "Watchdog timeout" in steps["journal"].stdout
    assert_read_its_remote_pages(steps["hung"])


def test_removing_the_packages_stops_the_daemons_and_keeps_the_settings(steps):
    output(steps["remove"])
    assert (steps["left"].returncode, steps["left"].stdout) == (1, "")
    assert "MEMNODES=192.0.2.1:7470" in output(steps["config"])
