"""Core files hold the whole heap, and a debugger can reach a stopped process's."""

import os
import re
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
from control import command, fard_with_memory, node_status, only_job, refusal, status
from cores import (
    CORES_ARE_FILES,
    HEAP_MIB,
    Core,
    announced,
    await_heap,
    crash,
    only_core,
    wrong_pages,
)
from harness import MIB, program, read_line, status_bytes, status_of, stop, wait_until
from scrape import METRICS, Scrape
from users import ALICE, BOB, Host

NOBODY = 65534

pytestmark = CORES_ARE_FILES


def preloaded(far, fard, steps):
    """Runs crash() to its end, with nothing of far's around it."""
    return far.plain(crash(steps), env=far.shim(fard, "8M"), check=False)


def kept(far, fard):
    """The ids that `far core` lists."""
    return [line.split()[0] for line in command(far, fard, "core").stdout.splitlines()[1:]]


def assert_whole(far, run):
    core = only_core(far.directory)
    assert core.wrong_pages(announced(run.stdout)[1]) == 0, run.stderr
    return core


def assert_paged(fard):
    assert Scrape(fard).one("far_node_written_bytes_total") > HEAP_MIB * MIB / 2


def test_a_crash_that_waits_for_a_node_does_not_pile_up_signals(far):
    node = far.node()
    process = far.start(crash("pause abort"), env=far.shim(far.fard([node]), "8M"))
    heap = announced(read_line(process.stdout))[1]
    stop(node.pid)
    print(file=process.stdin, flush=True)
    wait_until(lambda: int(status_of(process.pid)["SigBlk"], 16), "it has crashed")
    time.sleep(0.5)
    # The count is the user's, and so is the limit.
    assert int(status_of(process.pid)["SigQ"].split("/")[0]) < 1000
    node.process.send_signal(signal.SIGCONT)
    assert far.finish(process, check=False).returncode == -signal.SIGABRT
    assert only_core(far.directory).wrong_pages(heap) == 0


def test_a_childs_core_is_whole_by_the_time_that_its_parent_hears_of_it(far):
    run = far.run(crash("fork abort", 64), "8M", flags=["--strict"])
    run.assert_paged(48 * MIB)
    assert only_core(far.directory).wrong_pages(announced(run.stdout)[1], 64) == 0
    assert run.stats["warnings"] == [] and "is whole" not in run.stderr


@pytest.mark.parametrize(
    "steps",
    [
        "abort",
        "fault",
        "fault-in-thread",
        "overflow",
        "handle-and-raise fault",
        "handle-once fault",
        "handle-abort abort",
        "fork fault",
        "churn fault",
        "rival fault",
        "late-rival fault",
    ],
)
def test_a_core_is_whole_and_ends_as_it_does_natively(far, steps):
    native = far.plain(crash(steps), check=False)
    cause = assert_whole(far, native).cause()
    only_core(far.directory).path.unlink()

    fard = far.fard(flags=METRICS)
    run = preloaded(far, fard, steps)
    assert (run.returncode, run.stderr) == (native.returncode, "")
    # Which instruction overflows a stack depends on where the stack starts. After a handler,
    # abort tries again, which since glibc 2.41 it does by another instruction.
    compared = 3 if steps in ("overflow", "handle-abort abort") else 4
    assert assert_whole(far, run).cause()[:compared] == cause[:compared]
    assert_paged(fard)
    assert kept(far, fard) == []


def test_every_signal_that_dumps_core_gives_a_whole_one(far):
    fard = far.fard()
    for name in "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "SEGV", "XCPU", "XFSZ", "SYS":
        number = signal.Signals[f"SIG{name}"]
        process = far.start(["env", "--default-signal", *crash("pause")], far.shim(fard, "8M"))
        pid, address = await_heap(process)
        assert status_bytes(pid, "RssAnon") < 20 * MIB
        process.send_signal(number)
        assert process.wait() == -number
        core = only_core(far.directory)
        assert (core.wrong_pages(address), core.cause()[:2]) == (0, (number, 0))
        core.path.unlink()


