"""take and put do what NumPy's indexing does. With a daemon, each table starts on a node."""

import os
from concurrent.futures import ThreadPoolExecutor

import far
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from remote import by_lines, needs_daemon, present_pages, remote, settled_stats, wait_until

ROWS = 500
RECORD = np.dtype([("a", "i4"), ("b", "f4", (3,)), ("c", "u8")])
VIEWS = {
    "whole": lambda table: table,
    "every third row, backwards": lambda table: table[::-3],
    "some columns": lambda table: table[:, 3:20],
    "one column": lambda table: table[:, 5],
    "every other column": lambda table: table[:, ::2],
    "no columns": lambda table: table[:, :0],
    "transposed": lambda table: table.T,
    "three dimensions": lambda table: table.reshape(ROWS, 4, 6),
    "rows longer than a page": lambda table: table.reshape(-1, 1200),
    "unaligned": lambda table: table.view("u1").reshape(ROWS, -1)[:, 1:9].view("i8"),
    "big-endian": lambda table: table.view(">i4"),
    "records": lambda table: table.view(RECORD),
    "some fields": lambda table: table.view(RECORD)[["a", "c"]],
}


def numbered(columns=24):
    return np.arange(1, ROWS * columns + 1, dtype="i4").reshape(ROWS, columns)


def kinds_of_index(rows, random):
    yield from (3, -1, np.array(2), [], [0, rows - 1, -rows], np.empty((2, 0), int))
    yield random.integers(-rows, rows, 300)
    yield random.integers(0, rows, 40)[::-2]
    yield random.integers(-9, 9, 20).astype("i1")
    yield random.integers(0, rows, 20).astype(">u8")
    yield random.permutation(rows)[:6].reshape(2, 3).T
    yield random.random(rows) < 0.3


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_take_gives_what_indexing_gives(view):
    plain, table = view(numbered()), view(remote(numbered()))
    for index in kinds_of_index(len(plain), np.random.default_rng(1)):
        taken, expected = far.take(table, index), plain[index]
        assert (type(taken), taken.shape) == (type(expected), expected.shape)
        assert taken.dtype == expected.dtype
        assert_array_equal(taken, expected)
        assert not np.shares_memory(taken, table)


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_put_changes_what_assignment_changes_and_nothing_else(view):
    random, plain, table = np.random.default_rng(2), numbered(), remote(numbered())
    for index in kinds_of_index(len(view(plain)), random):
        values = view(random.integers(1, 1000, plain.shape, "i4"))[index]
        values = values[::-1] if np.ndim(index) else values
        view(plain)[index] = values
        far.put(view(table), index, values)
        assert_array_equal(far.take(table, np.arange(ROWS)), plain)
    assert_array_equal(table, plain)


def test_the_last_value_for_a_repeated_index_stays():
    table = remote(numbered())
    far.put(table, [[7, 8], [7 - ROWS, 8]], np.arange(4).reshape(2, 2, 1))
    assert_array_equal(table[7:9, 0], [2, 3])


@pytest.mark.parametrize(
    "values",
    [
        7,
        2.9,
        [[1], [2]],
        list(range(24)),
        np.ones((1, 2, 24), "f8"),
        np.ones((24, 2), "i4").T.cumsum(1),
    ],
)
def test_put_broadcasts_and_casts(values):
    plain, table = numbered(), remote(numbered())
    plain[[4, 9]] = values
    far.put(table, [4, 9], values)
    assert_array_equal(table, plain)


@pytest.mark.parametrize(
    "make",
    [
        lambda: np.zeros((3, 24), "i4"),
        lambda: np.zeros((3, 24), "f8"),
        lambda: np.zeros((3, 24), "i4", order="F"),
        lambda: np.zeros((3, 48), "i4")[:, ::2],
        lambda: remote(np.ones((3, 24), "i4")),
    ],
)
def test_take_fills_and_returns_out(make):
    out = make()
    assert far.take(remote(numbered()), [5, -1, 5], out) is out
    assert_array_equal(out, numbered()[[5, -1, 5]])


def test_out_may_be_some_fields_of_other_records():
    other = np.zeros((2, 4), RECORD)
    far.take(VIEWS["some fields"](remote(numbered())), [1, 2], other[["a", "c"]])
    assert other["a"].all() and not other["b"].any()


def test_rows_may_be_moved_within_one_array():
    plain, table, order = numbered(), remote(numbered()), [3, 0, 1, 2]
    far.take(table, order, table[:4])
    plain[:4] = plain[order]
    far.put(table, [11, 12, 13, 10], table[10:14])
    plain[[11, 12, 13, 10]] = plain[10:14].copy()
    assert_array_equal(table, plain)


