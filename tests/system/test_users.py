"""Several users on one fard: what each may have, and what none can do to another."""

import contextlib
import ctypes
import json
import os
import signal
import socket
import struct
import tempfile
from functools import partial
from pathlib import Path

import pytest
from control import only_job, start_job, status
from exposure import shows_pages, spill_file
from harness import MIB, paging, read_line, stop, wait_until
from users import (
    ALICE,
    ATTACH,
    BOB,
    REFUSAL,
    RESUME,
    WELCOME,
    Host,
    message,
)

OWN_NODES = ["--user-nodes", "127.0.0.1"]


@pytest.fixture
def start_host(far, public):
    return partial(Host, far, public)


def leased(host):
    return sum(node["leased_bytes"] for node in status(host.far, host.fard)["nodes"])


def test_a_user_sees_and_changes_only_their_own_jobs(start_host):
    host = start_host()
    jobs = [host.start_job(user, "--name=job") for user in (ALICE, BOB)]
    (hers,) = json.loads(host.command(ALICE, "status", "--json").stdout)["jobs"]
    assert hers["user"] == ALICE
    for words in (["set", hers["id"], "--local=4M"], ["recall", hers["id"]]):
        assert "you have no job" in host.command(BOB, *words, check=False).stderr
    host.command(BOB, "set", "job", "--local=4M")
    budgets = {j["user"]: j["local_budget_bytes"] for j in status(host.far, host.fard)["jobs"]}
    assert budgets == {ALICE: 8 * MIB, BOB: 4 * MIB}
    for job in jobs:
        job.finish()


def test_a_priority_is_capped_for_users_and_not_for_root(start_host):
    host = start_host(["--user-priority=4"])
    assert "--user-priority" in host.refusal(ALICE, "--priority=5")
    host.command(ALICE, "run", "--priority=4", "true")
    host.command(0, "run", "--priority=7", "true")


@pytest.mark.parametrize("flags", [[], ["--no-fairness"]])
def test_jobs_of_every_priority_finish_side_by_side(far, flags):
    fard = far.fard(flags=flags)
    steps = "new:32M fill pause scan random:2000 fill scan"
    jobs = [start_job(far, fard, str(n), steps, "8M", [f"--priority={n}"]) for n in (0, 3, 6, 7)]
    assert all(job["remote_bytes"] > 16 * MIB for job in status(far, fard)["jobs"])
    for job in jobs:
        print(file=job.process.stdin, flush=True)
    for job in jobs:
        far.finish(job.process)


@pytest.mark.parametrize("flag", ["--user-connections", "--user-jobs"])
def test_past_a_limit_that_user_alone_is_refused(start_host, flag):
    host = start_host([flag, 3])
    hello = host.hello()
    held = [host.connect(ALICE) for _ in range(3)]
    for connection in held:
        connection.send(hello)
        assert connection.recv(MIB).startswith(message(WELCOME))
    assert flag in host.refusal(ALICE)
    host.start_job(BOB).finish()
    for connection in held:
        connection.close()
    wait_until(lambda: not status(host.far, host.fard)["jobs"], "the jobs have closed")
    host.start_job(ALICE).finish()


@pytest.mark.parametrize(
    ("flag", "bob_is_held"), [("--user-remote", False), ("--host-remote", True)]
)
def test_past_the_limit_on_remote_bytes_pages_stay_local(start_host, flag, bob_is_held):
    host = start_host([flag, "40M"])
    assert flag in host.refusal(ALICE, "--reserve=41M")
    hers = host.start_job(ALICE)
    assert 32 * MIB < only_job(host.far, host.fard)["remote_bytes"] <= 40 * MIB
    wait_until(lambda: flag in str(only_job(host.far, host.fard)["warnings"]), "the job is warned")
    his = host.start_job(BOB, steps="new:32M fill pause scan")
    remote = {job["user"]: job["remote_bytes"] for job in status(host.far, host.fard)["jobs"]}
    assert (remote[BOB] < 8 * MIB) == bob_is_held
    his.finish()
    assert flag in hers.finish().stderr


