"""Reads a daemon's --metrics endpoints."""

import re
import urllib.error
import urllib.request

METRICS = ["--metrics", "127.0.0.1:0"]
# No proxy of this machine's stands between a test and its own servers.
OPENER = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def endpoint(daemon):
    """The HOST:PORT that a daemon started with METRICS has bound."""
    return re.search(r"metrics are at http://(\S+)/metrics", daemon.log())[1]


def get(address, path):
    """The status and the text of the answer."""
    try:
        with OPENER.open(f"http://{address}{path}", timeout=60) as answer:
            return answer.status, answer.read().decode()
    except urllib.error.HTTPError as refusal:
        return refusal.code, refusal.read().decode()


class Scrape:
    def __init__(self, daemon):
        status, self.text = get(endpoint(daemon), "/metrics")
        assert status == 200, self.text
        self.types = dict(re.findall(r"^# TYPE (\S+) (\S+)$", self.text, re.MULTILINE))
        self.samples = [
            (name, dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels)), float(value))
            for name, labels, value in re.findall(r"^(\w+)(.*) (\S+)$", self.text, re.MULTILINE)
        ]

    def all(self, metric, **wanted):
        return [
            value
            for name, labels, value in self.samples
            if name == metric and wanted.items() <= labels.items()
        ]

    def one(self, metric, **wanted):
        values = self.all(metric, **wanted)
        assert len(values) == 1, f"{metric} {wanted} has {len(values)} series:\n{self.text}"
        return values[0]
