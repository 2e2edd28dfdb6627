"""What --max-stall saves on caches whose keys are mostly cold."""

import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from functools import partial

from ..child import Child
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..setup import GIB, MIB, BenchError, Setup
from . import services

PERCENT = 5
HOT_FIFTH = "--hot-percent=20"


def cold_majority(setup: Setup) -> Iterator[Figure]:
    """Memory and stalls are from the last sixth of the run, and the time from all of it."""
    last = 1 if setup.smoke else 20
    caches: dict[str, Callable[..., AbstractContextManager[services.Loaded]]] = {
        "Redis": services.redis,
        "memcached": services.memcached,
        # The crawler reads every item after one minute, after two more, and so on.
        "memcached, no crawler": partial(services.memcached, flags=["-o", "no_lru_crawler"]),
    }
    for label, service in caches.items():
        with service(setup, partial(Child, setup), last / 4, HOT_FIFTH) as (server, work):
            native, heap = work(), server.anonymous_bytes()
        with Cluster(setup, GIB) as cluster, ThreadPoolExecutor() as pool:
            start = partial(Job, cluster, local=GIB, flags=[f"--max-stall={PERCENT}"])
            with service(setup, start, 6 * last + 1, HOT_FIFTH) as (job, work):
                assert isinstance(job, Job)
                far = pool.submit(work)
                time.sleep(5 * last)
                (before,), began = cluster.status()["jobs"], time.monotonic()
                sizes = []
                while time.monotonic() < began + last:
                    time.sleep(last / 10)
                    sizes.append(job.program_anonymous_bytes())
                (after,), seconds = cluster.status()["jobs"], time.monotonic() - began
                rate = far.result().rate
        if not after["remote_bytes"]:
            raise BenchError(f"no page of {label} left")
        resident = sum(sizes) / len(sizes)
        stall = 100 * (after["stall_seconds"] - before["stall_seconds"]) / seconds
        yield Figure(f"{label}: resident", "MiB", resident / MIB, heap / MIB, "native")
        yield Figure(f"{label}: stalled", "% of the time", stall, target=Target("≤", PERCENT))
        yield Figure(f"{label}: a request", "µs", 1e6 / rate, 1e6 / native.rate, "native")
