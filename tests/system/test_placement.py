"""Which nodes hold the pages."""

import contextlib
import json
import time

import pytest
from cluster import Cluster, Node
from control import start_job, status
from harness import MIB, await_pause, paging, program, status_bytes, wait_until


@pytest.mark.parametrize("policy", ["round-robin", "free-space", "two-choices"])
def test_only_round_robin_gives_a_small_node_its_turn(far, policy):
    # Only a node in a file may offer more than the machine has.
    small, _ = nodes = [Node(far, size, ["--backing", size]) for size in ("128M", "4T")]
    cluster = Cluster(far, nodes, flags=["--placement", policy])
    process = cluster.start(paging("new:128M fill pause scan:64"))
    await_pause(process)
    assert (cluster.bytes_on(small) > 16 * MIB) == (policy == "round-robin")
    far.finish(process, "\n")


@pytest.mark.parametrize("replicas", [[], ["--replicas", "Auto"], ["--replicas", 2]])
def test_far_run_keeps_replicas_on_the_nodes_that_it_is_given(far, replicas):
    first, second = far.node(), far.node()
    flags = ["--memnode", first.address, "--memnode", second.address, *replicas]
    process = far.start(far.command_line(paging("new:64M fill pause scan"), "8M", flags=flags))
    assert status_bytes(await_pause(process), "RssAnon") < 32 * MIB
    first.kill()
    far.finish(process, "\n")


@pytest.mark.parametrize(("nodes", "copies"), [(1, 1), (3, 2)])
def test_by_default_fard_keeps_two_copies_if_it_can_and_is_not_degraded(far, nodes, copies):
    fard = far.fard([far.node() for _ in range(nodes)])
    job = start_job(far, fard, "job", "new:40M fill pause scan", "8M")

    def has_its_copies():
        host = status(far, fard)
        held = sum(node["used_bytes"] for node in host["nodes"])
        return round(held / host["jobs"][0]["remote_bytes"]) == copies and not host["degraded"]

    wait_until(has_its_copies, "every page has its copies")
    job.finish()
    assert "degraded" not in fard.log()


def test_ram_fills_first_and_then_hot_slabs_take_the_place_of_cold_ones(far, tmp_path):
    in_file, in_ram = Node(far, flags=["--backing", tmp_path / "slabs"]), Node(far, "64M")
    cluster = Cluster(far, [in_file, in_ram])
    scans = " scan pause" * 32
    process = cluster.start(paging(f"new:80M fill pause new:24M fill{scans} free scan"), "4M")
    await_pause(process)
    assert cluster.bytes_on(in_ram) >= 60 * MIB

    def read_by_a_scan():
        """From the file, and from RAM."""
        before = cluster.metrics()
        print(file=process.stdin, flush=True)
        await_pause(process)
        after = cluster.metrics()
        keys = [("node_read_bytes_total", node.address) for node in (in_file, in_ram)]
        return [after[key] - before[key] for key in keys]

    def hot_pages_are_in_ram():
        time.sleep(3)
        from_file, from_ram = read_by_a_scan()
        return from_file < 2 * MIB and from_ram > 16 * MIB

    assert read_by_a_scan()[0] > 16 * MIB
    # One epoch of ten seconds makes room, and the next fills it.
    wait_until(hot_pages_are_in_ram, "the hot pages are in RAM", seconds=90)
    # The end of its input ends every pause, and then it checks the cold block.
    far.finish(process)


def test_a_drain_outlasts_a_moment_in_which_the_other_node_is_away(far):
    leaving, other = nodes = [Node(far), Node(far, relayed=True)]
    with contextlib.closing(other.relay):
        cluster = Cluster(far, nodes)
        process = cluster.start(paging("new:128M fill pause scan:64"))
        await_pause(process)
        socket = {"FAR_SOCKET": cluster.fard.address}

        def has_to_wait():
            return "lack room" in json.dumps(cluster.status())

        def drain_through_an_outage():
            """Fails only if fard notices the outage first, and refuses at once."""
            other.relay.hold()
            drain = far.start([program("far"), "drain", leaving.address], socket)
            wait_until(lambda: drain.poll() is not None or has_to_wait(), "the drain waits")
            time.sleep(0.3)
            other.relay.reset()
            other.relay.release()
            run = far.finish(drain, check=False)
            assert run.returncode == 0 or "cannot drain" in run.stderr, run.stderr
            cluster.await_whole()
            return run.returncode == 0

        wait_until(drain_through_an_outage, "a drain has been accepted")
        leaving.end()
        far.finish(process, "\n")


def test_a_reservation_that_goes_with_its_node_is_logged(far):
    cluster = Cluster(far, [Node(far, "64M"), Node(far, "64M")])
    start_job(far, cluster.fard, "work", "pause", flags=["--reserve", "96M"])
    assert "lack room" in cluster.command("drain", cluster.nodes[0].address, check=False).stderr
    cluster.nodes[0].end()
    wait_until(lambda: "MiB that jobs had reserved" in cluster.log(), "fard says so")
