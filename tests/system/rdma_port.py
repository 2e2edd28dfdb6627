"""A Soft-RoCE device for one node, so that a test can cut that node off. Only in the guest."""

import functools
import subprocess
from pathlib import Path


class RdmaPort:
    def __init__(self, number):
        assert Path("/run/in-guest").exists(), "this changes the network, so use scripts/in-guest"
        self._number = number
        self._link = f"port{self._number}"
        self._changes = 0
        self.host = f"192.0.2.{self._number}"
        self._run(f"ip link add {self._link} up mtu 4200 type dummy")
        self.plug_in()
        self._run(f"rdma link add rxe{self._number} type rxe netdev {self._link}")

    def unplug(self):
        self._run(f"ip address del {self.host}/32 dev {self._link}")

    def plug_in(self):
        self._run(f"ip address add {self.host}/32 dev {self._link}")

    def silence_open_connections(self):
        """A queue pair keeps sending to the hardware address that it first found."""
        self._changes += 1
        address = bytes([2, 0, 0, self._number, *self._changes.to_bytes(2)])
        self._run(f"ip link set {self._link} address {address.hex(':')}")

    def _run(self, command):
        subprocess.run(command.split(), check=True)


@functools.cache
def rdma_port(index):
    """Kept until the guest ends, because removing a device waits for all who have it open."""
    return RdmaPort(index + 2)
