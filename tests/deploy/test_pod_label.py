"""What a real API server makes of a pod with the label far-memory."""

import contextlib
import json

import pytest
from chart import example, objects
from harness import wait_until

LIBRARY = "/opt/far-memory/libfar.so"
CHOICE = "far-memory/containers"
POLICY = "MutatingAdmissionPolicy/far-pod-label"


def pod(*others, annotation=None, **spec):
    """The example, with more containers and more in its spec."""
    made = example("pod.yaml")
    made["spec"] |= spec
    made["spec"]["containers"] += others
    if annotation is not None:
        made["metadata"]["annotations"] = {CHOICE: annotation}
    return made


def container(name, **fields):
    return example("pod.yaml")["spec"]["containers"][0] | {"name": name} | fields


def submit(api, wanted, namespace="batch"):
    words = ["create", "--dry-run=server", "--validate=false", "-ojson", "-f-", "-n", namespace]
    return api.attempt(*words, input=json.dumps(wanted))


@pytest.fixture(scope="module")
def admit(api):
    """Gives the pod as the server would store it."""
    wait_until(lambda: LIBRARY in submit(api, pod()).stdout, "the policy is in force")

    def admitted(wanted, namespace="batch"):
        run = submit(api, wanted, namespace)
        # Pod Security and repeated variables would both warn.
        assert (run.returncode, run.stderr) == (0, "")
        return json.loads(run.stdout)

    return admitted


def by_name(items):
    named = {item["name"]: item for item in items}
    assert len(named) == len(items)
    return named


def variables(each):
    found = by_name(each.get("env", []))
    return {name: entry.get("value", entry.get("valueFrom")) for name, entry in found.items()}


def preloaded(admitted):
    every = admitted["spec"].get("initContainers", []) + admitted["spec"]["containers"]
    return [each["name"] for each in every if LIBRARY in variables(each).get("LD_PRELOAD", "")]


def test_the_label_gives_a_restricted_pod_the_library_and_the_socket(admit):
    spec = admit(pod())["spec"]
    (first,), (main,) = spec["initContainers"], spec["containers"]
    assert list(variables(main).items()) == [
        ("LD_PRELOAD", LIBRARY),
        ("FAR_REQUIRE", "1"),
        ("FAR_POD_NAME", {"fieldRef": {"apiVersion": "v1", "fieldPath": "metadata.name"}}),
        ("FAR_JOB", "batch/$(FAR_POD_NAME)/sort"),
    ]
    for each in first, main:
        mounts = by_name(each["volumeMounts"])
        assert f"{mounts['far-library']['mountPath']}/libfar.so" == LIBRARY
        assert mounts["far-socket"]["mountPath"] == "/run/far"
    assert first["image"] == "far:0.1.0"
    assert (
        by_name(spec["volumes"])["far-socket"]["persistentVolumeClaim"]["claimName"] == "far-socket"
    )
    assert spec["nodeSelector"] == {"kubernetes.io/os": "linux"}


def test_a_pod_without_the_label_is_left_alone_in_any_namespace(admit):
    for labels in {}, {"far-memory": "disabled"}:
        plain = pod()
        plain["metadata"]["labels"] = labels
        for namespace in "batch", "stranger":
            assert "far-library" not in json.dumps(admit(plain, namespace))


def test_each_container_is_a_job_and_init_containers_and_sidecars_only_if_named(admit):
    early = [container("setup"), container("proxy", restartPolicy="Always")]
    usual = admit(pod(container("web"), initContainers=early))
    assert preloaded(usual) == ["sort", "web"]
    assert len({variables(each)["FAR_JOB"] for each in usual["spec"]["containers"]}) == 2
    named = admit(pod(container("web"), initContainers=early, annotation="web, proxy"))
    assert preloaded(named) == ["proxy", "web"]
    assert list(by_name(named["spec"]["initContainers"])) == ["far-library", "setup", "proxy"]
    assert "far-" not in json.dumps(named["spec"]["containers"][0])


