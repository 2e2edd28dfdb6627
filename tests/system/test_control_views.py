"""far status, far top and far doctor, and who may use fard's API."""

import contextlib
import json
import os
import shlex
import shutil
import socket
import stat
import struct
import tempfile
from pathlib import Path

import pytest
from cluster import Name, Node
from control import command, only_job, refusal, start_job, status
from harness import LIBFAR, MIB, await_pause, program, wait_until

NOBODY = {"user": 65534, "group": 65534, "extra_groups": [], "cwd": "/"}
SECTION = '[[section]]\nname = "edges"\nmatch = { min_size = "64M" }\nsize = "8M"\n'


@pytest.fixture
def shared(far):
    """A fard whose socket has the group of nobody, and a copy of far that nobody can run."""
    nodes = [far.node()]
    first = far.fard(nodes, name="host")
    first.process.terminate()
    first.process.wait()
    home = Path(first.address).parent
    assert not list(home.glob("fard.sock*"))
    os.chown(home, 0, NOBODY["group"])
    home.chmod(0o2755)
    with tempfile.TemporaryDirectory(prefix="far-test-") as name:
        public = Path(name)
        public.chmod(0o755)
        for path in (program("far"), program("far-control"), LIBFAR):
            folder = public / Path(path).parent.name
            folder.mkdir(exist_ok=True)
            shutil.copy(path, folder)
        yield far.fard(nodes, name="host"), public / "bin/far"


def test_status_shows_each_job_and_node(far):
    node = far.node("1G", flags=["--zone", "east"])
    fard = far.fard([node])
    assert "no jobs" in command(far, fard, "status").stdout
    running = start_job(far, fard, "graph")

    host = status(far, fard)
    (job,) = host["jobs"]
    assert (job["name"], job["command"], job["processes"]) == ("graph", "paging", 1)
    assert 0 < job["local_bytes"] <= job["local_budget_bytes"] == 16 * MIB
    assert 72 * MIB < job["remote_bytes"] <= host["nodes"][0]["used_bytes"]
    assert (job["lost_pages"], host["degraded"]) == (0, False)

    text = far.plain([program("far"), "status"], env={"FAR_SOCKET": fard.address}).stdout
    rows = [line.split() for line in text.splitlines()]
    assert rows[1][:4] == [job["id"], "graph", "root", "1"]
    assert rows[4][:3] + rows[4][-4:] == [node.address, "up", "tcp", "1", "GiB", "common", "east"]
    running.finish()


def test_status_shows_a_dead_node_and_the_pages_lost_with_it(far):
    node = far.node()
    fard = far.fard([node], flags=["--outage-limit", "1"])
    script = ["sh", "-c", '"$0" new:96M fill pause scan; "$0" pause', program("paging")]
    process = far.start(far.command_line(script, "16M", fard=fard))
    await_pause(process)
    node.kill()
    wait_until(lambda: status(far, fard)["degraded"], "fard has noticed")
    text = command(far, fard, "status").stdout
    assert "degraded" in text
    assert f"node {node.address}: " in text

    process.stdin.write("\n")
    process.stdin.flush()
    await_pause(process)
    assert only_job(far, fard)["lost_pages"] > 0
    assert "SIGBUS" in command(far, fard, "status").stdout


def test_a_jobs_name_stays_text(far):
    fard = far.fard()
    name = 'é"\x1b[2J\n\x9b\u202e{}%s\udcff'
    job = start_job(far, fard, name, "pause")
    escaped = r'é"\x1b[2J\x0a\xc2\x9b\xe2\x80\xae{}%s\xff'
    for words in (
        ["status"],
        ["top", "--count=1", "--interval-ms=50"],
        ["set", name, "--local=1G"],
    ):
        assert escaped in command(far, fard, *words).stdout
    text = command(far, fard, "status", "--json").stdout
    assert text.isascii()
    assert json.loads(text)["jobs"][0]["name"] == name.replace("\udcff", "\ufffd")
    job.finish()


def test_commands_say_when_no_fard_answers(far):
    fard = far.fard()
    fard.kill()
    for words in (["status"], ["top"], ["recall", "job"], ["drain", "127.0.0.1:1"]):
        assert f"no fard answers at {fard.address}" in refusal(far, fard, *words)


def test_status_works_inside_a_run_with_a_private_fard(far):
    run = far.run([program("far"), "status", "--json"], flags=["--name", "inner"])
    assert [job["name"] for job in json.loads(run.stdout)["jobs"]] == ["inner"]


def test_far_run_does_not_load_grpc(far):
    assert "grpc" in far.plain(["ldd", program("far-control")]).stdout
    assert "grpc" not in far.plain(["ldd", program("far")]).stdout


