"""Commands find a private daemon, and name a missing permission or a limit for what it is."""

import json
from pathlib import Path

import pytest
from harness import KIB, MIB, await_pause, paging, program, status_bytes

NOBODY = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}
PAGER = "new:64M fill pause scan"


def start_private(far, name):
    process = far.start(far.command_line(paging(PAGER), "8M", flags=["--name", name]))
    await_pause(process)
    return process


def budgets(far):
    status = json.loads(far.plain([program("far"), "status", "--json"]).stdout)
    return {job["name"]: job["local_budget_bytes"] for job in status["jobs"]}


def limited(option, kibibytes, words):
    return ["bash", "-c", f'ulimit {option} {kibibytes}; exec "$@"', "-", *words]


def test_status_top_and_set_find_the_private_daemons(far):
    jobs = [start_private(far, name) for name in ("one", "two")]
    far.plain([program("far"), "set", "two", "--local=12M"])
    assert budgets(far) == {"one": 8 * MIB, "two": 12 * MIB}
    top = far.plain([program("far"), "top", "--count=1", "--interval-ms=50"]).stdout
    assert "one" in top and "two" in top
    # They stand in for this test's socket, and for no other.
    other = far.plain([program("far"), "status", "--socket=other.sock"], check=False)
    assert "no fard answers at other.sock" in other.stderr
    for job in jobs:
        far.finish(job, "\n")
    assert "no fard answers" in far.plain([program("far"), "status"], check=False).stderr


def test_another_user_is_told_that_a_private_daemon_takes_sudo(far, public):
    socket = {"FAR_SOCKET": public / "absent.sock"}
    job = far.start(far.command_line(paging("pause")), env=socket)
    await_pause(job)
    run = far.plain([public / "bin/far", "status"], env=socket, check=False, **NOBODY)
    assert (run.returncode, "private fard" in run.stderr, "sudo" in run.stderr) == (1, True, True)


@pytest.mark.parametrize("closed", ["socket", "directory"])
def test_permission_denied_is_not_taken_for_no_daemon(far, public, closed):
    fard = far.fard()
    if closed == "directory":
        Path(fard.address).parent.chmod(0o700)
    node = far.node().address
    for words in [
        ["run", "true"],
        ["run", "--memnode", node, "true"],
        ["status"],
        ["top", "--count=1"],
        ["set", "job", "--local=8M"],
        ["recall", "job"],
        ["drain", node],
        ["doctor"],
    ]:
        env = {"FAR_SOCKET": fard.address}
        run = far.plain([public / "bin/far", *words], env=env, check=False, **NOBODY)
        said = run.stdout + run.stderr
        assert run.returncode == (125 if words[0] == "run" else 1), said
        assert "you may not open" in said and "usermod -aG far" in said, said
        assert "no fard" not in said and "none answers" not in said, said


@pytest.mark.parametrize(
    ("option", "size"), [("-v", 20_000), ("-v", 100_000), ("-v", 4_000_000), ("-f", 1000)]
)
def test_far_run_names_a_limit_that_stops_its_daemons(far, option, size):
    run = far.plain(limited(option, size, far.command_line(["echo", "ran"])), check=False)
    assert (run.returncode, run.stdout) == (125, "")
    assert f"ulimit {option} limits" in run.stderr and f"{size} KiB" in run.stderr, run.stderr


@pytest.mark.parametrize(("option", "size"), [("-v", 4_000_000), ("-f", 1000)])
def test_fard_names_a_limit_that_stops_it(far, option, size):
    words = [program("fard"), "--socket=fard.sock", "--state-dir=state"]
    run = far.plain(limited(option, size, [*words, "--memnode", far.node().address]), check=False)
    assert (run.returncode, f"ulimit {option} limits" in run.stderr) == (1, True), run.stderr


def test_a_node_names_a_limit_that_stops_it(far):
    words = [program("far-memnode"), "--listen=127.0.0.1:0", "--capacity=2G", "--backing=slabs"]
    run = far.plain(limited("-v", 1_000_000, words), check=False)
    assert (run.returncode, "ulimit -v limits" in run.stderr) == (1, True), run.stderr


def test_a_job_is_told_of_the_limit_that_stops_its_node(far):
    node = far.node(flags=["--backing=slabs"])
    far.plain(["prlimit", f"--pid={node.pid}", f"--fsize={MIB}"])
    run = far.run(paging("new:64M fill"), "8M", fard=far.fard([node]))
    assert any("ulimit -f limits" in warning for warning in run.stats["warnings"]), run.stats


def test_the_shim_names_a_limit_that_keeps_it_from_attaching(far):
    fard = far.fard()
    process = far.start(paging("pause"), env=far.shim(fard))
    size = status_bytes(await_pause(process), "VmSize")
    # Room for the program, but not for the evictor.
    words = limited("-v", (size + 4 * MIB) // KIB, ["env", "FAR_MIN_HEAP=0", *paging("")])
    run = far.plain(words, env=far.shim(fard), check=False)
    assert (run.returncode, "ulimit -v limits" in run.stderr) == (125, True), run.stderr
