"""Checks that the services of the compose file refer to one another correctly."""

import json
from pathlib import Path

import yaml
from streamsns.connectors import cli

from . import dockerfile
from .alertmanager import CONFIG_FILE
from .monitoring import CONFIG, DASHBOARD
from .tools import DEPLOY


def resolve_mount(service, path):
    """Return the path in the checkout that `service` mounts at the container path `path`."""
    (volume,) = (volume for volume in service["volumes"] if Path(path).is_relative_to(volume["target"]))
    return Path(volume["source"]) / Path(path).relative_to(volume["target"])


def test_every_port_is_bound_to_loopback(services):
    assert {port["host_ip"] for service in services.values() for port in service.get("ports", ())} == {
        "127.0.0.1"
    }
    assert not any("network_mode" in service for service in services.values())


def test_images_are_pinned_and_mounts_are_read_only(services):
    for service in services.values():
        assert "build" in service or service["image"].split(":")[1].lstrip("v")[0].isdigit()
        for volume in service.get("volumes", ()):
            assert volume["type"] == "volume" or (volume["read_only"] and Path(volume["source"]).is_dir())


def test_the_worker_reads_the_feed_and_is_scraped(services, monkeypatch):
    worker, feed = services["worker"], services["feed"]
    for name, value in (dockerfile.get_environment() | worker["environment"]).items():
        if name.startswith("STREAMSNS_"):
            monkeypatch.setenv(name, value)
    args = cli.parse_arguments(worker["command"])
    (address,), (topic,) = args.brokers, args.topic
    assert f"INTERNAL://{address}" in services["kafka"]["environment"]["KAFKA_ADVERTISED_LISTENERS"].split(
        ","
    )
    assert {address, topic} <= set(services["topic"]["command"])
    assert {"STREAMSNS_BROKERS": address, "STREAMSNS_TOPIC": topic}.items() <= feed["environment"].items()
    assert args.metrics_host == "::"
    assert CONFIG["scrape_configs"][0]["static_configs"] == [{"targets": [f"worker:{args.metrics_port}"]}]
    assert f":{args.metrics_port}/readyz" in worker["healthcheck"]["test"][-1]


def test_the_worker_and_prometheus_reach_alertmanager(services):
    manager = services["alertmanager"]
    address = f"alertmanager:{manager['ports'][0]['target']}"
    assert services["worker"]["environment"]["STREAMSNS_ALERTMANAGER"] == f"http://{address}"
    assert CONFIG["alerting"]["alertmanagers"] == [{"static_configs": [{"targets": [address]}]}]
    assert resolve_mount(manager, "/etc/alertmanager/alertmanager.yml").samefile(CONFIG_FILE)


def test_grafana_finds_the_dashboard_and_prometheus(services):
    grafana = services["grafana"]

    def load_provisioning(kind):
        (path,) = resolve_mount(grafana, f"/etc/grafana/provisioning/{kind}").glob("*.yml")
        return yaml.safe_load(path.read_text())

    (provider,), (source,) = (
        load_provisioning("dashboards")["providers"],
        load_provisioning("datasources")["datasources"],
    )
    (path,) = resolve_mount(grafana, provider["options"]["path"]).glob("*.json")
    assert json.loads(path.read_text("utf-8")) == DASHBOARD
    assert resolve_mount(grafana, grafana["environment"]["GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH"]) == path
    assert source["url"] == f"http://prometheus:{services['prometheus']['ports'][0]['target']}"
    assert source["jsonData"]["timeInterval"] == CONFIG["global"]["scrape_interval"]
    config = resolve_mount(services["prometheus"], "/etc/prometheus/prometheus.yml")
    assert config.samefile(DEPLOY / "prometheus/prometheus.yml")
