"""Shared regions keep their bytes, and their replicas, whatever fails."""

import json
import os
import re
import signal
from pathlib import Path

import pytest
from cluster import Node
from harness import MIB, program, wait_until
from regions import SIZE, Pool, room_for
from scrape import METRICS


def left_by_its_maker(pool, *flags):
    """Another host, which is all that is left to look after the region "data"."""
    maker = pool.host(*flags)
    maker.share("put", "data", "data")
    maker.fard.kill()
    return pool.host("--outage-limit=20")


def damage(node, every=1, first=0):
    """Flips a bit in pages of the node's slabs, as far as they are in use."""
    smaps = Path(f"/proc/{node.daemon.pid}/smaps").read_text()
    areas = re.findall(r"^(\w+)-(\w+) rw.*?^VmFlags:([^\n]*)", smaps, re.M | re.S)
    with open(f"/proc/{node.daemon.pid}/mem", "r+b", buffering=0) as memory:
        for start, end in ((int(a, 16), int(b, 16)) for a, b, flags in areas if " hg" in flags):
            for page in range(start + first * 4096, end, every * 4096):
                os.pwrite(memory.fileno(), bytes([os.pread(memory.fileno(), 1, page)[0] ^ 1]), page)


def test_another_host_rebuilds_what_a_node_took_with_it(far):
    pool = Pool(far, nodes=3)
    host = left_by_its_maker(pool)
    reader = host.start_paused("open:data check:data pause check:data")
    for _ in range(2):
        victim = pool.fullest()
        victim.end()
        pool.nodes.remove(victim)
        if len(pool.nodes) == 2:
            wait_until(lambda: pool.figure() == 2 * room_for(SIZE), "it has its replicas")
            host.await_state("data", copies=2)
    host.await_state("data", "degraded", copies=1)
    far.finish(reader, "\n")
    host.read()


def test_a_node_that_restarts_gets_its_parts_back(far):
    pool = Pool(far, nodes=2)
    host = left_by_its_maker(pool)
    reader = host.start_paused("open:data pause check:data")
    for node in pool.nodes:
        node.end()
        node.start()
        wait_until(lambda: pool.figure() == 2 * room_for(SIZE), "it has its replicas")
        host.await_state("data", copies=2)
    far.finish(reader, "\n")


@pytest.mark.parametrize("removed", [False, True])
def test_a_node_that_is_told_to_stop_hands_its_only_copies_on(far, removed):
    pool = Pool(far, nodes=2)
    host = left_by_its_maker(pool, "--replicas=1")
    reader = host.start_paused("open:data pause check:data")
    if removed:
        host.share("remove", "data")
    victim = pool.fullest()
    assert victim.end(signal.SIGTERM) == 0
    assert "stopping with" not in victim.daemon.log()
    far.finish(reader, "\n")
    pool.nodes.remove(victim)
    pool.await_empty() if removed else host.read()


def test_far_drain_on_any_host_empties_a_node_until_it_is_undone(far):
    pool = Pool(far, nodes=2)
    maker, other = pool.host(), pool.host()
    maker.share("put", "data", "data")
    reader = maker.start_paused("open:data pause check:data")
    node = pool.nodes[0]
    other.command("drain", node.address)
    assert pool.figure(nodes=[node]) == 0
    maker.await_state("data", copies=1)
    other.command("drain", "--undo", node.address)
    maker.await_state("data", copies=2)
    pool.nodes[1].end()
    far.finish(reader, "\n")


def test_a_drain_is_refused_where_the_regions_would_not_fit(far):
    pool = Pool(far)
    pool.nodes.append(Node(far, "2M", METRICS))
    host = pool.host("--replicas=1")
    host.share("put", "data", "data")
    run = host.command("drain", pool.nodes[0].address, check=False)
    assert run.returncode == 1 and "of its shared regions" in run.stderr
    host.read()


def test_damage_is_read_around_and_mended(far):
    pool = Pool(far, nodes=2)
    host = left_by_its_maker(pool)
    reader = host.start_paused("open:data pause check:data")
    # No copy is whole, but each page has a good one.
    for first, node in enumerate(pool.nodes):
        damage(node, every=64 * 1024, first=100 + 7 * first)
    host.share("get", "data", "copy")
    assert (far.directory / "copy").read_bytes() == pool.data.read_bytes()
    assert all("is damaged here" in node.daemon.log() for node in pool.nodes)
    far.finish(reader, "\n")
    host.await_state("data", copies=2, stored_bytes=2 * room_for(SIZE))