def test_a_pods_own_preload_and_variables_are_kept(admit):
    source = {"configMapKeyRef": {"name": "settings", "key": "preload"}}
    own = {"A": "$(B)", "FAR_JOB": "mine", "FAR_REQUIRE": "0", "FAR_LOCAL": "64M"}
    environments = {
        "text": [{"name": "LD_PRELOAD", "value": "a.so b.so"}],
        "empty": [{"name": "LD_PRELOAD"}],
        "indirect": [{"name": "LD_PRELOAD", "valueFrom": source}],
        "own": [{"name": name, "value": value} for name, value in own.items()],
    }
    admitted = admit(pod(*(container(name, env=env) for name, env in environments.items())))
    _, text, empty, indirect, kept = map(variables, admitted["spec"]["containers"])
    assert (text["LD_PRELOAD"], empty["LD_PRELOAD"]) == (f"{LIBRARY}:a.so b.so", LIBRARY)
    # The kubelet expands only the variables that come earlier.
    assert list(indirect.items())[:2] == [
        ("FAR_OTHER_PRELOAD", source),
        ("LD_PRELOAD", f"{LIBRARY}:$(FAR_OTHER_PRELOAD)"),
    ]
    assert list(kept.items())[:4] == list(own.items())


def test_the_rest_of_a_pod_is_kept(admit):
    wanted = pod(
        container("web", volumeMounts=[{"name": "data", "mountPath": "/data"}]),
        volumes=[{"name": "data", "emptyDir": {"sizeLimit": "1Gi"}}],
        nodeSelector={"disk": "fast"},
        imagePullSecrets=[{"name": "own"}],
    )
    wanted["spec"]["securityContext"] |= {"supplementalGroups": [5, 6], "fsGroup": 7}
    wanted["metadata"]["annotations"] = {"a/b": "c"}
    admitted = admit(wanted)
    spec = admitted["spec"]
    assert spec["securityContext"] == wanted["spec"]["securityContext"]
    assert spec["volumes"][0] == wanted["spec"]["volumes"][0]
    assert spec["containers"][1]["volumeMounts"][0] == {"name": "data", "mountPath": "/data"}
    assert spec["nodeSelector"] == {"disk": "fast", "kubernetes.io/os": "linux"}
    assert spec["imagePullSecrets"] == [{"name": "own"}, {"name": "registry"}]
    assert admitted["metadata"]["annotations"] == {"a/b": "c", CHOICE: "sort,web"}


@pytest.mark.parametrize(
    ("resources", "service"),
    [({}, "BestEffort"), ({"limits": {"cpu": "1", "memory": "1Gi", "a.b/gpu": 1}}, "Guaranteed")],
)
def test_a_pod_keeps_its_class_of_service(admit, resources, service):
    admitted = admit(pod(containers=[container("only", resources=resources)]))
    assert admitted["status"]["qosClass"] == service
    assert "gpu" not in json.dumps(admitted["spec"]["initContainers"])


def test_a_bare_pod_and_one_that_asks_for_root_can_start(admit):
    bare = {"containers": [{"name": "only", "image": "any"}]}
    for context, not_root in ({}, True), ({"securityContext": {"runAsUser": 0}}, False):
        admitted = admit(pod() | {"spec": bare | context}, "lax")
        assert preloaded(admitted) == ["only"]
        assert admitted["spec"]["initContainers"][0]["securityContext"]["runAsNonRoot"] == not_root


def test_the_longest_names_fit_in_a_jobs_name(api, admit):
    wanted = pod(containers=[container("c" * 63)])
    wanted["metadata"]["name"] = "p" * 253
    (only,) = json.loads(submit(api, wanted).stdout)["spec"]["containers"]
    assert variables(only)["FAR_JOB"] == f"batch/{'p' * 127}/{'c' * 63}"


def test_a_copy_of_an_admitted_pod_is_not_changed_again(admit):
    source = {"secretKeyRef": {"name": "settings", "key": "preload"}}
    once = admit(pod(container("web", env=[{"name": "LD_PRELOAD", "valueFrom": source}])))
    assert admit(once)["spec"] == once["spec"]


def test_a_pod_written_by_hand_keeps_its_own_library_and_socket(admit):
    wanted = example("pod-by-hand.yaml")
    wanted["metadata"]["labels"] = {"far-memory": "enabled"}
    (main,) = admit(wanted)["spec"]["containers"]
    assert variables(main)["LD_PRELOAD"] == "/opt/far/libfar.so"
    assert "subPath" not in by_name(main["volumeMounts"])["far-socket"]


