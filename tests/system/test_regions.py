"""Shared regions, as their writers and readers meet them."""

import json
import os
import signal
import sys

import pytest
from harness import MIB, ROOT, await_pause, program, status_bytes, wait_until
from regions import MARK, PART, SIZE, Pool, room_for, write_data


@pytest.fixture
def pool(far):
    return Pool(far)


@pytest.fixture
def host(pool):
    """It has put the region "data"."""
    made = pool.host()
    made.share("put", "data", "data")
    return made


@pytest.mark.parametrize("size", [1, 4096, PART, PART + 1, SIZE])
def test_what_is_put_on_one_host_can_be_listed_got_and_removed_on_another(far, pool, size):
    maker, other = pool.host(), pool.host()
    data = write_data(pool.data, size)
    assert "a b/ü: 100% of" in maker.share("put", "a b/ü", data).stderr
    facts = other.listing()["a b/ü"]
    assert (facts["size_bytes"], facts["state"], facts["copies"]) == (size, "sealed", 1)
    assert facts["stored_bytes"] == pool.figure() == room_for(size)
    assert "a b/ü" in other.share("list").stdout
    other.share("get", "a b/ü", "copy")
    assert (far.directory / "copy").read_bytes() == data.read_bytes()
    other.share("remove", "a b/ü")
    assert (maker.listing(), pool.figure()) == ({}, 0)


def test_readers_keep_their_budgets_and_take_no_room_in_the_pool(pool, host):
    steps = "open:data heap:256K check:data check:data pause"
    readers = [pool.host().start_paused(steps) for _ in range(3)]
    for reader in readers:
        assert status_bytes(reader.program_pid, "RssAnon") < 16 * MIB
    assert pool.figure("leased_bytes") == room_for(SIZE)
    assert pool.figure("written_bytes_total") == 0
    assert pool.figure("read_bytes_total") > 3 * 1.5 * SIZE


def test_a_reader_whose_own_heap_grows_pages_that_too(host):
    stats = host.run("open:data check:data heap:32M check:data").stats
    assert stats["written_bytes"] > 24 * MIB and stats["peak_local_bytes"] < 10 * MIB


@pytest.mark.parametrize("own", ["heap:4K", "flip:64", "heap:2M"])
def test_with_a_full_pool_only_a_readers_own_pages_stay(far, own):
    host = Pool(far, capacity="36M").host()
    host.share("put", "data", "data")
    stats = host.run(f"open:data {own} check:data check:data").stats
    assert stats["evicted_bytes"] > 1.5 * SIZE and stats["peak_local_bytes"] < 12 * MIB


def test_a_recall_ends_though_pages_wait_for_room_in_a_full_pool(far):
    host = Pool(far, capacity="36M").host()
    host.share("put", "data", "data")
    process = host.start_paused("heap:16M pause")
    (job,) = json.loads(host.command("status", "--json").stdout)["jobs"]
    assert job["local_bytes"] > 15 * MIB
    host.command("recall", job["id"])
    far.finish(process, "\n")


def test_a_region_outlives_the_host_that_made_it(pool, host):
    host.fard.kill()
    assert pool.host().read().stats["written_bytes"] == 0


def test_a_write_changes_only_the_writers_copy(pool, host):
    writer = host.start_paused(
        "open:data child:data flip:2 check:data pause move check:data child:data"
    )
    assert pool.figure("written_bytes_total") > SIZE / 4
    host.read()
    pool.far.finish(writer, "\n")
    pool.host().read()


def test_its_section_and_its_prefetcher_apply(host):
    section = '[[section]]\nname = "weights"\nmatch = { min_size = "32M" }\nsize = "4M"\n'
    runs = [
        host.run("open:data check:data", "16M", config=f'{section}prefetch = "{prefetch}"\n')
        for prefetch in ("auto", "none")
    ]
    ahead, alone = (run.section("weights") for run in runs)
    assert ahead["fetched_bytes"] >= SIZE and ahead["evicted_bytes"] >= SIZE - 5 * MIB
    assert ahead["prefetched_bytes"] > SIZE / 2 and alone["prefetched_bytes"] == 0


