"""Runs the task that each line of input names, and answers with a line of JSON."""

import hashlib
import json
import os
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any

CORES = len(os.sched_getaffinity(0))
# The last is for fard, and for a node that would otherwise be on another machine.
ALL_BUT_ONE = max(CORES - 1, 1)


def serve(
    tasks: Mapping[str, Callable[[], Any]], to_bytes: Callable[[Any], bytes], **facts: int
) -> None:
    """`to_bytes` gives all of a task's output, and is not timed."""
    for line in sys.stdin:
        start = time.perf_counter()
        output = tasks[line.strip()]()
        seconds = time.perf_counter() - start
        digest = hashlib.sha256(to_bytes(output)).hexdigest()
        del output
        print(json.dumps({"seconds": seconds, "digest": digest, **facts}), flush=True)
    # Python's own exit would fetch every object, only to free it.
    os._exit(0)
