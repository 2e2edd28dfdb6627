"""Renders the Helm chart."""

import yaml
from harness import ROOT
from tools import attempt, conda_tool

CHART = ROOT / "deploy/helm/far"


def example(name):
    return yaml.safe_load((ROOT / "deploy/examples" / name).read_text())


def helm_template(*settings, chart=CHART):
    """A setting that starts with dashes is a flag."""
    flags = [each if each.startswith("--") else f"--set={each}" for each in settings]
    words = ["template", "far", chart, "-n", "far-system", "--kube-version=1.34.0", *flags]
    return attempt(conda_tool("helm"), *words)


def render(*settings):
    run = helm_template("insecure=true", *settings)
    assert run.returncode == 0, run.stderr
    return run.stdout


def objects(*settings):
    found = filter(None, yaml.load_all(render(*settings), yaml.CSafeLoader))
    return {f"{each['kind']}/{each['metadata']['name']}": each for each in found}


def pods(chart):
    """fard's pod and a node's."""
    names = ("DaemonSet/far-fard", "StatefulSet/far-memnode")
    return [chart[name]["spec"]["template"] for name in names]


def container(pod):
    (only,) = pod["spec"]["containers"]
    return only
