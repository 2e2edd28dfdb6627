"""What holds for pages when things break holds for short lines and scatters too."""

import os
import random
import signal
import time

import pytest
from cluster import Cluster, Node
from cores import CORES_ARE_FILES, only_core
from harness import KIB, MIB, read_line, wait_until
from rows import Table
from scrape import Scrape


def cluster_of(far, nodes=None, replicas=1, flags=()):
    return Cluster(far, nodes or [Node(far)], replicas, ["--workers", 1, *flags])


def count(cluster, name):
    return Scrape(cluster.fard).one(f"far_section_{name}_bytes_total", section="default")


def await_merges(cluster):
    wait_until(lambda: count(cluster, "merged") > 3 * MIB, "the scatters are merged")


def test_lines_and_merges_outlive_one_replica_after_another(far):
    cluster = cluster_of(far, [Node(far) for _ in range(3)], replicas=2)
    table = Table(cluster, "gather-by-lines scatter-by-lines")
    cluster.await_whole()
    cluster.nodes[0].end()
    table.take("gather send-away scatter-by-lines")
    await_merges(cluster)
    cluster.await_whole(without=cluster.nodes[0])
    cluster.nodes[1].end()
    cluster.await_down(cluster.nodes[1])
    table.take("gather-by-lines")
    table.finish()


def test_lines_are_read_from_the_node_that_a_drain_moved_them_to(far):
    cluster = cluster_of(far, [Node(far), Node(far)])
    table = Table(cluster, "scatter-by-lines")
    leaving = max(cluster.nodes, key=cluster.bytes_on)
    cluster.command("drain", leaving.address)
    leaving.end()
    table.take("gather-by-lines")
    table.finish()


def test_a_damaged_line_is_read_from_the_other_replica(far):
    # RAM is read first, so that is where damage is sure to be met.
    in_ram, in_file = Node(far), Node(far, flags=["--backing", far.directory / "slabs"])
    cluster = cluster_of(far, [in_ram, in_file], replicas=2)
    table = Table(cluster, "scatter-by-lines")
    cluster.await_whole()
    cluster.await_written()
    assert in_ram.corrupt(mark=b"") > 0
    table.take("gather")
    assert "wrong checksum" in cluster.log()
    table.finish()


@pytest.mark.parametrize("flags", [[], ["--encrypt"]], ids=["plain", "encrypted"])
def test_a_damaged_only_copy_of_a_line_raises_sigbus(far, flags):
    cluster = cluster_of(far, flags=flags)
    table = Table(cluster, "gather-by-lines")
    cluster.await_written()
    assert cluster.nodes[0].corrupt(mark=b"") > 0
    run = table.end_with("gather exit")
    assert (run.returncode, run.stdout) == (-signal.SIGBUS, ""), run.stderr


def test_a_gather_sits_out_a_short_outage_and_raises_sigbus_once_its_lines_are_lost(far, relayed):
    cluster = cluster_of(far, [relayed])
    table = Table(cluster, "scatter-by-lines")
    await_merges(cluster)
    relayed.relay.hold()
    relayed.relay.reset()
    print("gather", file=table.process.stdin, flush=True)
    cluster.await_down(relayed)
    relayed.relay.release()
    assert read_line(table.process.stdout) == "ready"
    table.take("send-away")
    relayed.end()
    relayed.start()
    assert table.end_with("gather exit").returncode == -signal.SIGBUS


@pytest.mark.parametrize("flags", [[], ["--no-encrypt"]], ids=["default", "plain"])
def test_neither_lines_nor_merged_scatters_cross_the_wire_in_plain(far, relayed, flags):
    relayed.relay.recordings = []
    cluster = cluster_of(far, [relayed], flags=flags)
    table = Table(cluster, "gather-by-lines")
    before = table.model()
    table.take("scatter-by-lines")
    after = table.model()
    await_merges(cluster)
    cluster.await_written()
    table.take("gather-by-lines")
    wire = b"".join(relayed.relay.recordings)
    places = [slice(at, at + 16) for at in range(0, table.size, 16 * KIB + 16)]
    changed = [place for place in places if before[place] != after[place]][:10]
    for content in before, after:
        assert any(content[place] in wire for place in changed) == bool(flags)
    table.finish()


