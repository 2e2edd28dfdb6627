"""GPT-2 in PyTorch, with room for its activations and a tenth of its weights."""

from collections.abc import Iterator

from ..child import Child, Command, Record
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import BUDGET_ALLOWANCE, Job
from ..setup import GIB, MIB, PAGE, PROGRAMS, BenchError, Setup
from ..workload import Workload, run_far

TASKS = ("batch", "decode")
JOB = "gpt2"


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
    setup: Setup, command: Command, budgets: dict[str, int], native: dict[str, Record]
) -> dict[str, float]:
    seconds = {}
    with (
        Cluster(setup, 2 * GIB) as cluster,
        Job(cluster, command, budgets["batch"], flags=[f"--name={JOB}"]) as job,
    ):
        job.read_record()
        for task in TASKS:
            set_budget(cluster, budgets[task])
            ask(job, task)
            result = ask(job, task)
            if result["digest"] != native[task]["digest"]:
                raise BenchError(f"the logits of {task} differ from the native run's")
            if result["anonymous_bytes"] > budgets[task] + BUDGET_ALLOWANCE:
                raise BenchError(f"{result['anonymous_bytes'] // MIB} MiB was local after {task}")
            seconds[task] = result["seconds"]
        job.stats()
    return seconds


def gpt2(setup: Setup) -> Iterator[Figure]:
    require_runtime(setup)
    command: Command = [setup.python, PROGRAMS / "gpt2.py"]
    budgets, native = {}, {}
    with Child(setup, command) as program:
        model = program.read_record()
        for task in TASKS:
            activations = ask(program, f"activations {task}")["bytes"]
            budgets[task] = activations + model["weight_bytes"] // 10
            native[task] = ask(program, task)
        program.finish()
    far = time_in_far(setup, command, budgets, native)
    scan = run_far(setup, Workload("scan", setup.size(), 3)).result["steps_per_second"] * PAGE

    times = far["batch"], native["batch"]["seconds"]
    yield Figure("Batch of 8 × 256 tokens", "s", *times, "native", Target("≤", 1.25))
    rates = model["weight_bytes"] * model["tokens"] / far["decode"] / 1e9, scan / 1e9
    yield Figure("Decoding, weights read", "GB/s", *rates, "scan", Target("≥", 0.7))
    for task in TASKS:
        yield Figure(f"Budget for {task}", "MiB", budgets[task] / MIB)
