"""The options that all Kafka commands share."""

from ..kafka.defaults import DEFAULT_GROUP
from ..option_parser import OptionParser

_MECHANISMS = ("PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512", "OAUTHBEARER", "AWS_MSK_IAM")


def add_topic_arguments(parser: OptionParser, purpose: str, is_required: bool = True) -> None:
    add = parser.add_argument
    add(
        "--topic",
        required=is_required,
        action="extend",
        type=parse_topic_list,
        help=f"{purpose}; repeat it for more",
    )
    add("--group", default=DEFAULT_GROUP, help="workers of one group share the work (default: %(default)s)")


def add_connection_arguments(parser: OptionParser, is_required: bool = True) -> None:
    add = parser.add_argument_group("connection").add_argument
    add(
        "--brokers",
        required=is_required,
        action="append",
        metavar="HOST:PORT",
        help="one or more, with commas",
    )
    add("--tls", action="store_true", help="encrypt; any other --tls option implies it")
    add("--tls-ca", metavar="FILE", help="PEM certificates to trust (default: the system's)")
    add("--tls-cert", metavar="FILE", help="this client's PEM certificate, for mutual TLS")
    add("--tls-key", metavar="FILE", help="its key, unless the certificate's file holds it")
    add("--tls-key-password", metavar="SECRET", help="better given as STREAMSNS_TLS_KEY_PASSWORD")
    add("--sasl-mechanism", type=str.upper, choices=_MECHANISMS)
    add("--sasl-username", metavar="NAME")
    add("--sasl-password", metavar="SECRET", help="better given as STREAMSNS_SASL_PASSWORD")
    add("--sasl-token-url", metavar="URL", help="OAUTHBEARER: where that user name and password get a token")
    add("--sasl-scope", metavar="SCOPE", help="OAUTHBEARER: the scope to ask for there")
    add("--sasl-token-file", metavar="FILE", help="OAUTHBEARER: a token file that another process renews")
    add("--sasl-extension", action="append", metavar="NAME=VALUE", help="OAUTHBEARER: sent with the token")
    add("--kafka", action="append", metavar="NAME=VALUE", help="any other kafka-python setting; repeatable")
    add("--verbose", action="store_true", help="also log the Kafka client's own warnings")


def parse_topic_list(text: str) -> list[str]:
    return [name.strip() for name in text.split(",") if name.strip()]
