"""The benchmark turns runahead off where it says so, and compares fairly."""

import json
import os
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
from harness.cli import chosen_scenarios, make_parser
from harness.cluster import Cluster
from harness.comparison import compared
from harness.figures import Result, Row, Scenario
from harness.job import Job, Traffic
from harness.report import describe_runahead
from harness.runner import run_rounds
from harness.scenarios import SCENARIOS
from harness.scenarios.runahead import INDEXED, Run, figures, large_gain, workload
from harness.session import far_session, native_session
from harness.setup import MIB, PAGE, REPOSITORY, JobCost, Link, Setup

BUILD = Path(os.environ.get("FAR_BUILD", REPOSITORY / "build"))


@pytest.fixture
def setup(tmp_path_factory):
    folder = tmp_path_factory.mktemp("b")
    return Setup(BUILD, folder, folder / "log", smoke=True)


@pytest.mark.parametrize("name", [*INDEXED, "chase", "chained-table", "vectorised-table"])
def test_a_workload_runs_by_hand_and_passes_its_own_check(setup, name):
    command = [setup.program("bench-workload"), name, "--size=9M", "--steps=1001"]
    output = subprocess.check_output(command, stdin=subprocess.DEVNULL)
    assert json.loads(output.splitlines()[-1])["steps"] == 1001


def test_only_the_timed_loop_is_counted(setup):
    setup = replace(setup, runahead=False)
    # This one reads all of its data afterwards, to check it.
    program = workload(setup, "indexed-update")
    native = native_session(setup, program)
    far = far_session(setup, program, native, native.heap // 4)
    steps = far.answers["timed"]["steps"]
    assert steps / 2 < far.traffic["timed"].remote_faults < steps
    assert far.traffic["timed"].runahead_pages == 0


def test_a_scenario_of_single_misses_runs_without_runahead_and_says_so(setup):
    seen = []

    def measure(setup):
        command = ["sh", "-c", 'echo "${FAR_RUNAHEAD:-auto}"']
        with Cluster(setup, MIB) as cluster, Job(cluster, command, 16 * MIB) as job:
            seen.append(job.read_line())
        return []

    chosen = [scenario for scenario in SCENARIOS if scenario.name in ("random", "scan")]
    results = [Result(replace(scenario, measure=measure)) for scenario in chosen]
    for result in results:
        run_rounds(setup, result, "")
    assert seen == ["off", "auto"]
    assert describe_runahead(results).strip() == "Runahead is off in: random."
    assert results[0].scenario.description.endswith("(runahead off)")


def test_a_gain_is_judged_by_the_target_of_its_link(setup):
    off = Run(3, Traffic(1000 * PAGE, 0, 1000, 0, 0))
    on = Run(1, Traffic(1100 * PAGE, 0, 50, 1050, 0.5))
    for link, fast_enough in [(None, True), (Link(""), False)]:
        rows = [Row([f]) for f in figures("", off, on, large_gain(replace(setup, link=link)))]
        assert [row.score for row in rows] == pytest.approx([20, 3, 1.1, 1050, 0.5])
        assert [row.met for row in rows] == [True, fast_enough, None, None, None]


def test_a_comparison_pairs_each_far_run_with_its_twin(setup):
    def measure(setup):
        seconds, share = (2, 0.25) if setup.runahead else (1, 0)
        setup.costs.append(JobCost("slower", seconds, 100, share))
        setup.costs.append(JobCost("fits", 1, 0, 0))
        return []

    result = Result(compared(Scenario("a", "", measure, runahead=False)))
    run_rounds(setup, result, "")
    assert [(row.first.label, row.score, row.met) for row in result.rows()] == [
        ("Run 1, slower: time", 2, False),
        ("Run 1, slower: fetched", 1, True),
        ("Run 1, slower: runahead took", 25, None),
        ("Run 2, fits: time", 1, True),
        ("Run 2, fits: runahead took", 0, None),
    ]


def test_a_comparison_runs_from_the_command_line(tmp_path):
    options = ["--smoke", "--compare-runahead", "--only=graph,idle,runahead-chase"]
    assert [s.name for s in chosen_scenarios(make_parser().parse_args(options))] == ["graph"]
    command = [REPOSITORY / "bench" / "run", "--build", BUILD, "--output", tmp_path, *options]
    assert b"Run 1, bench-workload graph: fetched" in subprocess.check_output(command)
