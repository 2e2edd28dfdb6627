"""Query engines from packages, with half of the memory that they take natively."""

from collections.abc import Iterator, Mapping
from pathlib import Path

from ..cache import REQUIREMENTS, cached, packaged_python, prepare
from ..figures import Figure, Target
from ..postgres import postgres_program
from ..session import Program, far_session, native_session, traffic_figures
from ..setup import MIB, PROGRAMS, Setup

NEAR_NATIVE = Target("≤", 1.5)


def at_half(
    setup: Setup, program: Program, labels: Mapping[str, str], target: Target | None
) -> Iterator[Figure]:
    native = native_session(setup, program)
    far = far_session(setup, program, native, native.heap // 2)
    for task, label in labels.items():
        times = far.answers[task]["seconds"], native.answers[task]["seconds"]
        yield Figure(f"{label}, 50% local", "s", *times, "native", target)
        yield from traffic_figures(label, far.traffic[task])
    yield Figure(f"{labels[program.tasks[0]]}: native heap", "MiB", native.heap / MIB)


def duckdb_program(setup: Setup) -> Program:
    python = packaged_python(setup)
    scale = "0.05" if setup.smoke else "0.5"

    def generate(folder: Path) -> None:
        generator = python.with_name("tpchgen-cli")
        prepare(setup, [generator, "parquet", "-s", scale, f"--output-dir={folder}"])

    tables = cached("tpch", scale + REQUIREMENTS.read_text(), generate)
    return Program([python, PROGRAMS / "duckdb_tpch.py", tables], ("all-cores", "all-but-one"))


def duckdb(setup: Setup) -> Iterator[Figure]:
    labels = {"all-cores": "TPC-H", "all-but-one": "TPC-H with a core left free"}
    yield from at_half(setup, duckdb_program(setup), labels, NEAR_NATIVE)


def pandas_program(setup: Setup) -> Program:
    rows = 500_000 if setup.smoke else 5_000_000
    command = [str(packaged_python(setup)), str(PROGRAMS / "pandas_sales.py"), str(rows)]
    return Program(command, ("report",))


def pandas(setup: Setup) -> Iterator[Figure]:
    labels = {"report": "Join, group-by and sort"}
    yield from at_half(setup, pandas_program(setup), labels, NEAR_NATIVE)


def postgres(setup: Setup) -> Iterator[Figure]:
    # A session for each, since each has its own peak.
    for task, label in [("sort", "Sort"), ("join", "Hash join")]:
        with postgres_program(setup, task) as program:
            yield from at_half(setup, program, {task: label}, None)
