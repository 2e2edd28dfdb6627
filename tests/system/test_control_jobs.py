"""far set, far recall, far drain, far run --reserve, and --stats across a restart."""

import json

import pytest
from control import command, node_status, only_job, refusal, start_job, status
from harness import MIB, await_pause, paging, program, wait_until

SECTIONS = """
[[section]]
name = "big"
match = { min_size = "64M" }
size = "50%"
line = "64K"
ways = 4

[[section]]
name = "fixed"
size = "8M"
"""


def test_a_lower_budget_sends_pages_away_and_a_higher_one_lets_them_back(far):
    fard = far.fard()
    job = start_job(far, fard, "job", "new:96M fill pause scan pause", local="256M")
    assert job.resident() > 90 * MIB

    assert "16 MiB" in command(far, fard, "set", "job", "--local", "16m").stdout
    wait_until(lambda: job.resident() < 24 * MIB, "the job has shrunk")

    command(far, fard, "set", "--local=0.25G", "job")
    job.go_to_next_pause()
    assert job.resident() > 90 * MIB
    job.finish()


def test_sections_follow_a_new_budget_or_refuse_it(far):
    fard = far.fard()
    steps = "new:96M fill pause scan pause scan"
    job = start_job(far, fard, "job", steps, local="32M", config=SECTIONS)
    assert job.resident() < 32 * MIB

    assert '"fixed"' in refusal(far, fard, "set", "job", "--local", "12M")
    assert "too small" in refusal(far, fard, "set", "job", "--local", "0")
    assert only_job(far, fard)["local_budget_bytes"] == 32 * MIB

    command(far, fard, "set", "job", "--local", "256M")
    sizes = {each["name"]: each["size_bytes"] for each in only_job(far, fard)["sections"]}
    assert sizes == {"default": 0, "big": 128 * MIB, "fixed": 8 * MIB}
    job.go_to_next_pause()
    assert job.resident() > 90 * MIB, "the section has no more sets than before"

    command(far, fard, "set", "job", "--local", "1000000T")
    command(far, fard, "set", "job", "--local", "24M")
    wait_until(lambda: job.resident() < 24 * MIB, "the job has shrunk")
    job.finish()


def test_an_unnamed_job_keeps_its_id_and_new_budget_over_a_restart(far):
    nodes = [far.node()]
    fard = far.fard(nodes, name="host")
    process = far.start(paging("new:96M fill pause scan"), env=far.shim(fard, "16M"))
    await_pause(process)
    before = only_job(far, fard)
    command(far, fard, "set", before["id"].upper(), "--local", "40M")

    fard.kill()
    fard = far.fard(nodes, name="host")
    after = only_job(far, fard)
    assert (after["id"], after["name"]) == (before["id"], "")
    assert after["local_budget_bytes"] == 40 * MIB
    far.finish(process, input="\n")


@pytest.mark.parametrize("config", [None, SECTIONS], ids=["plain", "sections"])
def test_a_recalled_job_outlives_its_only_node(far, config):
    node = far.node()
    fard = far.fard([node])
    job = start_job(far, fard, "job", "new:96M fill pause scan fill scan", "32M", config=config)
    assert only_job(far, fard)["remote_bytes"] > 48 * MIB

    run = command(far, fard, "recall", "job")
    assert "is home" in run.stdout
    assert "left" in run.stderr
    assert job.resident() > 90 * MIB
    assert node_status(far, fard, node)["used_bytes"] == 0
    node.kill()
    job.finish()


def test_a_recall_lasts_over_a_restart_and_until_far_set(far):
    nodes = [far.node()]
    fard = far.fard(nodes, name="host")
    job = start_job(far, fard, "job", "new:96M fill pause fill pause scan")
    command(far, fard, "recall", "job")
    fard.kill()
    fard = far.fard(nodes, name="host")
    job.go_to_next_pause()
    wait_until(lambda: only_job(far, fard)["local_bytes"] > 90 * MIB, "fard has found the pages")
    assert only_job(far, fard)["state"] == "home"
    assert job.resident() > 90 * MIB

    command(far, fard, "set", "job", "--local", "16M")
    wait_until(lambda: job.resident() < 24 * MIB, "the job has shrunk")
    assert only_job(far, fard)["state"] == "paging"
    job.finish()


def test_a_busy_job_keeps_its_bytes_through_recalls_and_new_budgets(far):
    fard = far.fard()
    script = 'while [ ! -e done ]; do "$0" new:48M fill fill:2 scan random:500 || exit; done'
    words = far.command_line(
        ["sh", "-c", script, program("paging")], "8M", None, ["--name=j"], fard
    )
    process = far.start(words)
    wait_until(lambda: status(far, fard)["jobs"], "the job is open")
    for _ in range(5):
        wait_until(lambda: only_job(far, fard)["remote_bytes"] > 8 * MIB, "pages have left")
        command(far, fard, "recall", "j")
        command(far, fard, "set", "j", "--local", "8M")
    (far.directory / "done").touch()
    far.finish(process)


