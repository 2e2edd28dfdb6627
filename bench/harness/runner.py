"""Runs scenarios one after another, so that a failure costs only its own figures."""

import sys
import time
import traceback
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

from .figures import Result, Scenario
from .link import slow_link
from .plot import write_plot
from .report import describe_run, markdown, write_reports
from .setup import BenchError, Setup


def run_rounds(setup: Setup, result: Result, position: str) -> None:
    scenario = result.scenario
    setup = replace(setup, runahead=scenario.runahead)
    rounds = 1 if scenario.once else setup.repeats
    for index in range(rounds):
        print(f"{position} {scenario.title}, round {index + 1} of {rounds}", file=sys.stderr)
        for figure in scenario.measure(setup):
            if figure.baseline == 0:
                raise BenchError(f"the baseline of '{figure.label}' is zero")
            result.figures.append(figure)


def run_scenario(setup: Setup, result: Result, position: str) -> None:
    scenario = result.scenario
    start = time.monotonic()
    try:
        with slow_link(setup) if scenario.slow else nullcontext(setup) as linked:
            result.link = linked.link
            run_rounds(linked, result, position)
    except Exception as failure:
        result.error = str(failure) if isinstance(failure, BenchError) else repr(failure)
        with setup.log.open("a") as log:
            traceback.print_exc(file=log)
        print(f"{position} {scenario.title} failed: {result.error}", file=sys.stderr)
        print(f"{position} see {setup.log}", file=sys.stderr)
    result.seconds = time.monotonic() - start


def run_all(setup: Setup, scenarios: list[Scenario], output: Path) -> bool:
    """Returns whether every scenario gave its figures, whatever they were."""
    run = describe_run(setup)
    results: list[Result] = []
    try:
        for index, scenario in enumerate(scenarios):
            results.append(Result(scenario))
            log = output / "logs" / f"{scenario.name}{'-slow' if scenario.slow else ''}.log"
            log.write_text("")
            position = f"[{index + 1}/{len(scenarios)}]"
            run_scenario(replace(setup, log=log), results[-1], position)
            write_reports(output, run, results)
    except KeyboardInterrupt:
        if results:
            results[-1].error = "interrupted"
        write_reports(output, run, results)
    print(markdown(run, results), end="")
    write_plot(output / "slowdown.svg", results)
    print(f"The results are in {output}", file=sys.stderr)
    return not any(result.error for result in results)
