"""Forked workers read and change a NumPy array of argv[1] MiB; prints digests of what each saw."""

import hashlib
import multiprocessing
import sys

import numpy

PARTS = 16


def digest(array):
    return hashlib.sha256(array).hexdigest()


def sort_part(index):
    table[index].sort()
    return digest(numpy.cumsum(table[index]))


table = numpy.random.default_rng(1).integers(1 << 40, size=(PARTS, int(sys.argv[1]) * 8192))
with multiprocessing.get_context("fork").Pool(2) as pool:
    # The workers have their snapshots by now, and must not see this.
    table[::2] += 1
    print(*pool.map(sort_part, range(PARTS)), sep="\n")
print(digest(table))
