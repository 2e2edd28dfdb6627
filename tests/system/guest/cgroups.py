"""What test_cgroup_guest.py runs in the guest. Writes each check's failure, if any, to a file."""

import json
import os
import re
import signal
import sys
import tempfile
import time
import traceback
from pathlib import Path

import control
from cores import Core, announced, crash
from harness import MIB, QUIET, Far, await_pause, paging, program, wait_until
from scrape import METRICS, Scrape

TOP = Path("/sys/fs/cgroup")
LIMIT = 40 * MIB
LARGE = "new:44M fill scan:512"


class Cgroup:
    """Programs run one level below the cgroup that has the limit."""

    def __init__(self, name, limit=LIMIT):
        self.path = TOP / name
        (self.path / "leaf").mkdir(parents=True)
        self.set("memory.max", limit)

    def set(self, file, value):
        (self.path / file).write_text(str(value))

    def current(self):
        return int((self.path / "memory.current").read_text())

    def inside(self, command, leaf="leaf"):
        return ["sh", "-c", f'echo $$ >"{self.path}/{leaf}/cgroup.procs"; exec "$@"', "-", *command]


def shim_words(far, fard, local=None, **variables):
    shim = far.shim(fard, local, **variables)
    return [f"{key}={value}" for key, value in shim.items() if value is not None]


def preloaded(far, fard, steps, local=None, **variables):
    return ["env", *shim_words(far, fard, local, **variables), *paging(steps)]


def paused(far, command):
    process = far.start(command)
    await_pause(process)
    return process


def budget(fard, **labels):
    return Scrape(fard).one("far_job_budget_bytes", **labels)


def a_program_that_is_killed_at_the_limit_finishes_under_the_shim(far, fard):
    group = Cgroup("killed")
    assert far.plain(group.inside(paging(LARGE)), check=False).returncode == -signal.SIGKILL
    steps = [f"{LARGE} pause", "new:16M pause"]
    both = [paused(far, group.inside(preloaded(far, fard, each))) for each in steps]
    now = Scrape(fard)
    assert now.one("far_job_processes", name=f"cgroup-{group.path.stat().st_ino}") == 2
    assert now.one("far_remote_bytes") > 12 * MIB
    for process in both:
        far.finish(process, "\n")


def the_budget_follows_the_limit_and_what_is_not_heap(far, fard):
    group = Cgroup("follows", 2 * LIMIT)
    process = paused(
        far, group.inside(preloaded(far, fard, "new:44M fill pause scan:512", FAR_JOB="f"))
    )
    assert 44 * MIB < budget(fard, name="f") < 2 * LIMIT
    assert Scrape(fard).one("far_job_remote_bytes", name="f") == 0

    group.set("memory.max", 4 * LIMIT)
    wait_until(lambda: budget(fard, name="f") > 3 * LIMIT, "the budget has grown")
    before = budget(fard, name="f")
    far.plain(group.inside(["fallocate", "--length", "12M", "/dev/shm/ballast"]))
    wait_until(lambda: budget(fard, name="f") < before - 10 * MIB, "tmpfs counts")
    os.remove("/dev/shm/ballast")
    wait_until(lambda: budget(fard, name="f") > before - 2 * MIB, "the room is back")

    high = group.current()
    group.set("memory.high", high)
    wait_until(lambda: group.current() < high - 6 * MIB, "pages have left")
    wait_until(lambda: 16 * MIB < budget(fard, name="f") < high, "the budget has settled")
    far.finish(process, "\n")


def a_named_job_follows_its_limit_from_inside_its_own_namespaces(far, fard):
    # A container's runtime mounts the cgroups afresh; a bare unshare keeps the host's mount.
    remount = f'umount -l {TOP}; mount -t cgroup2 -o ro none {TOP}; exec "$@"'
    for name, wrapper in ("container", ["sh", "-c", remount, "-"]), ("unshared", []):
        group = Cgroup(name)
        apart = ["unshare", "--pid", "--fork", "--mount-proc", "--cgroup", *wrapper]
        command = preloaded(far, fard, f"{LARGE} pause", FAR_JOB=name)
        process = paused(far, group.inside([*apart, *command], leaf="."))
        assert LIMIT / 4 < budget(fard, name=name) < LIMIT
        assert Scrape(fard).one("far_job_remote_bytes", name=name) > 12 * MIB
        far.finish(process, "\n")


