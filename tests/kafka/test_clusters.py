"""TLS, SASL, ACLs and connection errors, against the real broker."""

import socket
import subprocess
from contextlib import ExitStack

import pytest
from kafka.admin import (
    ACL,
    ACLFilter,
    ACLOperation,
    ACLPermissionType,
    ACLResourcePatternType,
    ConfigResource,
    ResourcePattern,
    ResourcePatternFilter,
    ResourceType,
)
from streamsns.connectors.errors import UserError
from streamsns.connectors.kafka.client import topics
from streamsns.connectors.kafka.client.factory import ClientFactory

from .broker import KEY_PASSWORD, PASSWORD, USER, find_free_ports
from .harness import (
    STREAMSNS,
    WorkerThread,
    build_run_arguments,
    compute_reference_results,
    extract_scores,
    generate_payloads,
    read_json_records,
    read_saved_snapshots,
    run_to_end,
)

ANY_ACL = ACLFilter(
    None,
    None,
    ACLOperation.ANY,
    ACLPermissionType.ANY,
    ResourcePatternFilter(ResourceType.ANY, None, ACLResourcePatternType.ANY),
)
SHORT_TIMEOUT = "--kafka=bootstrap_timeout_ms=700"
CA_OPTION = "--tls-ca={directory}/ca.pem"
CERTIFICATE = ["--tls-cert={directory}/client.pem", "--tls-key={directory}/client.key"]


def build_sasl_options(mechanism, password=PASSWORD):
    return [f"--sasl-mechanism={mechanism}", f"--sasl-username={USER}", f"--sasl-password={password}"]


def build_listener_options(broker, listener, *options):
    return [
        f"--brokers={broker.addresses[listener]}",
        *(o.format(directory=broker.directory) for o in options),
    ]


@pytest.mark.parametrize(
    ("listener", "options"),
    [
        ("TLS", [CA_OPTION]),
        ("MTLS", [CA_OPTION, *CERTIFICATE, f"--tls-key-password={KEY_PASSWORD}"]),
        ("SASL", build_sasl_options("SCRAM-SHA-256")),
        ("SASLTLS", [CA_OPTION, *build_sasl_options("PLAIN")]),
        ("SASLTLS", [CA_OPTION, *build_sasl_options("scram-sha-512")]),
    ],
)
def test_worker_runs_on_secure_listeners(broker, topic, listener, options):
    broker.produce(topic, generate_payloads(1500))
    assert run_to_end(broker, topic, *build_listener_options(broker, listener, *options))[0].events == 1500
    assert read_json_records(broker, f"{topic}.alerts")


@pytest.mark.parametrize(
    ("listener", "options", "cause"),
    [
        ("SASL", build_sasl_options("PLAIN", "wrong"), "refused the SASL user name or password"),
        ("SASL", build_sasl_options("SCRAM-SHA-512", "wrong"), "refused the SASL user name or password"),
        ("SASL", [], "whether it expects TLS, a client certificate or SASL"),
        ("PLAINTEXT", build_sasl_options("PLAIN"), "does not use SASL"),
        ("PLAINTEXT", ["--tls"], "whether it expects TLS"),
        ("TLS", [], "whether it expects TLS"),
        ("TLS", ["--tls"], "certificate is not trusted"),
        ("MTLS", [CA_OPTION], "a client certificate"),
        ("MTLS", [CA_OPTION, *CERTIFICATE], "--tls-key-password"),
        ("PROXIED", [], "advertises its brokers as 127.0.0.1:.*advertised.listeners"),
        ("TLS", ["--tls-ca={directory}/absent.pem"], "cannot load --tls-ca .*No such file"),
    ],
)
def test_connection_errors_report_the_cause(broker, listener, options, cause):
    with pytest.raises(UserError, match=cause):
        run_to_end(broker, "any", SHORT_TIMEOUT, *build_listener_options(broker, listener, *options))


def test_closed_port_error_reports_the_cause():
    address = f"127.0.0.1:{find_free_ports(1)[0]}"
    with pytest.raises(UserError, match=rf"cannot connect to Kafka at {address}: .*(?i:refused)"):
        run_to_end(None, "any", f"--brokers={address}", SHORT_TIMEOUT)


def test_unresponsive_port_times_out():
    with socket.create_server(("127.0.0.1", 0)) as server, pytest.raises(UserError, match="no answer"):
        run_to_end(None, "any", f"--brokers=127.0.0.1:{server.getsockname()[1]}", "--tls", SHORT_TIMEOUT)


@pytest.mark.parametrize(("listener", "options"), [("PLAINTEXT", []), ("TLS", [CA_OPTION])])
def test_unresponsive_bootstrap_brokers_do_not_block_startup(broker, topic, listener, options):
    broker.produce(topic, generate_payloads(10))
    with ExitStack() as stack:
        unresponsive = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(4)]
        addresses = [f"--brokers=127.0.0.1:{server.getsockname()[1]}" for server in unresponsive]
        assert (
            run_to_end(broker, topic, *addresses, *build_listener_options(broker, listener, *options))[
                0
            ].events
            == 10
        )


def test_state_topic_is_created_when_tuning_is_rejected(broker, topic, monkeypatch):
    rejected = [tuning | {"not.on.this.cluster": "1"} for tuning in topics.COMPACTION_TUNINGS if tuning]
    monkeypatch.setattr(topics, "COMPACTION_TUNINGS", (*rejected, topics.COMPACTION_TUNINGS[-1]))
    broker.produce(topic, generate_payloads(10))
    run_to_end(broker, topic)
    resource = ConfigResource("TOPIC", f"{topic}.state")
    assert list(broker.admin.describe_configs([resource])["topic"][f"{topic}.state"]) == ["cleanup.policy"]
    assert read_saved_snapshots(broker, topic)


