"""Programs outlive their nodes, as far as the replicas allow; beyond that they get SIGBUS."""

import signal
import time

from cluster import Cluster, Name, Node, Rewriter
from control import node_status, start_job, status
from harness import MIB, SLOWDOWN, await_pause, paging, wait_until


def start_paused(cluster):
    """A program whose heap is mostly remote, and which checks it once it is given a line."""
    process = cluster.start(paging("new:48M fill pause scan"))
    await_pause(process)
    assert cluster.status()["jobs"][0]["remote_bytes"] >= 32 * MIB
    return process


def assert_bus_error(cluster, process, cause):
    assert cluster.far.finish(process, "\n", check=False).returncode == -signal.SIGBUS
    assert cause in cluster.log()
    wait_until(lambda: "its reader gets SIGBUS" in cluster.log(), "the page is logged")


def test_lost_copies_are_rebuilt_so_that_the_next_node_may_die_too(far):
    cluster = Cluster(far, [Node(far) for _ in range(3)], replicas=2)
    process = start_paused(cluster)
    cluster.await_whole()
    cluster.nodes[0].end()
    cluster.await_whole(without=cluster.nodes[0])
    cluster.nodes[1].end()
    far.finish(process, "\n")


def test_a_whole_zone_may_fail(far):
    nodes = [Node(far, flags=["--zone", zone]) for zone in ("east", "east", "east", "west")]
    cluster = Cluster(far, nodes, replicas=2)
    process = start_paused(cluster)
    cluster.await_whole()
    for node in nodes[:3]:
        node.end()
    far.finish(process, "\n")


def test_work_goes_on_degraded_and_a_node_that_returns_empty_is_filled_again(far):
    first, second = nodes = [Node(far), Node(far)]
    cluster = Cluster(far, nodes, replicas=2)
    rewriter = Rewriter(cluster)
    first.end()
    cluster.await_down(first)
    rewriter.advance(by=20)
    assert cluster.status()["degraded"]
    assert "degraded:" in cluster.log()
    first.start()
    cluster.await_whole()
    second.end()
    rewriter.finish()


def test_reads_fail_over_from_a_stopped_node(far):
    cluster = Cluster(far, [Node(far), Node(far)], replicas=2)
    process = start_paused(cluster)
    cluster.await_whole()
    cluster.nodes[0].stop()
    far.finish(process, "\n")
    assert "stopped answering" in cluster.log()


def test_a_bad_copy_is_repaired_from_a_good_one(far, tmp_path):
    # RAM is read first, so that is where damage is sure to be met.
    in_ram, in_file = Node(far), Node(far, flags=["--backing", tmp_path / "slabs"])
    cluster = Cluster(far, [in_ram, in_file], replicas=2)
    process = cluster.start(paging("new:48M fill pause scan pause scan"))
    await_pause(process)
    cluster.await_whole()
    assert in_ram.corrupt(mark=b"") > 0
    print(file=process.stdin, flush=True)
    await_pause(process)
    assert f"node {in_ram.address} returned a page with a wrong checksum" in cluster.log()
    cluster.await_whole()
    in_file.end()
    far.finish(process, "\n")


def test_a_damaged_only_copy_raises_sigbus(far, tmp_path):
    slabs = tmp_path / "slabs"
    cluster = Cluster(far, [Node(far, flags=["--backing", slabs])])
    process = start_paused(cluster)
    with slabs.open("r+b") as file:
        file.seek(4 * MIB)
        file.write(b"\xff" * MIB)
    assert_bus_error(cluster, process, "wrong checksum")


def test_an_only_node_that_returns_empty_raises_sigbus(far):
    node = Node(far)
    cluster = Cluster(far, [node])
    process = start_paused(cluster)
    node.end()
    node.start()
    assert_bus_error(cluster, process, "has restarted")


