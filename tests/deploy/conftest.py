"""scripts/test-deploy runs these tests, after fetching the tools that they need."""

import pytest

pytest.register_assert_rewrite("chart", "harness", "tools")

from api_server import api_server  # noqa: E402
from chart import CHART  # noqa: E402
from harness import Far  # noqa: E402

LEVELS = {
    "far-system": "privileged",
    "batch": "restricted",
    "lax": "baseline",
    "stranger": "restricted",
}


@pytest.fixture
def far(tmp_path):
    with Far.open(tmp_path) as driver:
        yield driver


@pytest.fixture(scope="session")
def api(tmp_path_factory):
    """An API server with no controller or kubelet, in which Helm has installed the chart."""
    with api_server(tmp_path_factory.mktemp("kubernetes")) as server:
        server.add_namespaces(LEVELS)
        values = "insecure=true,clientNamespaces={batch,lax},image.pullSecrets[0].name=registry"
        server.helm("install", "far", CHART, "-n", "far-system", "--set", values)
        # What the quota's controller would report.
        usage = '{"status": {"hard": {"pods": "1M"}, "used": {"pods": "0"}}}'
        words = ["quota/far-critical-pods", "-n", "far-system", "--subresource=status", "-p", usage]
        server.kubectl("patch", *words)
        yield server
