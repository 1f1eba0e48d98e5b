"""Converts the connection options to kafka-python settings."""

import argparse
import difflib
import json
import pkgutil
import re
import ssl
import sys

from kafka import KafkaConsumer, KafkaProducer, codec

from ...errors import UserError
from .sasl import TLS_ONLY_MECHANISMS, build_sasl_settings

# The delivery and recovery guarantees depend on these settings.
_RESERVED_SETTINGS = {
    "acks",
    "allow_auto_create_topics",
    "auto_offset_reset",
    "bootstrap_servers",
    "enable_auto_commit",
    "enable_idempotence",
    "group_id",
    "isolation_level",
    "kafka_client",
    "key_deserializer",
    "key_serializer",
    "partition_assignment_strategy",
    "transactional_id",
    "value_deserializer",
    "value_serializer",
}
_OBJECT_SETTINGS = {"partitioner", "sasl_oauth_token_provider", "selector", "ssl_context"}
_ADDRESS = re.compile(r"(\[[0-9a-fA-F:.]+\]|[\w.-]+)(:(?P<port>\d{1,5}))?")


def build_client_settings(args: argparse.Namespace) -> dict[str, object]:
    """Return kafka-python settings for `args`. Error messages never include a secret value."""
    settings: dict[str, object] = {"bootstrap_servers": _parse_addresses(args.brokers)}
    overrides = dict(map(_parse_override, args.kafka or ()))
    if sasl_settings := build_sasl_settings(args, overrides):
        settings["security_protocol"] = (
            "SASL_SSL" if sasl_settings["sasl_mechanism"] in TLS_ONLY_MECHANISMS else "SASL_PLAINTEXT"
        )
        if not str(overrides.get("security_protocol", "SASL")).startswith("SASL"):
            raise UserError("--kafka security_protocol would leave out the SASL login: use SASL_SSL")
    if args.tls or args.tls_ca or args.tls_cert or args.tls_key or args.tls_key_password:
        settings["security_protocol"] = "SASL_SSL" if sasl_settings else "SSL"
        if args.tls_key and not args.tls_cert:
            raise UserError("--tls-key needs --tls-cert")
        _check_tls_files(args)
        settings |= {"ssl_cafile": args.tls_ca, "ssl_certfile": args.tls_cert, "ssl_keyfile": args.tls_key}
        settings["ssl_password"] = args.tls_key_password
    return settings | overrides | sasl_settings


def import_object(name: str, option: str) -> object:
    """Import `name`, given as `module:attribute`, from `sys.path` or the working directory.

    `option` is the flag to name in an error.
    """
    if "" not in sys.path:
        sys.path.append("")
    if ":" not in name:
        raise UserError(f"{option} takes module:name")
    try:
        return pkgutil.resolve_name(name)
    except Exception as error:
        raise UserError(f"{option}: cannot import {name}: {type(error).__name__}: {error}") from None


def _parse_addresses(option_values: list[str]) -> list[str]:
    addresses = [address.strip() for text in option_values for address in text.split(",") if address.strip()]
    matches = [_ADDRESS.fullmatch(address) for address in addresses]
    if not matches or not all(match and int(match["port"] or 0) < 1 << 16 for match in matches):
        raise UserError("--brokers takes HOST:PORT, with commas between several, and no scheme or user name")
    return addresses


def _check_tls_files(args: argparse.Namespace) -> None:
    """Raise UserError for an unusable TLS file. The client would time out, or prompt for a password."""
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        if args.tls_ca:
            context.load_verify_locations(args.tls_ca)
    except OSError as error:
        raise UserError(f"cannot load --tls-ca {args.tls_ca}: {error.strerror}") from None
    try:
        if args.tls_cert:
            context.load_cert_chain(args.tls_cert, args.tls_key, args.tls_key_password or "")
    except OSError as error:
        raise UserError(
            f"cannot load --tls-cert {args.tls_cert} and its key: {error.strerror}. "
            "Both must be PEM files, and an encrypted key needs the right --tls-key-password"
        ) from None


def _parse_override(item: str) -> tuple[str, object]:
    """Parse NAME=VALUE to a setting of the type that the client expects. Dots in NAME become underscores."""
    defaults = KafkaProducer.DEFAULT_CONFIG | KafkaConsumer.DEFAULT_CONFIG
    name, equals, text = item.partition("=")
    name = re.sub(r"[.-]", "_", name.strip())
    if not equals:
        raise UserError("--kafka takes NAME=VALUE")
    if name in _RESERVED_SETTINGS:
        raise UserError(f"--kafka cannot set {name}: streamsns sets it")
    if name not in defaults:
        suggestions = difflib.get_close_matches(name, defaults, 1)
        raise UserError(
            f"kafka-python has no setting {name}"
            + (f": did you mean {suggestions[0]}?" if suggestions else "")
        )
    if name == "compression_type" and not getattr(codec, f"has_{text}", bool)():
        raise UserError(
            f"--kafka compression_type: kafka-python has no library for {text}. "
            "Use gzip, or set compression.type on the output topics"
        )
    if name in _OBJECT_SETTINGS:
        return name, import_object(text, f"--kafka {name}")
    if name == "api_version" and re.fullmatch(r"\d+(\.\d+)+", text):
        return name, tuple(map(int, text.split(".")))
    expected_type = int if name.endswith("_bytes") else type(defaults[name])
    if expected_type not in (bool, int, float, list):
        return name, text
    try:
        value = json.loads(text.lower() if expected_type is bool else text)
    except ValueError:
        value = None
    if type(value) is not expected_type and (type(value), expected_type) != (int, float):
        type_name = {bool: "true or false", list: "a JSON list"}.get(expected_type, "an integer")
        raise UserError(f"--kafka {name} must be {type_name}")
    return name, value
