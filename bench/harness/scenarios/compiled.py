"""Ordinary programs from far-c++, against the same source from plain Clang."""

import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path

from ..child import Child, Command, Record
from ..cluster import Cluster
from ..compiling import arguments_for, clang, cpu_seconds_of, far_build, plain_build
from ..figures import Figure, Target
from ..job import COUNTERS_LAG, Job, Traffic
from ..session import NOT_HEAP, ask, check_answer, traffic_figures
from ..setup import KIB, MIB, BenchError, Setup

PLAIN = "plain Clang"
# A smoke run divides the sizes by this, and the steps by its square.
SMOKE_DIVISOR = 8
TURNS = 5
# Longer than the pause in scatters after which fard merges, plus the lag of its counters.
MERGE_PAUSE = 1.5
MOST_SETTLING_SECONDS = 60
# A C library in one file, which far's own build needs.
LARGE_C = ["-O2", "-DXXH_STATIC_LINKING_ONLY", "-DXXH_IMPLEMENTATION", "-xc"]
XXHASH = "/usr/include/xxhash.h"

Configs = Callable[[Record], Mapping[str, str]]
"""Configs to try beside the default, by name, given what the program says of itself."""


def section(name: str, **keys: str) -> str:
    lines = (f'{key} = "{value}"\n' for key, value in keys.items())
    return f'[[section]]\nname = "{name}"\n{"".join(lines)}'


def smaller_arrays(facts: Record) -> str:
    """Matches the large arrays, except for the one that is used at random."""
    return f'match = {{ min_size = "1M", max_size = "{facts["random_bytes"] - 1}" }}\n'


def scans_apart(facts: Record) -> Mapping[str, str]:
    scanned = section("scanned", size="1M", line="64K", replace="drop-behind")
    return {"drop-behind": scanned + smaller_arrays(facts)}


def graph_apart(facts: Record) -> Mapping[str, str]:
    return {"edges kept": section("edges", size="55%") + smaller_arrays(facts)}


def long_lines(_: Record) -> Mapping[str, str]:
    records = section("records", line="1M", replace="fifo")
    return {"long lines": records + 'match = { min_size = "16M" }\n'}


def tree_apart(facts: Record) -> Mapping[str, str]:
    """The arcs' arrays are each larger than the whole tree, and cannot push it out from here."""
    tree = section("tree", size=f"{3 * facts['random_bytes'] // KIB}K")
    return {"tree kept": tree + f'match = {{ max_size = "{facts["random_bytes"]}" }}\n'}