def test_a_users_own_node_takes_their_pages_and_outlasts_a_restart(far, start_host):
    host = start_host([*OWN_NODES, "--user-remote=8M"])
    job = host.start_job(ALICE, "--memnode", far.node().address)
    assert only_job(far, host.fard)["remote_bytes"] > 48 * MIB
    assert leased(host) == 0
    host.fard.kill()
    host.start_fard()
    job.finish()
    state = Path(host.fard.address).parent / "state"
    wait_until(lambda: not (state / "worker-128").exists(), "the worker is free again")


def test_a_user_can_spill_to_their_own_disk_again_and_again(start_host):
    host = start_host([*OWN_NODES, "--user-workers=1"])
    with tempfile.TemporaryDirectory() as spill:
        os.chown(spill, ALICE, ALICE)
        for _ in range(2):
            job = host.start_job(ALICE, "--spill-dir", spill)
            assert only_job(host.far, host.fard)["remote_bytes"] > 48 * MIB
            assert leased(host) == 0
            assert "--user-workers" in host.refusal(BOB, "--memnode", host.node.address)
            job.finish()
            state = Path(host.fard.address).parent / "state"
            wait_until(lambda state=state: not (state / "worker-128").exists(), "it is free")
        assert not os.listdir(spill)


@pytest.mark.parametrize("hosts_flag", ["--no-encrypt", "--encrypt"])
def test_only_its_user_can_leave_a_spill_file_unencrypted(start_host, hosts_flag):
    host = start_host([*OWN_NODES, "--user-workers=1", hosts_flag])
    state = Path(host.fard.address).parent / "state"
    with tempfile.TemporaryDirectory() as spill:
        os.chown(spill, ALICE, ALICE)
        # In this order, so that the worker's last tenant has opted out.
        for flags in ["--no-encrypt"], []:
            steps = "new:24M fill scan pause"
            job = host.start_job(ALICE, "--spill-dir", spill, *flags, steps=steps)
            content = spill_file(job.process, spill)
            assert len(content) - content.count(0) > 8 * MIB
            assert shows_pages(content) == (hosts_flag in flags)
            job.finish()
            wait_until(lambda: not (state / "worker-128").exists(), "the worker is free")


@pytest.mark.parametrize("flags", [[], ["--user-nodes", "127.0.0.2/31"]])
def test_fard_connects_to_no_address_that_its_flags_do_not_allow(start_host, flags):
    host = start_host(flags)
    with socket.create_server(("127.0.0.1", 0)) as server:
        address = f"127.0.0.1:{server.getsockname()[1]}"
        assert "--user-nodes 127.0.0.1" in host.refusal(ALICE, "--memnode", address)
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def test_a_users_node_that_stops_holds_up_nobody_else(far, start_host):
    host = start_host(OWN_NODES)
    node = far.node()
    job = host.start_job(ALICE, "--memnode", node.address)
    stop(node.pid)
    print(file=job.process.stdin, flush=True)
    host.start_job(BOB).finish()
    node.process.send_signal(signal.SIGCONT)
    far.finish(job.process)


def test_a_node_that_does_not_answer_is_named(far, start_host):
    host = start_host(OWN_NODES)
    with socket.socket() as bound:
        bound.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{bound.getsockname()[1]}"
        assert address in host.refusal(ALICE, "--memnode", address)
    host.start_job(ALICE, "--memnode", far.node().address).finish()


def lingering_socket(server):
    """Whoever closes it last waits for an hour, since nobody reads what it has to send."""
    sender = socket.create_connection(server.getsockname())
    sender.setblocking(False)
    with contextlib.suppress(BlockingIOError):
        while True:
            sender.send(bytes(MIB))
    sender.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 3600))
    return sender


