"""The dashboards and alert rules, against Grafana's models and a real Prometheus."""

import json
import re
import subprocess
import urllib.parse
from pathlib import Path

import pytest
from harness import BUILD, ROOT, paging, wait_until
from scrape import METRICS, Scrape, endpoint, get

HERE = Path(__file__).parent / "monitoring"
DASHBOARDS = sorted((ROOT / "deploy/helm/far/grafana").glob("*.json"))
ALERTS = ROOT / "deploy/helm/far/prometheus/alerts.yml"
CHOICES = ("host", "namespace", "pod", "name", "section")
VARIABLES = {"__rate_interval": "1m", "__range": "1m"} | dict.fromkeys(CHOICES, ".*")


@pytest.fixture(scope="module")
def schema_problems():
    tools, wanted = BUILD / "grafana-sdk", HERE / "requirements.txt"
    installed = tools / "installed"
    if not installed.exists() or installed.read_text() != wanted.read_text():
        subprocess.run(["/usr/bin/python3", "-m", "venv", tools], check=True)
        subprocess.run([tools / "bin/pip", "install", "--quiet", "-r", wanted], check=True)
        installed.write_text(wanted.read_text())
    command = [tools / "bin/python", "-B", HERE / "check_dashboard.py"]
    return lambda text: subprocess.check_output(command, input=text, text=True).splitlines()


@pytest.mark.parametrize("path", DASHBOARDS, ids=lambda path: path.name)
def test_a_dashboard_fits_grafanas_schema_and_takes_any_data_source(schema_problems, path):
    assert schema_problems(path.read_text()) == []
    dashboard = json.loads(path.read_text())
    source, *others = dashboard["templating"]["list"]
    assert (source["type"], source["name"]) == ("datasource", "datasource")
    assert {part["datasource"]["uid"] for part in dashboard["panels"] + others} == {"${datasource}"}


def test_the_schema_check_finds_mistakes(schema_problems):
    text = DASHBOARDS[0].read_text()
    for right, wrong in ("legendFormat", "legend"), ("absolute", "abs"), ("timeseries", "series"):
        text = text.replace(f'"{right}"', f'"{wrong}"', 1)
    assert len(schema_problems(text)) == 3


def test_each_alert_fires_when_it_should_and_only_then():
    subprocess.run(["promtool", "test", "rules", HERE / "alerts_test.yml"], check=True)
    tested = re.findall(r'alertname="(\w+)"', (HERE / "alerts_test.yml").read_text())
    assert set(re.findall(r"- alert: (\w+)", ALERTS.read_text())) == set(tested)


def test_each_alert_links_to_its_own_cure():
    page = (ROOT / "docs/alerts.md").read_text()
    alerts = re.findall(r"(?s)- alert: (\w+)(.*?)(?=- alert:|\Z)", ALERTS.read_text())
    assert [name for name, _ in alerts] == re.findall(r"^## (\w+)$", page, re.MULTILINE)
    for name, rule in alerts:
        assert f"runbook_url: file:///usr/share/doc/far/alerts.md#{name.lower()}\n" in rule


def start_prometheus(far, daemons):
    config, log = far.directory / "prometheus.yml", far.directory / "prometheus.log"
    own_pod = {"namespace": "far-system", "pod": "fard-1"}
    targets = [{"targets": [endpoint(daemon) for daemon in daemons], "labels": own_pod}]
    common = {"scrape_interval": "1s", "static_configs": targets}
    # The first is as under the chart. In the second, each job takes its target's pod.
    scrapes = [common | {"job_name": "far", "honor_labels": True}, common | {"job_name": "pods"}]
    config.write_text(json.dumps({"rule_files": [str(ALERTS)], "scrape_configs": scrapes}))
    flags = [f"--config.file={config}", "--storage.tsdb.path=data"]
    with log.open("w") as stream:
        far.start(["prometheus", *flags, "--web.listen-address=127.0.0.1:0"], stderr=stream)
    pattern = r'(?s)msg="Listening on" address=(\S+).*Server is ready'
    return wait_until(lambda: re.search(pattern, log.read_text()), "Prometheus serves")[1]


def queries():
    for path in DASHBOARDS:
        dashboard = json.loads(path.read_text())
        own = {variable["name"] for variable in dashboard["templating"]["list"]}
        texts = [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]
        for variable in dashboard["templating"]["list"][1:]:
            series, label = re.fullmatch(r"label_values\((.*), (\w+)\)", variable["query"]).groups()
            texts.append(
                f'label_replace({series}, "v", "y", "{label}", ".+") unless on (v) vector(0)'
            )
        for text in texts:
            assert set(re.findall(r"\$([a-z]+)", text)) <= own, text
            yield re.sub(r"\$(\w+)", lambda match: VARIABLES[match[1]], text)


def has_data(prometheus, query):
    status, text = get(prometheus, "/api/v1/query?" + urllib.parse.urlencode({"query": query}))
    assert status == 200, f"{query}: {text}"
    return any(series["value"][1] != "NaN" for series in json.loads(text)["data"]["result"])


def test_every_panel_and_variable_has_data_while_a_program_pages(far):
    nodes = [far.node(flags=METRICS) for _ in range(2)]
    fard = far.fard(nodes, [*METRICS, "--replicas", "2"])
    prometheus = start_prometheus(far, [fard, *nodes])
    # Prometheus waits five seconds before it first looks at its targets.
    wait_until(lambda: has_data(prometheus, "far_info"), "Prometheus scrapes")
    far.start(paging("new:32M fill scan cycle:2048:3:100000"), far.shim(fard, "4M", FAR_JOB="work"))

    empty = set(queries())
    assert len(empty) > 30

    def all_have_data():
        empty.difference_update([query for query in empty if has_data(prometheus, query)])
        return not empty

    wait_until(all_have_data, empty)
    assert has_data(prometheus, 'far_info{job="far", pod="fard-1"}')
    wait_until(lambda: has_data(prometheus, 'far_job_info{job="far", pod=""}'), "it has no pod")
    used = set(re.findall(r"\bfar_\w+", ALERTS.read_text()))
    assert used <= {name for daemon in (fard, nodes[0]) for name, _, _ in Scrape(daemon).samples}
