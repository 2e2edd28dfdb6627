"""The chart and real pods, under a kubelet and containerd. scripts/test-cluster runs this."""

import json
import re
import shutil
from pathlib import Path

import pytest
from chart import CHART, example
from guest_cluster import ZONE, eventually, guest_cluster
from harness import BUILD, MIB, program
from tools import output_of

PROGRAM = (Path(__file__).parent / "cluster/keep_data.pl").read_text()
LIMIT_MIB = 48
DATA_MIB = 72
SYSTEM = ["-n", "far-system"]
VALUES = [
    "image.repository=localhost/far,image.tag=test,image.pullPolicy=Never",
    "tls.nodeSecret=far-node,tls.hostSecret=far-host,clientNamespaces={batch,lax}",
    "memnode.count=1,memnode.capacity=512Mi,memnode.cpu=100m",
]


def install(api, home):
    api.add_namespaces({"far-system": "privileged", "batch": "restricted", "lax": "baseline"})
    output_of(program("far"), "certs", home / "certs", "--node", "far-memnode", "--host", "fard")
    for name, folder in ("far-node", "nodes/far-memnode"), ("far-host", "hosts/fard"):
        files = f"--from-file={home}/certs/{folder}"
        api.kubectl("create", "secret", "generic", name, files, *SYSTEM)
    api.helm("install", "far", CHART, *SYSTEM, *(f"--set={each}" for each in VALUES))
    await_fard(api)


def await_fard(api):
    api.kubectl("rollout", "status", "daemonset/far-fard", "--timeout=15m", *SYSTEM)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    home, shared = tmp_path_factory.mktemp("cluster"), BUILD / "cluster"
    shutil.rmtree(shared, ignore_errors=True)
    shared.mkdir()
    with guest_cluster(home, shared) as api:
        install(api, home)
        yield api


def in_fards_pod(api, *words):
    return api.kubectl("exec", "daemonset/far-fard", *SYSTEM, "--", *words)


def status(api):
    return json.loads(in_fards_pod(api, "far", "status", "--json"))


class Pod:
    """One of the examples, with another program."""

    def __init__(self, api, name, source="pod.yaml", namespace="batch"):
        self.api, self.name, self.namespace = api, name, namespace
        self.wanted = example(source)
        self.wanted["metadata"] |= {"name": name, "namespace": namespace}
        (self.main,) = self.wanted["spec"]["containers"]
        self.main["name"] = "main"
        self.main["image"] = "localhost/base:test"
        self.main["command"] = ["perl", "-e", PROGRAM.replace("$", "$$"), str(DATA_MIB)]
        self.main["resources"] = {"limits": {"memory": f"{LIMIT_MIB}Mi"}}

    def shrink(self):
        """For a test that is not about the limit, since emulated paging is slow."""
        self.main["command"][-1] = "12"
        sizes = {"FAR_LOCAL": "8M", "FAR_MIN_HEAP": "0"}
        self.main["env"] = self.main.get("env", []) + [
            {"name": name, "value": value} for name, value in sizes.items()
        ]

    def start(self):
        self.api.kubectl("create", "-f-", input=json.dumps(self.wanted))

    def log(self):
        return self.api.attempt("logs", self.name, "-n", self.namespace, "-c", "main").stdout

    def end(self):
        """How its program has ended, or None."""
        state = self.api.get("pod", self.name, "-n", self.namespace)["status"]
        for each in state.get("initContainerStatuses", []):
            assert not each["state"].get("terminated", {}).get("exitCode"), each
        return state.get("containerStatuses", [{"state": {}}])[0]["state"].get("terminated")

    def await_lines(self, text, count=1):
        def has_them():
            assert not (end := self.end()), (end, self.log())
            return self.log().count(text) >= count

        eventually(has_them, f"{self.name} prints {text}")

    def metric(self, name):
        """By the labels that fard gives it."""
        script = (
            r"exec 3<>/dev/tcp/$POD_IP/9470; printf 'GET /metrics HTTP/1.0\r\n\r\n' >&3; cat <&3"
        )
        text = in_fards_pod(self.api, "bash", "-c", script)
        labels = f'namespace="{self.namespace}",pod="{self.name}"'
        values = re.findall(rf"^{name}{{.*{labels}.*}} (\S+)$", text, re.MULTILINE)
        assert len(values) == 1, text
        return float(values[0])

    def await_paging(self, mebibytes):
        self.await_lines("filled")
        assert self.metric("far_job_remote_bytes") >= mebibytes * MIB

    def finish(self):
        # The container may end under this command.
        words = ["exec", self.name, "-n", self.namespace, "-c", "main", "--", "touch", "/tmp/stop"]
        self.api.attempt(*words)
        end = eventually(self.end, f"{self.name} ends")
        assert (end["reason"], self.log().splitlines()[-1]) == ("Completed", "all blocks are right")


def test_the_node_is_in_its_machines_zone(cluster):
    (node,) = status(cluster)["nodes"]
    assert (node["zone"], node["tls"]) == (ZONE, True)


def test_without_the_label_the_program_is_killed_at_its_limit(cluster):
    pod = Pod(cluster, "plain")
    del pod.wanted["metadata"]["labels"]
    pod.start()
    assert eventually(pod.end, "it ends")["reason"] == "OOMKilled"


def test_a_labelled_pod_outlives_its_limit_and_a_rolling_update(cluster):
    def fard():
        (only,) = cluster.get("pods", "-l", "app.kubernetes.io/name=fard", *SYSTEM)["items"]
        return only["metadata"]["uid"]

    pod = Pod(cluster, "labelled")
    pod.start()
    pod.await_paging(DATA_MIB - LIMIT_MIB)
    (node,) = status(cluster)["nodes"]
    assert node["used_bytes"] >= (DATA_MIB - LIMIT_MIB) * MIB

    old = fard()
    change = "--set=fard.extraArgs={--log-level=debug}"
    cluster.helm("upgrade", "far", CHART, *SYSTEM, "--reuse-values", change)
    await_fard(cluster)
    assert fard() != old
    pod.await_lines("rewrote", pod.log().count("rewrote") + 2)
    pod.await_paging(DATA_MIB - LIMIT_MIB)
    # This counts from the new fard's start.
    assert pod.metric("far_section_fetched_bytes_total") >= MIB
    pod.finish()


def test_a_labelled_pod_may_give_up_root_and_its_groups_behind_the_shims_back(cluster):
    """As gosu does, which starts the programs of many official images."""
    pod = Pod(cluster, "changes-user", namespace="lax")
    del pod.wanted["spec"]["securityContext"], pod.main["securityContext"]
    # setgroups, setgid and setuid.
    drop = "syscall(116, 0, 0) || syscall(106, 999) || syscall(105, 999) and die; exec @ARGV"
    # Like gosu, which is static, the first perl does not load the shim.
    gosu = ["env", "-u", "LD_PRELOAD", "perl", "-e", drop, "env", "LD_PRELOAD=$(LD_PRELOAD)"]
    pod.main["command"][:0] = gosu
    pod.shrink()
    pod.start()
    pod.await_paging(4)
    assert [job["user"] for job in status(cluster)["jobs"] if pod.name in job["name"]] == [999]
    pod.finish()


def test_a_pod_written_by_hand_gets_far_memory(cluster):
    pod = Pod(cluster, "by-hand", "pod-by-hand.yaml")
    pod.wanted["spec"]["initContainers"][0]["image"] = "localhost/far:test"
    pod.shrink()
    pod.start()
    pod.await_paging(4)
    pod.finish()
