"""far against the kernel's swap. Both run in the emulated guest, where swap is ours to set up."""

import sys
from collections.abc import Iterator

from ..child import Child, Command
from ..figures import Figure, Target
from ..setup import MIB, REPOSITORY, Setup

WORKLOADS = {"scan": ("Scan", 4), "random": ("Random reads", 2)}


def compare(setup: Setup) -> Iterator[Figure]:
    # The guest's /tmp starts empty, but it always sees the directory that it is started from.
    shared = REPOSITORY if setup.build.is_relative_to(REPOSITORY) else setup.build
    command: Command = [
        REPOSITORY / "scripts" / "in-guest",
        *("env", f"PYTHONPATH={REPOSITORY / 'bench'}", sys.executable, "-B", "-m", "harness.guest"),
        *(setup.build, str(setup.size(64 * MIB)), str(setup.seconds(1))),
        *list(WORKLOADS) * setup.repeats,
    ]
    with Child(setup, command, patience=600, directory=shared) as guest:
        for label, bound in list(WORKLOADS.values()) * setup.repeats:
            rates = guest.read_record()
            target = Target("≥", bound)
            yield Figure(label, "pages/s", rates["far"], rates["swap"], "swap over NBD", target)
        guest.finish()
