"""What crosses between fard and its nodes, by the kernel's count and not by fard's."""

import re
import subprocess

from .cluster import Cluster
from .setup import BenchError

# IPv4, and TCP with timestamps.
HEADER_BYTES = 52


def bytes_by_socket(listing: str, pid: int) -> dict[str, int]:
    """Of a process, in both directions and with headers. `ss` leaves out a count that is zero."""
    totals = {}
    for line in listing.splitlines():
        if f"pid={pid}," in line:
            data = re.findall(r"\bbytes_(?:sent|received):(\d+)", line)
            packets = re.findall(r"\bsegs_(?:in|out):(\d+)", line)
            ends = " ".join(line.split()[3:5])
            totals[ends] = sum(map(int, data)) + HEADER_BYTES * sum(map(int, packets))
    return totals


class Wire:
    """Counts from when it is made."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._before = self._sockets()

    def bytes(self) -> int:
        now = self._sockets()
        if self._before.keys() - now.keys():
            raise BenchError("a connection to a node closed, and its count of bytes is lost")
        return sum(now.values()) - sum(self._before.values())

    def _sockets(self) -> dict[str, int]:
        link = self._cluster.setup.link
        enter = ["nsenter", f"--net={link.namespace}"] if link else []
        command = [*enter, "ss", "--tcp", "--info", "--numeric", "--processes", "--oneline"]
        return bytes_by_socket(subprocess.check_output(command, text=True), self._cluster.fard.pid)
