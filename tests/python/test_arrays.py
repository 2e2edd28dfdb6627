"""Arrays in sections, the hints and the figures."""

import os
import re
import subprocess
import sys
from dataclasses import astuple, fields
from pathlib import Path

import far
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from remote import (
    PAGE,
    PAGING,
    needs_daemon,
    present_pages,
    remote,
    settled_stats,
    wait_until,
)

MIB = 1 << 20
HINTS = [far.prefetch, far.pin, far.unpin, far.evict, far.cold]


def virtual_bytes():
    return int(Path("/proc/self/statm").read_text().split()[0]) * PAGE


def test_the_package_finds_the_library_that_is_loaded():
    environment = os.environ.get("TEST_ENVIRONMENT", "plain")
    assert min(far.API_VERSION, 2) == {"plain": 0, "old library": 1}.get(environment, 2)
    far.empty(1, section="rows")
    assert far.stats().attached == PAGING
    assert PAGING or not any(astuple(far.stats("rows")))


def test_importing_the_package_leaves_torch_alone():
    check = "import far, sys; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", check], check=True)


def test_the_figures_are_those_of_the_header():
    header = (Path(__file__).parents[2] / "preload/include/far.h").read_text()
    declared = re.findall(r"^  uint64_t (\w+);", header, re.M)
    assert [field.name for field in fields(far.Stats)] == declared


@pytest.mark.parametrize("shape", [0, 5, np.int8(5), (), (3, 0), [1000, 7], np.array([2, 3])])
@pytest.mark.parametrize("dtype", [float, "u1", ">i2", "U", "(2,3)f4", "i1,f8", "M8[s]"])
def test_an_array_is_as_numpy_makes_it_and_starts_a_page(shape, dtype):
    expected = np.zeros(shape, dtype)
    for made in (far.empty(shape, dtype), far.zeros(shape, dtype, section="no such section")):
        assert (type(made), made.shape, made.dtype) == (np.ndarray, expected.shape, expected.dtype)
        assert made.flags.carray and made.ctypes.data % PAGE == 0
    assert made.tobytes() == expected.tobytes()


@pytest.mark.parametrize("size", [10, PAGE, 5 * PAGE + 1, 2 * MIB])
def test_zeros_are_zero_where_other_data_was(size):
    for _ in range(4):
        remote(np.full(size, 7, "u1"))
        assert not far.zeros(size, "u1", section="rows").any()


def test_zeros_take_no_memory_until_they_are_used():
    assert present_pages(far.zeros(256 * MIB, "u1", section="rows")) < 8 * MIB // PAGE


def test_a_copy_has_its_own_memory():
    source = np.arange(6).reshape(2, 3).T
    copy = far.array(source, section="rows")
    assert_array_equal(copy, source)
    assert copy.flags.c_contiguous and not np.shares_memory(copy, source)
    assert far.array([1.5], "i2").tolist() == [1]


def test_memory_lives_as_long_as_its_last_view():
    view = far.array(np.arange(1000), section="rows")[10:].view("u8")
    others = [far.array(np.full(1000, -1), section="rows") for _ in range(50)]
    assert not any(np.shares_memory(view, other) for other in others)
    assert_array_equal(view, np.arange(10, 1000))

    before = virtual_bytes()
    for _ in range(32):
        view = far.empty(64 * MIB, "u1", section="rows")[1:]
    assert virtual_bytes() - before < 8 * 64 * MIB


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda: far.empty(-1), ValueError),
        (lambda: far.empty((-2, -2)), ValueError),
        (lambda: far.empty((1 << 32, 1 << 32), "u1"), ValueError),
        (lambda: far.empty(1 << 60, "u1"), MemoryError),
        (lambda: far.empty(2.5), TypeError),
        (lambda: far.zeros(3, object), TypeError),
        (lambda: far.empty(1, section="a\0b"), ValueError),
        (lambda: far.empty(1, section=None), TypeError),
        (lambda: far.phase(""), ValueError),
        (lambda: far.phase("é" * 33), ValueError),
        (lambda: far.evict(b"bytes"), TypeError),
        (lambda: far.prefetch(np.ones(3), [3]), IndexError),
        (lambda: far.discard(np.ones(4 * PAGE)[::2]), ValueError),
        (lambda: far.discard(np.frombuffer(bytes(2 * PAGE))), ValueError),
        (lambda: far.discard(np.empty(PAGE, object)), ValueError),
        (lambda: far.discard(np.ones(PAGE, "i8,i8")[["f0"]]), ValueError),
    ],
)
def test_a_wrong_call_is_refused(call, error):
    with pytest.raises(error):
        call()


def test_hints_take_any_array_and_change_no_byte():
    plain = np.arange(1 << 14).reshape(128, -1)
    table = remote(plain, "pages")
    for view in (table, table[::-2, ::-1], table.T, table[:0], table[0, 0, ...]):
        assert all(hint(view) is True for hint in HINTS)
    assert far.prefetch(table, []) and far.prefetch(table.T, [1]) and far.phase("x" * 64)
    assert_array_equal(table, plain)


@needs_daemon
def test_an_array_lies_in_its_section():
    before = settled_stats("pages").written_bytes
    table = remote(np.arange(MIB // 8), "pages")
    assert settled_stats("pages").written_bytes - before == table.nbytes
    assert far.stats("pages").budget_bytes == 8 * MIB < far.stats().budget_bytes


@needs_daemon
def test_a_prefetch_brings_the_pages_that_a_view_spans():
    table = remote(np.arange(64 * 512).reshape(64, 512), "pages")
    far.prefetch(table[19:9:-1, ::-1])
    wait_until(lambda: present_pages(table[10:20]) == 10, "the pages have come")
    far.prefetch(table, [40, -1])
    wait_until(lambda: present_pages(table[40]) + present_pages(table[63]) == 2, "the rows have")
    assert present_pages(table) == 12


@needs_daemon
def test_a_pin_holds_an_array_until_it_ends():
    table = remote(np.arange(MIB // 8), "pages")
    far.pin(table)
    wait_until(lambda: present_pages(table) == MIB // PAGE, "the pages have come")
    wait_until(lambda: far.stats("pages").pinned_bytes == MIB, "they are pinned")
    far.unpin(table)
    wait_until(lambda: far.stats("pages").pinned_bytes == 0, "they are not")


@needs_daemon
def test_a_cold_array_leaves_before_an_older_one():
    older, cold = (far.array(np.arange(2 * MIB // 8), section="pages") for _ in range(2))
    far.cold(cold)
    settled_stats(None)
    ballast = []
    while present_pages(cold) > MIB // PAGE:
        ballast.append(far.array(np.arange(MIB // 64), section="pages"))
    assert present_pages(older) > present_pages(cold)


@needs_daemon
def test_a_discard_zeroes_only_whole_pages():
    table = far.array(np.ones(4 * PAGE, "u1"), section="pages")
    assert far.discard(table[1:-1])
    assert table.reshape(4, PAGE).sum(1).tolist() == [PAGE, 0, 0, PAGE]


@needs_daemon
def test_a_phase_is_counted():
    before = settled_stats(None).phases
    far.phase("training")
    wait_until(lambda: far.stats().phases == before + 1, "the phase has begun")
