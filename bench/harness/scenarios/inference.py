"""GPT-2 in PyTorch, with room for its activations and a tenth of its weights."""

from collections.abc import Iterator
from pathlib import Path

from ..cache import cached, prepare, torch_python
from ..child import Child, Command, Record
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job, Traffic
from ..session import NOT_HEAP, ask, check_answer, traffic_figures
from ..setup import GIB, MIB, PROGRAMS, BenchError, Setup
from ..workload import Workload, run_far

TASKS = ("batch", "all-cores", "decode")
JOB = "gpt2"
MODEL = "openai-community/gpt2"
PROGRAM = PROGRAMS / "gpt2.py"
# Also the budget while the model loads, which is not timed.
HEAP = 2 * GIB

WEIGHTS = """
[[section]]
name = "weights"
size = "32M"
line = "2M"
replace = "fifo"
"""


def gpt2_command(setup: Setup) -> Command:
    python = torch_python(setup)

    def download(folder: Path) -> None:
        prepare(setup, [python, PROGRAM, folder, "download", MODEL])

    return [python, PROGRAM, cached("gpt2", MODEL, download)]


def set_budget(cluster: Cluster, local: int) -> None:
    flags = [f"--local={local}", f"--socket={cluster.socket}"]
    with Child(cluster.setup, [cluster.setup.program("far"), "set", JOB, *flags]) as change:
        change.finish()


def time_in_far(
    setup: Setup, budgets: dict[str, int], native: dict[str, Record], *, sectioned: bool
) -> dict[str, tuple[float, Traffic]]:
    command: Command = [*gpt2_command(setup), *(["sectioned"] if sectioned else [])]
    config = WEIGHTS if sectioned else ""
    runs = {}
    with (
        Cluster(setup, HEAP) as cluster,
        Job(cluster, command, HEAP, config, [f"--name={JOB}"]) as job,
    ):
        ask(job, "warm-up")
        for task in TASKS:
            set_budget(cluster, budgets[task])
            ask(job, "warm-up")
            job.traffic()
            result = ask(job, task)
            check_answer(task, result, native[task])
            if (resident := job.program_anonymous_bytes()) > budgets[task] + NOT_HEAP:
                raise BenchError(f"{resident // MIB} MiB was local after {task}")
            runs[task] = result["seconds"], job.traffic()
        job.stats()
    return runs


def gpt2(setup: Setup) -> Iterator[Figure]:
    budgets = {}
    with Child(setup, gpt2_command(setup)) as program:
        model = ask(program, "warm-up")
        for task in ("batch", "decode"):
            activations = ask(program, f"activations {task}")["bytes"]
            budgets[task] = activations + model["weight_bytes"] // 10
            yield Figure(f"Budget for {task}", "MiB", budgets[task] / MIB)
        budgets["all-cores"] = budgets["batch"]
        native = {task: ask(program, task) for task in TASKS}
        program.finish()
    scan = run_far(setup, Workload("scan", setup.size(), 3)).gigabytes_per_second

    for sectioned, how in [(True, "with far.h"), (False, "unmodified")]:
        far = time_in_far(setup, budgets, native, sectioned=sectioned)
        for task, label in [("batch", "Batch"), ("all-cores", "Batch on every core")]:
            times = far[task][0], native[task]["seconds"]
            yield Figure(f"{label}, {how}", "s", *times, "native", Target("≤", 1.25))
            yield from traffic_figures(f"{label}, {how}", far[task][1])
        rates = model["weight_bytes"] * model["passes"] / far["decode"][0] / 1e9, scan
        yield Figure(f"Decoding, {how}", "GB/s", *rates, "scan", Target("≥", 0.7))
