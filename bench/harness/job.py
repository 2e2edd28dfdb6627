"""A program under `far run`, and the proof that it really used far memory."""

import json
from collections.abc import Sequence
from uuid import uuid4

from .child import Child, Command, Record
from .cluster import Cluster
from .setup import MIB, BenchError

BUDGET_ALLOWANCE = 32 * MIB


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
        self._local = local
        self._transport = cluster.setup.transport
        options = [f"--local={local}", f"--stats={self._stats}", *flags]
        if config:
            path = cluster.folder / "far.toml"
            path.write_text(config)
            options.append(f"--config={path}")
        super().__init__(
            cluster.setup,
            [cluster.setup.program("far"), "run", *options, "--", *command],
            {"FAR_SOCKET": str(cluster.socket)},
        )

    def stats(self, *, paged: bool = True) -> Record:
        """Waits for the end. With `paged`, pages must have left and come back."""
        self.finish()
        stats: Record = json.loads(self._stats.read_text())
        check_stats(stats, self._local, self._transport, paged=paged)
        return stats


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