def test_objects_are_shared_and_stay_alive():
    table = np.empty(3, object)
    far.put(table, [0, 1], np.array([{"n": 0}, {"n": 1}]))
    far.put(table, 2, [1, 2])
    taken = far.take(table, [1, 1, 2])
    assert taken[0] is table[1] and far.take(table, 2) is table[2]
    del table
    others = [{"n": 5} for _ in range(100)]
    assert taken.tolist() == [{"n": 1}, {"n": 1}, [1, 2]] and others


def test_a_masked_array_keeps_its_mask():
    table = np.ma.array([1, 2, 3], mask=[False, True, False])
    far.put(table, [0], np.ma.masked)
    assert far.take(table, [2, 1, 0]).tolist() == [3, None, None]


def test_a_mapped_file_is_read_and_written(tmp_path):
    table = np.memmap(tmp_path / "rows", "u1", "w+", shape=(3, 2))
    far.put(table, [2], [[8, 9]])
    assert (tmp_path / "rows").read_bytes() == bytes([0, 0, 0, 0, 8, 9])
    assert far.take(np.memmap(tmp_path / "rows", "u1", "r"), [5]) == [9]


@pytest.mark.parametrize(
    "index",
    [[0, ROWS], [0, -ROWS - 1], np.array([2**64 - 1], "u8"), [2**70], [1.0], "0", [True], None],
    ids=repr,
)
def test_a_wrong_index_changes_nothing(index):
    table, out = remote(numbered()), np.zeros((*np.shape(index), 24), "i4")
    with pytest.raises(IndexError):
        far.put(table, index, 0)
    with pytest.raises(IndexError):
        far.take(table, index, out)
    assert_array_equal(table, numbered())
    assert not out.any()


@pytest.mark.parametrize("values", [np.zeros((3, 24)), np.zeros(23), np.array([["1"], ["x"]])])
def test_wrong_values_change_nothing(values):
    table = remote(numbered())
    with pytest.raises(ValueError):
        far.put(table, [0, 1], values)
    assert_array_equal(table, numbered())


def test_what_is_read_only_is_only_read():
    table, out = remote(numbered()), np.zeros((1, 24), "i4")
    table.flags.writeable = out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        far.put(table, [0], 0)
    with pytest.raises(ValueError, match="read-only"):
        far.take(table, [0], out)
    assert_array_equal(far.take(table, [0]), numbered()[:1])
    assert not out.any()


def test_a_wrong_array_or_out_is_refused():
    with pytest.raises(ValueError, match="shape"):
        far.take(numbered(), [0, 1], np.zeros((1, 24), "i4"))
    with pytest.raises(TypeError, match="cast"):
        far.take(np.ones(3), [0], np.zeros(1, "i8"))
    with pytest.raises(TypeError, match="NumPy array"):
        far.put([1, 2], [0], 5)
    with pytest.raises(IndexError):
        far.take(np.array(1), [0])
    with pytest.raises(IndexError):
        far.take(np.empty((0, 4)), [0])


def test_threads_write_neighbouring_rows():
    table = remote(np.ones((1 << 16, 8), "i8"))

    def count_up(first):
        own = np.arange(first, len(table), 256)
        for _ in range(20):
            far.put(table, own, far.take(table, own) + first)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(count_up, range(4)))
    assert (table.reshape(-1, 256, 8)[:, :5] == np.c_[[1, 21, 41, 61, 1]]).all()


def test_a_child_sees_earlier_puts_and_keeps_its_own():
    table = remote(numbered())
    far.put(table, [1], -1)
    if not (child := os.fork()):
        try:
            far.put(table, [2], -2)
            seen = far.take(table, [1, 2])[:, 0].tolist()
            del table
            os._exit(int(seen != [-1, -2]))
        finally:
            os._exit(2)
    assert os.waitpid(child, 0)[1] == 0
    assert far.take(table, [1, 2])[:, 0].tolist() == [-1, numbered()[2, 0]]


@needs_daemon
def test_rows_come_and_go_without_their_pages():
    plain = np.random.default_rng(3).random((1 << 14, 32))
    table, index = by_lines(remote(plain)), np.arange(0, len(plain), 32)
    before = settled_stats("rows").line_fetched_bytes
    assert_array_equal(far.take(table, index), plain[index])
    far.put(table, index, -plain[index])
    assert settled_stats("rows").line_fetched_bytes - before >= plain[index].nbytes
    assert present_pages(table) == 0
    plain[index] *= -1
    assert_array_equal(table, plain)


@needs_daemon
def test_prefetched_rows_are_not_fetched_again():
    plain = np.random.default_rng(4).random((1 << 12, 32))
    table, index = by_lines(remote(plain)), np.arange(0, len(plain), 64)
    expected = settled_stats("rows").line_fetched_bytes + plain[index].nbytes
    assert far.prefetch(table, index)
    wait_until(lambda: far.stats("rows").line_fetched_bytes >= expected, "the rows have come")
    assert_array_equal(far.take(table, index), plain[index])
    assert settled_stats("rows").line_fetched_bytes < expected + plain[index].nbytes / 2
    assert present_pages(table) == 0
