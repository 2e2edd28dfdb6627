"""A state directory that is full, damaged or of another version gives no wrong byte and no hang."""

import contextlib
import os
import signal
import struct

import pytest
from cluster import Cluster, Node, Rewriter
from harness import MIB, await_pause, await_resident, paging, read_line, status_bytes, wait_until
from rows import Table

UNSAVED = "a restart of fard would stop"
HEADER = 64
CHUNK_RECORD = 16 + 512 * 4
REGION_RECORD = 32
LINK_RECORD = 8
SHARED = 0xFFFFFFFF


@pytest.fixture
def cluster(far):
    return Cluster(far, [Node(far, "1G")], flags=["--workers=1"])


def with_small_shm(size, command):
    """Runs `command` with a /dev/shm of its own."""
    script = f'mount -t tmpfs -o size={size} tmpfs /dev/shm && exec "$@"'
    return ["unshare", "--mount", "sh", "-c", script, "sh", *command]


@pytest.fixture
def small(far, cluster):
    """The cluster, with its state on 24 MiB. The write buffer takes 16 of them."""
    holder = far.start(with_small_shm("24m", ["sh", "-c", "echo && exec cat"]))
    assert read_line(holder.stdout) == ""
    cluster.end_fard(signal.SIGTERM)
    cluster.state.rename(cluster.state.with_name("unused"))
    cluster.state.symlink_to(f"/proc/{holder.pid}/root/dev/shm")
    cluster.start_fard()
    return cluster


def fill_up(cluster):
    """Takes all the room that is left, as a neighbour would."""
    with (
        (cluster.state / "neighbour").open("ab", buffering=0) as file,
        contextlib.suppress(OSError),
    ):
        while True:
            file.write(bytes(4096))


def start_paused(cluster, steps="new:32M fill pause scan"):
    process = cluster.start(paging(steps))
    assert status_bytes(await_pause(process), "RssAnon") < 16 * MIB
    return process


def go_to_next_pause(process):
    print(file=process.stdin, flush=True)
    return await_pause(process)


def is_unsaved(cluster):
    return UNSAVED in str([job["warnings"] for job in cluster.status()["jobs"]])


def test_sixty_idle_children_fit_in_dockers_shm(far):
    steps = "new:512M fill children:60 reap peak"
    run = far.plain(with_small_shm("64m", far.command_line(paging(steps), "8M")))
    *children, peak = run.stdout.splitlines()
    assert children == ["child 0"] * 60
    assert int(peak) < 64 * MIB


def test_children_that_find_no_room_go_on_and_are_stopped_by_a_restart(far, small):
    steps = "new:128M fill busy-children:40 pause reap busy-children:40 pause reap scan"
    process = start_paused(small, steps)
    wait_until(lambda: is_unsaved(small), "the job is warned")
    assert "state directory is full" in small.log()
    print(file=process.stdin, flush=True)
    assert [read_line(process.stdout) for _ in range(40)] == ["child 0"] * 40
    await_pause(process)
    small.restart_fard()
    run = far.finish(process, "\n")
    ends = {os.WTERMSIG(int(line.split()[1])) for line in run.stdout.splitlines()}
    assert {0, signal.SIGKILL} <= ends <= {0, signal.SIGKILL, signal.SIGBUS}
    assert f"child {3 << 8}" not in run.stdout
    assert "the state directory was full when the last fard ended" in run.stderr


def test_a_program_is_saved_again_once_there_is_room(far, small):
    fill_up(small)
    neighbour = small.state / "neighbour"
    os.truncate(neighbour, neighbour.stat().st_size - 2 * MIB)
    process = start_paused(small)
    wait_until(lambda: is_unsaved(small), "the job is warned")
    (small.state / "neighbour").unlink()
    wait_until(lambda: not is_unsaved(small), "the warning ends")
    small.restart_fard()
    far.finish(process, "\n")


def test_a_program_grows_while_a_neighbour_has_taken_all_the_room(far, small):
    process = start_paused(small, "new:32M fill pause new:320M fill pause scan free scan")
    fill_up(small)
    go_to_next_pause(process)
    wait_until(lambda: is_unsaved(small), "the job is warned")
    cause = "no node had room: the state directory is full"
    wait_until(
        lambda: cause in str(small.status()["jobs"]), "the job is told why it is over budget"
    )
    far.finish(process, "\n")


def test_scatters_go_by_pages_where_their_log_finds_no_room(small):
    table = Table(small, "gather-by-lines")
    fill_up(small)
    table.take("scatter gather")
    assert (small.state / "worker-0/patches").stat().st_size < MIB
    (small.state / "neighbour").unlink()
    table.take("send-away gather-by-lines")
    table.finish()


def test_the_daemon_restarts_in_a_full_directory(small):
    rewriter = Rewriter(small)
    for count in ("forks", "remaps", "remote_pages"):
        # A restart stops any child that found no room, so none may be alive then.
        rewriter.operations = "remap"
        rewriter.step()
        fill_up(small)
        small.restart_fard()
        rewriter.operations = "fork remap"
        rewriter.advance(count)
    rewriter.finish()


def test_a_hole_in_a_full_directory_is_named_and_raises_no_sigbus(far, small):
    process = start_paused(small)
    small.end_fard()
    far.plain(["fallocate", "-p", "-o128K", "-l64K", small.state / "worker-0/regions"])
    fill_up(small)
    assert "regions: No space left on device" in small.refused_fard()
    (small.state / "neighbour").unlink()
    small.start_fard()
    far.finish(process, "\n")


