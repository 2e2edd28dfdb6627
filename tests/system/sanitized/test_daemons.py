"""fard, the node and the TCP transport under ASan and UBSan. scripts/test-sanitized runs this."""

import re
import shutil
import signal
from pathlib import Path

import control
import harness
import pytest
from harness import BUILD, MIB, PATIENCE, ROOT, wait_until
from scrape import METRICS, Scrape

SANITIZED = BUILD / "sanitize-address" / "bin"
STEPS = "new:48M fill pause scan random:2000 children:2 reap raw-children:1 reap fill pause scan"


@pytest.fixture(autouse=True)
def sanitized_daemons(monkeypatch, tmp_path):
    """The program and its shim stay plain, since the shim and ASan both replace malloc.

    So does the far-runahead beside fard, whose sandbox would kill ASan's runtime.
    """
    plain = harness.program
    (tmp_path / "far-runahead").symlink_to(plain("far-runahead"))
    daemons = {name: shutil.copy(SANITIZED / name, tmp_path) for name in ("fard", "far-memnode")}

    def program(name):
        return daemons.get(name) or plain(name)

    monkeypatch.setattr(harness, "program", program)
    monkeypatch.setenv("LSAN_OPTIONS", "log_threads=1")


def stop_cleanly(daemon):
    daemon.process.send_signal(signal.SIGTERM)
    assert daemon.process.wait(PATIENCE) == 0, daemon.log()
    assert "Processing thread" in daemon.log(), "there was no search for leaks"


def assert_no_report(*daemons):
    # A keeper writes to its fard's log.
    for daemon in daemons:
        assert not re.search("ERROR: .*Sanitizer|runtime error", daemon.log()), daemon.log()


@pytest.mark.parametrize("flags", [["--no-encrypt"], ["--encrypt", "--movers=2"]], ids=" ".join)
def test_paging_forks_a_restart_and_a_stop_draw_no_report(far, flags, monkeypatch):
    nodes = [far.node()]
    monkeypatch.setattr(harness, "QUIET", [])
    nodes.append(far.node())
    flags = [*flags, *METRICS, "--transport", "tcp", "--replicas", 2]
    first = far.fard(nodes, flags, "host")
    for daemon in first, *nodes:
        code = Path(f"/proc/{daemon.pid}/exe").read_bytes()
        assert code.count(b"__asan_report") > 0 and code.count(b"__ubsan_handle") > 0

    job = control.start_job(far, first, "job", STEPS, local="8M")
    assert job.resident() < 16 * MIB
    wait_until(
        lambda: all(control.node_status(far, first, n)["used_bytes"] > 32 * MIB for n in nodes),
        "the pages are on both nodes",
    )
    print(file=job.process.stdin, flush=True)
    assert [harness.read_line(job.process.stdout) for _ in range(3)] == ["child 0"] * 3
    harness.await_pause(job.process)
    assert Scrape(first).one("far_section_fetched_bytes_total") > 32 * MIB
    assert Scrape(first).one("far_section_runahead_runs_total") > 0

    stop_cleanly(first)
    second = far.fard(nodes, flags, "host")
    job.finish()
    wait_until(lambda: not control.status(far, second)["jobs"], "the job has gone")
    for daemon in second, *nodes:
        stop_cleanly(daemon)
    assert_no_report(first, second, *nodes)


def test_short_lines_under_the_random_test_draw_no_report(far):
    node = far.node()
    fard = far.fard([node], ["--encrypt", "--transport", "tcp"])
    config = (ROOT / "tests/programs/torture/short_lines.toml").read_text()
    run = far.run([harness.program("torture"), "--seconds", 4], "16M", config, fard=fard)
    assert run.stats["line_fetched_bytes"] > 0
    wait_until(lambda: not control.status(far, fard)["jobs"], "the job has gone")
    for daemon in fard, node:
        stop_cleanly(daemon)
    assert_no_report(fard, node)
