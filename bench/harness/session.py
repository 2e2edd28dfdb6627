"""A real program that loads its data and then runs tasks on request, natively and in far memory."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path

from .child import Child, Command, Record, kernel_figure
from .cluster import Cluster
from .figures import Figure
from .job import BUDGET_ALLOWANCE, Job, Traffic
from .setup import GIB, MIB, BenchError, Setup

# Anonymous memory that is not heap: libraries' data, stacks, and the shim's own.
NOT_HEAP = 16 * MIB
WARM_UP = "warm-up"


def ask(program: Child, request: str) -> Record:
    program.write_line(request)
    return program.read_record()


@dataclass(frozen=True)
class Program:
    command: Command
    tasks: tuple[str, ...]
    ask: Callable[[Child, str], Record] = ask
    """Runs a task, or the warm-up. A task's answer has `seconds`, and a `digest` of its output."""


@dataclass(frozen=True)
class Session:
    answers: Mapping[str, Record]
    heap: int = 0
    """The most that the native run took during the tasks. Loading may have taken more."""
    traffic: Mapping[str, Traffic] = field(default_factory=dict)


def native_session(setup: Setup, program: Program) -> Session:
    with Child(setup, program.command) as child:
        program.ask(child, WARM_UP)
        # Resets the peak.
        Path(f"/proc/{child.pid}/clear_refs").write_text("5")
        answers = {task: program.ask(child, task) for task in program.tasks}
        peak, files, shared = (
            kernel_figure(f"/proc/{child.pid}/status", name)
            for name in ("VmHWM", "RssFile", "RssShmem")
        )
        child.finish()
    return Session(answers, peak - files - shared)


def far_session(setup: Setup, program: Program, native: Session, local: int) -> Session:
    answers, traffic = {}, {}
    with (
        Cluster(setup, native.heap + GIB) as cluster,
        Job(cluster, program.command, local) as job,
    ):
        program.ask(job, WARM_UP)
        job.traffic()
        for task in program.tasks:
            answers[task] = program.ask(job, task)
            check_answer(task, answers[task], native.answers[task])
            check_resident(job.program_anonymous_bytes(), local)
            traffic[task] = job.traffic()
        job.stats()
    return Session(answers, traffic=traffic)


def check_answer(task: str, far: Record, native: Record) -> None:
    if far["digest"] != native["digest"]:
        raise BenchError(f"the output of '{task}' differs from the native run's")


def check_resident(anonymous: int, local: int) -> None:
    """The kernel's count would show memory that fard never saw."""
    if anonymous > local + BUDGET_ALLOWANCE + NOT_HEAP:
        raise BenchError(f"{anonymous // MIB} MiB was local, under a budget of {local // MIB} MiB")


def traffic_figures(label: str, traffic: Traffic) -> Iterator[Figure]:
    yield Figure(f"{label}: fetched", "MiB", traffic.fetched_bytes / MIB)
    yield Figure(f"{label}: written", "MiB", traffic.written_bytes / MIB)
    yield Figure(f"{label}: waits", "faults", traffic.remote_faults)
