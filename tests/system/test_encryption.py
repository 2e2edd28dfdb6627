"""By default, a page is readable nowhere but in this machine's RAM."""

import re
import socket
import struct

import pytest
from cluster import Node
from control import command, start_job, status
from exposure import secret_of, shows_pages, spill_file
from harness import MIB, PATIENCE, await_pause, paging, program, wait_until

HEAP = "new:24M fill scan"
PAUSING = "new:24M fill scan pause scan"
HELLO_SIZE = 48
REPLAYED = 10
BY_DEFAULT_AND_NOT = pytest.mark.parametrize("flags", [[], ["--no-encrypt"]])


def test_a_trial_neither_encrypts_nor_complains(far):
    run = far.run(paging(HEAP), "8M")
    run.assert_paged()
    assert (run.stats["encryption"], run.stats["encrypted"]) == ("auto", False)
    (line,) = run.stderr.splitlines()
    assert "this is a trial" in line


@BY_DEFAULT_AND_NOT
def test_pages_are_encrypted_for_a_loopback_address_that_is_a_relay(far, relayed, flags):
    relayed.relay.recordings = []
    run = far.run(paging(HEAP), "8M", flags=["--memnode", relayed.address, *flags])
    run.assert_paged()
    wire = b"".join(relayed.relay.recordings)
    assert len(wire) > 16 * MIB
    assert shows_pages(wire) == bool(flags) != run.stats["encrypted"]


def test_pages_are_encrypted_for_a_node_under_another_kernel(far):
    """As behind a tunnel that keeps the address and the port."""
    (far.directory / "boot_id").write_text("another\n")
    script = 'mount --bind boot_id /proc/sys/kernel/random/boot_id && exec "$@"'
    fard = far.fard(wrapper=["unshare", "--mount", "sh", "-c", script, "sh"])
    run = far.run(paging(HEAP), "8M", fard=fard)
    run.assert_paged()
    assert run.stats["encrypted"]


@BY_DEFAULT_AND_NOT
def test_a_spill_file_is_encrypted(far, flags):
    words = far.command_line(paging(PAUSING), "8M", flags=["--spill-dir", far.directory, *flags])
    process = far.start(words)
    await_pause(process)
    content = spill_file(process, far.directory)
    assert len(content) - content.count(0) > 8 * MIB
    assert shows_pages(content) == bool(flags)
    assert far.finish(process, "\n").stderr == ""


def test_pages_that_left_plain_are_encrypted_on_their_way_to_a_new_node(far, relayed):
    in_ram, in_file = Node(far), Node(far, flags=["--backing", "slabs"])
    fard = far.fard([in_ram], name="host")
    job = start_job(far, fard, "job", PAUSING, "8M")
    relayed.relay.recordings = []
    fard.kill()
    fard = far.fard([in_ram, in_file, relayed], name="host")
    wait_until(
        lambda: all(node["state"] == "up" for node in status(far, fard)["nodes"]), "all are up"
    )
    command(far, fard, "drain", in_ram.address)
    in_ram.end()
    for data in (far.directory / "slabs").read_bytes(), b"".join(relayed.relay.recordings):
        assert len(data) - data.count(0) > 8 * MIB and not shows_pages(data)
    job.finish()


def test_a_data_connection_never_sends_the_secret_and_its_start_cannot_be_replayed(far, relayed):
    relayed.relay.recordings = []
    fard = far.fard([relayed], ["--workers=1"])
    far.run(paging(HEAP), "8M", fard=fard).assert_paged()
    secret = secret_of(fard, relayed)
    data = [each for each in relayed.relay.recordings if each.startswith(b"fard")]
    assert len(data) >= 3 and not any(secret in each for each in data)
    # Without TLS the control plane has it, so this is the right thing to look for.
    assert any(secret in each for each in relayed.relay.recordings)

    port = int(re.search(r"TCP port (\d+)", relayed.daemon.log())[1])
    with socket.create_connection(("127.0.0.1", port), PATIENCE) as connection:
        connection.sendall(data[-1][:HELLO_SIZE])
        assert struct.unpack("<HHI", connection.recv(8))[1] == REPLAYED


def test_far_run_says_when_the_hosts_fard_does_not_encrypt(far):
    fard = far.fard(flags=["--no-encrypt"])
    assert "leave unencrypted" in far.run(["true"], fard=fard).stderr
    assert far.run(["true"], flags=["--no-encrypt"], fard=fard).stderr == ""
    assert far.run(["true"], fard=fard, env={"FAR_NO_ENCRYPT": 1}).stderr == ""


def test_encrypt_is_met_by_a_hosts_fard_that_encrypts_by_default(far, relayed):
    far.run(paging(HEAP), "8M", flags=["--encrypt"], fard=far.fard([relayed])).assert_paged()


@pytest.mark.parametrize("words", [["far", "run"], ["fard", "--memnode=127.0.0.1:1"]])
def test_both_flags_at_once_are_refused(far, words):
    tail = ["--", "true"] if words[0] == "far" else []
    flags = ["--no-encrypt", "--encrypt"]
    run = far.plain([program(words[0]), *words[1:], *flags, *tail], check=False)
    assert run.returncode == 2 and "give one of the two" in run.stderr
