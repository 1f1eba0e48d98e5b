import re

import yaml

from .monitoring import ALERTS, RULE_FILE
from .tools import DEPLOY, ROOT, run_tool


def test_the_configuration_is_valid():
    assert "SUCCESS" in run_tool("promtool", "check", "config", DEPLOY / "prometheus/prometheus.yml")


def test_the_unit_tests_pass():
    assert "SUCCESS" in run_tool("promtool", "test", "rules", DEPLOY / "prometheus/rules.test.yml")


def test_every_alert_has_firing_and_non_firing_unit_tests():
    tests = yaml.safe_load((DEPLOY / "prometheus/rules.test.yml").read_text())["tests"]
    cases = {(c["alertname"], "exp_alerts" in c) for test in tests for c in test.get("alert_rule_test", ())}
    assert cases == {(name, fires) for name in ALERTS for fires in (True, False)}


def test_the_manual_lists_every_alert_with_its_severity():
    rows = re.findall(r"^\| `(Streamsns\w+)` \| (\w+) \|", (ROOT / "docs/deploy.md").read_text("utf-8"), re.M)
    assert dict(rows) == {name: alert["labels"]["severity"] for name, alert in ALERTS.items()}


def test_prometheus_operator_resource_has_the_same_rules():
    resource = yaml.safe_load(run_tool("sh", DEPLOY / "kubernetes/prometheus-operator/rules.sh"))
    assert (resource["kind"], resource["spec"]) == ("PrometheusRule", RULE_FILE)
