"""Converts the SASL options to kafka-python settings. Error messages never include a secret."""

import argparse
import json
import os
import re
import threading
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from urllib.parse import quote_plus, urlencode

from kafka import errors
from kafka.net.sasl.oauth import AbstractTokenProvider

from ...errors import UserError
from .http_client import Endpoint

# An intercepted token or signature can be replayed, so these mechanisms imply TLS.
TLS_ONLY_MECHANISMS = ("OAUTHBEARER", "AWS_MSK_IAM")
_PASSWORD_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512")
_MSK_REGION = re.compile(r"\.kafka(?:-serverless)?\.([a-z0-9-]+)\.amazonaws\.com")
_RENEWAL_FRACTION, _DEFAULT_LIFETIME_SECONDS = 0.5, 120.0


def build_sasl_settings(args: argparse.Namespace, overrides: Mapping[str, object]) -> dict[str, object]:
    """Return the SASL settings from `args` and the --kafka `overrides`, or {} if SASL is not used."""
    mechanism = str(overrides.get("sasl_mechanism") or args.sasl_mechanism or "").upper()
    username = overrides.get("sasl_plain_username", args.sasl_username)
    password = overrides.get("sasl_plain_password", args.sasl_password)
    if mechanism != "OAUTHBEARER" and (
        args.sasl_token_url or args.sasl_token_file or args.sasl_scope or args.sasl_extension
    ):
        raise UserError("the options for SASL tokens need --sasl-mechanism OAUTHBEARER")
    if not (mechanism or username or password):
        return {}

    settings: dict[str, object] = {"sasl_mechanism": mechanism}
    if mechanism == "AWS_MSK_IAM":
        _check_aws_credentials(args.brokers)
    elif mechanism == "OAUTHBEARER":
        provider = overrides.get("sasl_oauth_token_provider") or _create_token_provider(args)
        settings["sasl_oauth_token_provider"] = _check_token_provider(
            provider() if isinstance(provider, type) else provider
        )
    elif mechanism in (*_PASSWORD_MECHANISMS, ""):
        if not (mechanism and username and password):
            raise UserError("SASL needs all of --sasl-mechanism, --sasl-username and --sasl-password")
        settings |= {"sasl_plain_username": username, "sasl_plain_password": password}
    return settings


def _check_aws_credentials(brokers: Sequence[str]) -> None:
    """Raise UserError without a region or credentials. The client would raise AttributeError."""
    try:
        from botocore.exceptions import BotoCoreError, ClientError
        from botocore.session import Session
    except ImportError:
        raise UserError("AWS_MSK_IAM needs botocore: install streamsns with the extra `aws`") from None
    # The signature must name the cluster's region, and botocore reads only this variable.
    region_match = _MSK_REGION.search(",".join(brokers))
    if region := region_match[1] if region_match else os.environ.get("AWS_REGION"):
        os.environ["AWS_DEFAULT_REGION"] = region
    try:
        session = Session()
        if not session.get_config_variable("region"):
            raise UserError("AWS_MSK_IAM cannot derive the cluster's region from --brokers: set AWS_REGION")
        if (credentials := session.get_credentials()) is None:
            raise UserError("AWS_MSK_IAM found no AWS credentials: give a role, a profile or an access key")
        credentials.get_frozen_credentials()
    except (BotoCoreError, ClientError) as error:
        raise UserError(f"AWS_MSK_IAM cannot get AWS credentials: {error}") from None


def _create_token_provider(args: argparse.Namespace) -> _CachingTokenProvider:
    pairs = [item.partition("=") for item in args.sasl_extension or ()]
    if not all(name and equals for name, equals, _ in pairs):
        raise UserError("--sasl-extension takes NAME=VALUE")
    extensions = {name: value for name, _, value in pairs}
    if args.sasl_token_file:
        return _CachingTokenProvider(lambda: (Path(args.sasl_token_file).read_text().strip(), 0), extensions)
    if not (args.sasl_token_url and args.sasl_username and args.sasl_password):
        raise UserError(
            "OAUTHBEARER needs --sasl-token-file, or --sasl-token-url with the client's id and secret as "
            "--sasl-username and --sasl-password"
        )
    credentials = quote_plus(args.sasl_username), quote_plus(args.sasl_password)
    endpoint = Endpoint(args.sasl_token_url, "--sasl-token-url", credentials)
    if not endpoint.is_confidential:
        raise UserError("--sasl-token-url must start with https://, since the client's secret is sent there")
    form = {"grant_type": "client_credentials"} | ({"scope": args.sasl_scope} if args.sasl_scope else {})

    def request_token() -> tuple[str, float]:
        response = json.loads(
            endpoint.send_request("", urlencode(form).encode(), "application/x-www-form-urlencoded")
        )
        return response["access_token"], float(response.get("expires_in", _DEFAULT_LIFETIME_SECONDS))

    return _CachingTokenProvider(request_token, extensions)


def _check_token_provider(provider: object) -> AbstractTokenProvider:
    """Return `provider` after fetching one token, so that its failure is not reported as a broker's."""
    if not isinstance(provider, AbstractTokenProvider):
        raise UserError("sasl_oauth_token_provider must be a kafka.net.sasl.oauth.AbstractTokenProvider")
    try:
        provider.token()
    except Exception as error:
        raise UserError(str(error).removeprefix("KafkaConnectionError: ")) from None
    return provider


class _CachingTokenProvider(AbstractTokenProvider):  # type: ignore[misc]
    """Caches an OAuth token for all clients, and renews it after half of its lifetime."""

    def __init__(self, fetch_token: Callable[[], tuple[str, float]], extensions: dict[str, str]) -> None:
        self._fetch_token, self._extensions = fetch_token, extensions
        self._token, self._renew_at, self._expires_at = "", 0.0, 0.0
        self._lock = threading.Lock()

    def token(self) -> str:
        with self._lock:
            if (now := time.monotonic()) >= self._renew_at:
                try:
                    self._token, lifetime = self._fetch_token()
                    self._renew_at, self._expires_at = now + _RENEWAL_FRACTION * lifetime, now + lifetime
                except (OSError, ValueError, LookupError, TypeError) as error:
                    if now >= self._expires_at:  # The client retries on this error type.
                        cause = error if isinstance(error, OSError) else "the response has no access_token"
                        raise errors.KafkaConnectionError(f"cannot get an OAuth token: {cause}") from None
            return self._token

    def extensions(self) -> dict[str, str]:
        return self._extensions
