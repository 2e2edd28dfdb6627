"""Drives the commands that talk to fard, and jobs for them to act on."""

import json
from dataclasses import dataclass
from subprocess import Popen

from harness import Far, await_pause, paging, program, status_bytes

# The heap is written, and checked after the test has had its way.
HEAP = "new:96M fill pause scan"


def command(far, fard, *words, **options):
    return far.plain([program("far"), *words, "--socket", fard.address], **options)


def refusal(far, fard, *words, **options):
    """What a command that must fail says."""
    run = command(far, fard, *words, check=False, **options)
    assert (run.returncode, run.stdout) == (1, ""), run
    return run.stderr


def fard_with_memory(far, available, nodes=None):
    """A fard that takes the host to have so much memory free, and a function that changes that."""
    facts = far.directory / "meminfo"
    facts.touch()

    def set_available(size):
        # In place, because it is mounted.
        with facts.open("r+") as file:
            file.write(f"MemTotal: {1 << 30} kB\nMemAvailable: {size // 1024:12} kB\n")

    set_available(available)
    script = 'mount --bind "$0" /proc/meminfo && exec "$@"'
    return far.fard(nodes, wrapper=["unshare", "--mount", "sh", "-c", script, facts]), set_available


def status(far, fard):
    return json.loads(command(far, fard, "status", "--json").stdout)


def only_job(far, fard):
    (job,) = status(far, fard)["jobs"]
    return job


def node_status(far, fard, node):
    return next(each for each in status(far, fard)["nodes"] if each["address"] == node.address)


@dataclass
class PausedJob:
    far: Far
    process: Popen
    pid: int

    def resident(self):
        """As the kernel sees it."""
        return status_bytes(self.pid, "RssAnon")

    def go_to_next_pause(self):
        self.process.stdin.write("\n")
        self.process.stdin.flush()
        await_pause(self.process)

    def finish(self):
        return self.far.finish(self.process, input="\n")


def start_job(far, fard, name, steps=HEAP, local="16M", flags=(), config=None):
    """Runs `steps` under `far run`, up to their first pause."""
    words = far.command_line(paging(steps), local, config, ["--name", name, *flags], fard)
    process = far.start(words)
    return PausedJob(far, process, await_pause(process))
