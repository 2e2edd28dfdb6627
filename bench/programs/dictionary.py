"""Random lookups in a dictionary of about SIZE bytes, whose keys are strings."""

import random
import sys

from tasks import serve

ENTRY_BYTES = 400
VALUE_BYTES = 256


def key_of(number: int) -> str:
    return f"customer-{number:012}"


def main(size: int) -> None:
    source = random.Random(1)
    count, pages = size // ENTRY_BYTES, size // 4096
    # The keys go in while there is room for them, so that loading misses little.
    table = dict.fromkeys(map(key_of, range(count)), b"")
    for key in table:
        table[key] = source.randbytes(VALUE_BYTES)
    few, many = (
        [key_of(source.randrange(count)) for _ in range(lookups)] for lookups in (pages // 2, pages)
    )

    def look_up(keys: list[str]) -> list[int]:
        return [table[key][0] for key in keys]

    serve({"warm-up": lambda: look_up(few), "timed": lambda: look_up(many)}, bytes)


if __name__ == "__main__":
    main(int(sys.argv[1]))
