"""The figures of far_stats."""

import ctypes
from dataclasses import dataclass, fields

from ._library import WHOLE_JOB, check, far_stats, section_number


@dataclass(frozen=True)
class Stats:
    """The fields of `far_stats_t`, in its order. All are zero unless the process is attached."""

    budget_bytes: int
    local_bytes: int
    pinned_bytes: int
    pin_limit_bytes: int
    faults: int
    remote_faults: int
    fetched_bytes: int
    prefetched_bytes: int
    written_bytes: int
    evicted_bytes: int
    stall_nanoseconds: int
    phases: int
    line_cache_bytes: int
    line_fetched_bytes: int

    @property
    def attached(self) -> bool:
        return self.budget_bytes != 0


def stats(section: str | None = None) -> Stats:
    """Of a section, or of the whole job, as of up to 0.2 s ago."""
    number = WHOLE_JOB if section is None else section_number(section)
    figures = (ctypes.c_uint64 * len(fields(Stats)))()
    if far_stats:
        check(far_stats(number, figures, ctypes.sizeof(figures)))
    return Stats(*figures)
