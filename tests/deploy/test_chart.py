"""The Helm chart and the example pod, judged by a real API server and by the real daemons."""

import json
import os
import re
import shutil
import signal
import urllib.request
from pathlib import Path

import pytest
import yaml
from chart import CHART, container, helm_template, objects, pods, render
from harness import LIBFAR, PATIENCE, ROOT, program, read_line, wait_until
from scrape import get
from tools import conda_tool, free_ports, output_of

EXAMPLE = (ROOT / "deploy/examples/pod-by-hand.yaml").read_text()
PLUGIN = "fard.userfaultfdResource=example.com/userfaultfd"
RDMA = "rdma.enabled=true,rdma.resources.rdma/hca=1"
MULTUS = r"rdma.interface=net1,rdma.podAnnotations.k8s\.v1\.cni\.cncf\.io/networks=fabric"
TLS = "insecure=false,tls.nodeSecret=far-node,tls.hostSecret=far-host,encrypt=true"


@pytest.fixture
def dry_run(api):
    # Under Helm's name, so that each replaces the installed release instead of merging with it.
    words = ["apply", "--server-side", "--field-manager=helm", "--dry-run=server", "-f-"]
    return lambda text, *flags: api.attempt(*words, *flags, input=text)


def as_pod(template, name, namespace):
    metadata = template["metadata"] | {"name": name, "namespace": namespace}
    return yaml.safe_dump(template | {"apiVersion": "v1", "kind": "Pod", "metadata": metadata})


@pytest.mark.parametrize(
    "settings",
    [
        [],
        [PLUGIN, "clientNamespaces={batch}", "fard.updateStrategy=OnDelete"],
        [RDMA, MULTUS, "fard.extraArgs={--transport=rdma}", "memnode.capacity=1.5t"],
        ["noEncrypt=true,memnode.count=1,networkPolicy.metricsFrom=null"],
        [TLS, "dashboards.enabled=true", "shareKeySecret=far-share,memnode.offloadMemory=1Gi"],
        ["tls.nodeSecret=far-node,tls.hostFolder=/etc/far/host"],
    ],
    ids=["defaults", "unprivileged", "rdma", "small", "tls", "tls-by-machine"],
)
def test_the_api_server_accepts_the_chart_and_its_pods(dry_run, settings):
    chart = objects(*settings)
    fard, node = pods(chart)
    # A controller's template is spared some checks that the pods made from it must pass.
    made = [as_pod(fard, "fard", "far-system"), as_pod(node, "node", "far-system")]
    run = dry_run("---\n".join([render(*settings), *made]))
    assert (run.returncode, run.stderr) == (0, "")
    assert run.stdout.count("(server dry run)") == len(chart) + len(made)


def test_an_upgrade_may_reuse_the_values_of_the_released_chart(dry_run, tmp_path):
    # With --reuse-values, Helm puts the old defaults in place of the new ones.
    chart = shutil.copytree(CHART, tmp_path / "far")
    shutil.copy(Path(__file__).parent / "released_values.yaml", chart / "values.yaml")
    rendered = helm_template("insecure=true", RDMA, chart=chart)
    assert rendered.returncode == 0, rendered.stderr
    assert "--replicas=2" in rendered.stdout
    run = dry_run(rendered.stdout)
    assert (run.returncode, run.stderr) == (0, "")


def test_with_a_seccomp_profile_a_node_is_restricted(dry_run):
    _, node = pods(
        objects(TLS, "seccompProfile.type=Localhost,seccompProfile.localhostProfile=far.json")
    )
    run = dry_run(as_pod(node, "node", "batch"))
    assert (run.returncode, run.stderr) == (0, "")


def test_the_api_server_would_catch_a_misspelt_field(dry_run):
    run = dry_run(render().replace("livenessProbe", "livelinessProbe"))
    assert run.returncode != 0
    assert "livelinessProbe" in run.stderr


def test_the_example_pod_is_restricted_which_it_would_not_be_with_a_host_path(dry_run):
    run = dry_run(EXAMPLE, "-n", "batch")
    assert (run.returncode, run.stderr) == (0, "")
    pod = yaml.safe_load(EXAMPLE)
    pod["spec"]["volumes"][-1] = {"name": "far-socket", "hostPath": {"path": "/run/far"}}
    assert "violates PodSecurity" in dry_run(yaml.safe_dump(pod), "-n", "batch").stderr


