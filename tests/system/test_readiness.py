"""far doctor and /readyz fail when no node can take a page."""

import pytest
from control import command, node_status, refusal, start_job
from harness import MIB, paging, program, wait_until
from scrape import METRICS, endpoint, get


def readiness(fard):
    return get(endpoint(fard), "/readyz")


def assert_no_room(far, fard, node, cause, privately_too=True):
    complaint = f"can take a page: {node.address} {cause}"
    wait_until(lambda: complaint in readiness(fard)[1], f"fard says that it {cause}")
    assert readiness(fard)[0] == 503 and get(endpoint(fard), "/healthz")[0] == 200
    for flags in [[], ["--memnode", node.address]][: 1 + privately_too]:
        run = command(far, fard, "doctor", *flags, check=False)
        assert run.returncode == 1 and complaint in run.stdout, run.stdout


@pytest.mark.parametrize(
    ("capacity", "flags", "cause"),
    [
        ("8M", [], "is full"),
        ("64M", ["--host-limit=8M"], "is at this host's --host-limit"),
        ("64M", ["--pool=gold"], 'is in the pool "gold"'),
    ],
)
def test_a_node_that_answers_may_be_of_no_use(far, capacity, flags, cause):
    node = far.node(capacity, flags)
    assert_no_room(far, far.fard([node], METRICS), node, cause)


def test_a_host_is_unready_while_another_fills_the_node(far):
    node = far.node("32M")
    fard = far.fard([node], METRICS)
    assert readiness(fard) == (200, "ok\n")
    job = start_job(far, far.fard([node]), "other", "pause", flags=["--reserve=32M"])
    assert_no_room(far, fard, node, "is full")
    job.finish()
    wait_until(lambda: readiness(fard)[0] == 200, "fard is ready again")
    assert "the nodes can take pages" in command(far, fard, "doctor").stdout


def test_doctor_judges_a_private_fard_by_its_pools_and_replicas(far):
    small, large = (far.node(size, ["--pool=gold"]).address for size in ("8M", "64M"))
    words = [program("far"), "doctor", "--pool=gold", f"--memnode={small},{large}"]
    run = far.plain(words, check=False)
    assert run.returncode == 1 and f"needs 2 nodes with room, and {small} is full" in run.stdout
    far.plain([*words, "--replicas=1"])


def test_a_drain_can_be_undone(far):
    node = far.node()
    fard = far.fard([node], [*METRICS, "--workers=2"])
    assert f"far drain {node.address} --undo" in command(far, fard, "drain", node.address).stdout
    assert_no_room(far, fard, node, "is draining", privately_too=False)
    assert "no node 127.0.0.1:1" in refusal(far, fard, "drain", "--undo", "127.0.0.1:1")
    command(far, fard, "drain", node.address, "--undo")
    assert (node_status(far, fard, node)["state"], readiness(fard)[0]) == ("up", 200)
    far.run(paging("new:24M fill scan"), "8M", fard=fard).assert_paged(8 * MIB)


def test_a_node_that_is_stopping_takes_no_page_and_its_drain_cannot_be_undone(far):
    node = far.node()
    fard = far.fard([node], METRICS)
    job = start_job(far, fard, "job", "new:24M fill pause", "8M")
    node.process.terminate()
    assert_no_room(far, fard, node, "is draining")
    assert "told to stop" in refusal(far, fard, "drain", node.address, "--undo")
    job.finish()
