"""The slow link, the cache and the checks on real programs. Nothing here needs large packages."""

import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from harness import link as link_module
from harness.cache import cached
from harness.child import Child, thread_cpu_seconds
from harness.cli import chosen_scenarios, make_parser
from harness.cluster import Cluster
from harness.job import Job, check_encrypted
from harness.link import is_as_asked, probe, slow_link
from harness.scenarios.replacement import one_pass, scripted
from harness.session import Program, ask, check_resident, far_session, native_session
from harness.setup import MIB, PAGE, PROGRAMS, REPOSITORY, BenchError, Link, Setup

BUILD = Path(os.environ.get("FAR_BUILD", REPOSITORY / "build"))
GOOD_LINK = Link("", 100, 1.24e9, 1.24e9)
WORDS = b"a page in the clear "


@pytest.fixture
def setup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("b")
    return Setup(BUILD, folder, folder / "log", smoke=True)


def titles(*arguments):
    return [scenario.title for scenario in chosen_scenarios(make_parser().parse_args(arguments))]


def test_headline_scenarios_run_on_both_links_unless_one_is_named():
    assert titles("--only=scan,idle") == ["scan", "idle", "scan, slow link"]
    assert titles("--only=scan,idle", "--link=slow") == ["scan, slow link", "idle, slow link"]
    assert titles("--only=scan,idle", "--link=direct") == ["scan", "idle"]
    assert {"duckdb", "gpt2, slow link"} <= set(titles()) - set(titles("--smoke"))


def test_a_scan_on_the_slow_link_is_reported_with_the_link_that_it_got(tmp_path):
    command = [REPOSITORY / "bench" / "run", "--build", BUILD, "--output", tmp_path, "--smoke"]
    subprocess.run([*command, "--only=scan", "--link=slow"], check=True)
    (scan,) = json.loads((tmp_path / "results.json").read_bytes())["scenarios"]
    assert scan["link"] == "slow"
    # A busy machine can only make these worse.
    assert scan["link_measured"]["round_trip_us"] > 50
    rows = {row["label"]: row for row in scan["rows"]}
    assert rows["Scan"]["baseline"] < 1.5
    assert rows["Scan, fetched encrypted"]["baseline"] < 1.5


def test_the_delay_holds_packets_for_as_long_as_it_is_told(setup, monkeypatch):
    monkeypatch.setattr(link_module, "ROUND_TRIP_US", 1000)
    with slow_link(setup) as linked:
        assert probe(linked, "round-trip")["p50_us"] >= 500


@pytest.mark.parametrize(
    "change", [{"round_trip_us": 30}, {"round_trip_us": 130}, {"from_node": 4e9}, {"to_node": 1e9}]
)
def test_a_link_that_is_far_off_is_noticed(change):
    assert is_as_asked(GOOD_LINK)
    assert not is_as_asked(replace(GOOD_LINK, **change))


def test_a_link_that_stays_far_off_gives_no_figures(setup, monkeypatch):
    monkeypatch.setattr(link_module, "TRIES", 1)
    monkeypatch.setattr(link_module, "SHAPE", "ip link set lo up; echo unshaped; exec cat")
    with pytest.raises(BenchError, match="not 100 µs"), slow_link(replace(setup, smoke=False)):
        pass


def holds(pid, words):
    """Looks at the start of each writable mapping."""
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for line in Path(f"/proc/{pid}/maps").read_text().splitlines():
            start, end = (int(address, 16) for address in line.split()[0].split("-"))
            if line.split()[1].startswith("rw") and "anon_inode" not in line:
                memory.seek(start)
                if words in memory.read(min(end - start, 64 * MIB)):
                    return True
    return False


def node_can_read(setup):
    code = f"data = {WORDS} * 3_000_000; print(data.count(b'page'), flush=True); input()"
    with (
        Cluster(setup, 64 * MIB) as cluster,
        Job(cluster, [sys.executable, "-c", code], 16 * MIB) as job,
    ):
        job.read_line()
        assert job.traffic().written_bytes > 16 * MIB
        return holds(cluster.nodes[0].pid, WORDS * 4)


def test_a_node_across_the_slow_link_holds_no_plain_page(setup):
    assert node_can_read(setup)
    with slow_link(setup) as linked:
        assert not node_can_read(linked)
        with pytest.raises(BenchError, match="unencrypted"):
            check_encrypted({"encrypted": False}, linked)


def test_traffic_is_counted_from_the_last_look(setup):
    size = setup.size()
    with scripted(setup, size, size // 4) as job:
        ask(job, one_pass(range(size // PAGE)))
        assert job.traffic().fetched_bytes >= size // 2
        assert job.traffic().remote_faults == 0


def test_the_memory_that_is_checked_is_the_programs_and_not_a_helpers(setup):
    size = setup.size()
    with scripted(setup, size, size // 2) as job:
        ask(job, one_pass(range(size // PAGE)))
        assert Path(f"/proc/{job.program_pid()}/comm").read_text() == "bench-workload\n"
        assert size // 8 < job.program_anonymous_bytes() < size


def counting_program(output):
    code = f"""if True:
        import os, sys
        sys.path.insert(0, {str(PROGRAMS)!r})
        from tasks import serve
        data = b"far" * (16 << 20)
        serve({{"warm-up": int, "count": lambda: {output}}}, lambda n: str(n).encode())"""
    return Program([sys.executable, "-B", "-c", code], ("count",))


def test_a_program_must_give_its_native_output(setup):
    steady = counting_program("data.count(b'f')")
    native = native_session(setup, steady)
    assert 48 * MIB < native.heap < 64 * MIB
    assert far_session(setup, steady, native, native.heap // 2).traffic["count"].fetched_bytes
    with pytest.raises(BenchError, match="differs"):
        far_session(setup, counting_program("data.count(b'f') + 1"), native, native.heap // 2)


def test_memory_that_fard_never_saw_spoils_a_run():
    check_resident(120 * MIB, 100 * MIB)
    with pytest.raises(BenchError, match="200 MiB was local"):
        check_resident(200 * MIB, 100 * MIB)


def test_cpu_time_is_found_by_the_name_of_the_thread(setup):
    with Child(setup, ["sh", "-c", "echo ready; read _"]) as shell:
        shell.read_line()
        assert 0 < thread_cpu_seconds(shell.pid)["sh"] < 1


def test_an_input_is_made_again_only_if_it_is_unfinished_or_has_changed(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    made = []

    def make(folder):
        folder.mkdir()
        made.append(folder)
        if len(made) == 1:
            raise BenchError("interrupted")

    with pytest.raises(BenchError):
        cached("input", "small", make)
    assert cached("input", "small", make) == cached("input", "small", make) == made[0]
    assert cached("input", "large", make) != made[0]
    assert len(made) == 3