def test_the_example_pod_fits_the_chart():
    chart = objects("clientNamespaces={batch}")
    fard, _ = pods(chart)
    example = yaml.safe_load(EXAMPLE)["spec"]
    group = container(fard)["securityContext"]["runAsGroup"]
    assert group in example["securityContext"]["supplementalGroups"]
    assert example["initContainers"][0]["image"] == container(fard)["image"]
    claim = example["volumes"][-1]["persistentVolumeClaim"]["claimName"]
    volume = chart[f"PersistentVolumeClaim/{claim}"]["spec"]["volumeName"]
    folder = chart[f"PersistentVolume/{volume}"]["spec"]["hostPath"]["path"]
    assert folder == fard["spec"]["volumes"][0]["hostPath"]["path"]


def test_helm_lint_passes_and_the_chart_has_the_programs_version():
    output_of(conda_tool("helm"), "lint", "--strict", CHART, "--set=insecure=true")
    version = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
    assert version in output_of(program("fard"), "--version").split()


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("insecure=false", "--set insecure=true"),
        ("tls.nodeSecret=a", "one of tls.hostSecret and tls.hostFolder"),
        ("tls.hostSecret=a", "give tls.nodeSecret"),
        ("tls.nodeSecret=a,tls.hostSecret=b,tls.hostFolder=/c", "one of tls.hostSecret"),
        ("memnode.capacity=lots", "memnode.capacity"),
        ("memnode.capacity=16", "like 512Mi"),
        ("replicas=2,memnode.count=1", "cannot hold 2 replicas"),
        ("encrypt=true,noEncrypt=true", "set one of the two"),
        ("memnode.capacty=8Gi", "capacty"),
        ("replicas=5", "replicas"),
        ("alerts.runbookUrl=alerts.md", "runbookUrl"),
    ],
)
def test_a_wrong_value_is_refused_by_name(setting, complaint):
    run = helm_template("insecure=true", setting)
    assert run.returncode != 0
    assert complaint in run.stderr


@pytest.mark.parametrize(
    ("capacity", "mebibytes", "tables", "drain"),
    [
        ("600M", 600, 2, 65),
        ("1.5g", 1536, 3, 75),
        ("128GiB", 128 << 10, 256, 1340),
        ("16Ti", 16 << 20, 32 << 10, 86400),
    ],
)
def test_the_grace_period_and_the_memory_limit_follow_the_capacity(
    capacity, mebibytes, tables, drain
):
    _, node = pods(objects(f"memnode.capacity={capacity}"))
    assert {f"--capacity={mebibytes}M", f"--drain-limit={drain}"} <= set(container(node)["args"])
    assert node["spec"]["terminationGracePeriodSeconds"] == drain + 30
    assert container(node)["resources"]["limits"]["memory"] == f"{mebibytes + tables + 256}Mi"


def test_pages_are_encrypted_and_replicated_unless_the_values_say_otherwise():
    def arguments(*settings):
        return set(container(pods(objects(*settings))[0])["args"])

    assert "--replicas=auto" in arguments() and "--no-encrypt" not in arguments()
    assert {"--replicas=1", "--no-encrypt"} <= arguments("replicas=1,noEncrypt=true")


def test_a_privileged_fard_sees_the_machines_processes():
    fard, node = pods(objects())
    assert fard["spec"]["hostPID"]
    assert "hostPID" not in node["spec"]


def test_turning_the_label_off_leaves_running_pods_their_socket():
    assert "--pod-socket" in container(pods(objects("podLabel.enabled=false"))[0])["args"]


def test_runahead_is_off_only_with_a_device_plugin():
    assert "--runahead=off" not in container(pods(objects())[0])["args"]
    assert "--runahead=off" in container(pods(objects(PLUGIN))[0])["args"]


def test_with_a_device_plugin_fard_keeps_two_capabilities():
    fard, _ = pods(objects(PLUGIN))
    assert "privileged" not in container(fard)["securityContext"]
    assert "hostPID" not in fard["spec"]
    assert container(fard)["securityContext"]["capabilities"]["add"] == ["SYS_PTRACE", "SYS_NICE"]
    assert container(fard)["resources"]["limits"] == {"example.com/userfaultfd": 1}


