"""Whole programs that run to an end, against native time."""

import filecmp
import random
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from ..child import Child, Command, Record
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job, Traffic
from ..session import traffic_figures
from ..setup import MIB, PROGRAMS, BenchError, Setup
from ..workload import Workload, budget

# Timed from inside, so that starting `far run` itself does not count.
TIMED = PROGRAMS / "timed.sh"

FarRun = Callable[[Setup], Record]


def native_run(
    setup: Setup, command: Command, variables: Mapping[str, str] | None = None
) -> Record:
    with Child(setup, command, variables) as child:
        record = child.read_record()
        child.finish()
    return record | {"peak_rss": child.peak_rss}


def far_run(setup: Setup, command: Command, heap: int, share: float) -> Record:
    with Cluster(setup, heap) as cluster, Job(cluster, command, budget(heap, share)) as job:
        record = job.read_record()
        return record | {"stats": job.stats(paged=share < 1)}


def second_of_two(setup: Setup, run: Callable[[], Record]) -> Record:
    """A hypervisor takes back memory that has been free for a while, and a run that finds it so
    pays for it again. The first run leaves the second the kind of pages that it uses."""
    if not setup.smoke:
        run()
    return run()


def against_native(label: str, far: Record, native: Record, bound: float) -> Figure:
    return Figure(label, "s", far["seconds"], native["seconds"], "native", Target("≤", bound))


def fits(setup: Setup) -> Iterator[Figure]:
    command: Command = [TIMED, *Workload("fits", setup.size()).command(setup)]
    native = second_of_two(setup, lambda: native_run(setup, command))
    far = second_of_two(setup, lambda: far_run(setup, command, setup.size(), share=1))
    yield against_native("A program that fits its budget", far, native, 1.05)
    # The shim asks for huge pages, and glibc by default does not.
    tunables = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    huge = second_of_two(setup, lambda: native_run(setup, command, tunables))
    yield Figure("The same", "s", far["seconds"], huge["seconds"], "native, huge pages")
    churn: Command = [TIMED, *Workload("churn", setup.size()).command(setup)]
    native = second_of_two(setup, lambda: native_run(setup, churn))
    far = second_of_two(setup, lambda: far_run(setup, churn, setup.size(), share=1))
    yield against_native("One that allocates and frees all the time", far, native, 1.05)


def shell_loop(setup: Setup) -> Iterator[Figure]:
    count = 20 if setup.smoke else 1000
    loop = f"for _ in $(seq {count}); do /bin/true; done"
    shim_is_loaded = f"{loop}; grep -q libfar.so /proc/self/maps"
    native = native_run(setup, [TIMED, "sh", "-c", loop])
    command: Command = [TIMED, "sh", "-c", shim_is_loaded]
    with Cluster(setup, setup.size()) as cluster:
        shim = setup.build / "lib" / "libfar.so"
        variables = {"LD_PRELOAD": str(shim), "FAR_SOCKET": str(cluster.socket)}
        preloaded = native_run(setup, command, variables)
        with Job(cluster, command, setup.size()) as job:
            far = job.read_record()
            job.finish()
    yield against_native("1,000 small programs, LD_PRELOAD", preloaded, native, 1.3)
    yield against_native("1,000 small programs, far run", far, native, 1.3)


def write_random_lines(path: Path, size: int, width: int) -> None:
    source = random.Random(1)
    digits_in_bytes = width // 2
    with path.open("w") as file:
        while file.tell() < size:
            print(source.randbytes(digits_in_bytes * 10_000).hex("\n", digits_in_bytes), file=file)


@contextmanager
def sorting(setup: Setup, size: int, width: int) -> Iterator[tuple[Record, FarRun]]:
    """Gives the native run, and a way to repeat it with half of its memory."""
    with TemporaryDirectory(dir=setup.scratch) as name:
        lines, expected, found = (Path(name) / file for file in ("lines", "native", "far"))
        write_random_lines(lines, size, width)
        # A buffer that holds the whole input keeps sort from using temporary files.
        command: Command = [TIMED, "sort", "--buffer-size=2G", lines, "--output"]
        native = second_of_two(setup, lambda: native_run(setup, [*command, expected]))

        def in_far(setup: Setup) -> Record:
            far = far_run(setup, [*command, found], native["peak_rss"], share=0.5)
            if not filecmp.cmp(expected, found, shallow=False):
                raise BenchError("sort's output differs from the native run's")
            return far

        yield native, in_far


def long_lines_size(setup: Setup) -> int:
    return (12 if setup.smoke else 32) * MIB


def sort_lines(setup: Setup, size: int, width: int) -> Figure:
    with sorting(setup, size, width) as (native, in_far):
        far = second_of_two(setup, lambda: in_far(setup))
    return against_native(f"GNU sort, lines of {width} digits, 50% local", far, native, 1.3)


def sort(setup: Setup) -> Iterator[Figure]:
    """sort streams through its index of lines, but reads their text at random.

    So it matters whether the text fits in the budget, as it does when lines are short.
    """
    yield sort_lines(setup, (4 if setup.smoke else 48) * MIB, width=12)
    yield sort_lines(setup, long_lines_size(setup), width=80)


def numpy(setup: Setup) -> Iterator[Figure]:
    command: Command = [sys.executable, PROGRAMS / "analytics.py", str(setup.size())]
    native = second_of_two(setup, lambda: native_run(setup, command))
    far = second_of_two(setup, lambda: far_run(setup, command, native["heap_bytes"], share=0.5))
    if far["digest"] != native["digest"]:
        raise BenchError("NumPy's results differ from the native run's")
    yield against_native("Group-by and matrix product, 50% local", far, native, 1.5)
    for key, label in [("group_by", "The group-by"), ("product", "The matrix product")]:
        yield Figure(label, "s", far[key], native[key], "native")
    yield from traffic_figures("The whole run", Traffic.between({}, far["stats"]))
