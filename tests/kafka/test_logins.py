"""OAUTHBEARER against the real broker, and AWS_MSK_IAM against a relay that simulates MSK's handshake."""

import base64
import json
import os
import ssl
import struct
import time
from http.server import BaseHTTPRequestHandler, HTTPServer
from unittest import mock
from urllib.parse import parse_qs

import pytest
from streamsns.connectors import cli
from streamsns.connectors.errors import UserError
from streamsns.connectors.kafka.client.settings import build_client_settings

from .harness import generate_payloads, run_to_end, serve_in_background
from .relay import run_relay
from .test_clusters import CA_OPTION, SHORT_TIMEOUT, build_listener_options

SASL_HANDSHAKE, SASL_AUTHENTICATE = 17, 36
OAUTH = "--sasl-mechanism=OAUTHBEARER"


def create_token(lifetime=600):
    parts = {"alg": "none"}, {"sub": "watcher", "iat": time.time() - 60, "exp": time.time() + lifetime}
    return "".join(base64.urlsafe_b64encode(json.dumps(p).encode()).decode().rstrip("=") + "." for p in parts)


@pytest.fixture
def issuer():
    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.forms.append(parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode()))
            is_known = self.headers["Authorization"] == "Basic " + base64.b64encode(b"id:hunter2").decode()
            self.send_response(200 if is_known else 401)
            self.end_headers()
            self.wfile.write(json.dumps({"access_token": create_token(), "expires_in": 600}).encode())

    with serve_in_background(HTTPServer(("127.0.0.1", 0), Handler)) as server:
        server.forms = []
        server.options = [
            OAUTH,
            f"--sasl-token-url=http://127.0.0.1:{server.server_port}/",
            "--sasl-username=id",
        ]
        yield server


def test_a_token_is_fetched_once_for_all_connections(broker, topic, issuer):
    broker.produce(topic, generate_payloads(10))
    options = [*issuer.options, "--sasl-password=hunter2", "--sasl-scope=kafka", "--sasl-extension=pool=a"]
    assert (
        run_to_end(broker, topic, *build_listener_options(broker, "SASLTLS", CA_OPTION, *options))[0].events
        == 10
    )
    assert issuer.forms == [{"grant_type": ["client_credentials"], "scope": ["kafka"]}]

    with pytest.raises(UserError, match=r"cannot get an OAuth token.*401"):
        run_to_end(broker, topic, *issuer.options, "--sasl-password=wrong")


def test_token_file_is_reread_and_expired_token_is_reported(broker, tmp_path):
    path = tmp_path / "token"
    path.write_text(create_token(lifetime=-30) + "\n")
    options = build_listener_options(broker, "SASLTLS", CA_OPTION, OAUTH, f"--sasl-token-file={path}")
    with pytest.raises(UserError, match="refused the OAuth token"):
        run_to_end(broker, "any", SHORT_TIMEOUT, *options)

    settings = build_client_settings(cli.parse_arguments(["run", "--topic=t", *options[:1], *options[2:]]))
    path.write_text("fresh")
    assert (settings["security_protocol"], settings["sasl_oauth_token_provider"].token()) == (
        "SASL_SSL",
        "fresh",
    )


@pytest.fixture
def aws():
    """Set dummy AWS credentials, and disable every other credential source."""
    variables = {name: value for name, value in os.environ.items() if not name.startswith("AWS_")} | {
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "BOTO_CONFIG": os.devnull,
        "AWS_ACCESS_KEY_ID": "MADEUP",
        "AWS_SECRET_ACCESS_KEY": "hunter2",
        "AWS_REGION": "eu-west-1",
    }
    with mock.patch.dict(os.environ, variables, clear=True):
        yield


@pytest.mark.parametrize("option", ["--sasl-mechanism=aws_msk_iam", "--kafka=sasl_mechanism=AWS_MSK_IAM"])
def test_aws_msk_iam_signs_each_connection_over_tls(broker, topic, aws, option):
    auth_payloads = []

    def intercept_sasl(request):
        api_key, version = struct.unpack_from(">hh", request, 4)
        if api_key == SASL_HANDSHAKE:
            body = struct.pack(">hih11s", 0, 1, 11, b"AWS_MSK_IAM")
        elif api_key == SASL_AUTHENTICATE:
            assert version == 2
            auth_payloads.append(json.loads(request[request.index(b'{"') : request.rindex(b"}") + 1]))
            body = struct.pack(">BhBB2sqB", 0, 0, 0, 3, b"{}", 0, 0)
        else:
            return None
        return (4 + len(body)).to_bytes(4) + request[8:12] + body

    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(broker.directory / "keystore.pem")
    broker.produce(topic, generate_payloads(10))
    with run_relay(broker, tls=tls, intercept=intercept_sasl) as server:
        options = [f"--brokers=127.0.0.1:{server.server_address[1]}", f"--tls-ca={broker.directory}/ca.pem"]
        assert run_to_end(broker, topic, option, *options)[0].events == 10
    assert len(auth_payloads) > 3
    for auth_payload in auth_payloads:
        assert auth_payload["x-amz-credential"].startswith("MADEUP/")
        assert auth_payload["x-amz-credential"].endswith("/eu-west-1/kafka-cluster/aws4_request")


def test_aws_msk_iam_implies_tls_and_reports_missing_settings(broker, aws):
    def build_settings(brokers):
        return build_client_settings(
            cli.parse_arguments(["run", "--topic=t", brokers, "--kafka=sasl_mechanism=AWS_MSK_IAM"])
        )

    with pytest.raises(UserError, match="does not take the SASL mechanism AWS_MSK_IAM"):
        run_to_end(
            broker,
            "any",
            SHORT_TIMEOUT,
            *build_listener_options(broker, "SASLTLS", CA_OPTION, "--sasl-mechanism=AWS_MSK_IAM"),
        )
    del os.environ["AWS_REGION"], os.environ["AWS_DEFAULT_REGION"]
    with pytest.raises(UserError, match="set AWS_REGION"):
        build_settings("--brokers=127.0.0.1:1")
    # The host name is only parsed, never resolved.
    serverless = "--brokers=boot-x.c1.kafka-serverless.us-east-2.amazonaws.com:9098"
    assert build_settings(serverless)["security_protocol"] == "SASL_SSL"
    assert os.environ["AWS_DEFAULT_REGION"] == "us-east-2"
    del os.environ["AWS_ACCESS_KEY_ID"]
    with pytest.raises(UserError, match="no AWS credentials"):
        build_settings("--brokers=127.0.0.1:1")