def test_a_node_runs_as_root_only_if_it_is_to_have_priority():
    _, usual = pods(objects())
    _, raised = pods(objects("memnode.realTime=true"))
    assert container(usual)["securityContext"]["runAsNonRoot"]
    assert container(raised)["securityContext"]["runAsUser"] == 0
    assert container(raised)["securityContext"]["capabilities"]["add"] == ["SYS_NICE"]


def test_offload_is_off_until_it_is_given_memory_of_its_own():
    usual, allowing = (
        container(pods(objects(*settings))[1]) for settings in ([], ["memnode.offloadMemory=1.5g"])
    )
    assert set(allowing["args"]) - set(usual["args"]) == {
        "--allow-offload",
        "--offload-memory=1536M",
    }
    before, after = (int(each["resources"]["limits"]["memory"][:-2]) for each in (usual, allowing))
    assert after - before == 1536


def test_only_fard_gets_the_share_key():
    fard, node = pods(objects("shareKeySecret=far-share"))
    assert "--share-key=/etc/far/share/share.key" in container(fard)["args"]
    assert "far-share" in json.dumps(fard["spec"]["volumes"])
    assert "far-share" not in json.dumps(node)


def test_only_fard_reaches_a_node_when_nobody_may_read_metrics():
    chart = objects("networkPolicy.metricsFrom=null")
    fard, node = (pod["metadata"]["labels"] for pod in pods(chart))
    del fard["far-memory/formats"], node["far-memory/formats"]
    policy = chart["NetworkPolicy/far-memnode"]["spec"]
    assert policy["podSelector"] == {"matchLabels": node}
    assert policy["ingress"] == [{"from": [{"podSelector": {"matchLabels": fard}}]}]
    assert not chart["NetworkPolicy/far-fard"]["spec"]["ingress"]