def test_far_run_names_a_shm_that_is_too_small_to_start_in(far):
    run = far.plain(with_small_shm("4m", far.command_line(["true"])), check=False)
    assert run.returncode == 125
    assert "/dev/shm" in run.stderr and "No space left on device" in run.stderr


def records(content, size, owner):
    """The offsets of one process's records."""
    starts = range(HEADER, len(content), size)
    return [at for at in starts if struct.unpack_from("<I", content, at) == (owner,)]


def two_entries(content, owner):
    """The offsets of two entries that name slots."""
    for record in records(content, CHUNK_RECORD, owner):
        entries = range(record + 16, record + CHUNK_RECORD, 4)
        if len(used := [at for at in entries if any(content[at : at + 4])]) > 100:
            return used[50], used[51]
    raise AssertionError("no page has left")


def overwrite_an_entry(content, owner):
    one, other = two_entries(content, owner)
    return {one: content[other : other + 4]}


def swap_entries(content, owner):
    one, other = two_entries(content, owner)
    return {one: content[other : other + 4], other: content[one : one + 4]}


def zero_records(size):
    return lambda content, owner: {at: bytes(size) for at in records(content, size, owner)}


DAMAGE = {
    "overwritten": ("pages", overwrite_an_entry),
    "zeroed": ("pages", lambda content, owner: {two_entries(content, owner)[0]: bytes(4)}),
    "swapped": ("pages", swap_entries),
    "no-chunks": ("pages", zero_records(CHUNK_RECORD)),
    "no-regions": ("regions", zero_records(REGION_RECORD)),
    "no-process": ("processes", lambda *_: {HEADER: bytes(256)}),
}


# An idle child has only links to the chunks that it shares.
CHILD_DAMAGE = {
    "shared": ("pages", lambda content, _: {two_entries(content, SHARED)[0]: bytes(4)}),
    "no-links": ("chunk-links", zero_records(LINK_RECORD)),
}


def damage(cluster, kind, owner=1):
    name, changes = (DAMAGE | CHILD_DAMAGE)[kind]
    path = cluster.state / "worker-0" / name
    with path.open("r+b") as file:
        for offset, content in changes(path.read_bytes(), owner).items():
            os.pwrite(file.fileno(), content, offset)


def snapshot(cluster):
    return {path: path.read_bytes() for path in cluster.state.glob("worker-*/*")}


def test_damage_under_a_running_daemon_changes_no_byte(far, cluster):
    process = start_paused(cluster, "new:32M fill pause scan children:1 reap fill scan")
    for kind in DAMAGE:
        damage(cluster, kind)
    assert far.finish(process, "\n").stdout == "child 0\n"


@pytest.mark.parametrize("kind", DAMAGE)
def test_damage_stops_that_process_alone_at_the_next_restart(far, cluster, kind):
    victim, bystander = start_paused(cluster), start_paused(cluster)
    cluster.end_fard()
    damage(cluster, kind)
    cluster.start_fard()
    run = far.finish(victim, "\n", check=False)
    assert run.returncode == -signal.SIGKILL
    assert "its tables in the state directory were damaged" in run.stderr
    far.finish(bystander, "\n")


def test_an_earlier_copy_of_the_whole_state_gives_no_earlier_page(far, cluster):
    process = start_paused(cluster, "new:32M fill pause fill pause scan")
    cluster.end_fard()
    earlier = snapshot(cluster)
    cluster.start_fard()
    # The second fill can end before the evictor is back.
    await_resident(go_to_next_pause(process), 16 * MIB)
    cluster.end_fard()
    for path, content in earlier.items():
        path.write_bytes(content)
    cluster.start_fard()
    assert far.finish(process, "\n", check=False).returncode == -signal.SIGBUS
    assert "an old copy of a process's tables" in cluster.log()


@pytest.mark.parametrize("kind", CHILD_DAMAGE)
@pytest.mark.parametrize("keeper_too", [False, True])
def test_a_raw_child_whose_tables_are_lost_gets_sigbus(far, cluster, keeper_too, kind):
    process = start_paused(cluster, "new:32M fill raw-children:1 pause reap scan")
    cluster.end_fard(keeper_too=keeper_too)
    damage(cluster, kind, owner=2)
    cluster.start_fard()
    (status,) = far.finish(process, "\n").stdout.split()[1:]
    assert os.WTERMSIG(int(status)) == signal.SIGBUS
    assert "its tables were lost" in cluster.log()


@pytest.mark.parametrize(("version", "writer"), [(8, "older"), (10, "newer")])
def test_state_of_another_version_is_refused_and_left_as_it_was(far, cluster, version, writer):
    def set_version(number):
        with (cluster.state / "worker-0/store").open("r+b") as file:
            os.pwrite(file.fileno(), struct.pack("<Q", number), 8)

    process = start_paused(cluster)
    cluster.end_fard(signal.SIGTERM)
    set_version(version)
    before = snapshot(cluster)
    refusal = cluster.refused_fard(flags=["--workers=4"])
    assert f"has format {version}" in refusal
    assert f"run the {writer} fard" in refusal
    assert snapshot(cluster) == before
    set_version(9)
    cluster.start_fard()
    far.finish(process, "\n")
