"""Certificates, TLS, encryption and pools, as an operator meets them."""

import contextlib
import os
import re
import stat
from pathlib import Path

import pytest
from cluster import Cluster, Node, Rewriter
from control import command, node_status, start_job
from exposure import secret_of, shows_pages
from harness import MIB, paging, program, wait_until

HEAP = paging("new:24M fill scan")
MARKER = b"rewriter"


def certs(far, *words, **options):
    return far.plain([program("far"), "certs", *words], **options)


@pytest.fixture
def tls(far):
    """The flags of a node, of a host, and of a host of another authority."""
    certs(far, "ours", "--node", "mem-1", "--host", "db-1")
    certs(far, "theirs", "--host", "db-1")
    paths = {"node": "ours/nodes/mem-1", "host": "ours/hosts/db-1", "foreign": "theirs/hosts/db-1"}
    return {name: ["--tls", far.directory / path] for name, path in paths.items()}


def test_certs_adds_to_a_cluster_and_renews_only_when_asked(far):
    def files():
        paths = filter(Path.is_file, home.rglob("*"))
        return {str(path.relative_to(home)): path.read_bytes() for path in paths}

    home = far.directory / "certs"
    certs(far, home, "--node", "Mem-1", "--host", "db-1", "--days", "10")
    first = files()
    for key in "ca.key", "nodes/mem-1/tls.key", "hosts/db-1/tls.key":
        assert stat.S_IMODE((home / key).stat().st_mode) == 0o600
    assert "kept" in certs(far, home, "--host", "db-1,db-2").stdout
    assert first.items() < files().items()
    certs(far, home, "--host", "db-1", "--renew")
    assert [name for name in first if first[name] != files()[name]] == ["hosts/db-1/tls.crt"]


@pytest.mark.parametrize(
    ("words", "complaint"),
    [
        ([], "name the machines"),
        (["--host", "../up"], "is not a name"),
        (["--host", "a", "--days", "0"], "from 1 to"),
        (["--host", "a", "--renew"], "holds no authority"),
    ],
)
def test_certs_explains_a_mistake_and_writes_nothing(far, words, complaint):
    run = certs(far, "certs", *words, check=False)
    assert run.returncode != 0 and complaint in run.stderr
    assert not (far.directory / "certs").exists()


def test_a_folder_that_will_not_do_is_explained_at_the_start(far, tls):
    def complaint(folder):
        words = ["--listen", "127.0.0.1:0", "--capacity", "16M", "--tls", folder]
        run = far.plain([program("far-memnode"), *words], check=False)
        assert run.returncode == 2
        return run.stderr

    node, host, foreign = (tls[name][1] for name in ("node", "host", "foreign"))
    assert "it is not a node's" in complaint(host)
    (node / "ca.crt").write_bytes((foreign / "ca.crt").read_bytes())
    assert "ca.crt does not vouch for it" in complaint(node)
    (node / "tls.key").write_bytes((host / "tls.key").read_bytes())
    assert "is not the key of the certificate" in complaint(node)
    (node / "tls.crt").write_text("hello")
    assert "holds no certificate" in complaint(node)


def test_far_run_pages_over_tls_from_files_that_windows_has_saved(far, tls):
    for path in [*tls["node"][1].iterdir(), *tls["host"][1].iterdir()]:
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    node = far.node(flags=tls["node"])
    # The spill node is private, and has no certificate.
    flags = ["--memnode", node.address, "--spill-dir", ".", *tls["host"]]
    run = far.run(HEAP, "8M", flags=flags)
    run.assert_paged()
    assert (run.stats["encrypted"], run.stderr.count("unreachable")) == (True, 0)
    assert 'host "db-1" opened a session' in node.log()


@pytest.mark.parametrize(
    ("identity", "cure"), [(None, "this host needs it too"), ("foreign", "the same authority")]
)
def test_a_host_without_the_right_certificate_is_told_why(far, tls, identity, cure):
    node = far.node(flags=tls["node"])
    flags = ["--memnode", node.address, *tls.get(identity, [])]
    run = far.run(["echo", "started"], flags=[*flags, "--reserve=16M"], check=False)
    assert (run.returncode, run.stdout) == (125, "")
    assert cure in run.stderr
    run = far.plain([program("far"), "doctor", *flags], check=False)
    assert run.returncode == 1 and cure in run.stdout
    assert "opened a session" not in node.log()


def test_doctor_checks_nodes_with_tls_with_or_without_the_hosts_key(far, tls):
    node = far.node(flags=tls["node"])
    fard = far.fard([node], tls["host"])
    assert node_status(far, fard, node)["tls"]
    assert "is up, with TLS" in command(far, fard, "doctor").stdout
    certs(far, "ours", "--host", "db-1", "--renew", "--days", "5")
    text = command(far, fard, "doctor", *tls["host"]).stdout
    assert "answers a control call" in text and "far certs --renew" in text


