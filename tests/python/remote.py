"""What the cases share. test_environments.py says in which environment they run."""

import ctypes
import os
import time

import far
import numpy as np
import pytest

PAGE = 4096
SLOWDOWN = int(os.environ.get("FAR_TEST_SLOWDOWN", "1"))
PAGING = os.environ.get("TEST_ENVIRONMENT") == "daemon"
needs_daemon = pytest.mark.skipif(not PAGING, reason="needs a daemon")


def wait_until(condition, what):
    deadline = time.monotonic() + 30 * SLOWDOWN
    while not condition():
        assert time.monotonic() < deadline, f"gave up waiting until {what}"
        time.sleep(0.002)


def present_pages(array):
    """By the kernel's count, of a contiguous array that starts a page."""
    flags = np.zeros(-(-array.nbytes // PAGE), np.uint8)
    start, size = ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    assert ctypes.CDLL(None).mincore(start, size, ctypes.c_void_p(flags.ctypes.data)) == 0
    return int((flags & 1).sum())


def evict(array):
    wait_until(lambda: far.evict(array) and not present_pages(array), "the pages have left")


def sent_away(array):
    """With a daemon, returns once every page has left, and fard knows it."""
    if PAGING:
        evict(array)
        # fard starts no eviction before it has heard of the last.
        evict(far.array(np.ones(PAGE, "u1"), section="default"))
    return array


def by_lines(array):
    """Sends it away until lines serve it, which they do not while fard has yet to survey it.

    It reads the last byte of each page, except those of zeros, which have no lines.
    """
    flat = array.reshape(-1).view("u1")
    ends = np.flatnonzero(flat.reshape(-1, PAGE).any(1)) * PAGE + PAGE - 1

    def is_served():
        far.take(sent_away(flat), ends)
        return not present_pages(flat)

    wait_until(is_served, "short lines serve it")
    return array


def remote(values, section="rows"):
    return sent_away(far.array(values, section=section))


def settled_stats(section):
    """Figures from after this call began, by when fard has taken every earlier hint."""
    phases = far.stats().phases
    wait_until(lambda: far.phase("mark"), "there is room for a hint")
    wait_until(lambda: far.stats().phases > phases, "fard has published its figures")
    return far.stats(section)
