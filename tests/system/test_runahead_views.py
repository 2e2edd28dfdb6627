"""What users see of runahead: its switches, its figures and far doctor's word on it."""

import json
import os
import shutil
import signal

import control
import pytest
from cluster import Node, children_of
from gather import Host
from harness import LIBFAR, PATIENCE, program, wait_until

FIELDS = {"runahead_pages", "runahead_runs", "runahead_seconds"}
SECTION = """[[section]]
name = "table"
match = { min_size = "8M" }
size = "6M"
prefetch = "none"
"""


@pytest.fixture
def host(far, relayed):
    return Host(far, relayed)


@pytest.mark.parametrize(
    ("flags", "inherited", "seen"),
    [(["--runahead=OFF"], "auto", "off"), (["--runahead=auto"], "off", "auto"), ([], "Off", "off")],
)
def test_the_flag_overrides_the_variable(far, flags, inherited, seen):
    run = far.run(["printenv", "FAR_RUNAHEAD"], flags=flags, env={"FAR_RUNAHEAD": inherited})
    assert run.stdout == seen + "\n"


def test_a_wrong_variable_is_named_with_or_without_far_run(far):
    wrong = {"FAR_RUNAHEAD": "on"}
    run = far.run(["true"], env=wrong, check=False)
    assert run.returncode == 2
    assert 'FAR_RUNAHEAD: "on" is not one of auto, off' in run.stderr
    run = far.plain(["true"], env=wrong | {"LD_PRELOAD": LIBFAR, "FAR_REQUIRE": "1"}, check=False)
    assert run.returncode == 125
    assert "FAR_RUNAHEAD=on is neither auto nor off" in run.stderr


@pytest.mark.parametrize(
    "switch",
    [
        {"env": {"FAR_RUNAHEAD": "off"}},
        {"config": SECTION},
    ],
    ids=["variable", "section"],
)
def test_a_job_can_turn_it_off(host, switch):
    job = host.start(**switch)
    job.miss_one_by_one()
    assert not host.interpreters()
    job.finish()


def test_stats_metrics_status_and_top_count_its_work(far, host):
    job = host.start(["--name=table", "--stats=stats.json"])
    job.gain()
    assert all(host.count(field) > 0 for field in FIELDS)
    assert all(control.only_job(far, host.fard)[field] > 0 for field in FIELDS)

    def top_shows_its_work():
        top = far.start([program("far"), "top", "--count=1", "--interval-ms=200", *socket])
        while top.poll() is None:
            job.take("read")
        lines = far.finish(top).stdout.splitlines()
        heading = next(line for line in lines if "AHEAD%" in line)
        row = next(line for line in lines if line.startswith("table"))
        ends = [heading.index(name) + len(name) for name in ("AHEAD/s", "AHEAD%")]
        return all(float(row[:end].split()[-1].rstrip("%")) > 0 for end in ends)

    socket = ["--socket", host.fard.address]
    wait_until(top_shows_its_work, "far top shows pages and time", PATIENCE)
    job.finish()
    stats = json.loads((far.directory / "stats.json").read_text())
    assert all(figures[field] > 0 for field in FIELDS for figures in (stats, stats["sections"][0]))


def test_with_runahead_off_the_job_and_its_sections_count_none(far, host):
    job = host.start(["--runahead=off", "--stats=stats.json"])
    job.miss_one_by_one()
    job.finish()
    stats = json.loads((far.directory / "stats.json").read_text())
    for figures in stats, *stats["sections"]:
        assert {figures[field] for field in FIELDS} == {0}


def runahead_line(run):
    (line,) = (line for line in run.stdout.splitlines() if line[6:].startswith("runahead "))
    return line


def test_doctor_notes_that_runahead_is_turned_off(far):
    doctor = [program("far"), "doctor", "--socket", far.fard(flags=["--runahead=off"]).address]
    assert runahead_line(far.plain(doctor)).startswith("note")
    line = runahead_line(far.plain(doctor, env={"FAR_RUNAHEAD": "Off"}))
    assert (line[:4], "FAR_RUNAHEAD=Off turns it off" in line) == ("note", True)


@pytest.mark.parametrize(
    ("script", "verdict", "explanation"),
    [
        ('[ "$1" = --check ]', "ok", "fard can fetch"),
        ("echo no perf events; exit 1", "note", "without it: no perf events"),
        ("kill $$", "note", "ended by a signal"),
        (None, "note", "far-runahead is missing"),
    ],
)
def test_without_a_daemon_doctor_asks_far_runahead(far, script, verdict, explanation):
    folder = far.directory / "bin"
    folder.mkdir()
    (far.directory / "lib").symlink_to(LIBFAR.parent)
    for name in "far", "far-control":
        shutil.copy(program(name), folder)
    if script:
        (folder / "far-runahead").write_text(f"#!/bin/sh\n{script}\n")
        (folder / "far-runahead").chmod(0o755)
    line = runahead_line(far.plain([folder / "far", "doctor", "--memnode", far.node().address]))
    assert (line.split()[0], explanation in line) == (verdict, True), line


@pytest.mark.parametrize(
    ("obstacle", "reason"),
    [
        ("flag", "--runahead off"),
        ("seccomp", "leave to call perf_event_open"),
        ("missing", "/far-runahead: No such file"),
        ("namespace", "needs hostPID"),
    ],
)
def test_where_it_cannot_work_all_goes_on_and_doctor_says_why(far, relayed, obstacle, reason):
    alone = far.directory / "fard"
    if obstacle == "missing":
        shutil.copy(program("fard"), alone)
    options = {
        "flag": {"flags": ["--runahead=off"]},
        "seccomp": {"wrapper": [program("without_perf")]},
        "missing": {"wrapper": ["sh", "-c", 'shift; exec "$0" "$@"', alone]},
        "namespace": {"wrapper": ["unshare", "--pid", "--fork", "--mount-proc"]},
    }
    host = Host(far, relayed, **options[obstacle])
    job = host.start()
    job.miss_one_by_one()
    verdict, explanation = host.doctor()
    assert (verdict, reason in explanation) == ("note", True), explanation
    job.finish()


def test_doctor_says_when_a_user_has_all_the_interpreters_that_one_may(far):
    # Through a relay, each of so many processes would miss too seldom to want an interpreter.
    host = Host(far, Node(far))
    job = host.start()
    pid = job.take("pid")
    assert host.doctor()[0] == "ok"
    job.take("crowd")
    wait_until(lambda: "all the interpreters" in host.fard.log(), "a process is refused", PATIENCE)
    wait_until(lambda: "all the interpreters" in host.doctor()[1], "doctor says why", PATIENCE)
    for child in children_of(pid):
        os.kill(child, signal.SIGKILL)
    job.finish()