@contextlib.contextmanager
def injecting(api, sidecar):
    """Another policy, which sorts after the chart's, adds a container as a service mesh would."""
    policy = objects_with_mutation()
    spec = policy[POLICY]["spec"]
    patch = f"[JSONPatch{{op: 'add', path: '/spec/containers/-', value: {json.dumps(sidecar)}}}]"
    # It waits for the chart's policy, so that the order is certain.
    ready = "object.spec.?initContainers.hasValue() && size(object.spec.containers) == 1"
    spec["mutations"] = [
        {"patchType": "JSONPatch", "jsonPatch": {"expression": f"{ready} ? {patch} : []"}}
    ]
    spec["matchConstraints"]["objectSelector"] = {"matchLabels": {"mesh": "on"}}
    binding = policy["MutatingAdmissionPolicyBinding/far-pod-label"]
    policy[POLICY]["metadata"]["name"] = binding["spec"]["policyName"] = "mesh"
    binding["metadata"]["name"] = "mesh"
    text = json.dumps(policy[POLICY]) + json.dumps(binding)
    api.kubectl("create", "-f-", input=text)
    try:
        yield
    finally:
        api.kubectl("delete", "-f-", input=text)


def objects_with_mutation():
    return objects("--api-versions=admissionregistration.k8s.io/v1beta1/MutatingAdmissionPolicy")


def test_a_sidecar_that_is_injected_later_gets_far_memory_only_if_named(api, admit):
    def meshed(annotation):
        wanted = pod(annotation=annotation)
        wanted["metadata"]["labels"]["mesh"] = "on"
        return wanted

    with injecting(api, {"name": "envoy", "image": "any"}):
        wait_until(lambda: "envoy" in submit(api, meshed(None), "lax").stdout, "it injects")
        assert preloaded(admit(meshed(None), "lax")) == ["sort"]
        assert preloaded(admit(meshed("sort,envoy"), "lax")) == ["sort", "envoy"]


@pytest.mark.parametrize(
    ("wanted", "namespace", "complaint"),
    [
        (
            pod(),
            "stranger",
            "namespace stranger may not use far memory; add it to clientNamespaces",
        ),
        (pod(annotation="sort,srot"), "batch", 'names "srot", but the pod has no such container'),
        (pod(annotation=""), "batch", "no such container"),
        (pod(volumes=[{"name": "far-socket", "emptyDir": {}}]), "batch", "rename the pod's own"),
        (pod(nodeSelector={"kubernetes.io/os": "windows"}), "batch", "kubernetes.io/os=linux"),
        (
            pod() | {"metadata": {"name": "a", "labels": {"far-memory": "true"}}},
            "batch",
            'takes "enabled" or "disabled"',
        ),
    ],
    ids=["namespace", "typo", "nobody", "volume", "machine", "value"],
)
def test_a_pod_that_could_not_get_far_memory_is_refused_with_the_cure(
    api, admit, wanted, namespace, complaint
):
    run = submit(api, wanted, namespace)
    assert run.returncode != 0
    assert complaint in run.stderr


def test_where_nothing_mutates_a_labelled_pod_is_refused(api, admit):
    binding = objects_with_mutation()["MutatingAdmissionPolicyBinding/far-pod-label"]
    api.kubectl("delete", "-f-", input=json.dumps(binding))
    try:
        refusal = wait_until(lambda: submit(api, pod()).stderr, "the policy is gone")
        assert "needs a MutatingAdmissionPolicy" in refusal
    finally:
        api.kubectl("create", "-f-", input=json.dumps(binding))
        wait_until(lambda: submit(api, pod()).returncode == 0, "the policy is back")


@pytest.mark.parametrize(
    ("settings", "mutation", "checks"),
    [
        (["--kube-version=1.29.9"], None, False),
        (["--kube-version=1.35.2-gke.1"], None, True),
        (["--kube-version=1.36.0-eks-1"], "admissionregistration.k8s.io/v1", True),
        (["--kube-version=1.36.0", "podLabel.enabled=false"], None, False),
    ],
)
def test_the_chart_has_only_the_policies_that_the_cluster_knows(settings, mutation, checks):
    chart = objects(*settings)
    assert chart.get(POLICY, {}).get("apiVersion") == mutation
    assert ("ValidatingAdmissionPolicy/far-pod-label" in chart) == checks
