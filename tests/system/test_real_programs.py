"""Real programs give the same results in a third of their memory. FAR_FULL=1 runs them at size."""

import contextlib
import json
import os
import random
import re
import shutil
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import sleep

import pytest
from builds import built
from harness import KIB, MIB, PATIENCE, ROOT, program, within_memory

FULL = os.environ.get("FAR_FULL") == "1"
SIZE_MIB = 1024 if FULL else 48
TIMEOUT = PATIENCE * (20 if FULL else 1)
SOURCES = ROOT / "tests" / "programs" / "real"
LIBRARIES = Path("/usr/lib") / sysconfig.get_config_var("MULTIARCH")
FIFO = '[[section]]\nname = "default"\nreplace = "fifo"\n'
ALLOCATORS = ["libjemalloc", "libtcmalloc_minimal", "libmimalloc"]


def installed(name):
    path = shutil.which(name)
    assert path, f"{name} is not installed; run scripts/test"
    return path


def anonymous_bytes(pid):
    """What a process and its descendants hold, by the kernel's count, with shared pages once."""
    total = 0
    with contextlib.suppress(FileNotFoundError, ProcessLookupError):
        rollup = Path(f"/proc/{pid}/smaps_rollup").read_text()
        total += sum(map(int, re.findall(r"Pss_Anon:\s+(\d+)", rollup))) * KIB
        for thread in Path(f"/proc/{pid}/task").iterdir():
            total += sum(map(anonymous_bytes, (thread / "children").read_text().split()))
    return total


def measure(far, command, **options):
    """Runs a command, and returns its output and the most memory that it was seen to hold."""
    process = far.start(command, **options)
    peak = 0
    with ThreadPoolExecutor() as pool:
        ending = pool.submit(far.finish, process, timeout=TIMEOUT)
        while not ending.done():
            peak = max(peak, anonymous_bytes(process.pid))
            sleep(0.25 if FULL else 0.02)
    return ending.result().stdout, peak


def same_in_far_memory(far, command, **options):
    """Runs a command without the shim, and then in a third of that memory. Returns its output."""
    expected, needed = measure(far, command, **options)
    assert expected
    budget = needed // 3 // MIB * MIB
    stats_path = far.directory / "stats.json"
    fard = far.fard([far.node(within_memory(8192 * MIB))])
    words = far.command_line(command, budget, flags=["--stats", stats_path], fard=fard)
    output, used = measure(far, words, **options)
    assert output == expected

    stats = json.loads(stats_path.read_text())
    print(
        f"needs {needed // MIB} MiB; used {used // MIB} MiB with a budget of {budget // MIB} MiB;",
        f"wrote {stats['written_bytes'] // MIB} MiB, fetched {stats['fetched_bytes'] // MIB} MiB",
    )
    assert stats["written_bytes"] > needed / 4 and stats["fetched_bytes"] > 0, stats
    assert used < needed * 2 / 3
    return output


def java(far, collector):
    far.plain([installed("javac"), "-d", far.directory, SOURCES / "Churn.java"])
    return [installed("java"), collector, f"-Xmx{SIZE_MIB * 2}m", "-cp", ".", "Churn", SIZE_MIB]


def sqlite():
    script = f'.read "{SOURCES / "orders.sql"}"'
    return [installed("sqlite3"), "-bail", ":memory:", f".parameter set @mib {SIZE_MIB}", script]


def test_redis_saves_a_snapshot_while_it_takes_writes(far):
    installed("redis-server")
    output = same_in_far_memory(far, [SOURCES / "redis.sh", SIZE_MIB])
    digests = dict(line.split() for line in output.splitlines())
    assert digests["reloaded"] == digests["before"] != digests["changed"]


def test_jvm_with_g1(far):
    same_in_far_memory(far, java(far, "-XX:+UseG1GC"))


def test_jvm_with_zgc_works_and_its_shared_heap_is_reported(far):
    command = java(far, "-XX:+UseZGC")
    run = far.run(command, local="64M", timeout=TIMEOUT)
    assert run.stdout == far.plain(command).stdout
    assert run.stats["stays_local_bytes"]["shared"] > SIZE_MIB * MIB / 2
    assert any("shared" in warning for warning in run.stats["warnings"]), run.stats


def test_node(far):
    flags = ["--expose-gc", f"--max-old-space-size={SIZE_MIB * 2}"]
    same_in_far_memory(far, [installed("node"), *flags, SOURCES / "churn.js", SIZE_MIB])


