"""Who may read and remove a shared region, and whose limits it counts against."""

from harness import MIB, program
from regions import SIZE, Pool, room_for, write_data
from scrape import Scrape
from users import ALICE, BOB


def as_user(host, public, user, *words):
    identity = {"user": user, "group": user, "extra_groups": [], "cwd": public}
    env = {"FAR_SOCKET": host.fard.address, "LD_LIBRARY_PATH": public / "lib"}
    return host.far.plain([public / "bin/far", *words], env=env, check=False, **identity)


def opens(host, public, user, name):
    words = ["run", "--local=8M", "--", public / "bin/regions", f"open:{name}", "check:data"]
    run = as_user(host, public, user, *words)
    assert (run.returncode, run.stdout) in [(0, ""), (1, "EACCES\n")], run
    return run.returncode == 0


def test_the_owner_says_which_users_may_read(far, public):
    pool = Pool(far)
    maker, other = pool.host(), pool.host()
    write_data(public / "data")
    for name, flags in [("own", []), ("bobs", ["--user", BOB]), ("open", ["--user", "all"])]:
        assert as_user(maker, public, ALICE, "share", "put", name, "data", *flags).returncode == 0
    readable = {
        user: [name for name in ("own", "bobs", "open") if opens(other, public, user, name)]
        for user in (ALICE, BOB, BOB + 1)
    }
    assert readable == {ALICE: ["own", "bobs", "open"], BOB: ["bobs", "open"], BOB + 1: ["open"]}
    assert "not admitted user" in as_user(other, public, BOB, "share", "get", "own", "-").stderr
    assert "own" not in as_user(other, public, BOB, "share", "list").stdout
    assert "only they or root" in as_user(other, public, BOB, "share", "remove", "open").stderr
    assert as_user(other, public, ALICE, "share", "remove", "open").returncode == 0


def test_a_pod_reads_only_what_admits_pods(far):
    host = Pool(far).host()
    host.share("put", "data", "data")
    host.share("put", "for-pods", "data", "--pods")
    pod = ["unshare", "--pid", "--net", "--fork", program("far"), "share"]
    env = {"FAR_SOCKET": host.fard.address}
    assert "in a pod" in far.plain([*pod, "get", "data", "copy"], env=env, check=False).stderr
    far.plain([*pod, "get", "for-pods", "copy"], env=env)
    assert far.plain([*pod, "remove", "for-pods"], env=env, check=False).returncode == 1


def test_the_owner_says_which_hosts_may_read_and_pays_for_it(far):
    far.plain([program("far"), "certs", "certs", "--node", "mem", "--host", "a,b,c"])
    certs = far.directory / "certs"
    assert not (certs / "nodes/mem/share.key").exists()
    pool = Pool(far, flags=["--tls", certs / "nodes/mem", "--host-limit", "a=64M"])
    a, b, c = (pool.host("--tls", certs / "hosts" / name) for name in "abc")
    a.share("put", "data", "data", "--host", "B")
    assert "no room" in a.refusal("put", "second", "data")
    a.fard.kill()
    b.read()
    assert c.error_of("open:data") == "EACCES"
    assert "has not admitted this host" in c.refusal("remove", "data")
    assert "is taken" in c.refusal("put", "data", "data")
    assert c.listing() == {}
    scrape = Scrape(pool.nodes[0].daemon)
    assert scrape.one("far_memnode_host_leased_bytes", host="a") == room_for(SIZE)


def test_it_counts_against_its_owners_limit_and_not_against_a_readers(far, public):
    host = Pool(far).host("--user-remote=48M")
    write_data(public / "data")
    put = ["share", "put", "--user=all"]
    assert as_user(host, public, ALICE, *put, "one", "data").returncode == 0
    host.fard.kill()
    host.start()
    assert "--user-remote" in as_user(host, public, ALICE, *put, "two", "data").stderr
    assert as_user(host, public, BOB, *put, "two", "data").returncode == 0
    steps = ["open:one", "check:data", "open:two", "check:data", "open:one", "check:data"]
    run = as_user(host, public, BOB, "run", "--local=8M", "--strict", "--", "bin/regions", *steps)
    assert (run.returncode, run.stderr) == (0, "")
    as_user(host, public, ALICE, "share", "remove", "one")
    assert as_user(host, public, ALICE, *put, "three", "data").returncode == 0
    assert host.listing()["three"]["size_bytes"] > 32 * MIB
