"""Inside the emulated guest: runs workloads under swap over NBD, then under far.

Arguments: BUILD SIZE SECONDS WORKLOAD... It prints one line of JSON for each workload.
"""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from .child import kernel_figure
from .setup import BenchError, Setup
from .workload import Workload, run_far, run_native

CGROUP = Path("/sys/fs/cgroup/swapping")
DEVICE = "/dev/nbd0"
PORT = "10809"


def start_swap(size: int, limit: int) -> None:
    if not Path("/run/in-guest").is_dir():
        raise BenchError("this changes swap and cgroups, so it runs only under scripts/in-guest")
    for command in [
        ["modprobe", "nbd"],
        ["nbdkit", "--ipaddr=127.0.0.1", f"--port={PORT}", "memory", str(4 * size)],
        ["nbd-client", "127.0.0.1", PORT, DEVICE, "-swap", "-block-size", "4096"],
        ["mkswap", DEVICE],
        ["swapon", DEVICE],
    ]:
        subprocess.run(command, stdout=sys.stderr, check=True)
    (CGROUP.parent / "cgroup.subtree_control").write_text("+memory")
    CGROUP.mkdir()
    (CGROUP / "memory.max").write_text(str(limit))


def swap_rate(setup: Setup, workload: Workload) -> float:
    # When write-back lags, the kernel would kill the program. Exempt, it waits, as under far.
    enter = f'echo -1000 >/proc/self/oom_score_adj && echo $$ >{CGROUP}/cgroup.procs && exec "$@"'
    before = kernel_figure("/proc/vmstat", "pswpin")
    outcome = run_native(replace(setup, prefix=("sh", "-c", enter, "sh")), workload)
    if kernel_figure("/proc/vmstat", "pswpin") == before:
        raise BenchError("no page came back from swap")
    return float(outcome.result["steps_per_second"])


def main(build: str, size: str, seconds: str, *names: str) -> None:
    setup = Setup(Path(build), scratch=Path("/dev/shm"), log=Path("/tmp/bench.log"))
    start_swap(int(size), limit=int(size) // 4)
    try:
        # The program's own files are then charged outside the cgroup, as they are outside a budget.
        run_native(setup, Workload("scan", 8 << 20))
        for name in names:
            workload = Workload(name, int(size), float(seconds))
            swap = swap_rate(setup, workload)
            far = run_far(setup, workload).result["steps_per_second"]
            print(json.dumps({"swap": swap, "far": far}), flush=True)
    finally:
        print(setup.log.read_text(), end="", file=sys.stderr)


if __name__ == "__main__":
    main(*sys.argv[1:])
