"""A recommendation model with a tenth of its tables local, and the rest of its memory."""

from collections.abc import Iterator

from ..cache import torch_python
from ..child import Child
from ..cluster import Cluster
from ..figures import Figure, Target
from ..job import Job
from ..session import traffic_figures
from ..setup import GIB, PROGRAMS, BenchError, Setup
from .rows import Twins, check_room, section

REST = 2 * GIB
TASKS = [
    ("infer", "Inference", 1.5),
    ("infer-all-cores", "Inference on every core", 1.5),
    ("train", "Training", 2),
    ("train-all-cores", "Training on every core", 2),
]


def check_sections(cluster: Cluster, room: int) -> None:
    (job,) = cluster.status()["jobs"]
    sections = {each["name"]: each for each in job["sections"]}
    check_room(sections["tables"]["local_bytes"], room)
    if sections["default"]["evicted_bytes"]:
        raise BenchError("more than the tables left local memory")


def dlrm(setup: Setup) -> Iterator[Figure]:
    size, batches = setup.size(), 2 if setup.smoke else 24
    room = size // 10
    program = [torch_python(setup), PROGRAMS / "dlrm.py"]
    sizes, config = [str(size), str(batches)], section("tables", room, 256)
    with (
        Child(setup, [*program, "native", *sizes]) as native,
        Cluster(setup, size + REST) as cluster,
        Job(cluster, [*program, "far", *sizes], room + REST, config) as job,
    ):
        twins = Twins(cluster, job, native)
        twins.ask("warm-up")
        for task, label, bound in TASKS:
            # The first run is a warm-up too. In training it fills the cache with changed rows.
            for _ in range(1 if task.endswith("all-cores") else 2):
                twins.ask("draw")
                job.traffic()
                answers = twins.ask_both(task)
            if not (traffic := job.traffic()).fetched_bytes:
                raise BenchError(f"'{task}' fetched nothing")
            check_sections(cluster, room)
            far, plain = (1000 * answer["seconds"] / batches for answer in answers)
            yield Figure(f"{label}, a batch", "ms", far, plain, "native", Target("≤", bound))
            yield from traffic_figures(label, traffic)
        twins.ask("weights")
        job.stats()
