"""NumPy's `take` with random indexes, from an array of SIZE bytes."""

import sys

import numpy
from tasks import serve


def main(size: int) -> None:
    source = numpy.random.default_rng(1)
    values = source.random(size // 8)
    pages = size // 4096
    few, many = (source.integers(len(values), size=count) for count in (pages // 2, pages * 3 // 2))
    serve({"warm-up": lambda: values.take(few), "timed": lambda: values.take(many)}, bytes)


if __name__ == "__main__":
    main(int(sys.argv[1]))
