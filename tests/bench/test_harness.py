"""bench/run works from end to end, and judges fairly. Nothing here asserts a timing."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from harness.figures import Figure, Row, Scenario, Target
from harness.job import check_stats
from harness.runner import run_all
from harness.scenarios import SCENARIOS
from harness.scenarios.misses import remote_latency_us
from harness.setup import MIB, REPOSITORY, BenchError, Setup
from harness.workload import Outcome

BUILD = Path(os.environ.get("FAR_BUILD", REPOSITORY / "build"))


def bench(*arguments):
    command = [REPOSITORY / "bench" / "run", "--build", BUILD, *arguments]
    return subprocess.run(command, capture_output=True, encoding="utf-8", check=False)


def test_every_scenario_on_the_host_gives_figures(tmp_path):
    # far-c++ is built only where LLVM is.
    skipped = {"swap"} if (BUILD / "bin" / "far-c++").exists() else {"swap", "cc-edges"}
    run = bench("--smoke", "--skip", ",".join(skipped), "--output", tmp_path)
    assert run.returncode == 0, run.stderr
    scenarios = json.loads((tmp_path / "results.json").read_bytes())["scenarios"]
    usual = {s.name for s in SCENARIOS if not (s.on_request or s.large)}
    assert {s["name"] for s in scenarios if s["rows"]} == usual - skipped
    assert (tmp_path / "results.md").read_text(encoding="utf-8") == run.stdout
    assert "Graph traversal" in (tmp_path / "slowdown.svg").read_text(encoding="utf-8")


def test_two_builds_are_compared_in_one_run(tmp_path):
    assert "--against" in bench("--smoke", "--only", "builds", "--output", tmp_path).stderr
    run = bench("--smoke", "--only", "builds", "--against", BUILD, "--output", tmp_path)
    assert run.returncode == 0, run.stderr
    assert run.stdout.count("other build") == 5


def test_a_failing_scenario_keeps_the_results_of_the_others(tmp_path):
    def works(_):
        yield Figure("quick", "s", 1, 2, "native", Target("≤", 1))
        yield Figure("slow", "s", 3, 2, "native", Target("≤", 1))

    def fails(_):
        raise BenchError("no | luck")

    (tmp_path / "logs").mkdir()
    scenarios = [Scenario("a", "", works), Scenario("b", "", fails), Scenario("c", "", works)]
    assert not run_all(Setup(BUILD, tmp_path, tmp_path / "log"), scenarios, tmp_path)
    rows = (tmp_path / "results.md").read_text(encoding="utf-8").splitlines()[-5:]
    verdicts = [row.split("|")[-2].strip(" *") for row in rows]
    assert verdicts == ["met", "missed", "failed", "met", "missed"]


def test_a_ratio_is_the_median_of_each_rounds_ratio():
    rounds = [Figure("", "s", value, baseline) for value, baseline in [(2, 1), (3, 10), (40, 20)]]
    assert Row(rounds).score == 2


def test_a_stall_is_the_worst_of_the_rounds():
    target = Target("<", 200)
    row = Row([Figure("", "ms", stall, target=target, worst_case=True) for stall in (1, 300, 2)])
    assert (row.score, row.met) == (300, False)


def test_faults_answered_locally_do_not_lower_the_latency_of_a_miss():
    result = {"misses": 60, "warm_up_misses": 40, "quantiles_us": list(range(101))}
    assert remote_latency_us(Outcome([result], {"remote_faults": 40}), 0.5) == 80


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        ({"lost_pages": 1}, "lost"),
        ({"written_bytes": 0}, "no page"),
        ({"fetched_bytes": 0}, "no page"),
        ({"peak_local_bytes": 200 * MIB}, "budget"),
        ({"transport": "tcp"}, "not rdma"),
    ],
)
def test_a_run_that_did_not_page_as_asked_gives_no_figure(change, complaint):
    good = {
        "lost_pages": 0,
        "written_bytes": MIB,
        "fetched_bytes": MIB,
        "peak_local_bytes": 128 * MIB,
        "transport": "rdma",
    }
    check_stats(good, 128 * MIB, "rdma", paged=True)
    with pytest.raises(BenchError, match=complaint):
        check_stats(good | change, 128 * MIB, "rdma", paged=True)


def test_a_program_that_fits_must_still_have_attached():
    check_stats({"processes": 1, "lost_pages": 0}, MIB, "tcp", paged=False)
    with pytest.raises(BenchError, match="never attached"):
        check_stats({"processes": 0, "lost_pages": 0}, MIB, "tcp", paged=False)


@pytest.mark.parametrize(
    ("arguments", "complaint"),
    [
        (["--only", "scna"], "try 'scan'"),
        (["--repeats", "0"], "at least 1"),
        (["--transport", "rdma"], "needs --memnode"),
        (["--only", "Scan", "--skip", "scan"], "nothing to run"),
        (["--link", "slow", "--memnode", "127.0.0.1:1"], "leave out --memnode"),
    ],
)
def test_a_wrong_option_is_explained_and_starts_nothing(tmp_path, arguments, complaint):
    run = bench("--output", tmp_path / "results", *arguments)
    assert run.returncode == 2
    assert complaint in run.stderr
    assert not (tmp_path / "results").exists()