@dataclass(frozen=True)
class Work:
    name: str
    title: str
    sizes: tuple[int, int]
    unit: str
    """What a step is."""
    configs: Configs
    percent: int = 25
    warm_up: int = 0
    """Steps. Work that cannot be divided starts cold, on both sides."""
    steps: int = 1
    longer: int = 1
    """far-c++ gets this many times the steps, so that its timed part is not over at once."""
    is_also_forced: bool = False
    """Its loop may be handed back to paging, which would hide what lines cost."""

    def command(self, program: Path) -> Command:
        return [program, *map(str, self.sizes)]

    def requests(self, times: int = 1) -> list[str]:
        return [f"run {times * steps}" for steps in (self.warm_up, self.steps) if steps]

    def scaled(self, setup: Setup) -> "Work":
        if not setup.smoke:
            return self
        if self.name == "gpt2":
            return replace(self, sizes=(1, 4))
        first, second = (size // SMOKE_DIVISOR if size > KIB else size for size in self.sizes)
        steps = max(self.steps // SMOKE_DIVISOR**2, 1)
        warm_up, longer = min(self.warm_up, steps), min(self.longer, 2)
        return replace(self, sizes=(first, second), warm_up=warm_up, steps=steps, longer=longer)


EDGES = Work(
    "edges", "Edge scan", (1 << 21, 1 << 22), "edges", scans_apart, 25, 1 << 15, 1 << 17, 32
)
PAGERANK = Work("pagerank", "PageRank", (1 << 18, 4), "iterations", scans_apart)
BFS = Work("bfs", "BFS", (1 << 18, 4), "searches", graph_apart)
SPMV = Work("spmv", "SpMV", (1 << 18, 1 << 24), "rows", scans_apart, 25, 1 << 13, 1 << 15, 8)
JOIN = Work("join", "Hash join", (1 << 21, 1 << 21), "probes", scans_apart, 25, 1 << 16, 1 << 18, 8)
FILTER = Work(
    "filter", "Filter", (1 << 20, 1000), "passes", long_lines, 25, 3, 5, is_also_forced=True
)
SIMPLEX = Work("simplex", "Network simplex", (1 << 13, 1 << 19), "solutions", tree_apart, 20)
GPT2 = Work("gpt2", "GPT-2", (2, 256), "passes", lambda _: {}, warm_up=1)

# For cc-overhead: each work, and the steps of a turn of about a tenth of a second.
SHORT_TURNS = [
    (EDGES, 1 << 21),
    (PAGERANK, 4),
    (BFS, 2),
    (SPMV, 1 << 19),
    (JOIN, 1 << 20),
    (FILTER, 8),
    (SIMPLEX, 1),
    (replace(GPT2, sizes=(1, 64)), 1),
]


@dataclass(frozen=True)
class Native:
    timed: Record
    result: Record
    heap: int


@dataclass(frozen=True)
class Paged:
    seconds: float
    steps: int
    traffic: Traffic

    @property
    def rate(self) -> float:
        return self.steps / self.seconds

    @property
    def fetched_per_step(self) -> float:
        return self.traffic.fetched_bytes / self.steps


def alone(setup: Setup, command: Command) -> Child:
    """A program from far-c++ must not find a fard of the host's."""
    return Child(setup, command, {"FAR_SOCKET": str(setup.scratch / "absent.sock")})


def attached(cluster: Cluster, command: Command, local: int, config: str = "") -> Job:
    """Some of these heaps are smaller than that at which a process usually attaches."""
    return Job(cluster, command, local, config, ["--min-heap=0"])


def run_native(setup: Setup, work: Work, requests: Sequence[str]) -> Native:
    with alone(setup, work.command(plain_build(setup, work.name))) as program:
        answers = [ask(program, request) for request in requests]
        native = Native(answers[-1], ask(program, "digest"), program.anonymous_bytes())
        program.finish()
    return native


def settled_traffic(cluster: Cluster, job: Job) -> Traffic:
    """Waits for the merges that a run has left to do, since they are part of its cost."""
    deadline, before = time.monotonic() + MOST_SETTLING_SECONDS, None
    time.sleep(COUNTERS_LAG)
    while time.monotonic() < deadline:
        (now,) = cluster.status()["jobs"]
        if now["merged_bytes"] == before or not now["line_fetched_bytes"]:
            return job.traffic()
        before = now["merged_bytes"]
        time.sleep(cluster.setup.seconds(MERGE_PAUSE))
    raise BenchError("fard never stopped merging")


def run_paged(
    setup: Setup,
    command: Command,
    requests: Sequence[str],
    native: Native,
    local: int,
    config: str = "",
) -> Paged:
    """`native` has had the same requests, of which the last is timed."""
    with (
        Cluster(setup, native.heap) as cluster,
        attached(cluster, command, local, config) as job,
    ):
        # With no warm-up, a digest shows that the set-up is over.
        for request in requests[:-1] or ["digest"]:
            ask(job, request)
        settled_traffic(cluster, job)
        timed = ask(job, requests[-1])
        # The usual allowance would hide all of a small heap.
        if (resident := job.program_anonymous_bytes()) > local + NOT_HEAP:
            raise BenchError(f"{resident // MIB} MiB was local, with {local // MIB} MiB allowed")
        traffic = settled_traffic(cluster, job)
        if not traffic.fetched_bytes:
            raise BenchError("the timed part fetched nothing")
        check_answer(requests[-1], ask(job, "digest"), native.result)
        job.stats()
    return Paged(timed["seconds"], timed["steps"], traffic)


# The first round tries every config, and later ones only the fastest. By work, and by link.
fastest_configs: dict[tuple[Work, bool], str] = {}


def run_baseline(setup: Setup, work: Work, native: Native, local: int) -> tuple[str, Paged]:
    configs = {"no config": "", **work.configs(native.timed)}
    key = work, setup.link is not None
    names = [fastest_configs[key]] if key in fastest_configs else list(configs)
    command = work.command(plain_build(setup, work.name))
    runs = {n: run_paged(setup, command, work.requests(), native, local, configs[n]) for n in names}
    best = fastest_configs[key] = max(runs, key=lambda name: runs[name].rate)
    return best, runs[best]


def compare(
    setup: Setup, work: Work, faster: Target | None, fetched: Target | None = None
) -> Iterator[Figure]:
    work = work.scaled(setup)
    command = work.command(far_build(setup, work.name))
    native = run_native(setup, work, work.requests())
    local = native.heap * work.percent // 100
    config, plain = run_baseline(setup, work, native, local)
    requests = work.requests(work.longer)
    twin = run_native(setup, work, requests) if work.longer > 1 else native
    far = run_paged(setup, command, requests, twin, local)

    title, against = work.title, f"{PLAIN}, {config}"
    label = f"{title}, {work.percent}% local"
    yield Figure(label, f"{work.unit}/s", far.rate, plain.rate, against, faster)
    each = far.fetched_per_step, plain.fetched_per_step
    yield Figure(f"{title}: fetched for each step", "bytes", *each, against, fetched)
    if work.is_also_forced:
        forced = run_paged(setup, ["env", "FAR_LOOPS=always", *command], requests, twin, local)
        label = f"{title}, with FAR_LOOPS=always"
        yield Figure(label, f"{work.unit}/s", forced.rate, plain.rate, against)
        each = forced.fetched_per_step, plain.fetched_per_step
        yield Figure(f"{label}: fetched for each step", "bytes", *each, against)
    yield Figure(f"{title}: time", "s", far.seconds, twin.timed["seconds"], "native")
    yield Figure(f"{title}: merged", "MiB", far.traffic.merged_bytes / MIB)
    if random := native.timed.get("random_bytes"):
        yield Figure(f"{title}: used at random", "MiB", random / MIB, local / MIB, "the budget")


def edges(setup: Setup) -> Iterator[Figure]:
    return compare(setup, EDGES, Target("≥", 5), Target("≤", 0.1))


def graph(setup: Setup) -> Iterator[Figure]:
    for work in (PAGERANK, BFS):
        yield from compare(setup, work, Target("≥", 3))


def spmv(setup: Setup) -> Iterator[Figure]:
    return compare(setup, SPMV, Target("≥", 3))


def join(setup: Setup) -> Iterator[Figure]:
    return compare(setup, JOIN, Target("≥", 3))


def fields(setup: Setup) -> Iterator[Figure]:
    return compare(setup, FILTER, Target("≥", 2) if setup.link else None, Target("≤", 0.25))


def simplex(setup: Setup) -> Iterator[Figure]:
    return compare(setup, SIMPLEX, Target("≥", 1.5))


def gpt2(setup: Setup) -> Iterator[Figure]:
    work = GPT2.scaled(setup)
    builds = {"far-c++": far_build(setup, work.name), PLAIN: plain_build(setup, work.name)}
    native = run_native(setup, work, work.requests())
    local = native.timed["activation_bytes"] + native.timed["weight_bytes"] * 45 // 1000
    for compiler, program in builds.items():
        run = run_paged(setup, work.command(program), work.requests(), native, local)
        label, target = f"GPT-2 from {compiler}", None if compiler == PLAIN else Target("≤", 1.1)
        yield Figure(label, "s", run.seconds, native.timed["seconds"], "native", target)
        yield from traffic_figures(label, run.traffic)
    yield Figure("GPT-2: budget", "MiB", local / MIB)


def best_of_turns(setup: Setup, far: Child, plain: Child, request: str) -> tuple[float, float]:
    """Noise only ever adds time, and taking turns gives both the same quiet moments."""
    turns = [
        (ask(far, request)["seconds"], ask(plain, request)["seconds"])
        for _ in range(1 if setup.smoke else TURNS)
    ]
    check_answer(request, ask(far, "digest"), ask(plain, "digest"))
    return min(turn[0] for turn in turns), min(turn[1] for turn in turns)


def overhead(setup: Setup) -> Iterator[Figure]:
    target = Target("≤", 1.05)
    for full, steps in SHORT_TURNS:
        work, request = full.scaled(setup), f"run {steps}"
        commands = [work.command(build(setup, work.name)) for build in (far_build, plain_build)]
        with alone(setup, commands[0]) as far, alone(setup, commands[1]) as plain:
            times = best_of_turns(setup, far, plain, request)
            room = 2 * plain.anonymous_bytes() + NOT_HEAP
        yield Figure(f"{work.title}, with no daemon", "s", *times, PLAIN, target)
        with Cluster(setup, room) as cluster, ExitStack() as stack:
            jobs = [stack.enter_context(attached(cluster, command, room)) for command in commands]
            times = best_of_turns(setup, jobs[0], jobs[1], request)
            if any(job.stats(paged=False)["evicted_bytes"] for job in jobs):
                raise BenchError(f"{work.name} did not fit in {room // MIB} MiB")
        yield Figure(f"{work.title}, when it fits", "s", *times, PLAIN, target)


def compile_time(setup: Setup) -> Iterator[Figure]:
    cxx, cc = (setup.program("far-c++"), clang()), (setup.program("far-cc"), clang("clang-19"))
    units = [(f"{work.name}.cpp", cxx, arguments_for(work.name)) for work, _ in SHORT_TURNS]
    units.append(("xxHash, in C", cc, [*LARGE_C, XXHASH]))
    output: Command = ["-c", "-o", setup.scratch / "unit.o"]
    for name, compilers, arguments in units:
        turns = [
            [cpu_seconds_of(setup, [compiler, *arguments, *output]) for compiler in compilers]
            for _ in range(1 if setup.smoke else 2)
        ]
        far, plain = map(min, zip(*turns, strict=True))
        yield Figure(f"Compiling {name}", "s of CPU", far, plain, PLAIN, Target("≤", 1.2))