def test_python_with_numpy_and_multiprocessing(far):
    same_in_far_memory(far, ["/usr/bin/python3", SOURCES / "arrays.py", SIZE_MIB])


def test_sqlite_in_memory(far):
    assert same_in_far_memory(far, sqlite()).endswith("\nok\n")


def test_xz_with_two_threads(far):
    choices = random.Random(1)
    lines = [choices.randbytes(400).hex().encode() + b"\n" for _ in range(200)]
    with (far.directory / "input").open("wb") as text:
        text.writelines(choices.choices(lines, k=SIZE_MIB * MIB // len(lines[0])))
    xz = f"{installed('xz')} -T2 -{3 if FULL else 1} --block-size={SIZE_MIB // 2}MiB"
    same_in_far_memory(far, ["bash", "-o", "pipefail", "-c", f"{xz} <input | sha256sum"])


def test_parallel_make_of_a_cpp_program(far):
    settings = ["PARTS=8", "FLAGS=-O2 -std=c++20 -include regex"] if FULL else []
    command = [installed("make"), "-sB", "-j2", "-f", SOURCES / "Makefile", *settings]
    # Debian's own compiler, with no cache in front of it.
    same_in_far_memory(far, command, env={"PATH": "/usr/bin:/bin", "MAKEFLAGS": None})


def test_open_mpi_and_its_memory_hooks(far):
    far.plain([installed("mpicc"), "-O1", SOURCES / "mpi_heap.c", "-o", "mpi_heap"])
    # One rank, with no launcher and no socket.
    alone = {"OMPI_MCA_ess_singleton_isolated": 1, "OMPI_MCA_btl": "self", "UCX_TLS": "self"}
    run = far.run([far.directory / "mpi_heap"], local="8M", config=FIFO, env=alone)
    run.assert_paged(at_least=64 * MIB)
    result = json.loads(run.stdout)
    assert (result["wrong"], result["child"]) == (0, 0)
    assert result["local_pages"] * 4 * KIB <= 8 * MIB


def test_fortran_with_a_common_block_and_mpi(far):
    launcher = [installed("mpirun"), "--allow-run-as-root", "--oversubscribe", "-np", 2]
    loopback = {f"OMPI_MCA_{part}_tcp_if_include": "lo" for part in ("oob", "btl")}
    same_in_far_memory(far, [*launcher, built("common")], env=loopback | {"UCX_TLS": "self,sm"})


def test_busybox_which_is_static(far):
    script = f'BEGIN {{ for (n = 0; n < {SIZE_MIB * 1200}; n++) kept[n] = sprintf("%900d", n)\n'
    script += "for (n = 0; n in kept; n++) sum += kept[n]; print sum }"
    same_in_far_memory(far, [installed("busybox"), "awk", script])


def test_gofmt_which_is_static(far):
    functions = (f"func f{n}(a,b int) int {{ return a*{n}+b }}\n" for n in range(SIZE_MIB * 700))
    (far.directory / "large.go").write_text("package large\n" + "".join(functions))
    same_in_far_memory(far, ["bash", "-o", "pipefail", "-c", "/usr/bin/gofmt large.go | sha256sum"])


def with_allocator(library):
    versions = sorted(LIBRARIES.glob(f"{library}.so.?"))
    assert versions, f"{library} is not installed; run scripts/test"
    return {"LD_PRELOAD": versions[-1]}


@pytest.mark.parametrize("library", ALLOCATORS)
def test_sqlite_with_another_allocator(far, library):
    same_in_far_memory(far, sqlite(), env=with_allocator(library))


@pytest.mark.parametrize("library", ALLOCATORS)
def test_another_allocator_serves_new_threads_and_forks(far, library):
    fard = far.fard()
    cases = [
        "allocator/every_form_of_new_and_delete_works",
        "allocator/sized_frees_give_blocks_back",
        "allocator/threads_free_each_others_blocks",
        "fork/fork_while_other_threads_allocate_and_fault/libc",
    ]
    # Debian 12's mimalloc misaligns memalign(256, 256), with or without the shim.
    if "mimalloc" not in library:
        cases.append("allocator/aligned_allocations_are_aligned_and_far")
    for case in cases:
        command = [program("compat"), "8M", case]
        run = far.run(command, local="8M", config=FIFO, fard=fard, env=with_allocator(library))
        assert run.stdout == "passed\n"