def test_descriptors_that_are_slow_to_close_hold_up_nobody(start_host):
    host = start_host()
    job = host.start_job(BOB)
    hello = host.hello()
    holder = host.connect(ALICE)
    holder.send(hello)
    assert holder.recv(MIB).startswith(message(WELCOME))
    sendings = [
        (host.connect(ALICE, ".resume"), message(RESUME, bytes(16))),
        (host.connect(ALICE, ".resume"), b"nonsense"),
        (host.connect(ALICE), hello),
        (holder, message(ATTACH, bytes(16))),
    ]
    with socket.create_server(("127.0.0.1", 0)) as server:
        # So that fard is the last to have them.
        stop(host.fard.pid)
        for connection, packet in sendings:
            connection.settimeout(None)
            for content, count in ((packet, 6), (b"more", 1), (b"more", 1)):
                slow = [lingering_socket(server) for _ in range(count)]
                socket.send_fds(connection, [content], [each.fileno() for each in slow])
                for each in slow:
                    each.close()
        host.fard.process.send_signal(signal.SIGCONT)
        job.finish()
        host.start_job(BOB).finish()
    for connection, _ in sendings:
        connection.close()


def test_a_flood_of_connections_is_bounded_and_displaces_nobody(start_host):
    host = start_host()
    hello = host.hello()
    descriptors = Path(f"/proc/{host.fard.pid}/fd")
    with contextlib.ExitStack() as stack:
        patient = stack.enter_context(host.connect(BOB))
        flood = [stack.enter_context(host.connect(ALICE, ".resume")) for _ in range(1500)]
        assert flood[400].recv(MIB) == b""
        wait_until(lambda: len(list(descriptors.iterdir())) < 1100, "fard has shed the rest")
        for connection in flood[-1000:]:
            connection.send(message(RESUME, bytes(16)))
        patient.send(hello)
        assert patient.recv(MIB).startswith(message(WELCOME))
        assert all(each.recv(MIB).startswith(message(REFUSAL)) for each in flood[-1000:])


FORKED_READER = """
import os, random, select, sys
data = bytearray(b"x") * (32 << 20)
if os.fork():
    sys.exit(os.waitstatus_to_exitcode(os.wait()[1]))
print("forked", flush=True)
while not select.select([0], [], [], 0)[0]:
    assert data[random.randrange(len(data))] == ord("x")
"""


def userfaults_of(pid):
    """Descriptors for the same open files, such as a program has of its own."""
    pidfd_getfd = partial(ctypes.CDLL(None).syscall, 438)
    process = os.pidfd_open(pid)
    links = Path(f"/proc/{pid}/fd").iterdir()
    numbers = [int(link.name) for link in links if "[userfaultfd]" in str(link.resolve())]
    copies = [pidfd_getfd(process, number, 0) for number in numbers]
    os.close(process)
    return copies


def test_a_child_that_makes_its_userfaultfd_block_holds_up_nobody(far):
    fard = far.fard()
    parent = far.start(["/usr/bin/python3", "-c", FORKED_READER], env=far.shim(fard, "16M"))
    assert read_line(parent.stdout) == "forked"
    userfaults = userfaults_of(fard.pid)
    assert len(userfaults) == 4, "a heap and a fork gate for each process"
    other = far.start(paging("new:64M fill scan random:5000"), env=far.shim(fard, "8M"))

    def has_ended():
        for userfault in userfaults:
            os.set_blocking(userfault, True)
        return other.poll() is not None

    wait_until(has_ended, "the other job has ended")
    far.finish(other)
    far.finish(parent, input="\n")
    for userfault in userfaults:
        os.close(userfault)


def test_fard_opens_no_file_that_a_program_names(far):
    # A reader of this pipe that came second would wait for ever.
    config = far.directory / "far.toml"
    os.mkfifo(config)
    process = far.start(far.command_line(["true"], flags=["--config", config], fard=far.fard()))
    config.write_text('[[section]]\nname = "default"\nline = "64K"\n')
    far.finish(process)