def test_the_first_process_of_a_namespace_still_ignores_signals_and_dumps_whole(far):
    fard = far.fard(flags=METRICS)
    words = ["unshare", "--pid", "--fork", "--mount-proc", *crash("quit abort")]
    run = far.plain(words, env=far.shim(fard, "8M"), check=False)
    # abort() cannot signal such a process either, and ends in a fault.
    assert assert_whole(far, run).cause()[0] == signal.SIGSEGV
    assert_paged(fard)


def test_pythons_faulthandler_leaves_a_whole_core(far):
    script = """if True:
        import ctypes, resource
        resource.setrlimit(resource.RLIMIT_CORE, (-1, -1))
        heap = b"Z" * (48 << 20)
        ctypes.string_at(8)"""
    words = [sys.executable, "-X", "faulthandler", "-c", script]
    fard = far.fard(flags=METRICS)
    run = far.plain(words, env=far.shim(fard, "8M"), check=False)
    assert run.returncode == -signal.SIGSEGV and "Fatal Python error" in run.stderr
    assert only_core(far.directory).path.read_bytes().count(b"Z" * 4096) >= 48 * 256
    assert_paged(fard)


def test_a_program_sees_only_the_dispositions_that_it_set(far):
    native = far.plain(crash("dispositions"))
    run = far.run(crash("dispositions"), "8M")
    run.assert_paged()
    assert run.stdout.splitlines()[1:] == native.stdout.splitlines()[1:]


@pytest.mark.parametrize("step", ["no-core", "undumpable"])
def test_a_process_that_dumps_no_core_fetches_and_keeps_nothing(far, step):
    node = far.node()
    fard = far.fard([node])
    for ending in "fault", "block fault":
        run = far.run(crash(f"{step} {ending}"), "8M", fard=fard, check=False)
        assert run.returncode == -signal.SIGSEGV
        assert run.stats["fetched_bytes"] < 8 * MIB < run.stats["written_bytes"]
    assert kept(far, fard) == [] and not list(far.directory.glob("core*"))
    wait_until(lambda: node_status(far, fard, node)["used_bytes"] == 0, "the pages are freed")


def test_nothing_is_kept_of_a_process_that_exits_or_is_killed(far):
    fard = far.fard()
    assert preloaded(far, fard, "").returncode == 0
    process = far.start(crash("pause"), far.shim(fard, "8M"))
    await_heap(process)
    process.kill()
    process.wait()
    assert kept(far, fard) == []


def test_without_the_memory_the_printed_command_completes_the_file(far):
    node = far.node()
    fard, _ = fard_with_memory(far, 140 * MIB, [node])
    run = preloaded(far, fard, "abort")
    assert run.returncode == -signal.SIGABRT
    assert "this machine has 140 MiB free" in run.stderr
    assert only_core(far.directory).wrong_pages(announced(run.stdout)[1]) > 4096

    words = re.search(r": far (core .*)", run.stderr)[1].split()
    assert "is whole" in far.plain([program("far"), *words], cwd="/").stdout
    assert_whole(far, run)
    assert kept(far, fard) == []
    wait_until(lambda: node_status(far, fard, node)["used_bytes"] == 0, "the pages are freed")


def test_a_core_is_completed_whatever_was_on_its_way_when_the_shim_could_not_run(far):
    fard = far.fard()
    for _ in range(3):
        run = preloaded(far, fard, "churn block fault")
        core = only_core(far.directory)
        assert core.wrong_pages(announced(run.stdout)[1]) > 4096
        (name,) = kept(far, fard)
        assert f"far core {name}" in fard.log()
        command(far, fard, "core", name)
        assert_whole(far, run).path.unlink()