def test_a_reader_that_meets_damage_has_it_mended(far):
    pool = Pool(far, nodes=2)
    host = left_by_its_maker(pool)
    reader = host.start_paused("open:data pause check:data pause check:data")
    victim, other = pool.nodes
    damage(victim)
    other.stop()
    print(file=reader.stdin, flush=True)
    wait_until(lambda: "is damaged here" in victim.daemon.log(), "the node is told")
    other.send_signal(signal.SIGCONT)
    # That finds the rest of it, by their tags.
    for _ in range(2):
        host.read()
    far.finish(reader, "\n")
    host.await_state("data", copies=2)


def test_a_damaged_only_copy_gives_sigbus_and_no_wrong_byte(far):
    pool = Pool(far)
    host = left_by_its_maker(pool)
    reader = host.start_paused("open:data pause check:data")
    damage(pool.nodes[0], every=64 * 1024, first=100)
    assert far.finish(reader, "\n", check=False).returncode in (-signal.SIGBUS, 128 + signal.SIGBUS)
    assert "no copy that is intact" in host.refusal("get", "data", "copy")
    assert not (far.directory / "copy").exists()


def test_a_region_whose_nodes_are_gone_is_lost_and_can_be_removed(far):
    pool = Pool(far, nodes=2)
    host = left_by_its_maker(pool, "--replicas=1")
    pool.fullest().end()
    host.await_state("data", "lost")
    assert host.error_of("open:data") == "EIO"
    host.share("remove", "data")
    assert host.listing() == {}


def test_a_node_that_was_away_learns_of_a_removal(far):
    pool = Pool(far)
    away = Node(far, "256M", METRICS, relayed=True)
    pool.nodes.append(away)
    host = pool.host()
    host.share("put", "data", "data")
    away.relay.hold()
    host.share("remove", "data")
    host.share("put", "data", "share.key")
    assert pool.figure(nodes=[away]) == room_for(SIZE)
    away.relay.reset()
    away.relay.release()
    wait_until(lambda: pool.figure() == 2 * room_for(65), "only the new region is left")
    away.relay.close()


def test_a_copy_too_many_goes_when_a_node_is_back(far):
    pool = Pool(far, nodes=3)
    host = pool.host()
    host.share("put", "data", "data")
    away = pool.fullest()
    others = [node for node in pool.nodes if node is not away]
    away.stop()
    wait_until(lambda: pool.figure(nodes=others) == 2 * room_for(SIZE), "it has its replicas")
    away.send_signal(signal.SIGCONT)
    wait_until(lambda: pool.figure() == 2 * room_for(SIZE), "the surplus has gone")
    host.read()


def test_a_reader_outlives_its_fard(far):
    pool = Pool(far)
    host = pool.host()
    host.share("put", "data", "data")
    reader = host.start_paused("open:data flip:5 pause check:data child:data")
    host.share("remove", "data")
    host.fard.kill()
    host.start()
    (job,) = json.loads(host.command("status", "--json").stdout)["jobs"]
    assert job["remote_bytes"] > SIZE - 10 * MIB
    far.finish(reader, "\n")
    pool.await_empty()


def test_a_drain_can_be_undone_from_another_host(far):
    pool = Pool(far, nodes=2)
    maker, other = pool.host(), pool.host()
    maker.share("put", "data", "data")
    other.command("drain", pool.nodes[0].address)
    other.fard.kill()
    maker.command("drain", "--undo", pool.nodes[0].address)
    maker.await_state("data", copies=2)


def test_a_host_repairs_at_its_own_cost_where_the_maker_has_no_room(far):
    far.plain([program("far"), "certs", "certs", "--node", "mem", "--host", "a,b"])
    tls = ["--tls", far.directory / "certs/nodes/mem"]
    pool = Pool(far, nodes=2, flags=tls)
    pool.nodes.append(Node(far, "256M", [*METRICS, *tls, "--host-limit", "a=2M"]))
    a, b = (pool.host("--tls", far.directory / "certs/hosts" / name) for name in "ab")
    a.share("put", "data", "data")
    a.fard.kill()
    pool.nodes.pop(0).end()
    wait_until(lambda: pool.figure() == 2 * room_for(SIZE), "it has its replicas")
    b.read()


def test_a_program_opens_one_while_its_fard_restarts(far):
    host = Pool(far, nodes=2).host()
    host.share("put", "data", "data")
    reader = host.start_paused("open:data flip:5 pause open:data check:data")
    host.fard.kill()
    print(file=reader.stdin, flush=True)
    host.start()
    far.finish(reader)