def test_with_one_replica_a_short_outage_only_stalls(far, relayed):
    cluster = Cluster(far, [relayed])
    process = start_paused(cluster)
    relayed.relay.hold()
    relayed.relay.reset()
    print(file=process.stdin, flush=True)
    cluster.await_down(relayed)
    time.sleep(1)
    assert process.poll() is None
    relayed.relay.release()
    far.finish(process)


def test_with_one_replica_a_long_outage_raises_sigbus(far, relayed):
    cluster = Cluster(far, [relayed], flags=["--outage-limit", 2])
    process = start_paused(cluster)
    relayed.relay.hold()
    assert_bus_error(cluster, process, "longer than the outage limit")


def delay_a_link(cluster, relay, rewriter):
    """Delivers a link's last bytes after fard has replaced it, and returns how many there were."""
    held, given_up = relay.held_bytes, cluster.log().count("stopped answering")
    relay.hold(new_connections=False)
    wait_until(
        lambda: cluster.log().count("stopped answering") > given_up, "fard gives the link up"
    )
    cluster.await_whole()
    rewriter.advance(by=100)
    late = relay.held_bytes - held
    relay.release()
    rewriter.advance()
    cluster.await_whole()
    return late


def test_a_late_write_from_an_old_connection_damages_nothing(far, relayed):
    other = Node(far)
    cluster = Cluster(far, [relayed, other], replicas=2)
    rewriter = Rewriter(cluster, "")
    # The cut may catch only reads, which stall the program before it writes.
    assert any(delay_a_link(cluster, relayed.relay, rewriter) >= 4096 for _ in range(5))
    other.end()
    rewriter.finish()
    assert "wrong checksum" not in cluster.log()


def test_a_lease_is_renewed_and_expires_once_the_host_has_vanished(far):
    node = Node(far, "64M", ["--lease", 3 * SLOWDOWN])
    cluster = Cluster(far, [node])
    process = start_paused(cluster)
    reserve = ["--memnode", node.address, "--reserve", "64M"]
    time.sleep(3.5 * SLOWDOWN)
    assert "cannot reserve" in far.run(["true"], flags=reserve, check=False).stderr
    cluster.end_fard()
    wait_until(lambda: far.run(["true"], flags=reserve, check=False).returncode == 0, "it expires")
    cluster.start_fard()
    assert_bus_error(cluster, process, "ended the lease")


def test_a_node_that_is_told_to_end_hands_its_pages_over_first(far):
    leaving, _ = nodes = [Node(far), Node(far)]
    cluster = Cluster(far, nodes)
    rewriter = Rewriter(cluster)
    assert cluster.bytes_on(leaving) > 0
    assert leaving.end(signal.SIGTERM) == 0
    assert "stopping with" not in leaving.daemon.log()
    rewriter.finish()


def test_when_the_nodes_are_full_pages_stay_local(far):
    cluster = Cluster(far, [Node(far, "16M")])
    run = far.run(paging("new:48M fill scan:64"), "8M", fard=cluster.fard)
    run.assert_paged()
    assert run.stats["peak_local_bytes"] >= 30 * MIB
    assert "no node had room" in cluster.log()


def test_nodes_join_and_leave_as_their_name_changes(far):
    first = far.node(listen="127.0.0.3:0")
    port = first.address.rpartition(":")[2]
    name = Name(far, port)
    name.stand_for("127.0.0.3")
    fard = far.fard([name], wrapper=name.wrapper)
    job = start_job(far, fard, "work", "new:48M fill pause scan", local="8M")
    second = far.node(listen=f"127.0.0.4:{port}")
    name.stand_for("127.0.0.4")

    def states():
        return {node["address"]: node["state"] for node in status(far, fard)["nodes"]}

    wait_until(lambda: states().get(second.address) == "up", "fard finds the new address")
    first.process.terminate()
    assert first.process.wait() == 0
    assert node_status(far, fard, second)["used_bytes"] >= 32 * MIB
    wait_until(lambda: list(states()) == [second.address], "fard forgets the old address")
    job.finish()
