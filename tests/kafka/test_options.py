"""Option validation before any connection, and the limits on metric labels."""

import dataclasses
import socket
from contextlib import closing
from http.client import HTTPConnection

import numpy as np
import pytest
from streamsns.connectors import cli
from streamsns.connectors.errors import UserError
from streamsns.connectors.kafka.client.settings import build_client_settings
from streamsns.connectors.kafka.decoding.decoders import load_decoder
from streamsns.connectors.kafka.health import Health
from streamsns.connectors.kafka.worker.endpoints import serve_endpoints
from streamsns.connectors.metrics import MAX_FIELD_LABELS, OTHER_FIELD, PartitionMetrics, WorkerCollector

import streamsns

from .broker import find_free_ports
from .harness import generate_events, run_to_end

CLOSED_BROKER = f"--brokers=127.0.0.1:{find_free_ports(1)[0]}"


@pytest.mark.parametrize(
    ("option", "message"),
    [
        ("--kafka=enable.auto.commit=true", "cannot set enable_auto_commit"),
        ("--kafka=sesion_timeout_ms=1", "did you mean session_timeout_ms"),
        ("--kafka=session_timeout_ms=hunter2", "must be an integer"),
        ("--kafka=compression_type=brotli", "set compression.type on the output topics"),
        ("--kafka=hunter2", "NAME=VALUE"),
        ("--sasl-password=hunter2", "SASL needs all of"),
        ("--kafka=sasl_mechanism=PLAIN", "SASL needs all of"),
        ("--sasl-mechanism=oauthbearer", "needs --sasl-token-file, or --sasl-token-url"),
        ("--sasl-token-file=hunter2", "need --sasl-mechanism OAUTHBEARER"),
        ("--brokers=me:hunter2@127.0.0.1:1", "HOST:PORT"),
        ("--topic=no spaces", "not a topic name"),
        ("--topic=t.alerts", "both an input and an output"),
        ("--alerts-topic={topic}.state", "can hold nothing else"),
    ],
)
def test_invalid_options_are_reported_without_secrets(option, message):
    with pytest.raises(UserError, match=message) as raised:
        run_to_end(None, "t", CLOSED_BROKER, option)
    assert "hunter2" not in str(raised.value)


def test_kafka_overrides_are_converted_to_the_expected_type():
    overrides = [
        "linger.ms=5",
        "ssl_check_hostname=False",
        "ssl_password=123",
        "api_version=3.9",
        "send_buffer_bytes=9",
    ]
    settings = build_client_settings(
        cli.parse_arguments(["run", CLOSED_BROKER, "--topic=t", *(f"--kafka={item}" for item in overrides)])
    )
    assert list(settings.values())[1:] == [5, False, "123", (3, 9), 9]


@pytest.mark.parametrize("name", ["json", "json:absent", "absent_module:loads", "json:__name__"])
def test_invalid_decoder_is_reported(name):
    with pytest.raises(UserError, match="--decoder"):
        load_decoder(
            cli.parse_arguments(["run", CLOSED_BROKER, "--topic=t", f"--decoder={name}"]), None, False
        )


def test_metrics_bind_to_loopback_and_port_conflict_is_reported():
    assert cli.parse_arguments(["run", CLOSED_BROKER, "--topic=t"]).metrics_host == "127.0.0.1"
    with socket.create_server(("127.0.0.1", 0)) as listener, pytest.raises(UserError, match="--metrics-port"):
        run_to_end(None, "t", CLOSED_BROKER, f"--metrics-port={listener.getsockname()[1]}")


def test_wildcard_host_serves_ipv4_and_ipv6():
    if not socket.has_dualstack_ipv6():
        pytest.skip("this machine has no IPv6")
    with serve_endpoints("::", 0, WorkerCollector("g", list, [], str), Health(1)) as port:
        for host in ("127.0.0.1", "::1"):
            with closing(HTTPConnection(host, port)) as connection:
                connection.request("GET", "/healthz")
                assert connection.getresponse().status == 200


def test_field_labels_are_bounded_and_hold_no_values_used_as_keys():
    normal_events = [
        event | {f"f{i}": event["seconds"] for i in range(60)} for event in generate_events(1000)
    ]
    detector = streamsns.Detector()
    detector.process_many([*normal_events, normal_events[0] | {"seen": {"alice": 1}}])
    top_fields = ["seen.alice", "f0", *(f"f{i}" for i in range(60))]
    verdicts = dataclasses.replace(
        detector.process_many(normal_events[: len(top_fields)]),
        is_alert=np.ones(len(top_fields), bool),
        reasons=[(streamsns.Reason(field, 1, "absent", 9.0),) for field in top_fields],
    )
    metrics = PartitionMetrics(("t", 0), detector)
    metrics.record_verdicts(verdicts, detector)
    labelled = {f"f{i}": 1 for i in range(MAX_FIELD_LABELS)} | {"f0": 2}
    assert metrics.alerts_by_field == labelled | {OTHER_FIELD: 1 + 60 - MAX_FIELD_LABELS}