def test_a_user_sees_and_changes_only_their_own_jobs(far, shared):
    fard, public_far = shared
    main, api = os.stat(fard.address), os.stat(fard.address + ".api")
    assert (api.st_uid, api.st_gid, api.st_mode) == (main.st_uid, NOBODY["group"], main.st_mode)
    assert stat.S_IMODE(api.st_mode) == 0o660

    def as_nobody(*words):
        return far.plain([public_far, *words, "--socket", fard.address], check=False, **NOBODY)

    start_job(far, fard, "same", "pause")
    roots = only_job(far, fard)["id"]
    words = [public_far, "run", "--socket", fard.address, "--name=same", "--local=8M", "cat"]
    far.start(words, **NOBODY)
    wait_until(lambda: len(status(far, fard)["jobs"]) == 2, "both jobs are open")

    assert [job["user"] for job in json.loads(as_nobody("status", "--json").stdout)["jobs"]] == [
        NOBODY["user"]
    ]
    assert "you have no job" in as_nobody("set", roots, "--local=1G").stderr
    assert "you have no job" in as_nobody("recall", roots).stderr
    assert "use sudo" in as_nobody("drain", status(far, fard)["nodes"][0]["address"]).stderr
    assert as_nobody("set", "same", "--local=64M").returncode == 0
    host = status(far, fard)
    assert [job["local_budget_bytes"] for job in host["jobs"]] == [16 * MIB, 64 * MIB]
    assert [job["state"] for job in host["jobs"]] == ["paging", "paging"]
    assert host["nodes"][0]["state"] == "up"

    assert "give its id" in refusal(far, fard, "set", "same", "--local=1G")
    command(far, fard, "set", host["jobs"][1]["id"], "--local=1G")


def test_one_users_idle_connections_and_junk_do_not_shut_others_out(far, shared):
    fard, public_far = shared
    with contextlib.ExitStack() as stack:
        for _ in range(64):
            connection = stack.enter_context(socket.socket(socket.AF_UNIX))
            connection.connect(fard.address + ".api")
        assert connection.recv(1) == b"", "the last one is beyond the limit"
        far.plain([public_far, "status", "--socket", fard.address], **NOBODY)
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(fard.address + ".api")
        connection.sendall(b"GET / HTTP/1.1\r\n\r\n")
    assert status(far, fard)["jobs"] == []


def call_with_curl(far, fard, method, message):
    request, reply = far.directory / "request", far.directory / "reply"
    request.write_bytes(struct.pack(">BI", 0, len(message)) + message)
    words = ["curl", "-sS", "--noproxy", "*", "--http2-prior-knowledge", "--output", reply]
    words += ["-H", "content-type: application/grpc", "-H", "te: trailers"]
    words += ["--unix-socket", fard.address + ".api", "--data-binary", f"@{request}"]
    far.plain([*words, f"http://localhost/{method}"])
    return reply.read_bytes()[5:]


def test_the_api_has_health_and_reflection(far):
    fard = far.fard()
    serving, list_services = b"\x08\x01", b"\x3a\x00"
    health = call_with_curl(far, fard, "grpc.health.v1.Health/Check", b"\x0a\x0dfar.v1.Daemon")
    assert health == serving
    reflection = "grpc.reflection.v1alpha.ServerReflection/ServerReflectionInfo"
    assert b"far.v1.Daemon" in call_with_curl(far, fard, reflection, list_services)


def test_top_shows_rates_by_job_and_section(far):
    fard = far.fard()
    job = start_job(far, fard, "graph", "new:96M fill pause" + " scan" * 1000, config=SECTION)
    job.process.stdin.close()

    def busy_rows():
        lines = command(far, fard, "top", "--count=1", "--interval-ms=200").stdout.splitlines()
        rows = {line.split()[0]: line.split() for line in lines[3:] if line}
        return rows if rows["edges"][5] != "0" else None

    rows = wait_until(busy_rows, "the section has misses")
    assert list(rows) == ["graph", "default", "edges"]
    assert rows["graph"][3:5] == ["16", "MiB"]
    assert rows["edges"][3:5] == ["8", "MiB"]
    assert int(rows["graph"][7]) >= int(rows["edges"][5]) > 0


