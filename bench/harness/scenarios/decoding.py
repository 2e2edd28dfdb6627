"""Inference that reads every weight in each pass, with room for half of the weights."""

from collections.abc import Iterator
from pathlib import Path

from ..cache import REQUIREMENTS, cached, packaged_python, prepare
from ..figures import Figure, Target
from ..session import Program, far_session, native_session, traffic_figures
from ..setup import MIB, PROGRAMS, Setup
from ..workload import Workload, run_far
from .inference import gpt2_command


def at_half(setup: Setup, program: Program, label: str) -> Iterator[Figure]:
    """Half of the whole heap would hold more, since much of an interpreter's is never used."""
    (task,) = program.tasks
    native = native_session(setup, program)
    answer = native.answers[task]
    local = answer["weight_bytes"] // 2
    far = far_session(setup, program, native, local)
    scan = run_far(setup, Workload("scan", setup.size(), 3)).gigabytes_per_second
    excess = answer["passes"] * (answer["weight_bytes"] - local)
    seconds, least = far.answers[task]["seconds"], answer["seconds"] + excess / scan / 1e9
    against = "native + the excess at the scan's rate"
    yield Figure(f"{label}, 50% local", "s", seconds, least, against, Target("≤", 1.2))
    yield Figure(f"{label}, against native", "s", seconds, answer["seconds"], "native")
    yield from traffic_figures(label, far.traffic[task])
    yield Figure(f"{label}: what does not fit, in all passes", "MiB", excess / MIB)
    yield Figure("The scan", "GB/s", scan)


def onnxruntime_program(setup: Setup) -> Program:
    python, exporter = packaged_python(setup), PROGRAMS / "export_gpt2.py"
    layers, passes = ("1", "1") if setup.smoke else ("12", "12")

    def export(folder: Path) -> None:
        prepare(setup, [python, exporter, folder, layers])

    model = cached("onnx", layers + exporter.read_text() + REQUIREMENTS.read_text(), export)
    return Program([python, PROGRAMS / "onnx_gpt2.py", model, passes], ("infer",))


def gpt2_program(setup: Setup) -> Program:
    return Program(gpt2_command(setup), ("decode",))


def onnxruntime(setup: Setup) -> Iterator[Figure]:
    yield from at_half(setup, onnxruntime_program(setup), "Inference")


def gpt2(setup: Setup) -> Iterator[Figure]:
    yield from at_half(setup, gpt2_program(setup), "Decoding")
