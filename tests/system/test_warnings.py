"""A job that far does not help says so, with the cause; any other says nothing."""

import json
import signal
import subprocess
from pathlib import Path

import pytest
from control import command, only_job
from harness import MIB, PATIENCE, await_pause, paging, program, read_line, stop, wait_until
from scrape import METRICS, Scrape

STRICT = ["--strict"]
CATCHES_SIGINT = """if True:
    import os, sys
    data = b"far!" * (16 << 20)
    print("paused", os.getpid(), flush=True)
    sys.stdin.readline()
    print("reading", flush=True)
    data.count(b"far!")
"""


def unseen(steps):
    return [program("unseen"), *steps.split()]


def with_large_stack(steps):
    return ["prlimit", f"--stack={128 * MIB}", *unseen(steps)]


def start(far, words, flags=(), fard=None):
    return far.start(far.command_line(words, "8M", flags=["--stats=stats", *flags], fard=fard))


def await_warning(process, text):
    while text not in (line := read_line(process.stderr)):
        assert line, f"far run ended without saying {text!r}"
    return line


def warnings(far):
    return json.loads((far.directory / "stats").read_text())["warnings"]


def go_on(process):
    print(file=process.stdin, flush=True)


@pytest.mark.parametrize("daemon", ["private", "host's"])
def test_a_wrong_port_fails_at_the_start_and_names_the_node(far, daemon):
    node = far.node()
    node.kill()
    where = {"flags": ["--memnode", node.address]}
    if daemon == "host's":
        where = {"fard": far.fard([node])}
    run = far.run(["echo", "started"], check=False, **where)
    assert (run.returncode, run.stdout) == (125, "")
    assert f"no memory node answers: {node.address}" in run.stderr.splitlines()[-1]
    assert "full" not in run.stderr


def test_a_job_starts_without_one_of_its_nodes_and_names_it(far):
    gone, node = far.node(), far.node()
    gone.kill()
    run = far.run(paging("new:64M fill scan"), "8M", fard=far.fard([gone, node]))
    run.assert_paged()
    assert f"node {gone.address} is unreachable" in run.stderr


def test_the_kernels_peak_is_reported_and_a_healthy_job_gets_no_warning(far):
    fard = far.fard()
    run = far.run(paging("new:96M fill scan peak"), "16M", flags=STRICT, fard=fard)
    run.assert_paged(64 * MIB)
    assert abs(run.stats["peak_resident_bytes"] - int(run.stdout)) < 2 * MIB
    assert (run.stats["warnings"], run.stderr) == ([], "")


def test_small_programs_mapped_files_and_children_get_no_warning(far):
    fard = far.fard()
    with (far.directory / "zeros").open("wb") as file:
        file.truncate(96 * MIB)
    spawns = """if True:
        import os, subprocess
        data = b"far!" * (24 << 20)
        for _ in range(20):
            subprocess.run(["true"])
            os.waitpid(os.fork() or os._exit(0), 0)
    """
    for words, local in [
        (["true"], "8M"),
        (["sh", "-c", 'exec "$@" <zeros', "sh", *unseen("file")], "8M"),
        # Since 3.12, Python warns of a fork in a process with threads, and the shim has one.
        (["/usr/bin/python3", "-Wignore::DeprecationWarning", "-c", spawns], "128M"),
    ]:
        run = far.run(words, local, flags=STRICT, fard=fard)
        assert (run.stats["warnings"], run.stderr) == ([], ""), words
        assert run.stats["peak_resident_bytes"] > 0


UNHELPED = {
    "env": (lambda _: ["env", "-i", *unseen("heap pause")], "never attached", "lost LD_PRELOAD"),
    "filter": (
        lambda _: [program("sandboxed"), "filter-all", "fill", "pause"],
        "never attached",
        "seccomp",
    ),
    "stack": (lambda _: with_large_stack("heap stack pause"), "over its budget", "as in stacks"),
    "shared": (lambda _: unseen("shared pause"), "over its budget", "shared mappings"),
    "locked": (lambda _: unseen("locked pause"), "over its budget", "locked"),
}


@pytest.mark.parametrize("case", UNHELPED)
def test_strict_ends_a_job_that_far_does_not_help_and_gives_the_cause(far, case):
    make, what, cause = UNHELPED[case]
    process = start(far, make(far), STRICT, far.fard())
    # Its input stays open, so it would never end by itself.
    assert process.wait(PATIENCE) == 125
    assert cause in await_warning(process, what)
    assert [cause in warning for warning in warnings(far) if what in warning] == [True]


