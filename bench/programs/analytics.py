"""A group-by and a matrix product in NumPy, over SIZE bytes of random data. Prints JSON."""

import hashlib
import json
import sys
import time
from pathlib import Path
from typing import Any

import numpy

GROUPS = 100_000
FEATURES = 256
OUTPUTS = 64


def group_by(keys: Any, values: Any) -> Any:
    """The mean and the variance of each group."""
    counts = numpy.maximum(numpy.bincount(keys), 1)
    means = numpy.bincount(keys, values) / counts
    return means, numpy.bincount(keys, values * values) / counts - means * means


def peak_heap_bytes() -> int:
    lines = Path("/proc/self/status").read_text().splitlines()
    kib = {line.split()[0]: int(line.split()[1]) for line in lines if line.endswith("kB")}
    return 1024 * (kib["VmHWM:"] - kib["RssFile:"])


def main(size: int) -> None:
    source = numpy.random.default_rng(1)
    keys = source.integers(GROUPS, size=size // 32)
    values = source.random(size // 32)
    samples = source.random((size // 16 // FEATURES, FEATURES))
    weights = source.random((FEATURES, OUTPUTS))

    start = time.perf_counter()
    means, variances = group_by(keys, values)
    grouped = time.perf_counter()
    product = samples @ weights
    end = time.perf_counter()

    digest = hashlib.sha256()
    for array in (means, variances, product):
        digest.update(array.data)
    times = {"seconds": end - start, "group_by": grouped - start, "product": end - grouped}
    print(json.dumps({**times, "digest": digest.hexdigest(), "heap_bytes": peak_heap_bytes()}))


if __name__ == "__main__":
    main(int(sys.argv[1]))
