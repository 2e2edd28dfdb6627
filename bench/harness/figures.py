"""What scenarios measure, and how rounds of it become one line of the table."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import Literal

from .setup import Link, Setup


@dataclass(frozen=True)
class Target:
    relation: Literal["≤", "<", "≥", ">", "within"]
    """The last is for a ratio that may be off by that factor, either way."""
    bound: float

    def is_met(self, value: float) -> bool:
        return {
            "≤": value <= self.bound,
            "<": value < self.bound,
            "≥": value >= self.bound,
            ">": value > self.bound,
            "within": value <= self.bound and value * self.bound >= 1,
        }[self.relation]


@dataclass(frozen=True)
class Figure:
    """One round's measurement. With a baseline, the target applies to the ratio."""

    label: str
    unit: str
    value: float
    baseline: float | None = None
    against: str = ""
    target: Target | None = None
    worst_case: bool = False
    """The table shows the largest of the rounds, not their median."""
    point: tuple[str, int] | None = None
    """Its line on the plot, and the local share in percent."""

    @property
    def score(self) -> float:
        return self.value if self.baseline is None else self.value / self.baseline


@dataclass(frozen=True)
class Row:
    rounds: list[Figure]

    @property
    def first(self) -> Figure:
        return self.rounds[0]

    @property
    def value(self) -> float:
        return self._summarise([figure.value for figure in self.rounds])

    @property
    def baseline(self) -> float | None:
        values = [figure.baseline for figure in self.rounds if figure.baseline is not None]
        return median(values) if values else None

    @property
    def scores(self) -> list[float]:
        return [figure.score for figure in self.rounds]

    @property
    def score(self) -> float:
        return self._summarise(self.scores)

    @property
    def met(self) -> bool | None:
        return self.first.target.is_met(self.score) if self.first.target else None

    def _summarise(self, values: list[float]) -> float:
        return max(values) if self.first.worst_case else median(values)


@dataclass(frozen=True)
class Scenario:
    name: str
    summary: str
    measure: Callable[[Setup], Iterator[Figure]]
    """Runs one round: each baseline, then its subject."""
    once: bool = False
    """It needs one round only, or repeats by itself because starting is slow."""
    on_request: bool = False
    """It needs a second build, so it runs only when --only names it."""
    large: bool = False
    """It needs large packages, downloads or builds, so a smoke run leaves it out unless named."""
    headline: bool = False
    """It runs on both links, unless --link names one."""
    runahead: bool = True
    """It is off where misses must come one at a time, to be timed or counted."""
    slow: bool = False
    """This run of it is on the slow link."""

    @property
    def description(self) -> str:
        return self.summary if self.runahead else f"{self.summary} (runahead off)"

    @property
    def title(self) -> str:
        return f"{self.name}, slow link" if self.slow else self.name


@dataclass
class Result:
    scenario: Scenario
    figures: list[Figure] = field(default_factory=list)
    error: str | None = None
    seconds: float = 0
    link: Link | None = None

    def rows(self) -> list[Row]:
        rounds: dict[str, list[Figure]] = {}
        for figure in self.figures:
            rounds.setdefault(figure.label, []).append(figure)
        return [Row(figures) for figures in rounds.values()]