def test_top_on_a_terminal_follows_changes_and_gives_the_screen_back(far):
    nodes = [far.node()]
    fard = far.fard(nodes, name="host")
    server = Path(fard.address).with_name("tmux")
    tmux = ["tmux", "-f", "/dev/null", "-S", server]
    far.start([*tmux, "-D"])
    wait_until(server.exists, "tmux listens")
    top = shlex.join([program("far"), "top", "--interval-ms=100", "--socket", fard.address])
    script = f'echo before; was=$(stty -g); {top}; echo status $?; [ "$was" = "$(stty -g)" ]'
    script += " && echo restored; cat"
    far.plain([*tmux, "new-session", "-d", "-x80", "-y24", "sh", "-c", script])

    def await_screen(text):
        def screen():
            shown = far.plain([*tmux, "capture-pane", "-p"]).stdout
            return shown if text in shown else None

        return wait_until(screen, f"the screen shows {text!r}")

    assert "before" not in await_screen("jobs: 0")
    start_job(far, fard, "a-name-too-long-for-its-column", config=SECTION)
    assert "a-name-too-+" in await_screen("  edges")
    far.plain([*tmux, "resize-window", "-x120", "-y5"])
    assert "a-name-too-long-for-its-column" in await_screen("and 2 more lines")
    fard.kill()
    await_screen("no fard answers")
    far.fard(nodes, name="host")
    await_screen("jobs: 1")
    far.plain([*tmux, "send-keys", "q"])
    assert await_screen("restored").split() == ["before", "status", "0", "restored"]


def failures(run):
    """Each line of far doctor that reports a failure, which must have its cure below."""
    lines = run.stdout.splitlines()
    failed = [number for number, line in enumerate(lines) if line.startswith("FAIL")]
    assert all("cure: " in lines[number + 1] for number in failed), run.stdout
    assert run.returncode == (1 if failed else 0), run
    return [lines[number] for number in failed]


def test_doctor_passes_a_sound_host_and_names_a_dead_node(far):
    alive, dead = far.node(), far.node()
    fard = far.fard([alive, dead])
    run = command(far, fard, "doctor")
    assert failures(run) == []
    for subject in ("kernel", "permissions", "io_uring", "locked memory", "RDMA"):
        assert f"  {subject}  " in run.stdout
    assert run.stdout.count("answers a control call in") == 2

    dead.kill()
    (failure,) = failures(command(far, fard, "doctor", check=False))
    assert f"{dead.address} does not answer" in failure
    private = ["doctor", "--memnode", f"{alive.address},{dead.address}"]
    (failure,) = failures(command(far, fard, *private, check=False))
    assert dead.address in failure

    fard.kill()
    (failure,) = failures(command(far, fard, "doctor", check=False))
    assert fard.address in failure


def test_doctor_tells_a_user_what_they_lack(far, shared):
    fard, public_far = shared
    words = [public_far, "doctor", "--socket", fard.address]
    assert failures(far.plain(words, **NOBODY)) == []
    outsider = far.plain(words, check=False, **(NOBODY | {"group": 65533}))
    closed, unprivileged = failures(outsider)
    assert f"you may not open {fard.address}" in closed
    assert "/dev/userfaultfd" in unprivileged
    assert "usermod -aG far" in outsider.stdout


def cure_for(run, subject):
    """What far doctor advises below its one failure, which must be about `subject`."""
    (failure,) = failures(run)
    assert failure.startswith(f"FAIL  {subject}  "), run.stdout
    return run.stdout.partition(failure + "\n")[2].splitlines()[0]


def test_doctor_finds_a_missing_library_and_a_missing_capability(far, shared):
    fard, public_far = shared
    private = ["doctor", "--memnode", status(far, fard)["nodes"][0]["address"]]
    confined = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace", public_far]
    run = far.plain([*confined, *private], check=False)
    assert "--cap-add SYS_PTRACE" in cure_for(run, "permissions")
    (public_far.parents[1] / "lib/libfar.so").unlink()
    run = far.plain([public_far, *private], check=False)
    assert "install far again" in cure_for(run, "library")


def test_doctor_finds_a_daemon_whose_api_is_gone(far):
    fard = far.fard()
    os.unlink(fard.address + ".api")
    assert "restart it" in cure_for(command(far, fard, "doctor", check=False), "fard")


def test_doctor_finds_a_name_that_does_not_resolve(far):
    name = Name(far)
    fard = far.fard([name], wrapper=name.wrapper)
    assert "DNS records" in cure_for(command(far, fard, "doctor", check=False), "node")


def test_doctor_finds_a_node_whose_pages_fard_cannot_reach(far):
    node = Node(far, relayed=True)
    with contextlib.closing(node.relay):
        node.relay.refuse_pages()
        fard = far.fard([node])
        assert "data ports" in cure_for(command(far, fard, "doctor", check=False), "node")


def test_doctor_finds_pages_that_are_short_of_replicas(far):
    fard = far.fard(flags=["--replicas", 2])
    start_job(far, fard, "graph", "new:32M fill pause", local="8M")
    assert "add one" in cure_for(command(far, fard, "doctor", check=False), "replicas")
