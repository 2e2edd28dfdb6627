"""What users see of runahead: its switches, its figures and far doctor's word on it."""

import shutil

import pytest
from harness import LIBFAR, paging, program

FIELDS = {"runahead_pages", "runahead_runs", "runahead_seconds"}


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


def test_with_runahead_off_the_job_and_its_sections_count_none(far):
    stats = far.run(paging("new:64M fill scan"), "8M", flags=["--runahead=off"]).stats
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