def jobs_in_one_cgroup_divide_it_and_a_given_budget_stands(far, fard):
    group = Cgroup("divided", 256 * MIB)
    steps = paging("new:20M pause")
    runs = [far.command_line(steps, None, flags=["--name", name], fard=fard) for name in "ab"]
    processes = [paused(far, group.inside(run)) for run in runs]
    wait_until(lambda: budget(fard, name="b") > 80 * MIB, "the second job has its share")
    assert 80 * MIB < budget(fard, name="a") < 128 * MIB
    for process in processes:
        far.finish(process, "\n")
    process = paused(far, group.inside(preloaded(far, fard, "new:20M pause", local="8M")))
    assert budget(fard, name="paging") == 8 * MIB
    far.finish(process, "\n")


def a_budget_goes_on_following_after_a_restart(far, _):
    nodes, group = [far.node()], Cgroup("restarted")
    fard = far.fard(nodes, [*METRICS, *QUIET], "restarted")
    process = paused(far, group.inside(preloaded(far, fard, "new:20M pause")))
    fard.kill()
    fard = far.fard(nodes, [*METRICS, *QUIET], "restarted")
    assert LIMIT / 4 < budget(fard) < LIMIT
    group.set("memory.max", 4 * LIMIT)
    wait_until(lambda: budget(fard) > 3 * LIMIT, "the budget has grown")
    far.finish(process, "\n")


def a_budget_that_becomes_automatic_grows_only_to_the_limit(far, fard):
    group = Cgroup("grown")
    steps = "new:44M fill pause random:1G"
    process = paused(far, group.inside(preloaded(far, fard, steps, "8M", FAR_JOB="g")))
    control.command(far, fard, "set", "g", "--max-stall=1")
    print(file=process.stdin, flush=True)
    wait_until(lambda: Scrape(fard).one("far_job_local_bytes", name="g") > 12 * MIB, "it has grown")
    assert budget(fard, name="g") < LIMIT
    assert process.poll() is None
    process.kill()
    far.reap(process)


def a_recall_never_passes_the_limit(far, fard):
    group = Cgroup("recalled")
    steps = "new:32M fill pause new:52M fill pause scan:512"
    process = paused(far, group.inside(preloaded(far, fard, steps, "8M", FAR_JOB="r")))
    assert "its cgroup, with a limit of 40 MiB" in control.refusal(far, fard, "recall", "r")
    group.set("memory.max", 2 * LIMIT)
    control.command(far, fard, "recall", "r")
    assert group.current() > 32 * MIB
    process.stdin.write("\n")
    process.stdin.flush()
    await_pause(process)
    assert "memory ran short" in control.command(far, fard, "status").stdout
    far.finish(process, "\n")


def a_piped_core_is_whole_or_can_be_completed(far, fard):
    piped = Core(far.directory / "piped")
    pattern = Path("/proc/sys/kernel/core_pattern")
    pattern.write_text(f"|/bin/dd bs=1M of={piped.path}")
    pattern.with_name("core_pipe_limit").write_text("1")
    for limit in 4 * LIMIT, LIMIT:
        inside = Cgroup(f"core-{limit}", limit).inside(["env", *shim_words(far, fard, "8M")])
        # The limit on a core's size does not hold for a pipe.
        run = far.plain([*inside, *crash("no-core abort", 24)], check=False)
        assert run.returncode == -signal.SIGABRT
        if limit == LIMIT:
            name = re.search(r"far core (\w+)", run.stderr)[1]
            control.command(far, fard, "core", name, piped.path)
        assert piped.wrong_pages(announced(run.stdout)[1], 24) == 0
    pattern.write_text("core")


def a_node_serves_metrics_beyond_loopback_only_when_told_that_it_is_insecure(far, _):
    flags = ["--metrics", "192.0.2.1:0"]
    node = [program("far-memnode"), "--listen", "127.0.0.1:0", "--capacity", "16M"]
    refused = far.plain([*node, *flags], check=False, timeout=30)
    assert refused.returncode == 2 and "add --insecure" in refused.stderr
    assert Scrape(far.node(flags=[*flags, "--insecure"])).one("far_memnode_healthy") == 1


