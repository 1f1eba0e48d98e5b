"""The Schema Registry options, and their conversion to the settings of Confluent's client."""

import argparse

from ..errors import UserError
from ..option_parser import OptionParser

# Without a timeout, an unresponsive registry would block the worker. The worker retries by itself.
_DEFAULTS = {"timeout": 5, "max.retries": 0}
_FILE_SETTINGS = {"ca": "ssl.ca.location", "cert": "ssl.certificate.location", "key": "ssl.key.location"}


def add_registry_arguments(parser: OptionParser) -> None:
    add = parser.add_argument_group("schema registry").add_argument
    option, variable = "--schema-registry", "better given as STREAMSNS_SCHEMA_REGISTRY"
    add(option, metavar="URL", help="read Avro, Protobuf and JSON Schema records; commas between several")
    add(f"{option}-username", metavar="NAME", help="or an API key")
    add(f"{option}-password", metavar="SECRET", help=f"{variable}_PASSWORD")
    add(f"{option}-token", metavar="SECRET", help=f"a bearer token; {variable}_TOKEN")
    add(f"{option}-ca", metavar="FILE", help="PEM certificates to trust (default: the public ones)")
    add(f"{option}-cert", metavar="FILE", help="this client's PEM certificate, for mutual TLS")
    add(f"{option}-key", metavar="FILE", help="its key, unless the certificate's file holds it")
    add(f"{option}-key-password", metavar="SECRET", help=f"{variable}_KEY_PASSWORD")
    add(f"{option}-setting", action="append", metavar="NAME=VALUE", help="any other of Confluent's client")


def build_registry_settings(args: argparse.Namespace) -> dict[str, object] | None:
    """Return the client settings for `args`, or None without a registry. Errors never include a secret."""
    if not args.schema_registry:
        return None
    if not all(url.strip().startswith(("http://", "https://")) for url in args.schema_registry.split(",")):
        raise UserError("--schema-registry takes a URL that starts with http:// or https://")
    settings: dict[str, object] = {"url": args.schema_registry, **_DEFAULTS}
    credentials = args.schema_registry_username, args.schema_registry_password
    if any(credentials):
        if not all(credentials):
            raise UserError("give both --schema-registry-username and --schema-registry-password")
        settings["basic.auth.user.info"] = ":".join(credentials)
    if token := args.schema_registry_token:
        settings |= {"bearer.auth.credentials.source": "STATIC_TOKEN", "bearer.auth.token": token}
        settings |= {"bearer.auth.logical.cluster": "", "bearer.auth.identity.pool.id": ""}
    settings |= {
        name: path
        for suffix, name in _FILE_SETTINGS.items()
        if (path := getattr(args, f"schema_registry_{suffix}"))
    }
    if args.schema_registry_cert:  # With no password at all, OpenSSL would ask the terminal for one.
        settings["ssl.key.password"] = args.schema_registry_key_password or ""
    for item in args.schema_registry_setting or ():
        name, equals, value = item.partition("=")
        if not equals:
            raise UserError("--schema-registry-setting takes NAME=VALUE")
        is_number = name.endswith(("timeout", "retries", ".ms", ".sec", "capacity")) and value.isdecimal()
        settings[name.strip()] = int(value) if is_number else value
    return settings
