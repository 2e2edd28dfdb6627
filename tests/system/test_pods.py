"""Pods that share a user id are kept apart, and a user on the host still reaches their own jobs."""

import json
import os
import signal
import tempfile
from pathlib import Path

import pytest
from control import PausedJob, only_job
from harness import MIB, await_pause, program, read_line
from scrape import METRICS, Scrape
from users import ALICE, publish_programs

POD = ["unshare", "--pid", "--fork", "--kill-child", "--mount-proc", "--net"]
ON_HOSTS_NETWORK = POD[:-1]


@pytest.fixture(scope="module")
def public():
    with tempfile.TemporaryDirectory() as name:
        publish_programs(Path(name))
        yield Path(name)


def as_user(user):
    return ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"]


def only_child_of(pid):
    return int(Path(f"/proc/{pid}/task/{pid}/children").read_text())


def make_pod(far, words=POD):
    """Returns the words that run a command in new namespaces, as `kubectl exec` would."""
    holder = far.start([*words, "sh", "-c", "echo && exec cat"])
    assert read_line(holder.stdout) == ""
    return ["nsenter", f"--target={only_child_of(holder.pid)}", "--pid", "--mount", "--net"]


class Machine:
    """A fard that all may reach, on the host or, as under the chart, in a pod of its own."""

    def __init__(self, far, public, in_pod=False):
        self.far = far
        self.public = public
        self.fards_pod = make_pod(far) if in_pod else []
        if in_pod:
            far.plain([*self.fards_pod, "ip", "link", "set", "lo", "up"])
        self.node = far.node(wrapper=self.fards_pod)
        self.start_fard()

    def start_fard(self):
        self.fard = self.far.fard([self.node], METRICS, name="host", wrapper=self.fards_pod)
        for suffix in ("", ".api"):
            Path(self.fard.address + suffix).chmod(0o666)

    def restart_fard(self):
        pid = self.fard.pid
        os.kill(only_child_of(pid) if self.fards_pod else pid, signal.SIGKILL)
        self.far.reap(self.fard.process)
        self.start_fard()

    def start(self, place, *words):
        env = {"FAR_SOCKET": self.fard.address, "LD_LIBRARY_PATH": self.public / "lib"}
        return self.far.start([*place, self.public / "bin/far", *words], env=env, cwd="/")

    def command(self, place, *words, check=True):
        return self.far.finish(self.start(place, *words), check=check)

    def start_job(self, place, sandbox=()):
        program = [*sandbox, self.public / "bin/paging", "new:32M", "fill", "pause", "scan"]
        process = self.start(place, "run", "--name=job", "--local=8M", "--", *program)
        return PausedJob(self.far, process, await_pause(process))

    def jobs(self, place):
        return json.loads(self.command(place, "status", "--json").stdout)["jobs"]


@pytest.mark.parametrize(
    ("fard_in_pod", "kind", "user"),
    [(False, POD, ALICE), (False, ON_HOSTS_NETWORK, 0), (True, POD, 0), (True, POD, ALICE)],
    ids=["users", "roots-on-the-hosts-network", "roots-under-the-chart", "users-under-the-chart"],
)
def test_pods_of_one_user_id_neither_see_nor_steer_each_other(far, public, fard_in_pod, kind, user):
    machine = Machine(far, public, fard_in_pod)
    one, other = ([*make_pod(far, kind), *as_user(user)] for _ in range(2))
    jobs = [machine.start_job(place) for place in ([], one, other)]
    machine.restart_fard()
    jobs.append(machine.start_job(one))

    (first,), (second,) = machine.jobs(one), machine.jobs(other)
    assert (first["processes"], second["processes"]) == (2, 1)
    assert min(first["remote_bytes"], second["remote_bytes"]) > 16 * MIB
    for words in (["set", first["id"], "--local=4M"], ["recall", first["id"]]):
        assert "you have no job" in machine.command(other, *words, check=False).stderr
    assert "may drain" in machine.command(other, "drain", machine.node.address, check=False).stderr
    refusal = machine.command(one, "run", "--priority=7", "true", check=False)
    assert "--user-priority" in refusal.stderr
    machine.command(other, "set", "job", "--local=4M")

    for operator in ([], machine.fards_pod):
        budgets = {job["id"]: job["local_budget_bytes"] for job in machine.jobs(operator)}
        assert len(budgets) == 3
        assert (budgets[first["id"]], budgets[second["id"]]) == (8 * MIB, 4 * MIB)
        machine.command(operator, "set", first["id"], "--local=8M")
    for job in jobs:
        job.finish()