def test_the_pod_monitor_selects_both_daemons_metrics_ports():
    chart = objects("podMonitor.enabled=true")
    monitor = chart["PodMonitor/far"]["spec"]
    (names,) = monitor["selector"]["matchExpressions"]
    for pod in pods(chart):
        assert monitor["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
        assert pod["metadata"]["labels"][names["key"]] in names["values"]
        ports = [port["name"] for port in container(pod)["ports"]]
        assert monitor["podMetricsEndpoints"][0]["port"] in ports
    assert monitor["podMetricsEndpoints"][0]["honorLabels"]


def test_a_cluster_that_limits_critical_pods_takes_fard_only_under_the_charts_quota(api, dry_run):
    api.add_namespaces({"no-quota": "privileged"})
    fard, _ = pods(objects())
    assert "insufficient quota" in dry_run(as_pod(fard, "fard", "no-quota")).stderr
    assert dry_run(as_pod(fard, "fard", "far-system")).returncode == 0
    assert "ResourceQuota" not in render("fard.priorityClassName=high")


def test_a_nodes_pod_gets_the_zone_of_its_machine(api):
    machine = {"name": "machine", "labels": {"topology.kubernetes.io/zone": "rack-7"}}
    _, node = pods(objects())
    binding = {"metadata": {"name": "zoned"}, "target": {"kind": "Node", "name": "machine"}}
    for text in (
        json.dumps({"apiVersion": "v1", "kind": "Node", "metadata": machine}),
        as_pod(node, "zoned", "far-system"),
    ):
        api.kubectl("create", "-f-", input=text)
    # As the scheduler would.
    path = "/api/v1/namespaces/far-system/pods/zoned/binding"
    api.kubectl("create", "--raw", path, "-f-", input=json.dumps(binding))
    bound = api.get("pod/zoned", "-n", "far-system")
    (zone,) = (each for each in container(bound)["env"] if each["name"] == "ZONE")
    field = zone["valueFrom"]["fieldRef"]["fieldPath"]
    label = re.fullmatch(r"metadata\.labels\['(.*)'\]", field)[1]
    assert bound["metadata"]["labels"][label] == "rack-7"


def test_the_nodes_can_lend_over_an_interface_of_their_own():
    fard, node = pods(objects(RDMA, MULTUS))
    assert "--data-address=net1" in container(node)["args"]
    for pod in fard, node:
        assert pod["metadata"]["annotations"] == {"k8s.v1.cni.cncf.io/networks": "fabric"}
    assert not re.search("net1|fabric", render(MULTUS))


def test_the_chart_installs_the_dashboards_as_they_are():
    files = objects("dashboards.enabled=true")["ConfigMap/far-dashboards"]
    assert files["metadata"]["labels"] == {"grafana_dashboard": "1"}
    names = ("cluster.json", "jobs.json")
    assert files["data"] == {
        f"far-{name}": (CHART / "grafana" / name).read_text() for name in names
    }


def test_the_chart_installs_the_alerts_with_links_to_the_page_that_it_is_given():
    source = (CHART / "prometheus/alerts.yml").read_text()
    assert objects("alerts.enabled=true")["PrometheusRule/far"]["spec"] == yaml.safe_load(source)
    page = "https://docs.example/far/alerts"
    rules = objects(f"alerts.enabled=true,alerts.runbookUrl={page}")["PrometheusRule/far"]["spec"]
    assert rules == yaml.safe_load(source.replace("file:///usr/share/doc/far/alerts.md", page))
    assert json.dumps(rules).count(f"{page}#far") == source.count("- alert:")


def passes_probes(spec):
    ports = {port["name"]: port["containerPort"] for port in spec["ports"]}
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        for kind in "startup", "liveness", "readiness":
            probe = spec[f"{kind}Probe"]["httpGet"]
            direct.open(f"http://127.0.0.1:{ports[probe['port']]}{probe['path']}").close()
    except OSError:
        return False
    return True


@pytest.mark.parametrize(
    ("security", "zone"), [("insecure=true", ""), (TLS, "rack-7")], ids=["insecure", "tls"]
)
def test_the_daemons_take_the_charts_arguments_and_pass_its_probes(far, security, zone):
    port, first, second = free_ports(3)
    ports = f"memnode.port={port},memnode.metricsPort={first},fard.metricsPort={second}"
    fard, node = map(container, pods(objects(ports, "memnode.capacity=1Gi", security)))
    # What the kubelet, the cluster's DNS and the volumes would provide.
    stand_ins = {
        "$(POD_IP)": "127.0.0.1",
        "far-memnode.far-system.svc": "127.0.0.1",
        "=/run/": "=",
        "=/var/log/pods": "=.",
    }
    far.plain([program("far"), "certs", "certs", "--node", "far-memnode", "--host", "fard"])
    for spec, folder in ((node, "nodes"), (fard, "hosts")):
        line = " ".join(spec["args"])
        for mount in spec.get("volumeMounts", []):
            if mount["name"] == "tls":
                line = line.replace(mount["mountPath"], f"certs/{folder}/{spec['name']}")
        assert ("--tls=certs/" in line) == (security == TLS)
        for theirs, ours in stand_ins.items():
            line = line.replace(theirs, ours)
        *wrapper, name = spec["command"]
        daemon = far.start([*wrapper, program(name), *line.split(), "--ready-fd=1"], {"ZONE": zone})
        assert read_line(daemon.stdout), daemon.stderr.read()
        wait_until(lambda spec=spec: passes_probes(spec), f"{spec['name']} passes its probes")
    assert f'zone="{zone}"' in get(f"127.0.0.1:{first}", "/metrics")[1]
    socket = {"FAR_SOCKET": "far/fard.sock", "FAR_MIN_HEAP": 0}
    run = far.run([program("compat"), "8M", "daemon/read_after_a_pause"], local="8M", env=socket)
    assert "trial" not in run.stderr
    assert run.stats["encrypted"] == (security == TLS)
    run.assert_paged()

    # A crash must not end the container, whose keeper serves a raw fork's child.
    case = [program("compat"), "8M", "daemon/raw_child_reads_after_a_pause"]
    job = far.start(case, socket | {"LD_PRELOAD": LIBFAR, "FAR_LOCAL": "8M", "FAR_REQUIRE": 1})
    assert read_line(job.stdout) == "ready"
    children = Path(f"/proc/{daemon.pid}/task/{daemon.pid}/children")
    os.kill(int(children.read_text()), signal.SIGKILL)
    assert read_line(daemon.stdout), "no new fard"
    assert far.finish(job).stdout == "passed\n"
    daemon.terminate()
    assert daemon.wait(PATIENCE) == 0