def test_broker_upgrade_to_topic_ids_keeps_scores_and_ids(broker, topic, caplog):
    for seed, options in enumerate([["--kafka=api_version=2.6"], [], []]):
        broker.produce(topic, generate_payloads(1500, seed))
        assert run_to_end(broker, topic, *options)[0].events == 1500
    alerts = read_json_records(broker, f"{topic}.alerts")
    assert extract_scores(alerts) == compute_reference_results(broker, topic)[0]
    assert {alert["id"].partition("+")[0] for alert in alerts} == {f"{topic}@00000000"}
    assert "recreated" not in caplog.text


def test_default_settings_meet_event_hubs_limits(broker):
    clients = ClientFactory({"bootstrap_servers": [broker.address]})
    with (
        clients.create_producer([]) as producer,
        clients.create_consumer() as consumer,
        clients.connect_admin() as admin,
    ):
        for config in (producer.config, consumer.config, admin.config):
            assert config["request_timeout_ms"] > 20_000
            assert max(config["connections_max_idle_ms"], config["metadata_max_age_ms"]) < 240_000
        assert producer.config["max_request_size"] <= 1_000_000


def test_missing_input_topic_is_reported_and_not_created(broker, topic_name):
    with pytest.raises(UserError, match=f"no topic {topic_name}"):
        run_to_end(broker, topic_name)
    assert not [name for name in broker.admin.list_topics() if name.startswith(topic_name)]


def test_uncompacted_state_topic_is_rejected(broker, topic):
    broker.create_topic(f"{topic}.state")
    with pytest.raises(UserError, match=f"--topic {topic}.state --add-config cleanup.policy=compact"):
        run_to_end(broker, topic)


def test_compacted_input_topic_logs_a_warning(broker, topic_name, caplog):
    run_to_end(broker, broker.create_topic(topic_name, cleanup_policy="compact"))
    assert "cannot be exact" in caplog.text


def test_missing_create_permission_reports_the_commands_to_run(broker, topic):
    def allow_operations(resource_type, name, *operations):
        resource = ResourcePattern(resource_type, name)
        rules = [
            ACL(f"User:{USER}", "*", operation, ACLPermissionType.ALLOW, resource) for operation in operations
        ]
        assert not broker.admin.create_acls(rules)["failed"]

    # A resource with any ACL denies all other operations. These are the documented permissions.
    outputs = [f"{topic}.{kind}" for kind in ("alerts", "incidents", "escalations", "dead-letters")]
    allow_operations(ResourceType.CLUSTER, "kafka-cluster", ACLOperation.DESCRIBE)
    allow_operations(ResourceType.GROUP, topic, ACLOperation.READ)
    allow_operations(ResourceType.TOPIC, topic, ACLOperation.READ)
    allow_operations(ResourceType.TOPIC, f"{topic}.state", ACLOperation.READ, ACLOperation.WRITE)
    allow_operations(ResourceType.TOPIC, f"{topic}.feedback", ACLOperation.READ)
    for name in outputs[1:]:
        allow_operations(ResourceType.TOPIC, name, ACLOperation.WRITE)
    allow_operations(ResourceType.TOPIC, outputs[0], ACLOperation.DESCRIBE)
    options = build_listener_options(broker, "SASL", *build_sasl_options("PLAIN"))
    broker.produce(topic, generate_payloads(1500))
    try:
        with pytest.raises(UserError) as raised:
            run_to_end(broker, topic, *options)
        for name in [*outputs, f"{topic}.feedback"]:
            assert f"--create --topic {name} --partitions 1" in str(raised.value)
            broker.create_topic(name)
        command = (
            f"--topic {topic}.state --partitions 1 --config cleanup.policy=compact --replication-factor 1"
        )
        assert command in str(raised.value)
        broker.create_topic(f"{topic}.state", cleanup_policy="compact")

        with pytest.raises(UserError, match=f"{topic}.alerts refused.*Write"):
            run_to_end(broker, topic, *options)
        allow_operations(ResourceType.TOPIC, outputs[0], ACLOperation.WRITE)
        assert run_to_end(broker, topic, *options)[0].events == 1500  # No event was lost.
    finally:
        broker.admin.delete_acls([ANY_ACL])


def test_settings_come_from_flags_environment_and_file_and_secrets_reach_no_log(broker, topic, tmp_path):
    config = tmp_path / "streamsns.toml"
    config.write_text(
        f'[run]\ntls_ca = "{broker.directory}/ca.pem"\nsasl_mechanism = "PLAIN"\nsasl_username = "{USER}"\n'
        'stop_at_end = true\n[run.kafka]\nclient_id = "from-file"\nfetch.max.wait.ms = 50\n'
    )
    arguments = build_run_arguments(
        broker,
        topic,
        "--config",
        config,
        "--verbose",
        SHORT_TIMEOUT,
        *build_listener_options(broker, "SASLTLS"),
    )
    for password, status in [(PASSWORD, 0), (f"{PASSWORD}-wrong", 2)]:
        with pytest.MonkeyPatch.context() as patch:
            patch.setenv("STREAMSNS_SASL_PASSWORD", password)
            process = subprocess.run([*STREAMSNS, *arguments], capture_output=True, text=True, timeout=120)
        assert process.returncode == status, process.stderr
        assert PASSWORD not in process.stdout + process.stderr
        assert "Traceback" not in process.stderr


def test_kafka_option_overrides_client_settings(broker, topic):
    with WorkerThread(broker, topic, "--kafka=client.id=passed-through") as worker:
        worker.wait_until_ready()
        (member,) = broker.admin.describe_groups([topic])[topic]["members"]
    assert member["client_id"] == "passed-through"
