"""No upgrade of the chart replaces pods with ones that cannot take over their programs."""

import re
import shutil
from pathlib import Path

import pytest
from chart import CHART, objects, render
from harness import ROOT

KEY = "far-memory/formats"
NAMESPACE = "upgraded"
WORKLOADS = ("daemonset/old-fard", "statefulset/old-memnode")
# The label's policies would act on the other tests' pods.
VALUES = "insecure=true,podLabel.enabled=false"


def test_the_chart_records_the_documented_formats():
    section = (ROOT / "docs/operations.md").read_text().split("### Formats")[1].split("\n#")[0]
    documented = re.findall(r"\| `?([\w.]+)`? \|$", section, re.MULTILINE)[1:]
    chart = objects()
    for name in "DaemonSet/far-fard", "StatefulSet/far-memnode":
        recorded = chart[name]["metadata"]["annotations"][KEY]
        assert [each.split("-")[1] for each in recorded.split("_")] == documented


def test_only_an_upgrade_with_equal_formats_replaces_pods(api, tmp_path):
    def upgrade(chart, *flags):
        api.helm("upgrade", "old", chart, "-n", NAMESPACE, "--set", VALUES, *flags)

    def installed():
        return api.get(*WORKLOADS, "-n", NAMESPACE)["items"]

    def refusal(chart, *flags):
        with pytest.raises(AssertionError, match="has other formats") as caught:
            upgrade(chart, *flags)
        return str(caught.value)

    released = tmp_path / "released"
    (released / "templates").mkdir(parents=True)
    shutil.copy(CHART / "Chart.yaml", released)
    shutil.copy(Path(__file__).parent / "released_objects.yaml", released / "templates")
    api.add_namespaces({NAMESPACE: "privileged"})
    api.helm("install", "old", released, "-n", NAMESPACE)
    before = installed()
    message = refusal(CHART)
    assert "(unrecorded)" in message
    # A second try fares no better, and OnDelete would still let the nodes roll.
    refusal(CHART, "--set=fard.updateStrategy=OnDelete")
    assert installed() == before

    # There is no garbage collector here for a foreground deletion to wait for.
    command = re.search(r"2\. kubectl (.*)", message)[1].replace("=foreground", "=background")
    api.kubectl(*command.split())
    upgrade(CHART)
    upgrade(CHART, "--set=image.tag=next")
    rolled = installed()
    for each in rolled:
        assert each["metadata"]["generation"] == 2
        assert each["spec"]["updateStrategy"]["type"] == "RollingUpdate"
        assert each["spec"]["template"]["spec"]["containers"][0]["image"] == "far:next"

    later = shutil.copytree(CHART, tmp_path / "later")
    formats = later / "templates/_formats.tpl"
    formats.write_text(formats.read_text().replace("_wire-", "_wire-9"))
    assert f"({rolled[0]['metadata']['annotations'][KEY]})" in refusal(later)
    # A rollback renders nothing, so only the API server can stop it.
    with pytest.raises(AssertionError, match="immutable"):
        api.helm("rollback", "old", "1", "-n", NAMESPACE)
    assert [each["spec"] for each in installed()] == [each["spec"] for each in rolled]


def test_the_api_server_refuses_other_formats_from_helm_template(api):
    words = ["apply", "--server-side", "--field-manager=helm", "--dry-run=server", "-f-"]
    run = api.attempt(*words, input=render().replace("_wire-", "_wire-9"))
    assert re.search(r'"far-fard" is invalid: spec.selector: .* immutable', run.stderr)
    assert re.search(r'"far-memnode" is invalid: spec: Forbidden', run.stderr)