@pytest.mark.parametrize("steps", ["stack", "heap stack"])
def test_a_job_that_ends_at_once_is_warned_too_and_keeps_its_status(far, steps):
    fard = far.fard()
    run = far.run(with_large_stack(steps), "8M", fard=fard)
    (warning,) = run.stats["warnings"]
    assert "as in stacks" in warning
    assert run.stderr == f"far: warning: {warning}\n"
    assert run.stats["peak_resident_bytes"] >= 96 * MIB
    assert (
        far.run(with_large_stack(steps), "8M", flags=STRICT, fard=fard, check=False).returncode
        == 125
    )


def test_strict_ends_every_process_of_the_job(far):
    script = 'exec 3<&0; setsid "$@" stubborn pause shared pause <&3 & wait'
    process = start(far, ["sh", "-c", script, "sh", *unseen("")], STRICT, far.fard())
    pid = await_pause(process)
    go_on(process)
    assert process.wait(PATIENCE) == 125
    assert not Path(f"/proc/{pid}").exists()


def test_status_and_the_metrics_show_the_peak_and_the_warning_also_after_a_restart(far):
    node = far.node()
    fard = far.fard([node], METRICS, name="host")
    process = start(far, unseen("heap shared pause"), ["--name=big"], fard)
    await_pause(process)
    await_warning(process, "over its budget")
    wait_until(lambda: only_job(far, fard)["peak_resident_bytes"] >= 96 * MIB, "the peak is known")
    fard.kill()
    fard = far.fard([node], METRICS, name="host")
    job = only_job(far, fard)
    assert job["peak_resident_bytes"] >= 96 * MIB
    table = command(far, fard, "status").stdout
    assert "PEAK-RSS" in table
    assert job["warnings"][0] in table
    scrape = Scrape(fard)
    assert scrape.one("far_job_peak_resident_bytes", name="big") >= 96 * MIB
    assert scrape.one("far_job_warning", cause="over_budget") == 1
    assert sum(scrape.all("far_job_warning")) == 1
    far.finish(process, "\n")


def test_strict_ends_a_job_whose_nodes_are_full(far):
    node = far.node("16M")
    process = start(far, paging("new:64M fill pause"), STRICT, far.fard([node]))
    assert process.wait(PATIENCE) == 125
    assert node.address in await_warning(process, "no node had room")


def test_a_node_that_goes_away_is_called_unreachable_and_not_full(far):
    node = far.node()
    fard = far.fard([node], ["--outage-limit=1"])
    process = start(far, paging("pause new:64M fill"), fard=fard)
    await_pause(process)
    node.kill()
    run = far.finish(process, "\n")
    assert any(f"no memory node answers: {node.address}" in text for text in warnings(far))
    assert "full" not in run.stderr + fard.log()
    assert "capacity" not in run.stderr + fard.log()


def test_a_job_that_waits_is_warned_of_why_and_ctrl_c_ends_it(far):
    node = far.node()
    process = start(far, ["/usr/bin/python3", "-c", CATCHES_SIGINT], STRICT, far.fard([node]))
    pid = await_pause(process)
    node.kill()
    go_on(process)
    assert node.address in await_warning(process, "waiting for memory")
    process.send_signal(signal.SIGINT)
    assert process.wait(PATIENCE) == -signal.SIGINT
    assert "cannot act on SIGINT" in process.stderr.read()
    assert not Path(f"/proc/{pid}").exists()


def test_a_job_that_thrashes_is_warned_of_its_budget(far, relayed):
    fard = far.fard([relayed])
    process = start(far, paging("new:32M fill random:1G"), fard=fard)
    assert "budget of 8 MiB" in await_warning(process, "waiting for memory")


def test_ctrl_c_works_while_far_run_waits_for_a_stopped_fard(far):
    fard = far.fard()
    frozen = start(far, ["/usr/bin/python3", "-c", CATCHES_SIGINT], fard=fard)
    await_pause(frozen)
    ending = start(far, paging("pause"), fard=fard)
    pid = await_pause(ending)
    stop(fard.pid)
    starting = start(far, ["true"], fard=fard)
    for process in frozen, ending:
        go_on(process)
    wait_until(lambda: not Path(f"/proc/{pid}").exists(), "the command has ended")

    def gives_way(process):
        process.send_signal(signal.SIGINT)
        try:
            return process.wait(3) == -signal.SIGINT
        except subprocess.TimeoutExpired:
            return False

    for process in starting, ending, frozen:
        wait_until(lambda process=process: gives_way(process), "far run has ended")
        assert "20 s" not in process.stderr.read()
