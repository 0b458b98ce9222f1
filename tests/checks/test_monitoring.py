"""A real Prometheus and a real Jaeger, fed by `gramway up`. promtool must be on PATH."""

import json
import math
import os
import re
import secrets
import subprocess
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import yaml

from gramway.cli import conda
from tests.conftest import Stack
from tests.support import processes
from tests.support.collector import Scrape
from tests.support.processes import HTTP, ROOT, free_port, process, run, until

PROMETHEUS = ROOT / "deploy/monitoring/prometheus"
DASHBOARD = json.loads((ROOT / "deploy/monitoring/grafana/dashboards/gramway.json").read_text())
QUERIES = [target["expr"] for panel in DASHBOARD["panels"] for target in panel["targets"]]
ALERTS = yaml.safe_load((PROMETHEUS / "alerts.yml").read_text())["groups"][0]["rules"]
KEY = "sk-monitoring"
SCHEMA = {
    "type": "object",
    "properties": {"city": {"enum": ["Oslo", "Rome"]}},
    "required": ["city"],
}


@pytest.fixture(scope="module")
def jaeger():
    """conda-forge's release is older than Jaeger's OTLP receiver, so it is sent Zipkin's JSON."""
    query, zipkin = free_port(), free_port()
    unused = [f"collector.{kind}-server.host-port" for kind in ("grpc", "http")]
    unused += ["admin.http.host-port", "query.grpc-server.host-port", "http-server.host-port"]
    unused += [
        f"processor.{kind}.server-host-port"
        for kind in ("jaeger-binary", "jaeger-compact", "zipkin-compact")
    ]
    ports = {"query.http-server.host-port": query, "collector.zipkin.host-port": zipkin}
    ports |= {name: free_port() for name in unused}
    program = conda.installed("jaeger-all-in-one", "1.31.*") / "jaeger-all-in-one"
    flags = [f"--{name}=127.0.0.1:{port}" for name, port in ports.items()]
    with process([program, *flags], env={"JAEGER_DISABLED": "true"}):
        until(lambda: HTTP.get(f"http://127.0.0.1:{query}/api/services").is_success, 30)
        env = {
            "OTEL_TRACES_EXPORTER": "zipkin_json",
            "OTEL_EXPORTER_ZIPKIN_ENDPOINT": f"http://127.0.0.1:{zipkin}/api/v2/spans",
            "OTEL_BSP_SCHEDULE_DELAY": "200",
        }
        yield SimpleNamespace(url=f"http://127.0.0.1:{query}", env=env)


@pytest.fixture(scope="module")
def stack(tmp_path_factory, jaeger):
    log, flags = tmp_path_factory.mktemp("up") / "log", ("--context", "512", "--api-key", KEY)
    with processes.up(log, *flags, env=os.environ | jaeger.env) as (url, child):
        yield Stack(url, child, key=KEY)


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory, stack):
    """On the shipped configuration, with this machine's addresses. Yields a way to query it."""
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    (folder / "key").write_text(KEY)
    text = (PROMETHEUS / "prometheus.yml").read_text().replace(": 5s", ": 1s")
    text = text.replace("alerts.yml", str(PROMETHEUS / "alerts.yml"))
    text = text.replace("gateway:8000", stack.url.removeprefix("http://"))
    (config := folder / "prometheus.yml").write_text(text.replace("/run/secrets/api_key", "key"))
    run("promtool", "check", "config", config)

    def query(expression):
        reply = HTTP.get(f"http://{address}/api/v1/query", params={"query": expression})
        found = reply.json()["data"]["result"] if reply.status_code != 503 else []
        return [float(series["value"][1]) for series in found]

    flags = f"--config.file={config}", f"--storage.tsdb.path={folder}/data"
    program = conda.installed("prometheus", ">=2.34") / "prometheus"
    with process([program, *flags, f"--web.listen-address={address}"]):
        until(lambda: query("up") == [1], 60)
        yield query


def test_jaeger_shows_one_connected_trace_across_the_gateway_and_the_worker(stack, jaeger):
    trace_id, caller = secrets.token_hex(16), "00f067aa0ba902b7"
    headers = {"traceparent": f"00-{trace_id}-{caller}-01"}
    stack.chat("Name a city.", extra={"json_schema": SCHEMA}, extra_headers=headers)

    def whole():
        (trace,) = HTTP.get(f"{jaeger.url}/api/traces/{trace_id}").json()["data"] or [None]
        return trace and len(trace["spans"]) == 7 and trace

    trace = until(whole, 30)
    names = {span["spanID"]: span["operationName"] for span in trace["spans"]} | {caller: "caller"}
    tree = {
        span["operationName"]: (
            trace["processes"][span["processID"]]["serviceName"],
            names[span["references"][0]["spanID"]],
        )
        for span in trace["spans"]
    }
    server, job = "POST /v1/chat/completions", f"chat {processes.SMALL_MODEL}"
    assert tree == {
        server: ("gramway-gateway", "caller"),
        job: ("gramway-gateway", server),
        "wait": ("gramway-gateway", job),
        **dict.fromkeys(("preflight", "compile", "prefill", "decode"), ("gramway-worker", job)),
    }


def test_every_query_of_the_dashboard_and_every_alerts_metric_has_data(stack, prometheus):
    for round in range(2):  # A rate needs a series to grow between two scrapes.
        for _ in range(2):
            stack.chat("Name a city.", extra={"json_schema": SCHEMA | {"title": str(round)}})
        assert stack.post(grammar="root ::= missing").status_code == 400
        time.sleep(3)
    for expression in QUERIES:
        filled = re.sub(r"\$__\w+", "2m", expression).replace("$model", ".*")
        values = prometheus(filled)
        assert values, expression
        assert all(map(math.isfinite, values)), expression
    for alert in ALERTS:
        assert prometheus(alert["expr"]) == [], alert["alert"]
        without_labels = re.sub(r"by \(.*?\)|\{.*?\}", "", alert["expr"])
        for name in re.findall(r"\bgramway_\w+", without_labels):
            assert prometheus(name), name


def test_promtool_accepts_a_scrape(stack):
    stack.chat("Hello.", max_tokens=2)
    stack.post("word " * 600)
    command = ["promtool", "check", "metrics"]
    done = subprocess.run(command, input=Scrape(stack).text, capture_output=True, text=True)
    assert (done.returncode, done.stderr.strip()) == (0, "")


def test_each_alert_fires_when_it_should():
    cases = Path(__file__).with_name("alert_cases.yml")
    assert "SUCCESS" in run("promtool", "test", "rules", cases)
    assert set(re.findall(r'alertname="(\w+)"', cases.read_text())) == {a["alert"] for a in ALERTS}
