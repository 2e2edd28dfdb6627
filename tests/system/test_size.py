"""far size. Its accuracy is in tests/sizing and in the benchmark; nothing here asserts a timing."""

import json
import signal
import sys

import pytest
from control import command, only_job, refusal, start_job
from harness import MIB, await_pause, paging, program, read_line, wait_until

# A quarter of the heap is read at random for about a second, and the rest never again.
HOT_QUARTER = "new:96M fill new:32M fill random:1M"


def size(far, *words):
    return [program("far"), "size", "--json", far.directory / "size.json", *words]


def forecast(far):
    return json.loads((far.directory / "size.json").read_text())


def at(figures, percent):
    return figures["curve"][percent // 5 - 1]


def test_a_command_is_told_a_budget_that_holds_its_hot_set(far):
    run = far.plain(size(far, "--round-trip=100", "--slowdown=200", "--", *paging(HOT_QUARTER)))
    figures = forecast(far)
    assert 128 * MIB <= figures["heap_bytes"] < 136 * MIB
    assert figures["peak_bytes"] == figures["heap_bytes"] + figures["fixed_bytes"]
    assert at(figures, 10)["misses"] > 20 * at(figures, 50)["misses"]
    for key in ("misses", "slowdown"):
        values = [point[key] for point in figures["curve"]]
        assert values == sorted(values, reverse=True)
    assert (at(figures, 100)["misses"], at(figures, 100)["slowdown"]) == (0, 1)
    fitting = [point["local_bytes"] for point in figures["curve"] if point["slowdown"] <= 3]
    assert 28 * MIB < figures["recommended_bytes"] == fitting[0] < 64 * MIB

    assert run.stdout == ""
    for words in ("SLOWDOWN", "\nMisses\n", "\nSlowdown\n", "##", "within 200% is --local"):
        assert words in run.stderr
    real = far.run(paging(HOT_QUARTER), local=figures["recommended_bytes"] + 8 * MIB)
    assert real.stats["written_bytes"] > 48 * MIB
    assert real.stats["remote_faults"] < at(figures, 10)["misses"] / 4


def test_a_command_keeps_its_streams_its_status_and_its_memory(far):
    fard = far.fard()
    script = f"{' '.join(paging('new:64M fill pause scan'))} && cat && exit 7"
    process = far.start(size(far, "--socket", fard.address, "--", "sh", "-c", script))
    await_pause(process)
    wait_until(lambda: only_job(far, fard)["remote_bytes"] > 0, "samples have left")
    job = only_job(far, fard)
    assert job["local_bytes"] > 60 * MIB and job["remote_bytes"] <= 4 * MIB
    process.stdin.write("\n")
    process.stdin.flush()
    wait_until(lambda: only_job(far, fard)["processes"] == 0, "the program has ended")
    run = far.finish(process, "text\n", check=False)
    assert (run.returncode, run.stdout) == (7, "text\n")
    figures = forecast(far)
    assert figures["miss_seconds"] > figures["streamed_page_seconds"] > 0
    assert at(figures, 25)["fetched_bytes"] > 24 * MIB


def test_a_longer_round_trip_costs_more_and_json_can_go_to_standard_output(far):
    words = [program("far"), "size", "--json=/dev/stdout"]
    near, distant = (
        json.loads(far.plain([*words, f"--round-trip={us}", "--", *paging(HOT_QUARTER)]).stdout)
        for us in (0, 10_000)
    )
    assert distant["miss_seconds"] - near["miss_seconds"] == pytest.approx(0.01)
    assert at(distant, 10)["slowdown"] > 10 * at(near, 10)["slowdown"]


def test_memory_that_cannot_leave_is_counted(far):
    script = """if True:
        import mmap, time
        heap, shared = b"x" * (40 << 20), mmap.mmap(-1, 80 << 20)
        shared.write(heap), shared.write(heap)
        time.sleep(1)
    """
    run = far.plain(size(far, "--round-trip=0", "--", sys.executable, "-c", script))
    figures = forecast(far)
    assert 40 * MIB <= figures["heap_bytes"] < 64 * MIB
    assert 80 * MIB <= figures["fixed_bytes"] < 112 * MIB
    assert "that cannot leave" in run.stderr


def test_a_command_that_is_ended_by_a_signal_is_still_sized(far):
    process = far.start(size(far, "--round-trip=0", "--", *paging("new:32M fill pause")))
    await_pause(process)
    process.send_signal(signal.SIGTERM)
    process.wait()
    assert far.finish(process, check=False).returncode == -signal.SIGTERM
    assert forecast(far)["heap_bytes"] >= 30 * MIB


def test_encrypt_refuses_a_daemon_that_does_not(far):
    fard = far.fard(flags=["--no-encrypt"])
    words = ["--socket", fard.address, "--round-trip=0", "--encrypt", "--", "touch", "ran"]
    run = far.plain(size(far, *words), check=False)
    assert run.returncode == 125 and "does not encrypt" in run.stderr
    assert not (far.directory / "ran").exists()


def test_a_command_with_no_far_heap_is_told_so(far):
    run = far.plain(size(far, "--round-trip=0", "--", "true"))
    assert "no heap that far can move" in run.stderr
    assert forecast(far)["heap_bytes"] == 0


@pytest.mark.parametrize("local", [256, 48])
def test_a_running_job_is_sized_whether_it_fits_or_not(far, local):
    fard = far.fard()
    job = start_job(far, fard, "job", "new:96M fill new:32M fill pause random:1G", local * MIB)
    print(file=job.process.stdin, flush=True)
    words = ["job", "--socket", fard.address, "--round-trip=100", "--slowdown=200"]
    run = far.plain(size(far, *words, "--seconds=2"))
    figures = forecast(far)
    assert "SLOWDOWN" in run.stdout
    assert 128 * MIB <= figures["heap_bytes"] < 136 * MIB
    assert 28 * MIB < figures["recommended_bytes"] < 64 * MIB
    assert only_job(far, fard)["local_budget_bytes"] == local * MIB
    assert job.process.poll() is None


def test_one_job_has_one_watcher_whom_ctrl_c_ends_and_a_restart_fails(far):
    nodes = [far.node()]
    fard = far.fard(nodes, name="host")
    job = start_job(far, fard, "job", "new:32M fill pause scan", "64M")

    def watch():
        process = far.start(size(far, "job", "--socket", fard.address, "--round-trip=0"))
        assert "watching job" in read_line(process.stderr)
        return process

    first = watch()
    assert "being sized already" in refusal(far, fard, "size", "job")
    wait_until(lambda: only_job(far, fard)["remote_bytes"] > 0, "samples have left")
    first.send_signal(signal.SIGINT)
    assert "least budget" in far.finish(first).stdout

    second = watch()
    fard.kill()
    fard = far.fard(nodes, name="host")
    assert far.finish(second, check=False).returncode == 1
    command(far, fard, "recall", "job")
    assert "recalled" in refusal(far, fard, "size", "job")
    assert 'no job "other"' in refusal(far, fard, "size", "other")
    job.finish()


@pytest.mark.parametrize(
    ("words", "status", "complaint"),
    [
        ([], 2, "name a job, or put a command after --"),
        (["job", "--", "true"], 2, "name a job, or put a command after --"),
        (["--seconds=1", "--", "true"], 2, "--seconds is for a job"),
        (["--slowdown=ten", "--", "true"], 2, '"ten" is not a percentage'),
        (["--round-trip=-1", "--", "true"], 2, "--round-trip"),
        (["--json=/absent/file", "--", "touch", "ran"], 2, "/absent/file"),
        (["--", "no-such-program"], 127, "command not found"),
    ],
)
def test_a_mistake_is_named_before_anything_runs(far, words, status, complaint):
    run = far.plain([program("far"), "size", *words], check=False)
    assert run.returncode == status and complaint in run.stderr
    assert not (far.directory / "ran").exists()
