"""Static and Go programs get far memory under far run, and notice nothing."""

import json
import os
import signal

import pytest
from builds import built
from cluster import Cluster, Node
from harness import MIB, await_pause, await_resident, program, threads_of, wait_until

KINDS = ["glibc", "glibc-pie", "musl", "rust", "go", "go-pie", "cgo"]
SIZE_MIB = 96
# The budget, and what the shim and a runtime keep beside it.
RESIDENT = 32 * MIB
OWN_STATUS = 7


@pytest.fixture
def cluster(far):
    return Cluster(far, [Node(far, "1G")])


def start(far, fard, words, flags=(), **options):
    """Returns once the program has filled its memory, and most of that has left."""
    line = far.command_line(words, "16M", flags=["--stats=stats", *flags], fard=fard)
    process = far.start(line, **options)
    pid = await_pause(process)
    await_resident(pid, RESIDENT)
    return process, pid


def finish(far, process, status=OWN_STATUS):
    run = far.finish(process, "\n", check=False)
    assert run.returncode == status, run.stderr
    run.stats = json.loads((far.directory / "stats").read_text())
    # Not what was written, since a killed fard loses the last of its counts.
    assert run.stats["fetched_bytes"] >= SIZE_MIB // 2 * MIB
    assert "local memory" not in run.stderr
    return run


@pytest.mark.parametrize("kind", KINDS)
def test_it_keeps_its_memory_and_all_else_across_a_restart_of_fard(far, cluster, kind):
    path = built(f"hoard-{kind}")
    process, pid = start(far, cluster.fard, [path, SIZE_MIB, "two words"])
    os.kill(pid, signal.SIGUSR1)
    cluster.restart_fard(keeper_too=True)
    assert finish(far, process).stdout == f"{pid} {path} 1 two words\n"


@pytest.mark.parametrize("kind", ["musl", "go"])
def test_a_script_may_start_it(far, kind):
    script = far.directory / "script"
    script.write_text(f'#!/bin/sh\nsleep 0.1\n{built(f"hoard-{kind}")} "$@"\necho $?\n')
    script.chmod(0o755)
    process, _ = start(far, far.fard(), [script, SIZE_MIB])
    assert finish(far, process, 0).stdout.endswith(f"\n{OWN_STATUS}\n")


def test_a_signal_ends_it_as_it_would_natively(far):
    process, _ = start(far, far.fard(), [built("hoard-musl"), SIZE_MIB])
    process.send_signal(signal.SIGTERM)
    assert process.wait() == -signal.SIGTERM


def test_its_forked_child_keeps_to_the_budget_too(far, cluster):
    words = [built("hoard-glibc"), SIZE_MIB]
    process, parent = start(far, cluster.fard, words, env={"HOARD_CHILD": 1})
    print(file=process.stdin, flush=True)
    child = await_pause(process)
    assert child != parent
    await_resident(child, RESIDENT)
    cluster.restart_fard()
    assert finish(far, process).stats["processes"] == 2


@pytest.mark.parametrize("kind", ["glibc", "musl"])
def test_its_evictor_gives_up_root_when_it_does(far, cluster, kind):
    words = [built(f"hoard-{kind}"), SIZE_MIB]
    process, pid = start(far, cluster.fard, words, env={"HOARD_USER": 1})
    print(file=process.stdin, flush=True)
    await_pause(process)

    def identities():
        fields = ("Uid", "Gid", "CapPrm")
        return {tuple(thread[field] for field in fields) for thread in threads_of(pid).values()}

    wait_until(lambda: len(identities()) == 1, "every thread has the new user")
    assert "far-evictor" in threads_of(pid)
    cluster.restart_fard()
    finish(far, process)


@pytest.mark.parametrize("words", ["1", "3", "3 100"])
@pytest.mark.parametrize("libc", ["glibc", "musl"])
def test_its_allocator_may_move_and_free_far_blocks_without_pause(far, libc, words):
    run = far.run([built(f"shuffle-{libc}"), *words.split()], "16M", fard=far.fard())
    run.assert_paged(64 * MIB)
    assert run.stdout == "passed\n"


def test_a_long_call_is_not_cut_short(far):
    words = ["busybox", "dd", "if=/dev/urandom", "of=/dev/null", "bs=256M", "count=1"]
    run = far.run(words, "16M", fard=far.fard())
    assert run.stats["processes"] == 1
    assert "1+0 records in" in run.stderr


def test_a_raw_exit_keeps_its_status(far):
    run = far.run(
        [program("unseen-static"), "heap", "spin", "spin", "exit"], fard=far.fard(), check=False
    )
    assert (run.stats["processes"], run.returncode) == (1, OWN_STATUS)


def test_a_small_one_is_left_alone(far):
    process = far.start(far.command_line([built("hoard-musl"), 4], fard=far.fard()))
    pid = await_pause(process)
    far.plain(["sleep", "0.1"])
    assert len(threads_of(pid)) == 1
    assert far.finish(process, "\n", check=False).stderr == ""


@pytest.mark.parametrize(
    ("before", "cause"),
    [
        (
            [
                "unshare",
                "--mount",
                "sh",
                "-c",
                'mount -t tmpfs none "${LD_PRELOAD%/*}" && exec "$@"',
                "-",
            ],
            "cannot load",
        ),
        ([program("sandboxed"), "mild-filter", "exec"], "seccomp filter"),
        (["env", "-u", "MALLOC_MMAP_MAX_"], "MALLOC_MMAP_MAX_"),
    ],
)
def test_one_that_cannot_be_helped_runs_on_and_is_told_why(far, before, cause):
    words = [*before, built("hoard-glibc"), SIZE_MIB]
    process = far.start(far.command_line(words, "16M", fard=far.fard()))
    await_pause(process)
    while "runs in local memory" not in (line := process.stderr.readline()):
        assert line
    assert cause in line
    assert far.finish(process, "\n", check=False).returncode == OWN_STATUS