@pytest.mark.parametrize("sparse", ["never", "always"])
def test_a_copy_of_a_core_can_be_completed(far, sparse):
    fard = far.fard()
    run = preloaded(far, fard, "block fault")
    copy = Core(far.directory / "copy")
    subprocess.run(["cp", f"--sparse={sparse}", only_core(far.directory).path, copy.path])
    command(far, fard, "core", *kept(far, fard), copy.path)
    assert copy.wrong_pages(announced(run.stdout)[1]) == 0


@pytest.mark.parametrize("steps", ["block fault", "overflow-in-thread"])
def test_far_run_completes_a_core_before_its_private_daemon_ends(far, steps):
    run = far.run(crash(steps), "8M", check=False)
    assert run.returncode == -signal.SIGSEGV and run.stats["written_bytes"] > 16 * MIB
    assert_whole(far, run)


def test_a_private_daemon_stays_until_a_core_that_has_moved_is_completed(far):
    run = far.run(["sh", "-c", '"$@"; mv core* moved', "-", *crash("block fault")], "8M")
    words = re.search(r": far (core \w+ FILE .*)", run.stderr)[1].replace("FILE", "moved").split()
    far.plain([program("far"), *words])
    assert Core(far.directory / "moved").wrong_pages(announced(run.stdout)[1]) == 0
    wait_until(lambda: not Path(words[-1]).exists(), "the daemon has gone")


def test_a_wrong_or_cut_file_is_refused_and_left_alone(far):
    fard = far.fard()
    preloaded(far, fard, "fault")
    other = only_core(far.directory).path.rename(far.directory / "other")
    run = preloaded(far, fard, "block fault")
    (name,) = kept(far, fard)
    cut, text = far.directory / "cut", far.directory / "text"
    cut.write_bytes(only_core(far.directory).path.read_bytes()[:-4096])
    text.write_text("not a core\n")
    for path, words in (other, "not the core file of crash"), (cut, "cut short"), (text, "ELF"):
        before = path.read_bytes()
        assert words in refusal(far, fard, "core", name, path)
        assert path.read_bytes() == before
    assert "not a regular file" in refusal(far, fard, "core", name, "/dev/null")
    assert "keeps no pages" in refusal(far, fard, "core", "00000000")
    command(far, fard, "core", name)
    assert_whole(far, run)


def test_pages_are_kept_only_for_a_time(far):
    node = far.node()
    fard = far.fard([node], ["--keep-cores", "1"])
    preloaded(far, fard, "block fault")
    wait_until(lambda: "their time is up" in fard.log(), "the time is up")
    assert (kept(far, fard), node_status(far, fard, node)["used_bytes"]) == ([], 0)


def test_kept_pages_give_way_to_a_running_job(far):
    fard = far.fard([far.node("64M")])
    preloaded(far, fard, "block fault")
    assert kept(far, fard)
    process = far.start(crash("pause", 60), far.shim(fard, "8M"))
    pid, _ = await_heap(process)
    wait_until(lambda: status_bytes(pid, "RssAnon") < 20 * MIB, "its pages have left")
    assert kept(far, fard) == []


def test_only_its_owner_may_complete_a_core(far, public):
    host = Host(far, public)
    shutil.copy(program("crash"), public / "bin")
    folder = public / "cores"
    folder.mkdir()
    os.chown(folder, ALICE, ALICE)
    script = f"cd {folder}; {public}/bin/crash {HEAP_MIB} block fault; mv core* moved"
    run = host.command(ALICE, "run", "--local=8M", "--", "sh", "-c", script)
    (name,) = kept(far, host.fard)
    (folder / "moved").chmod(0o666)

    assert name not in host.command(BOB, "core").stdout
    assert "keeps no pages" in host.command(BOB, "core", name, folder / "moved", check=False).stderr
    host.command(ALICE, "core", name, folder / "moved")
    assert Core(folder / "moved").wrong_pages(announced(run.stdout)[1]) == 0


