"""The table and the JSON."""

import json
import os
import platform
from dataclasses import asdict
from pathlib import Path

from .child import Record
from .figures import Result, Row
from .setup import Link, Setup

FORMAT_VERSION = 1
COLUMNS = ["Scenario", "Measure", "far", "Baseline", "Ratio", "Range", "Target", "Result"]


def describe_run(setup: Setup) -> Record:
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    models = [line.partition(":")[2].strip() for line in lines if line.startswith("model name")]
    return {
        "cpu": models[0] if models else platform.machine(),
        "cpus": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
        "load_at_start": os.getloadavg()[0],
        "transport": setup.transport,
        "encrypt": setup.encrypt,
        "memnodes": setup.memnodes,
        "repeats": setup.repeats,
        "smoke": setup.smoke,
    }


def number(value: float) -> str:
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}" if value >= 0.001 else "0"


def cells(row: Row, *, judged: bool) -> list[str]:
    figure = row.first
    suffix = f" {figure.unit}" if row.baseline is None else "×"
    return [
        figure.label,
        f"{number(row.value)} {figure.unit}",
        "" if row.baseline is None else f"{number(row.baseline)} ({figure.against})",
        "" if row.baseline is None else f"{number(row.score)}×",
        f"{number(min(row.scores))} to {number(max(row.scores))}" if len(row.rounds) > 1 else "",
        f"{figure.target.relation} {figure.target.bound:g}{suffix}" if figure.target else "",
        {True: "met", False: "**missed**", None: ""}[row.met if judged else None],
    ]


def preamble(run: Record) -> str:
    nodes = ", ".join(run["memnodes"]) or "nodes on loopback"
    nodes += ", encrypted" if run["encrypt"] else ""
    lines = [
        f"{run['cpus']} CPUs ({run['cpu']}), Linux {run['kernel']}, "
        f"load {run['load_at_start']:.2f} at the start.",
        f"{run['transport'].upper()} to {nodes}. Rounds: {run['repeats']}.",
    ]
    if run["memnodes"]:
        lines.append(
            "The floor is loopback TCP. So are swap, replicas and the stalls, which use nodes of "
            "their own. CPU time is fard's alone."
        )
    if run["smoke"]:
        lines.append("This is a smoke run: its sizes are tiny, and its figures mean nothing.")
    return "\n".join(lines)


def describe_links(results: list[Result]) -> str:
    links = [result.link for result in results if result.link]
    if not links:
        return ""
    trips = [link.round_trip_us for link in links]
    rates = [8 * rate / 1e9 for link in links for rate in (link.from_node, link.to_node)]
    return (
        f"\nThe slow link measured {min(trips):.0f} to {max(trips):.0f} µs for a round trip, and "
        f"{min(rates):.2f} to {max(rates):.2f} Gb/s. far encrypts on it, and the floor does not."
    )


def describe_runahead(results: list[Result]) -> str:
    names = dict.fromkeys(each.scenario.name for each in results if not each.scenario.runahead)
    return f"\nRunahead is off in: {', '.join(names)}." if names else ""


def link_record(link: Link) -> Record:
    return {
        "round_trip_us": link.round_trip_us,
        "bytes_per_second_from_node": link.from_node,
        "bytes_per_second_to_node": link.to_node,
    }


def markdown(run: Record, results: list[Result]) -> str:
    lines = [COLUMNS, ["---"] * len(COLUMNS)]
    for result in results:
        title = result.scenario.title
        judged = not (run["smoke"] or result.error)
        lines += [[title, *cells(row, judged=judged)] for row in result.rows()]
        if result.error:
            reason = " ".join(result.error.split()).replace("|", "\\|")
            lines.append([title, reason, *[""] * (len(COLUMNS) - 3), "**failed**"])
    table = "".join(f"| {' | '.join(line)} |\n" for line in lines)
    return f"{preamble(run)}{describe_links(results)}{describe_runahead(results)}\n\n{table}"


def row_record(row: Row, *, judged: bool) -> Record:
    figure = row.first
    return {
        "label": figure.label,
        "unit": figure.unit,
        "value": row.value,
        "baseline": row.baseline,
        "against": figure.against,
        "ratio": None if row.baseline is None else row.score,
        "target": asdict(figure.target) if figure.target else None,
        "met": row.met if judged else None,
        "rounds": [{"value": each.value, "baseline": each.baseline} for each in row.rounds],
    }


def write_reports(folder: Path, run: Record, results: list[Result]) -> None:
    scenarios = [
        {
            "name": result.scenario.name,
            "link": "slow" if result.scenario.slow else "direct",
            "link_measured": result.link and link_record(result.link),
            "runahead": result.scenario.runahead,
            "seconds": result.seconds,
            "error": result.error,
            "rows": [
                row_record(row, judged=not (run["smoke"] or result.error)) for row in result.rows()
            ],
        }
        for result in results
    ]
    document = {"version": FORMAT_VERSION, **run, "scenarios": scenarios}
    text = json.dumps(document, indent=1, ensure_ascii=False)
    (folder / "results.json").write_text(text + "\n", encoding="utf-8")
    (folder / "results.md").write_text(markdown(run, results), encoding="utf-8")