def test_running_daemons_take_up_the_certificates_of_a_new_authority(far, tls):
    node = far.node(flags=tls["node"])
    fard = far.fard([node], tls["foreign"])
    assert node_status(far, fard, node)["state"] != "up"
    certs(far, "new", "--node", "mem-1", "--host", "db-1")
    for kind, folder in ("nodes", tls["node"][1]), ("hosts", tls["foreign"][1]):
        for path in (far.directory / "new" / kind / folder.name).iterdir():
            path.rename(folder / path.name)
    wait_until(lambda: node_status(far, fard, node)["state"] == "up", "fard connects")


def count_in_memory(pid, text):
    """In every writable mapping that has pages."""
    smaps = Path(f"/proc/{pid}/smaps").read_text()
    areas = re.findall(r"^(\w+)-(\w+) rw.*?^Rss: +(\d+)", smaps, re.M | re.S)
    count = 0
    with open(f"/proc/{pid}/mem", "rb", buffering=0) as memory:
        for first, end in ((int(a, 16), int(b, 16)) for a, b, size in areas if size != "0"):
            # It may have been unmapped meanwhile. A sanitizer's shadow is too large to read.
            with contextlib.suppress(OSError):
                count += os.pread(memory.fileno(), min(end - first, 64 * MIB), first).count(text)
    return count


@pytest.mark.parametrize("encrypt", [False, True])
def test_a_programs_text_is_in_the_nodes_memory_only_without_encryption(far, encrypt):
    node = Node(far)
    cluster = Cluster(far, [node], flags=["--encrypt"] * encrypt)
    rewriter = Rewriter(cluster)
    cluster.restart_fard()
    rewriter.advance()
    wait_until(lambda: rewriter.step() or cluster.bytes_on(node, "used") > MIB, "pages have left")
    count = count_in_memory(node.daemon.pid, MARKER)
    assert count == 0 if encrypt else count > 0
    rewriter.finish()


def test_a_restart_that_drops_encrypt_under_a_program_is_logged(far):
    node = far.node()
    fard = far.fard([node], ["--encrypt"], name="host")
    job = start_job(far, fard, "secret", "new:24M fill pause scan", "8M")
    fard.kill()
    assert "leave unencrypted" in far.fard([node], ["--no-encrypt"], name="host").log()
    job.finish()


def test_far_run_encrypt_refuses_a_hosts_fard_that_does_not(far):
    node = far.node()
    run = far.run(["echo", "started"], flags=["--encrypt"], fard=far.fard([node]), check=False)
    assert (run.returncode, run.stdout) == (125, "")
    assert "does not encrypt" in run.stderr
    far.run(HEAP, "8M", flags=["--encrypt"], fard=far.fard([node], ["--encrypt"])).assert_paged()


def test_under_tls_neither_a_page_nor_the_sessions_secret_is_on_the_wire(far, tls):
    node = Node(far, flags=tls["node"], relayed=True)
    with contextlib.closing(node.relay):
        node.relay.recordings = []
        fard = far.fard([node], [*tls["host"], "--workers=1"])
        far.run(HEAP, "8M", fard=fard).assert_paged()
    wire = b"".join(node.relay.recordings)
    assert len(wire) > 16 * MIB and not shows_pages(wire)
    assert secret_of(fard, node) not in wire


def test_only_a_high_priority_job_gets_the_reserved_pool_and_overflows_from_it(far):
    common, gold = far.node(), far.node("32M", ["--pool", "Gold"])
    other = far.node(flags=["--pool", "theirs"])
    fard = far.fard([common, gold, other], ["--reserved-pool", "gold", "--workers", "1"])

    def used():
        return [node_status(far, fard, node)["used_bytes"] for node in (common, gold, other)]

    low = start_job(far, fard, "low", "new:24M fill pause scan", "8M")
    at_first = used()
    assert at_first[0] > 8 * MIB and at_first[1:] == [0, 0]
    high = start_job(far, fard, "high", "new:64M fill pause scan", "8M", ["--priority", "6"])
    assert used()[0] > at_first[0] + 16 * MIB and used()[1:] == [32 * MIB, 0]
    low.finish()
    high.finish()


def test_a_high_priority_job_pages_while_the_common_pool_is_full(far):
    common, gold = far.node("16M"), far.node(flags=["--pool", "gold"])
    fard = far.fard([common, gold], ["--reserved-pool", "gold", "--workers", "1"])
    low = start_job(far, fard, "low", "new:48M fill pause scan", "8M")
    run = far.run(paging("new:64M fill scan"), "8M", flags=["--priority", "7"], fard=fard)
    run.assert_paged(48 * MIB)
    assert run.stats["peak_local_bytes"] < 16 * MIB
    low.finish()


@pytest.mark.parametrize("slabs", [0.5, 1])
def test_a_host_at_its_limit_keeps_its_pages_and_says_why(far, slabs):
    node = far.node(flags=["--host-limit", int(slabs * 16 * MIB)])
    run = far.run(paging("new:48M fill scan"), "8M", flags=["--memnode", node.address])
    assert (run.stats["written_bytes"] > 0) == (slabs == 1)
    assert "--host-limit" in run.stderr and run.stats["lost_pages"] == 0
