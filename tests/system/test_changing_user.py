"""A process stays in its job when it changes its user, and a stranger stays out."""

import json
import os
import shutil
import struct
from pathlib import Path

import pytest
from control import only_job, status
from harness import MIB, await_pause, read_line, status_bytes, wait_until
from users import ALICE, ASK_STATS, REFUSAL, WELCOME, Host, message

NOBODY = 65534
STEPS = ["new:64M", "fill", "pause", "scan"]
DROPS_ROOT = """if True:
    import os, sys
    os.setgroups([])
    os.setgid(65534)
    os.setuid(65534)
    os.closerange(3, 4096)
    data = b"far!" * (16 << 20)
    print("paused", os.getpid(), flush=True)
    sys.stdin.readline()
    assert data.count(b"far!") == 16 << 20
"""


@pytest.fixture(params=["setuid", "runuser", "setpriv"])
def dropper(request, public):
    """A command that becomes nobody, and only then fills 64 MiB."""
    pager = ["env", f"LD_LIBRARY_PATH={public}/lib", public / "bin/paging", *STEPS]
    return {
        "setuid": ["/usr/bin/python3", "-c", DROPS_ROOT],
        "runuser": ["/usr/sbin/runuser", "-u", "nobody", "--", *pager],
        "setpriv": ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", "--clear-groups", *pager],
    }[request.param]


def far_run(far, public, command, flags=(), fard=None):
    words = far.command_line(command, "8M", "", ["--stats=stats", *flags], fard)
    return far.start([public / "bin/far", *words[1:]], env={"LD_LIBRARY_PATH": public / "lib"})


def await_paging_as_nobody(process):
    pid = await_pause(process)
    assert f"Uid:\t{NOBODY}\t{NOBODY}\t{NOBODY}" in Path(f"/proc/{pid}/status").read_text()
    assert status_bytes(pid, "RssAnon") < 32 * MIB
    return pid


@pytest.mark.parametrize("daemon", ["private", "host's"])
def test_a_program_that_drops_privileges_stays_in_its_job(far, public, dropper, daemon):
    # The config is in a directory that only root can read.
    process = far_run(far, public, dropper, fard=far.fard() if daemon == "host's" else None)
    await_paging_as_nobody(process)
    assert "warning" not in far.finish(process, "\n").stderr
    stats = json.loads((far.directory / "stats").read_text())
    assert (stats["processes"], stats["written_bytes"] >= 48 * MIB) == (1, True), stats


@pytest.mark.parametrize("name", [None, "server"])
def test_it_stays_in_its_job_under_a_bare_preload_too(far, public, dropper, name):
    fard = far.fard()
    shim = far.shim(fard, "8M", LD_PRELOAD=public / "lib/libfar.so", FAR_JOB=name)
    process = far.start(dropper, env=shim)
    await_paging_as_nobody(process)
    job = only_job(far, fard)
    assert (job["user"], job["name"], job["remote_bytes"] >= 48 * MIB) == (0, name or "", True)
    assert far.finish(process, "\n").stderr == ""
    wait_until(lambda: not status(far, fard)["jobs"], "the job has closed")


def test_a_jobs_key_outlasts_a_fard_that_kept_nothing(far, public):
    node = far.node()
    fard = far.fard([node], name="host")
    script = ["sh", "-c", 'echo ready; read _; exec "$@"', "sh", public / "bin/paging", *STEPS]
    words = far.command_line(script, "8M", flags=["--user=nobody"], fard=fard)
    process = far.start([public / "bin/far", *words[1:]], env={"LD_LIBRARY_PATH": public / "lib"})
    assert read_line(process.stdout) == "ready"
    fard.process.terminate()
    fard.process.wait()
    fard = far.fard([node], name="host")
    print(file=process.stdin, flush=True)
    await_paging_as_nobody(process)
    assert only_job(far, fard)["user"] == 0
    far.finish(process, "\n")


def test_only_the_key_admits_a_stranger_and_only_to_attach(far, public):
    host = Host(far, public)
    job = host.start_job(0, "--name=mine")
    variables = Path(f"/proc/{job.pid}/environ").read_text().split("\0")
    text = next(each for each in variables if each.startswith("FAR_JOB_KEY="))[-32:]
    key = int(text[:16], 16), int(text[16:], 16)

    def answer_to(connection, key):
        hello = bytearray(host.hello())
        # The key follows the header, the budget, the cgroup and the way of entry.
        struct.pack_into("<2Q", hello, 56, *key)
        connection.send(hello)
        return connection.recv(MIB)

    for wrong in (0, 0), (key[0], key[1] ^ 1), (key[0] ^ 1, key[1]):
        with host.connect(ALICE, ".resume") as connection:
            assert answer_to(connection, wrong).startswith(message(REFUSAL))
    with host.connect(ALICE, ".resume") as connection:
        assert answer_to(connection, key).startswith(message(WELCOME))
        connection.send(message(ASK_STATS))
        assert connection.recv(MIB) == b""
    assert only_job(far, host.fard)["processes"] == 1
    job.finish()


def test_a_process_that_is_given_another_name_leaves_the_job_of_its_key(far, public):
    fard = far.fard()
    command = ["env", "FAR_JOB=other", public / "bin/paging", *STEPS]
    process = far_run(far, public, command, fard=fard)
    await_pause(process)
    attached = [job["name"] for job in status(far, fard)["jobs"] if job["processes"]]
    assert attached == ["other"]
    far.finish(process, "\n")


def test_the_command_runs_and_writes_its_files_as_the_user(far, public):
    home = public / "home"
    home.mkdir()
    os.chown(home, NOBODY, NOBODY)
    script = 'echo "$USER $(id -u) $(id -G)" >out; exec "$@"'
    command = ["sh", "-c", script, "sh", public / "bin/paging", *STEPS]
    words = [public / "bin/far", "run", "--local=8M", "--user=nobody", "--stats=stats", *command]
    process = far.start(words, env={"LD_LIBRARY_PATH": public / "lib"}, cwd=home)
    await_paging_as_nobody(process)
    far.finish(process, "\n")
    assert (home / "out").read_text() == f"nobody {NOBODY} {NOBODY}\n"
    assert json.loads((home / "stats").read_text())["written_bytes"] >= 48 * MIB
    assert {(file.stat().st_uid, file.stat().st_gid) for file in home.iterdir()} == {(NOBODY,) * 2}


def test_a_wrong_user_starts_nothing(far, public):
    def refusal(*flags, **options):
        run = far.plain([public / "bin/far", "run", *flags, "echo", "ran"], check=False, **options)
        assert (run.returncode, run.stdout) == (2, "")
        return run.stderr

    assert 'there is no user "no-such-user"' in refusal("--user=no-such-user")
    assert "only root" in refusal("--user=root", user=NOBODY, cwd="/")
    assert "Permission denied" in refusal("--user=nobody", f"--stats={public}/stats")


def test_a_user_who_cannot_read_the_shim_starts_nothing(far, public):
    hidden = Path(shutil.copytree(public, far.directory / "hidden"))
    hidden.chmod(0o700)
    run = far.plain([hidden / "bin/far", "run", "--user=nobody", "echo", "ran"], check=False)
    assert (run.returncode, run.stdout) == (125, "")
    assert f"nobody cannot read {hidden}/lib/libfar.so" in run.stderr
