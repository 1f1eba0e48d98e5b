import re
import shutil

import kubernetes_validate
import pytest
import yaml
from streamsns.connectors import cli

from tests.kafka.broker import PASSWORD, USER
from tests.kafka.harness import generate_payloads, run_to_end

from . import dockerfile
from .monitoring import CONFIG
from .tools import DEPLOY, ROOT, run_tool


def build_resources(directory):
    return {
        resource["kind"]: resource
        for resource in yaml.safe_load_all(run_tool("kustomize", "build", directory))
    }


@pytest.fixture(scope="module")
def resources():
    return build_resources(DEPLOY / "kubernetes")


@pytest.fixture
def pod(resources):
    return resources["Deployment"]["spec"]["template"]


@pytest.fixture
def container(pod):
    (only,) = pod["spec"]["containers"]
    return only


@pytest.mark.parametrize("version", ["1.27", "1.37"])
def test_resources_match_the_strict_schemas(resources, version):
    assert resources.keys() == {"ConfigMap", "Deployment", "PodDisruptionBudget", "Service"}
    for resource in resources.values():
        assert kubernetes_validate.validate(resource, version, strict=True) == version


def test_worker_settings_parse_and_probes_use_its_port(resources, pod, container, tmp_path):
    settings = resources["ConfigMap"]
    (volume,) = (volume for volume in pod["spec"]["volumes"] if "configMap" in volume)
    (mount,) = (mount for mount in container["volumeMounts"] if mount["name"] == volume["name"])
    assert volume["configMap"]["name"] == settings["metadata"]["name"]
    for name, text in settings["data"].items():
        (tmp_path / name).write_text(text)
    args = cli.parse_arguments(
        [part.replace(mount["mountPath"], str(tmp_path)) for part in container["args"]]
    )
    assert args.tls and args.brokers and args.topic

    (port,) = container["ports"]
    assert port["containerPort"] == args.metrics_port == int(dockerfile.get_last_instruction("EXPOSE"))
    assert [container[f"{kind}Probe"]["httpGet"] for kind in ("startup", "liveness", "readiness")] == [
        {"path": path, "port": port["name"]} for path in ("/healthz", "/healthz", "/readyz")
    ]
    assert resources["Service"]["spec"]["ports"][0]["targetPort"] == port["name"]


def test_documented_secrets_authenticate_over_tls(resources, broker, topic_name, tmp_path, monkeypatch):
    secret = dict(re.findall(r"^(STREAMSNS_\w+)=(.+)$", (ROOT / "docs/deploy.md").read_text("utf-8"), re.M))
    assert {"STREAMSNS_SASL_USERNAME", "STREAMSNS_SASL_PASSWORD"} < secret.keys()
    for name, value in (
        secret | {"STREAMSNS_SASL_USERNAME": USER, "STREAMSNS_SASL_PASSWORD": PASSWORD}
    ).items():
        monkeypatch.setenv(name, value)
    shutil.copy(broker.directory / "ca.pem", tmp_path / "ca.crt")
    settings = resources["ConfigMap"]["data"]["streamsns.toml"].replace("# tls-ca", "tls-ca")
    (config := tmp_path / "streamsns.toml").write_text(settings.replace("/etc/streamsns/tls", str(tmp_path)))
    broker.produce(broker.create_topic(topic_name), generate_payloads(10))
    partitions = run_to_end(
        broker, topic_name, f"--config={config}", f"--brokers={broker.addresses['SASLTLS']}"
    )
    assert partitions[0].events == 10


def test_pod_runs_unprivileged_as_the_image_user(pod, container):
    security = pod["spec"]["securityContext"]
    assert security["runAsNonRoot"] and security["runAsUser"] > 0
    assert dockerfile.get_last_instruction("USER") == "{runAsUser}:{runAsGroup}".format_map(security)
    assert container["securityContext"] == {
        "allowPrivilegeEscalation": False,
        "readOnlyRootFilesystem": True,
        "capabilities": {"drop": ["ALL"]},
    }


def test_selectors_match_the_pod_labels(pod, container, tmp_path):
    directory = shutil.copytree(DEPLOY / "kubernetes", tmp_path / "kubernetes")
    run_tool("kustomize", "edit", "add", "component", "prometheus-operator", cwd=directory)
    specs = {kind: resource.get("spec") for kind, resource in build_resources(directory).items()}
    labels, monitor = pod["metadata"]["labels"], specs["PodMonitor"]
    assert specs["Service"]["selector"] == labels
    assert specs["PodDisruptionBudget"]["selector"] == monitor["selector"] == {"matchLabels": labels}
    assert labels[monitor["jobLabel"]] == CONFIG["scrape_configs"][0]["job_name"]
    assert monitor["podMetricsEndpoints"][0]["port"] == container["ports"][0]["name"]