@pytest.mark.parametrize("owner", [NOBODY, BOB])
def test_for_another_user_root_completes_only_a_file_of_that_users(far, public, owner):
    host = Host(far, public)
    shutil.copy(program("crash"), public / "bin")
    folder = public / f"cores-of-{owner}"
    folder.mkdir()
    os.chown(folder, NOBODY, NOBODY)
    script = f"{public}/bin/crash {HEAP_MIB} block fault; read -r _"
    words = ["run", "--local=8M", f"--user={NOBODY}", "--socket", host.fard.address, "sh", "-c"]
    env = {"LD_LIBRARY_PATH": public / "lib"}
    process = far.start([public / "bin/far", *words, script], env=env, cwd=folder)
    wait_until(lambda: kept(far, host.fard), "it has dumped core")
    (file,) = folder.iterdir()
    os.chown(file, owner, owner)
    run = far.finish(process, "\n")
    assert ("is unchanged" in run.stderr) == (owner == BOB), run.stderr
    assert (Core(file).wrong_pages(announced(run.stdout)[1]) == 0) == (owner == NOBODY)


def debug(far, pid, *commands):
    words = [word for each in commands for word in ("-ex", each)]
    return far.plain(["gdb", "-nx", "-batch", "-p", pid, *words])


def stop_between_evictions(pid):
    """The pages that a stopped evictor holds stay out of reach."""
    pselect6 = "270"

    def try_once():
        stop(pid)
        for thread in Path(f"/proc/{pid}/task").iterdir():
            is_evictor = (thread / "comm").read_text() == "far-evictor\n"
            if is_evictor and (thread / "syscall").read_text().split()[0] == pselect6:
                return True
        os.kill(pid, signal.SIGCONT)
        return False

    wait_until(try_once, "its evictor is idle")


def test_far_recall_gives_a_debugger_the_heap_of_a_stopped_process(far):
    fard = far.fard()
    process = far.start(crash("fork pause"), far.shim(fard, "8M", FAR_JOB="job"))
    parent, address = await_heap(process)
    wait_until(lambda: only_job(far, fard)["processes"] == 2, "it has forked")
    child = int(Path(f"/proc/{parent}/task/{parent}/children").read_text())
    stop_between_evictions(child)

    dump = f"dump binary memory heap {address} {address + HEAP_MIB * MIB}"
    recall = f"shell {program('far')} recall job --socket {fard.address}"
    run = debug(far, parent, dump, recall, dump)
    assert run.stderr.count("Cannot access memory") == 1 and "is home" in run.stdout
    assert wrong_pages((far.directory / "heap").read_bytes()) == 0
    with open(f"/proc/{child}/mem", "rb") as memory:
        memory.seek(address)
        assert wrong_pages(memory.read(HEAP_MIB * MIB)) == 0


def test_a_debuggers_core_is_completed_where_the_heap_does_not_fit(far):
    fard, _ = fard_with_memory(far, 140 * MIB)
    process = far.start(crash("churn pause"), far.shim(fard, "8M", FAR_JOB="job"))
    pid, address = await_heap(process)
    assert "must stay stopped" in refusal(far, fard, "core", f"pid:{pid}", "snapshot")
    assert "far core pid:" in refusal(far, fard, "recall", "job")

    # It stops as the evictor's calls return. After one of any two, pages are out of their place.
    steps = ["catch syscall ioctl", "condition 1 $rax == 0"]
    for name in "one", "two":
        complete = f"shell {program('far')} core pid:{pid} {name} --socket {fard.address}"
        steps += ["continue", f"gcore {name}", complete]
    run = debug(far, pid, *steps)
    assert run.stdout.count("is whole") == 2, run.stderr
    for name in "one", "two":
        assert Core(far.directory / name).wrong_pages(address) == 0
    assert status_bytes(pid, "VmHWM") < 30 * MIB
    assert status(far, fard)["jobs"][0]["state"] == "paging"