def test_a_drained_node_can_be_killed_under_the_jobs_of_every_worker(far):
    leaving, staying = far.node(), far.node()
    fard = far.fard([leaving, staying], flags=["--workers=2", "--replicas=1"])
    jobs = [start_job(far, fard, name) for name in ("one", "two")]
    assert node_status(far, fard, leaving)["used_bytes"] > 32 * MIB

    assert "holds no pages" in command(far, fard, "drain", leaving.address).stdout
    drained = node_status(far, fard, leaving)
    assert (drained["state"], drained["leased_bytes"]) == ("drained", 0)
    leaving.kill()
    for job in jobs:
        job.finish()


@pytest.mark.parametrize("workers", [1, 2])
def test_a_drain_without_room_is_refused_and_starts_nothing(far, workers):
    # The small node has room for the rest of either job, but not of both.
    leaving, small = far.node(), far.node("256M")
    fard = far.fard([leaving, small], flags=["--workers", workers, "--replicas=1"])
    jobs = [start_job(far, fard, name, "new:144M fill pause scan", "8M") for name in "ab"]
    assert "lack room" in refusal(far, fard, "drain", leaving.address)
    assert node_status(far, fard, leaving)["state"] == "up"
    for job in jobs:
        job.finish()


def test_a_wrong_job_or_node_is_named_in_the_refusal(far):
    fard = far.fard()
    assert 'no job "absent"' in refusal(far, fard, "recall", "absent")
    assert "255 bytes" in refusal(far, fard, "set", "x" * 5000, "--local", "1G")
    assert "no node 127.0.0.1:1" in refusal(far, fard, "drain", "127.0.0.1:1")
    for words in (["set", "job"], ["set", "--local=1G"], ["drain"], ["recall", "a", "b"]):
        assert command(far, fard, *words, check=False).returncode == 2


def test_a_reserve_is_leased_first_kept_over_a_restart_and_given_back(far):
    node = far.node("256M")
    fard = far.fard([node], name="host")
    job = start_job(far, fard, "job", "pause", flags=["--reserve", "192M"])
    assert node_status(far, fard, node)["leased_bytes"] == 192 * MIB

    other_host = far.fard([node])
    run = far.run(["echo", "ran"], flags=["--reserve", "128M"], fard=other_host, check=False)
    assert (run.returncode, run.stdout) == (125, "")
    assert "cannot reserve 128 MiB: the pool is about 64 MiB short" in run.stderr

    fard.kill()
    fard = far.fard([node], name="host")
    assert only_job(far, fard)["reserved_bytes"] == 192 * MIB
    fard.process.terminate()
    fard.process.wait()
    fard = far.fard([node], name="host")
    wait_until(lambda: node_status(far, fard, node)["leased_bytes"] == 192 * MIB, "it is leased")
    job.finish()
    wait_until(lambda: node_status(far, other_host, node)["free_bytes"] == 256 * MIB, "it is back")


def test_reserves_on_one_host_add_up(far):
    fard = far.fard([far.node("256M")])
    job = start_job(far, fard, "job", "pause", flags=["--reserve", "160M"])
    for size in ("160M", "1000T"):
        run = far.run(["true"], flags=["--reserve", size], fard=fard, check=False)
        assert run.returncode == 125
        assert "cannot reserve" in run.stderr
    far.run(paging("new:64M fill scan"), "8M", flags=["--reserve", "96M"], fard=fard).assert_paged()
    job.finish()


def test_stats_cover_the_whole_run_when_fard_restarts_under_it(far):
    nodes = [far.node()]
    fard = far.fard(nodes, name="host")
    stats = far.directory / "stats.json"
    job = start_job(far, fard, "job", flags=["--stats", stats])
    written = only_job(far, fard)["written_bytes"]
    assert written > 64 * MIB
    fard.process.terminate()
    fard.process.wait()

    fard = far.fard(nodes, name="host")
    assert "fard restarted" in job.finish().stderr
    figures = json.loads(stats.read_text())
    assert figures["processes"] == 1
    assert figures["written_bytes"] >= written
    assert figures["fetched_bytes"] > 64 * MIB
    wait_until(lambda: not status(far, fard)["jobs"], "the job has closed")


def test_a_job_between_processes_outlasts_a_killed_fard(far):
    nodes = [far.node()]
    fard = far.fard(nodes, name="host")
    stats = far.directory / "stats.json"
    script = ["sh", "-c", '"$0" pause && "$0" new:96M fill scan', program("paging")]
    process = far.start(far.command_line(script, "16M", None, ["--stats", stats], fard))
    await_pause(process)
    command(far, fard, "set", only_job(far, fard)["id"], "--local", "24M")
    fard.kill()

    far.fard(nodes, name="host")
    far.finish(process, input="\n")
    figures = json.loads(stats.read_text())
    assert figures["local_budget_bytes"] == 24 * MIB
    assert figures["written_bytes"] > 48 * MIB