def a_node_refuses_more_than_its_cgroup_has_and_a_private_one_asks_for_less(far, _):
    group = Cgroup("node", 256 * MIB)
    node = [program("far-memnode"), "--listen", "127.0.0.1:0", "--capacity", "256M"]
    refused = far.plain(group.inside(node), check=False)
    assert refused.returncode == 2 and "256 MiB of its cgroup's" in refused.stderr
    far.plain(group.inside(far.command_line(["true"], flags=["--transport=tcp"])))


def the_metrics_name_a_jobs_pod_whatever_it_claims_and_after_a_restart(far, _):
    logs = far.directory / "pod-logs"
    for folder in "batch_web-1_aa-11", "shop_db.0_bb-22", "shop_victim_cc-33", "lost+found":
        (logs / folder).mkdir(parents=True)
    # As the kubelet's two drivers name them. A pod may name the cgroups inside its own.
    cgroups = {
        ("batch", "web-1"): "kubepods/burstable/podaa-11/1f/podcc-33",
        ("shop", "db.0"): "kubepods.slice/kubepods-podbb_22.slice",
        ("", ""): "kubepods/podaa-1",
    }
    node, flags = far.node(), [*METRICS, *QUIET, "--pod-logs", logs]
    fard = far.fard([node], flags, name="pods")
    processes = []
    for path in cgroups.values():
        (TOP / path / "leaf").mkdir(parents=True)
        job = preloaded(far, fard, "new:1M pause", "8M", FAR_JOB="shop/victim", FAR_MIN_HEAP=0)
        enter = f'echo $$ >{TOP / path}/leaf/cgroup.procs; exec unshare -Cfnp "$@"'
        processes.append(paused(far, ["sh", "-c", enter, "-", *job]))

    def names():
        series = [labels for name, labels, _ in Scrape(fard).samples if name == "far_job_info"]
        return sorted((labels["namespace"], labels["pod"]) for labels in series)

    assert names() == sorted(cgroups)
    fard.kill()
    fard = far.fard([node], flags, name="pods")
    assert names() == sorted(cgroups)
    for process in processes:
        far.finish(process, "\n")


CHECKS = [
    a_program_that_is_killed_at_the_limit_finishes_under_the_shim,
    the_budget_follows_the_limit_and_what_is_not_heap,
    a_named_job_follows_its_limit_from_inside_its_own_namespaces,
    jobs_in_one_cgroup_divide_it_and_a_given_budget_stands,
    a_budget_goes_on_following_after_a_restart,
    a_budget_that_becomes_automatic_grows_only_to_the_limit,
    a_recall_never_passes_the_limit,
    a_piped_core_is_whole_or_can_be_completed,
    a_node_serves_metrics_beyond_loopback_only_when_told_that_it_is_insecure,
    a_node_refuses_more_than_its_cgroup_has_and_a_private_one_asks_for_less,
    the_metrics_name_a_jobs_pod_whatever_it_claims_and_after_a_restart,
]


def start_contained_fard(far):
    """It sees neither the programs' processes nor their cgroups."""
    script = f'umount -l {TOP}; exec "$@"'
    apart = ["unshare", "--pid", "--fork", "--mount-proc", "sh", "-c", script, "-"]
    return far.fard([far.node()], [*METRICS, *QUIET, "--workers", "2"], wrapper=apart)


def main():
    (TOP / "cgroup.subtree_control").write_text("+memory")
    far = Far(Path(tempfile.mkdtemp()), Path(tempfile.mkdtemp()))
    fard = start_contained_fard(far)
    failures = {}
    for check in CHECKS:
        print(f"{time.monotonic():4.0f} s: {check.__name__}", flush=True)
        try:
            check(far, fard)
            failures[check.__name__] = ""
        except Exception:
            failures[check.__name__] = traceback.format_exc() + fard.log()
    Path(sys.argv[1]).write_text(json.dumps(failures))


if __name__ == "__main__":
    main()
