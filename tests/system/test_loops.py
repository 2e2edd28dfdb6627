"""What the default config keeps local, judged by counts on the real kernel."""

import time

import pytest
from control import only_job, start_job
from harness import MIB, SLOWDOWN, await_pause, read_line

SIZE = 200 * MIB
# fard publishes a job's counters at least every 0.2 s.
COUNTERS_LAG = 0.25 * SLOWDOWN


class Counted:
    """A job that has filled its heap, at its first pause."""

    def __init__(self, far, steps, heap, local):
        self.far, self.fard = far, far.fard()
        self.job = start_job(far, self.fard, "counted", steps, local=local)
        self.counts = self._read()
        assert self.counts["written_bytes"] >= heap - local - 2 * MIB
        assert self.job.resident() <= local + 8 * MIB

    def _read(self):
        time.sleep(COUNTERS_LAG)
        return only_job(self.far, self.fard)

    def since_last_pause(self):
        """The bytes fetched, and the waits for a node."""
        before, self.counts = self.counts, self._read()
        return [self.counts[key] - before[key] for key in ("fetched_bytes", "remote_faults")]

    def to_next_pause(self):
        self.job.go_to_next_pause()
        return self.since_last_pause()


@pytest.mark.parametrize(
    ("step", "percent"),
    [
        ("scan", 25),
        ("scan", 75),
        ("scan", 95),
        ("fill", 50),
        ("parts:1:3", 50),
        ("parts:2:1", 50),
    ],
    ids=["25", "75", "95", "rewriting", "three arrays", "two threads"],
)
def test_a_loop_fetches_little_more_than_what_does_not_fit(far, step, percent):
    local, passes = SIZE * percent // 100, 5
    steps = f"new:{SIZE} fill {step} {step} pause {f'{step} ' * passes} pause"
    counted = Counted(far, steps, SIZE, local)
    fetched, waits = counted.to_next_pause()
    assert 0.9 * (SIZE - local) <= fetched / passes <= 1.2 * (SIZE - local) + 8 * MIB
    # At worst the program overtakes the prefetches, and waits once for each chunk.
    assert waits <= fetched / (2 * MIB) + 20 * passes
    counted.job.finish()


@pytest.mark.parametrize("step", ["scan", "random:40000"], ids=["a loop", "a hot set"])
def test_other_data_gets_the_room_of_a_loop_within_two_passes(far, step):
    other = 60 * MIB
    steps = f"new:{other} fill new:{SIZE} fill scan scan scan scan back pause"
    counted = Counted(far, f"{steps} {step} {step} pause {step} pause", SIZE + other, SIZE // 2)
    assert counted.to_next_pause()[0] >= 0.9 * other
    assert counted.to_next_pause()[0] <= 8 * MIB
    counted.job.finish()


@pytest.mark.parametrize(("drift", "bound"), [(0, 1.0), (8, 1.1)], ids=["fixed", "drifting"])
def test_zipf_reads_miss_about_as_often_as_under_true_lru(far, drift, bound):
    size, local = 96 * MIB, 24 * MIB
    reads = f"zipf:100000:{drift}:{local}"
    counted = Counted(far, f"new:{size} fill pause {reads} pause {reads} pause", size, local)
    process = counted.job.process
    for _ in range(2):
        process.stdin.write("\n")
        process.stdin.flush()
        lru_misses = int(read_line(process.stdout))
        await_pause(process)
        _, misses = counted.since_last_pause()
    assert 0.5 * lru_misses <= misses <= bound * lru_misses
    counted.job.finish()