def test_rows_outlive_a_daemon_that_is_killed_again_and_again(far):
    cluster = cluster_of(far)
    table = Table(cluster, "start-churning")
    instants = random.Random(1)
    for kill in range(12):
        before = count(cluster, "line_fetched")
        wait_until(lambda least=before: count(cluster, "line_fetched") > least, "lines are fetched")
        time.sleep(instants.uniform(0, 0.05))
        cluster.restart_fard(keeper_too=kill % 4 == 3)
    table.take("stop-churning")
    table.finish()


def table_with_unmerged_scatters(cluster):
    """Also returns the log as it was before the last of them. It leaves the node stopped."""
    table = Table(cluster, "gather-by-lines")
    cluster.nodes[0].stop()
    table.take("scatter-by-lines")
    earlier = (cluster.state / "worker-0/patches").read_bytes()
    table.take("scatter-by-lines")
    return table, earlier


def overwrite(path, offset, content):
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), content, offset)


def offset_of_aliases(path):
    """They follow three pages and the ring, whose size is a power of two."""
    return 12 * KIB + (1 << path.stat().st_size.bit_length() - 1)


DAMAGE = {
    "a-patch": lambda path, _: overwrite(path, 100 * KIB, b"damage" * 4),
    "the-header": lambda path, _: overwrite(path, 0, bytes(8)),
    "the-aliases": lambda path, _: overwrite(path, offset_of_aliases(path), bytes(KIB)),
    "cut-short": lambda path, _: os.truncate(path, 512 * KIB),
    "missing": lambda path, _: path.unlink(),
    "rolled-back": lambda path, earlier: path.write_bytes(earlier),
}


def restart_after(cluster, damage):
    table, earlier = table_with_unmerged_scatters(cluster)
    cluster.end_fard()
    damage(cluster.state / "worker-0/patches", earlier)
    cluster.nodes[0].send_signal(signal.SIGCONT)
    cluster.start_fard()
    return table


def test_unmerged_scatters_outlive_the_daemon_and_go_by_lines_again(far):
    table = restart_after(cluster_of(far), lambda *_: None)
    table.take("await-lines gather-by-lines scatter-by-lines")
    table.finish()


@pytest.mark.parametrize("kind", DAMAGE)
def test_a_damaged_log_stops_the_program_at_the_next_restart(far, kind):
    run = restart_after(cluster_of(far), DAMAGE[kind]).end_with("gather")
    assert run.returncode in (-signal.SIGKILL, -signal.SIGBUS), run.stderr


def test_a_log_that_is_damaged_under_a_running_daemon_raises_sigbus(far):
    cluster = cluster_of(far)
    table, _ = table_with_unmerged_scatters(cluster)
    DAMAGE["a-patch"](cluster.state / "worker-0/patches", None)
    cluster.nodes[0].send_signal(signal.SIGCONT)
    run = table.end_with("gather")
    assert run.returncode == -signal.SIGBUS, run.stderr
    assert "scattered writes in the state directory are damaged" in cluster.log()


def test_scatters_go_on_when_a_full_node_leaves_no_room_for_merges(far):
    cluster = cluster_of(far, [Node(far, "16M")])
    table = Table(cluster, "grow scatter-by-lines", local="8M")
    wait_until(lambda: "no node had room" in cluster.log(), "the node is full")
    table.take("overflow-the-log")
    table.finish()


@CORES_ARE_FILES
@pytest.mark.parametrize("step", ["crash", "crash-blocked"])
def test_a_core_file_has_the_scattered_bytes(far, step):
    cluster = cluster_of(far)
    table = Table(cluster, "scatter-by-lines")
    expected = table.model()
    assert table.end_with(step).returncode == -signal.SIGILL
    core = only_core(far.directory)
    if step == "crash-blocked":
        is_whole = core.memory(table.address, table.size) == expected
        assert not is_whole
        kept = wait_until(lambda: cluster.command("core").stdout.splitlines()[1:], "it is kept")
        cluster.command("core", kept[0].split()[0])
    is_whole = core.memory(table.address, table.size) == expected
    assert is_whole
