"""Runs the compose file's feed, Kafka, a worker and Prometheus, and evaluates every query."""

import math
import os
import re
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.kafka.broker import find_free_ports
from tests.kafka.harness import FAST_OPTIONS, WorkerProcess, read_json_records, wait_until

from .alertmanager import Alertmanager
from .monitoring import DASHBOARD, PANELS, RULES, run_prometheus
from .tools import DEPLOY, require_tool

TOPIC = "deploy-demo"
EVENTS_AFTER_OUTAGE = 19_000
VARIABLES = {
    "$group": TOPIC,
    "$topic": ".+",
    "$__rate_interval": "1m",
    "$__interval": "1m",
    "$__range": "30m",
}
SELECTOR = re.compile(r"\b(?:up|[\w:]*streamsns_[\w:]+)\b(?:{[^}]*})?")


def substitute_variables(expression):
    return re.sub(r"\$\w+", lambda match: VARIABLES[match[0]], expression)


def start_feed(service, broker, directory):
    """Start the feed `service`'s command at a higher rate, against `broker`."""
    command = [
        part.replace("/demo/", f"{DEPLOY}/demo/") for part in service["entrypoint"] + service["command"]
    ]
    changes = {
        "STREAMSNS_BROKERS": broker.address,
        "STREAMSNS_TOPIC": TOPIC,
        "STREAMSNS_RATE": "6000",
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]]),
    }
    return subprocess.Popen(command, cwd=directory, env=os.environ | service["environment"] | changes)


def is_fully_scraped(broker, prometheus):
    """Return whether every record is committed and Prometheus has counted it."""
    (counted,) = prometheus.query_values("sum(streamsns_events_total + streamsns_dead_letters_total)")
    return counted == sum(broker.get_committed_offsets(TOPIC).values()) == len(broker.read_records(TOPIC))


@pytest.fixture(scope="module")
def stack(services, request, tmp_path_factory):
    require_tool("prometheus")
    broker, directory = request.getfixturevalue("broker"), tmp_path_factory.mktemp("stack")
    broker.create_topic(TOPIC, 2)
    # Counted before the first scrape, where a plain increase() would never see it.
    broker.produce(TOPIC, [b"{not json"])
    (port,) = find_free_ports(1)
    options = [*FAST_OPTIONS, f"--metrics-port={port}", "--snapshot-interval=1", "--silence-after=3600"]
    with (
        Alertmanager(directory) as manager,
        WorkerProcess(
            broker, TOPIC, directory / "worker.log", *options, f"--alertmanager={manager.start().url}"
        ) as worker,
    ):
        wait_until(lambda: worker.wait_until_ready().sum_metric("dead_letters_total"))
        with run_prometheus(directory, f"127.0.0.1:{port}") as prometheus:
            wait_until(lambda: prometheus.run_query("streamsns_events_total"))
            with start_feed(services["feed"], broker, directory) as feed_process:
                try:
                    wait_until(
                        lambda: prometheus.run_query(f"sum(streamsns_events_total) > {EVENTS_AFTER_OUTAGE}")
                    )
                finally:
                    feed_process.kill()
            wait_until(lambda: is_fully_scraped(broker, prometheus))
            yield SimpleNamespace(broker=broker, worker=worker, prometheus=prometheus, manager=manager)


def get_panel_query(title):
    (panel,) = (panel for panel in PANELS if panel["title"] == title)
    return substitute_variables(panel["targets"][0]["expr"])


def fetch_active_alerts(prometheus):
    return {alert["labels"]["alertname"] for alert in prometheus.call_api("alerts")["alerts"]}


@pytest.mark.parametrize("panel", PANELS, ids=lambda panel: panel["title"])
def test_every_query_of_a_panel_returns_data(stack, panel):
    for target in panel["targets"]:
        expression, now = substitute_variables(target["expr"]), time.time()
        # A fallback such as `or vector(0)` must not stand in for a misspelt series.
        assert all(stack.prometheus.run_query(selector) for selector in SELECTOR.findall(expression))
        if target["instant"]:
            result = stack.prometheus.run_query(expression)
        else:
            result = stack.prometheus.call_api(
                "query_range", query=expression, start=now - 2, end=now, step=1
            )
            result = result["result"]
        assert result, expression
        for series in result:
            assert all(math.isfinite(float(value)) for _, value in series.get("values") or [series["value"]])
            assert set(re.findall(r"{{(\w+)}}", target.get("legendFormat", ""))) <= series["metric"].keys()


def test_the_variables_have_values(stack):
    queries = [
        variable["query"] for variable in DASHBOARD["templating"]["list"] if variable["type"] == "query"
    ]
    assert len(queries) == 2
    for query in queries:
        series, label = re.fullmatch(r"label_values\((.+), (\w+)\)", substitute_variables(query)).groups()
        assert stack.prometheus.call_api(f"label/{label}/values", **{"match[]": series}) == [TOPIC]


def test_dashboard_counts_match_the_topics(stack):
    alerts = read_json_records(stack.broker, f"{TOPIC}.alerts")
    assert stack.prometheus.query_values(get_panel_query("Alerts in this range")) == [len(alerts)]
    assert stack.prometheus.query_values(get_panel_query("Dead letters in this range")) == [1]
    fields = [alert["reasons"][0]["field"] for alert in alerts if alert["reasons"]]
    top = stack.prometheus.run_query(get_panel_query("This range"))[0]
    assert fields.count(top["metric"]["field"]) == int(top["value"][1]) == max(map(fields.count, set(fields)))


@pytest.mark.parametrize("rule", RULES, ids=lambda rule: rule.get("alert") or rule["record"])
def test_every_input_of_a_rule_has_data(stack, rule):
    selectors = SELECTOR.findall(rule["expr"])
    assert selectors
    assert [selector for selector in selectors if not stack.prometheus.run_query(selector)] == []


def test_feed_outage_is_notified_by_alertmanager(stack):
    def get_notified_fields():
        return {alert["labels"].get("field") for n in stack.manager.notifications for alert in n["alerts"]}

    wait_until(lambda: {"ms", "status"} & get_notified_fields(), 10)


def test_rules_fire_for_excess_alerts_dead_letters_and_missing_workers(stack):
    """This test stops the worker, so it must run last."""
    prometheus = stack.prometheus
    assert {
        rule["health"] for group in prometheus.call_api("rules")["groups"] for rule in group["rules"]
    } == {"ok"}
    assert fetch_active_alerts(prometheus) == {"StreamsnsExcessAlerts", "StreamsnsDeadLetters"}
    assert prometheus.query_values(get_panel_query("Alerts against expected"))[0] > 10
    assert prometheus.query_values(get_panel_query("Workers running")) == [1]
    assert prometheus.query_values(get_panel_query("Workers not running")) == [0]

    assert stack.worker.terminate() == 0
    wait_until(lambda: "StreamsnsNoWorkers" in fetch_active_alerts(prometheus))
    assert prometheus.query_values(get_panel_query("Workers running")) == [0]
    assert prometheus.query_values(get_panel_query("Workers not running")) == [1]