def test_the_containers_of_one_pod_share_its_jobs(far, public):
    machine = Machine(far, public)
    pod = make_pod(far)
    containers = [make_pod(far, [pod[0], pod[1], "--net", *ON_HOSTS_NETWORK]) for _ in range(2)]
    jobs = [machine.start_job(container) for container in containers]
    assert [job["processes"] for job in machine.jobs(pod)] == [2]
    for job in jobs:
        job.finish()


def test_a_user_of_the_host_reaches_their_job_from_a_service_or_a_sandbox(far, public):
    machine = Machine(far, public)
    session = as_user(ALICE)
    service = ["unshare", "--mount", "--net", "--ipc", "--uts", *session]
    sandbox = [*session, "unshare", "--map-current-user", "--pid", "--fork", "--net"]
    jobs = [machine.start_job(place) for place in (session, service, sandbox)]
    for place in (session, service, sandbox):
        assert [job["processes"] for job in machine.jobs(place)] == [3]
    jobs.append(machine.start_job([*make_pod(far), *session]))
    assert len(machine.jobs(session)) == 2
    for job in jobs:
        job.finish()


def test_a_container_that_a_job_starts_stays_in_that_job(far, public):
    machine = Machine(far, public)
    job = machine.start_job([], sandbox=POD)
    (only,) = machine.jobs([])
    assert only["remote_bytes"] > 16 * MIB
    job.finish()


def test_pods_jobs_of_one_name_have_metrics_of_their_own(far, public):
    machine = Machine(far, public)
    jobs = [machine.start_job(make_pod(far)) for _ in range(2)]
    assert Scrape(machine.fard).all("far_job_processes", name="job") == [1, 1]
    for job in jobs:
        job.finish()


def test_the_socket_for_pods_admits_any_user_but_only_through_a_mount(far, public):
    node = far.node()
    fard = far.fard([node], ["--pod-socket"], name="host")
    folder = Path(fard.address + ".pods/open")
    mount = public / "mount"
    mount.mkdir()
    script = 'mount --bind -o ro "$0" "$1" && shift && exec "$@"'
    pod = [*POD, "sh", "-c", script, folder, mount]

    def start(place, socket):
        shim = far.shim(fard, "8M", FAR_JOB="job", FAR_MIN_HEAP=0, FAR_SOCKET=socket)
        shim["LD_PRELOAD"] = public / "lib/libfar.so"
        words = [*(f"{name}={value}" for name, value in shim.items()), public / "bin/paging"]
        steps = ["new:32M", "fill", "pause", "scan"]
        return far.start([*place, *as_user(ALICE), "env", *words, *steps], cwd="/")

    def she_reaches_it():
        words = [*as_user(ALICE), "test", "-w", folder / "fard.sock"]
        return far.plain(words, check=False, cwd="/").returncode == 0

    assert not she_reaches_it()
    fard.process.terminate()
    assert far.reap(fard.process) == 0
    # As the kubelet makes it for a pod that starts before fard.
    folder.parent.chmod(0o755)
    assert she_reaches_it()

    # One that starts between two daemons waits for the second.
    process = start(pod, mount / "fard.sock")
    fard = far.fard([node], ["--pod-socket"], name="host")
    assert not she_reaches_it()
    await_pause(process)
    assert only_job(far, fard)["remote_bytes"] > 16 * MIB
    fard.kill()
    far.fard([node], ["--pod-socket"], name="host")
    far.finish(process, "\n")


def test_a_folder_of_logs_that_is_not_there_is_refused(far):
    words = [program("fard"), "--memnode=127.0.0.1:1", "--socket=s", "--state-dir=t"]
    run = far.plain([*words, "--pod-logs=absent"], check=False)
    assert run.returncode == 2 and "--pod-logs: cannot list absent" in run.stderr
