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


def sent_away(array):
    """With a daemon, returns once every page has left."""
    if PAGING:
        wait_until(lambda: far.evict(array) and not present_pages(array), "the pages have left")
    return array


def remote(values, section="rows"):
    return sent_away(far.array(values, section=section))


def settle():
    """fard publishes its figures every 0.2 s, and a page that is still leaving comes back whole."""
    time.sleep(0.3 * SLOWDOWN)


def settled_stats(section):
    settle()
    return far.stats(section)