def test_a_mapping_that_is_locked_as_it_is_made_has_the_right_bytes(host):
    host.run("lock-all open:data check:data", "128M")


def test_a_program_creates_fills_and_seals_one(pool):
    maker, other = pool.host(), pool.host()
    writer = maker.start_paused(f"create:made:{SIZE} write:data pause seal")
    assert other.listing()["made"]["state"] == "filling"
    assert "is not sealed" in other.refusal("get", "made", "copy")
    assert other.error_of("open:made") == "EBUSY"
    assert other.error_of("create:made:1") == "EEXIST"
    pool.far.finish(writer, "\n")
    other.read("made")


def test_a_removed_region_lives_until_its_last_reader_ends(pool, host):
    first = pool.host().start_paused("open:data pause check:data")
    last = host.start_paused("open:data pause check:data unmap pause")
    host.share("remove", "data")
    assert host.error_of("open:data") == "ENOENT"
    assert host.listing()["data"]["state"] == "removed"
    host.share("put", "data", write_data(pool.far.directory / "small", MIB, seed=2))
    pool.far.finish(first, "\n")
    print(file=last.stdin, flush=True)
    await_pause(last)
    wait_until(lambda: pool.figure() == room_for(MIB), "only the new region is left")
    pool.far.finish(last, "\n")


def test_each_mistake_is_named_and_leaves_nothing(far, pool, host):
    (far.directory / "empty").touch()
    (far.directory / "kept").write_text("as it was")
    with (far.directory / "large").open("wb") as file:
        file.truncate(300 * MIB)
    assert 'the name "data" is taken' in host.refusal("put", "data", "kept")
    assert 'there is no region "none"' in host.refusal("get", "none", "kept")
    assert 'there is no region "none"' in host.refusal("remove", "none")
    assert "too long" in host.refusal("put", "n" * 256, "data")
    assert "control characters" in host.refusal("put", "a\nb", "data")
    assert host.error_of("create:-x:1") == "EINVAL"
    assert "the value is empty" in host.share("put", "", "data", check=False).stderr
    assert "it is empty" in host.refusal("put", "other", "empty")
    assert "No such file" in host.refusal("put", "other", "absent")
    assert "not a regular file" in host.refusal("put", "other", ".")
    assert "no room for one copy of 300 MiB" in host.refusal("put", "other", "large")
    assert 'no user "nobody here"' in host.refusal("put", "other", "data", "--user", "nobody here")
    assert host.error_of("open:none") == "ENOENT"
    assert host.error_of(f"open:{'n' * 256}") == "ENAMETOOLONG"
    assert host.error_of("create:other:300M") == "ENOSPC"
    assert host.error_of("create:other:0") == "EINVAL"
    assert host.error_of("create:other:513G") == "EFBIG"
    assert host.error_of(f"create:other:{SIZE + 1} write:data seal") == "EINVAL"
    assert host.error_of("create:other:1M write:data seal") == "EINVAL"
    assert (list(host.listing()), pool.figure()) == (["data"], room_for(SIZE))
    assert (far.directory / "kept").read_text() == "as it was"
    assert not list(far.directory.glob(".far-*"))
    host.share("put", "n" * 255, "kept")


def test_get_spoils_neither_its_copy_nor_a_log_whatever_its_streams_are(far, pool, host):
    script = """
        "$0" share get data closed >&- 2>&- && "$0" share get data full 2>/dev/full || exit
        echo start >log && "$0" share get data /dev/stdout >>log || exit
        ln -s nowhere/file link && ! "$0" share get data link && test -L link
    """
    far.plain(["sh", "-c", script, program("far")], env={"FAR_SOCKET": host.fard.address})
    data = pool.data.read_bytes()
    for name, wanted in [("closed", data), ("full", data), ("log", b"start\n" + data)]:
        assert (far.directory / name).read_bytes() == wanted


