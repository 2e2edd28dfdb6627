"""A program under `far run`, and the proof that it really used far memory."""

import json
import os
import re
import time
from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Self
from uuid import uuid4

from .child import Child, Command, Record, family, kernel_figure, thread_cpu_seconds
from .cluster import Cluster
from .setup import MIB, BenchError, JobCost, Setup

BUDGET_ALLOWANCE = 32 * MIB
# fard publishes a job's counters at least every 0.2 s.
COUNTERS_LAG = 0.25


@dataclass(frozen=True)
class Traffic:
    fetched_bytes: int
    written_bytes: int
    remote_faults: int
    runahead_pages: int
    runahead_seconds: float
    merged_bytes: int = 0

    @classmethod
    def between(cls, before: Record, after: Record) -> Self:
        # An older build has no runahead, and no short lines.
        after = {"runahead_pages": 0, "runahead_seconds": 0, "merged_bytes": 0} | after
        return cls(*(after[each.name] - before.get(each.name, 0) for each in fields(cls)))


class Job(Child):
    def __init__(
        self,
        cluster: Cluster,
        command: Command,
        local: int,
        config: str = "",
        flags: Sequence[str] = (),
    ) -> None:
        self._stats = cluster.folder / f"stats-{uuid4()}.json"
        self._cluster = cluster
        self._counted: Record = {}
        self._local = local
        self._transport = cluster.setup.transport
        self._title = title_of(command)
        self._timings: list[Record] = []
        self._start = time.monotonic()
        options = [f"--local={local}", f"--stats={self._stats}", *flags]
        if config:
            path = cluster.folder / "far.toml"
            path.write_text(config)
            options.append(f"--config={path}")
        super().__init__(
            cluster.setup,
            [cluster.setup.program("far"), "run", *options, "--", *command],
            {"FAR_SOCKET": str(cluster.socket)}
            | ({} if cluster.setup.runahead else {"FAR_RUNAHEAD": "off"}),
        )

    def read_record(self) -> Record:
        record = super().read_record()
        if "seconds" in record:
            self._timings.append(record)
        return record

    def traffic(self) -> Traffic:
        """Since the last call. The program must be waiting, and the cluster's only job."""
        time.sleep(COUNTERS_LAG)
        (now,) = self._cluster.status()["jobs"]
        before, self._counted = self._counted, now
        return Traffic.between(before, now)

    def program_pid(self) -> int:
        """`far run` has helpers too, but only the program has an evictor."""
        pids = [pid for pid in family(self.pid) if "far-evictor" in thread_cpu_seconds(pid)]
        if len(pids) != 1:
            raise BenchError(f"{len(pids)} of the job's processes are attached to fard, not one")
        return pids[0]

    def program_anonymous_bytes(self) -> int:
        return kernel_figure(f"/proc/{self.program_pid()}/status", "RssAnon")

    def stats(self, *, paged: bool = True) -> Record:
        """Waits for the end. With `paged`, pages must have left and come back."""
        self.finish()
        stats: Record = json.loads(self._stats.read_text())
        check_stats(stats, self._local, self._transport, paged=paged)
        check_encrypted(stats, self._cluster.setup)
        if (costs := self._cluster.setup.costs) is not None:
            costs.append(self._cost(stats))
        return stats

    def _cost(self, stats: Record) -> JobCost:
        """A server reports no time of its own, so its whole life counts."""
        life = time.monotonic() - self._start
        seconds = sum(each["seconds"] for each in self._timings) or life
        steps = sum(each.get("steps", 0) for each in self._timings) or 1
        share = stats["runahead_seconds"] / life
        return JobCost(self._title, seconds / steps, stats["fetched_bytes"] / steps, share)


def title_of(command: Command) -> str:
    """The first two words that name a program, a workload or a class."""
    paths = [Path(word) for word in command if not re.match(r"-|\w+=", str(word))]
    names = [path.name for path in paths if not os.path.isdir(path)]
    return " ".join([name for name in names if re.fullmatch(r"[A-Za-z][\w.-]*", name)][:2])


def check_encrypted(stats: Record, setup: Setup) -> None:
    if setup.must_encrypt and not stats["encrypted"]:
        raise BenchError("pages went to the nodes unencrypted")


def check_stats(stats: Record, local: int, transport: str, *, paged: bool) -> None:
    if stats["lost_pages"]:
        raise BenchError(f"{stats['lost_pages']} pages were lost")
    if not paged:
        if stats["processes"] == 0:
            raise BenchError("the program never attached to fard")
        return
    if not (stats["written_bytes"] and stats["fetched_bytes"]):
        raise BenchError("no page went to a node and came back")
    if stats["peak_local_bytes"] > local + BUDGET_ALLOWANCE:
        peak = stats["peak_local_bytes"] // MIB
        raise BenchError(f"{peak} MiB was local, under a budget of {local // MIB} MiB")
    if stats["transport"] != transport:
        raise BenchError(f"pages moved over {stats['transport']}, not {transport}")
