"""Memory that no call of libc's made is far too, and idle children cost fard little."""

import re
from pathlib import Path

import pytest
from cluster import Cluster, Node
from control import only_job
from harness import (
    KIB,
    MIB,
    await_pause,
    await_resident,
    program,
    threads_of,
    wait_until,
)

SIZE = 96 * MIB
PREFORKS = """if True:
    import os, sys
    data = b"far!" * (64 << 20)
    print("paused", os.getpid(), flush=True)
    os.read(0, 1)
    for _ in range(20):
        if os.fork() == 0:
            os.read(0, 1)
            os._exit(data[:: 1 << 18] != b"f" * 1024)
    print("paused", os.getpid(), flush=True)
    sys.exit(any(os.wait()[1] for _ in range(20)))
"""


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("unseen-global", "global"),
        ("unseen", "raw spin"),
        ("unseen", "thread"),
        ("unseen", "heap raw"),
        ("unseen", "raw spin pause again"),
    ],
)
def test_it_leaves_under_a_bare_preload_and_outlasts_a_restart(far, name, steps):
    cluster = Cluster(far, [Node(far, "1G")])
    words = [program(name), *steps.split(), "pause", "check"]
    process = far.start(words, env=far.shim(cluster.fard, "8M"))
    for pauses_left in range(words.count("pause"), 0, -1):
        await_resident(await_pause(process), 24 * MIB)
        if pauses_left > 1:
            print(file=process.stdin, flush=True)
    assert only_job(far, cluster.fard)["remote_bytes"] > SIZE * 3 // 4
    cluster.restart_fard()
    assert far.finish(process, "\n").stderr == ""


def test_watching_for_it_leaves_the_programs_signal_stack_alone(far):
    process = far.start([program("unseen"), "signal-stack"], env=far.shim(far.fard(), "8M"))
    assert far.finish(process).stderr == ""


def test_a_global_array_never_passes_the_budget(far):
    run = far.run([program("unseen-global"), "global", "check"], "8M", fard=far.fard())
    run.assert_paged(SIZE * 3 // 4)
    assert run.stats["peak_resident_bytes"] < SIZE // 2
    assert run.stderr == ""


def test_a_small_program_that_computes_gets_no_thread_and_no_job(far):
    fard = far.fard()
    process = far.start([program("unseen"), "spin", "pause"], env=far.shim(fard))
    assert list(threads_of(await_pause(process))) == ["unseen"]


@pytest.mark.parametrize(("kind", "name"), [("file", "unseen"), ("shared", "unseen-static")])
def test_the_stats_count_the_mappings_of_a_job_that_never_attaches(far, kind, name):
    with (far.directory / "zeros").open("wb") as file:
        file.truncate(SIZE)
    words = ["sh", "-c", 'exec "$@" <zeros', "sh", program(name), kind, "spin", "spin"]
    run = far.run(words, fard=far.fard())
    assert run.stats["processes"] == 0
    assert SIZE <= run.stats["stays_local_bytes"][kind] < SIZE + 8 * MIB


def test_idle_children_share_their_tables_also_after_a_restart(far):
    cluster = Cluster(far, [Node(far, "1G")])
    words = ["/usr/bin/python3", "-Wignore", "-c", PREFORKS]
    process = far.start(words, env=far.shim(cluster.fard, "2M", FAR_MIN_HEAP=0))
    await_pause(process)

    def table_bytes():
        return sum(path.stat().st_size for path in cluster.state.glob("*/pages"))

    def resident_bytes():
        """Not in the state directory, whose write buffer fills further when the node is slow."""
        smaps = Path(f"/proc/{cluster.fard.pid}/smaps").read_text()
        areas = re.findall(r"^\w+-\w+ ([^\n]*).*?^Rss: +(\d+)", smaps, re.M | re.S)
        return sum(int(size) * KIB for name, size in areas if str(cluster.state) not in name)

    alone, resident = table_bytes(), resident_bytes()
    print(file=process.stdin, flush=True)
    await_pause(process)
    wait_until(
        lambda: resident_bytes() - resident < 20 * 400 * KIB,
        "fard has freed the children's buffers",
    )
    cluster.restart_fard()
    # Each would have as much as the parent.
    assert table_bytes() < alone * 4
    far.finish(process)
