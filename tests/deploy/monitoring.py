"""The dashboard, the rules, and a real Prometheus that runs with deploy/'s configuration."""

import json
import subprocess
import urllib.error
import urllib.parse
import urllib.request
from contextlib import contextmanager

import yaml

from tests.kafka.broker import find_free_ports
from tests.kafka.harness import wait_until

from .tools import DEPLOY, require_tool

DASHBOARD = json.loads((DEPLOY / "grafana/dashboards/streamsns.json").read_text("utf-8"))
PANELS = [panel for panel in DASHBOARD["panels"] if panel["type"] != "row"]
CONFIG = yaml.safe_load((DEPLOY / "prometheus/prometheus.yml").read_text())
RULE_FILE = yaml.safe_load((DEPLOY / "prometheus/rules.yml").read_text())
RULES = [rule for group in RULE_FILE["groups"] for rule in group["rules"]]
ALERTS = {rule["alert"]: rule for rule in RULES if "alert" in rule}


class Prometheus:
    def __init__(self, address):
        self._address = address

    def call_api(self, path, **parameters):
        url = f"http://{self._address}/api/v1/{path}?{urllib.parse.urlencode(parameters)}"
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with opener.open(url, timeout=30) as response:
                return json.load(response)["data"]
        except urllib.error.HTTPError as error:
            raise ValueError(f"{error.read().decode()} for {parameters}") from None

    def run_query(self, expression):
        return self.call_api("query", query=expression)["result"]

    def query_values(self, expression):
        return [float(series["value"][1]) for series in self.run_query(expression)]


@contextmanager
def run_prometheus(directory, target):
    """Run Prometheus with the configuration in deploy/, except for `target` and shorter intervals."""
    (scrape_config,) = CONFIG["scrape_configs"]
    config = {
        "global": CONFIG["global"] | {"scrape_interval": "250ms", "evaluation_interval": "250ms"},
        "rule_files": [str(DEPLOY / "prometheus" / name) for name in CONFIG["rule_files"]],
        "scrape_configs": [scrape_config | {"static_configs": [{"targets": [target]}]}],
    }
    (directory / "prometheus.yml").write_text(yaml.safe_dump(config))
    address, log = f"127.0.0.1:{find_free_ports(1)[0]}", directory / "prometheus.log"
    flags = ["--config.file=prometheus.yml", "--storage.tsdb.path=data", f"--web.listen-address={address}"]

    def is_ready():
        assert process.poll() is None, log.read_text()
        return "ready to receive web requests" in log.read_text()

    with (
        log.open("wb") as output,
        subprocess.Popen([require_tool("prometheus"), *flags], cwd=directory, stderr=output) as process,
    ):
        try:
            wait_until(is_ready)
            yield Prometheus(address)
        finally:
            process.kill()