@pytest.mark.parametrize("victim", ["writer", "fard"])
def test_a_writer_that_dies_half_way_leaves_nothing(pool, victim):
    maker, other = pool.host(), pool.host()
    writer = maker.start_paused(f"create:data:{2 * SIZE} write:data pause")
    assert pool.figure() == room_for(2 * SIZE)
    os.kill(writer.program_pid if victim == "writer" else maker.fard.pid, signal.SIGKILL)
    pool.await_empty()
    assert other.listing() == {}
    other.share("put", "data", "data")


def test_of_several_writers_of_one_name_only_one_wins(far):
    pool = Pool(far, nodes=3)
    hosts = [pool.host() for _ in range(3)]
    words = [program("far"), "share", "put", "data", "data", "--socket"]
    writers = [far.start([*words, host.fard.address]) for host in hosts]
    runs = [far.finish(writer, check=False) for writer in writers]
    assert sorted("is taken" in run.stderr for run in runs) == [False, True, True]
    assert pool.figure() == 2 * room_for(SIZE)
    hosts[0].read()


def test_many_processes_open_it_at_once(far, host):
    script = 'for _ in $(seq 40); do "$0" open:data & all="$all $!"; done; '
    script += "for each in $all; do wait $each || exit; done"
    run = far.run(["sh", "-c", script, program("regions")], "64M", fard=host.fard)
    assert run.stats["processes"] == 40


def test_nodes_hold_only_ciphertext(far):
    pool = Pool(far, flags=["--backing", far.directory / "slabs"])
    host = pool.host("--no-encrypt")
    host.share("put", "data", "data")
    stored = (far.directory / "slabs").read_bytes()
    assert len(stored) - stored.count(0) > 0.99 * SIZE and MARK not in stored
    host.read()


def test_a_host_with_another_key_is_told_so_and_reads_once_it_has_the_right_one(far, pool, host):
    key = far.directory / "own.key"
    other = pool.host("--share-key", key)
    assert "needs the share key" in other.refusal("get", "data", "copy")
    key.write_text("0" * 64)
    assert other.error_of("open:data") == "ENOKEY"
    assert other.listing()["data"]["state"] == "other-key"
    key.write_bytes(
        b"\xef\xbb\xbf" + (far.directory / "share.key").read_bytes().upper().strip() + b"\r\n"
    )
    other.read()
    assert (far.directory / "share.key").stat().st_mode & 0o777 == 0o600


NUMPY = """
import errno, gc, numpy as np, far
values = np.arange(5 << 20, dtype=np.float64).reshape(-1, 1024)
far.share_put("matrix", values)
shared = far.share_open("matrix", np.float64, values.shape)
assert np.array_equal(shared, values)
shared[0] = -1
again = far.share_open("matrix", np.float64, offset=8)
assert again[0] == 1 and again.size == values.size - 1 and shared[0, 1] == -1
start = f"{shared.ctypes.data:x}-"
del shared
gc.collect()
assert not any(line.startswith(start) for line in open("/proc/self/maps"))
for call, code in [(lambda: far.share_open("none"), errno.ENOENT),
                   (lambda: far.share_put("matrix", [1]), errno.EEXIST)]:
    try:
        call()
    except OSError as error:
        print(error.errno == code, error)
"""


def test_python_maps_one_as_a_numpy_array(far, pool):
    env = {"PYTHONPATH": ROOT / "python"}
    run = far.run([sys.executable, "-B", "-c", NUMPY], "32M", fard=pool.host().fard, env=env)
    run.assert_paged()
    assert run.stdout.splitlines() == [
        "True [Errno 2] there is no region of that name: 'none'",
        "True [Errno 17] that name is taken: 'matrix'",
    ]
    alone = far.plain([sys.executable, "-B", "-c", NUMPY], env=env, check=False)
    assert "start this with far run" in alone.stderr
