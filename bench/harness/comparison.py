"""--compare-runahead: what runahead costs the scenarios that are not about it."""

from collections.abc import Iterator
from dataclasses import replace

from .figures import Figure, Scenario, Target
from .setup import JobCost, Setup

NO_SLOWER = Target("≤", 1.05)
LITTLE_WASTE = Target("≤", 1.15)
OFF = "runahead off"


def compared(scenario: Scenario) -> Scenario:
    """Runs `scenario` without runahead and then with it, and reports each far run's ratios."""

    def costs(setup: Setup) -> list[JobCost]:
        found: list[JobCost] = []
        list(scenario.measure(replace(setup, costs=found)))
        return found

    def measure(setup: Setup) -> Iterator[Figure]:
        pairs = zip(costs(replace(setup, runahead=False)), costs(setup), strict=True)
        for number, (off, on) in enumerate(pairs, 1):
            label = f"Run {number}, {on.name}"
            times = 1e6 * on.seconds, 1e6 * off.seconds
            yield Figure(f"{label}: time", "µs", *times, OFF, NO_SLOWER)
            if off.fetched_bytes:
                fetched = on.fetched_bytes, off.fetched_bytes
                yield Figure(f"{label}: fetched", "bytes", *fetched, OFF, LITTLE_WASTE)
            yield Figure(f"{label}: runahead took", "% of its life", 100 * on.runahead_share)

    return replace(scenario, measure=measure, runahead=True)
