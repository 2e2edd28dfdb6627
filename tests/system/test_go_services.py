"""A real service in Go keeps its data under load, with most of it far, while fard restarts."""

import contextlib
import functools
import http.server
import json
import os
import socket
import threading
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from cluster import Cluster, Node
from control import only_job
from harness import MIB, PATIENCE, wait_until

SERIES = 30_000
# Debian's uses cgo. conda-forge's is static.
PROMETHEUS = os.environ.get("FAR_PROMETHEUS", "prometheus")


@pytest.fixture
def exporter(far):
    lines = (
        f'part{{number="{number}",pad="{number:0200}"}} {number}\n' for number in range(SERIES)
    )
    (far.directory / "metrics.txt").write_text("".join(lines))
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=far.directory)
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever).start()
        yield f"127.0.0.1:{server.server_port}"
        server.shutdown()


def test_prometheus(far, exporter):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    scrape = {"job_name": "parts", "scrape_interval": "2s", "metrics_path": "/metrics.txt"}
    scrape["static_configs"] = [{"targets": [exporter]}]
    (far.directory / "prometheus.yml").write_text(json.dumps({"scrape_configs": [scrape]}))
    cluster = Cluster(far, [Node(far, "1G")])
    words = [PROMETHEUS, "--config.file=prometheus.yml", f"--web.listen-address={address}"]
    far.start(far.command_line([*words, "--log.level=error"], "64M", fard=cluster.fard))

    def total():
        url = f"http://{address}/api/v1/query?{urlencode({'query': 'sum(part)'})}"
        with (
            contextlib.suppress(OSError),
            build_opener(ProxyHandler({})).open(url, timeout=PATIENCE) as reply,
        ):
            return [float(part["value"][1]) for part in json.load(reply)["data"]["result"]]
        return None

    expected = [SERIES * (SERIES - 1) / 2]
    wait_until(lambda: total() == expected, "every series is stored", PATIENCE)
    wait_until(
        lambda: total() == expected and only_job(far, cluster.fard)["remote_bytes"] > 32 * MIB,
        "pages have left",
        PATIENCE,
    )
    cluster.restart_fard(keeper_too=True)
    assert total() == expected
    job = only_job(far, cluster.fard)
    assert job["fetched_bytes"] > 0 and job["lost_pages"] == 0
