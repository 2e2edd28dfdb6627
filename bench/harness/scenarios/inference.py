"""GPT-2 in PyTorch, with room for its activations and a tenth of its weights."""

from collections.abc import Iterator

from ..child import Child, Command, Record
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..setup import GIB, MIB, PROGRAMS, BenchError, Setup
from ..workload import Workload, run_far

TASKS = ("batch", "all-cores", "decode")
# Anonymous memory that is not heap: libraries' data, stacks, and the shim's own.
NOT_HEAP = 16 * MIB
JOB = "gpt2"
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


def ask(program: Child, request: str) -> Record:
    program.write_line(request)
    return program.read_record()


def require_runtime(setup: Setup) -> None:
    check = "import importlib.util as u; print(all(map(u.find_spec, ['torch', 'transformers'])))"
    with Child(setup, [setup.python, "-c", check]) as python:
        if python.read_line() != "True":
            raise BenchError(f"{setup.python} lacks torch or transformers; give --python")


def set_budget(cluster: Cluster, local: int) -> None:
    flags = [f"--local={local}", f"--socket={cluster.socket}"]
    with Child(cluster.setup, [cluster.setup.program("far"), "set", JOB, *flags]) as change:
        change.finish()


def time_in_far(
    setup: Setup, budgets: dict[str, int], native: dict[str, Record], *, sectioned: bool
) -> dict[str, float]:
    command: Command = [setup.python, PROGRAM, *(["sectioned"] if sectioned else [])]
    config = WEIGHTS if sectioned else ""
    seconds = {}
    with (
        Cluster(setup, HEAP) as cluster,
        Job(cluster, command, HEAP, config, [f"--name={JOB}"]) as job,
    ):
        job.read_record()
        for task in TASKS:
            set_budget(cluster, budgets[task])
            ask(job, "warm-up")
            result = ask(job, task)
            if result["digest"] != native[task]["digest"]:
                raise BenchError(f"the logits of {task} differ from the native run's")
            if result["anonymous_bytes"] > budgets[task] + NOT_HEAP:
                raise BenchError(f"{result['anonymous_bytes'] // MIB} MiB was local after {task}")
            seconds[task] = result["seconds"]
        job.stats()
    return seconds


def gpt2(setup: Setup) -> Iterator[Figure]:
    require_runtime(setup)
    budgets = {}
    with Child(setup, [setup.python, PROGRAM]) as program:
        model = program.read_record()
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
            times = far[task], native[task]["seconds"]
            yield Figure(f"{label}, {how}", "s", *times, "native", Target("≤", 1.25))
        rates = model["weight_bytes"] * model["tokens"] / far["decode"] / 1e9, scan
        yield Figure(f"Decoding, {how}", "GB/s", *rates, "scan", Target("≥", 0.7))
