"""Creates kafka-python clients with the worker's settings, and diagnoses connection failures."""

import argparse
import logging
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import closing, contextmanager
from typing import cast

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, errors
from kafka.coordinator.assignors.roundrobin import RoundRobinPartitionAssignor

from ...errors import UserError
from ...terminal import escape_unprintable
from ..retry import TRANSIENT_ERRORS, retry_call
from . import adapter
from .settings import build_client_settings

type _Client = KafkaAdminClient | KafkaConsumer | KafkaProducer
_ELECTION_TIMEOUT_SECONDS = 30.0

_DEFAULTS: dict[str, object] = {
    "kafka_client": adapter.create_network_client,
    "client_id": "streamsns",
    "metrics_enabled": False,
    "bootstrap_timeout_ms": 4000,
    # Event Hubs needs over 20 s, under 240 s and under 1,046,528 bytes.
    "request_timeout_ms": 30_000,
    "connections_max_idle_ms": 180_000,
    "max_request_size": 1_000_000,
    "reconnect_backoff_max_ms": 1000,
    "metadata_max_age_ms": 10_000,  # How soon new partitions are noticed.
    "enable_auto_commit": False,
    "auto_offset_reset": "none",  # The worker resets offsets itself.
    "isolation_level": "read_committed",
    "partition_assignment_strategy": (RoundRobinPartitionAssignor,),  # Spreads one-partition topics too.
    "session_timeout_ms": 15_000,
    "heartbeat_interval_ms": 1000,
    "max_poll_records": 10_000,
    "fetch_max_bytes": 6 << 20,  # Each poll costs milliseconds in requests, and holds its response twice.
    "fetch_max_wait_ms": 200,
    "batch_size": 256 << 10,
    "max_block_ms": 4000,
}
_CREDENTIAL_NAMES = {"OAUTHBEARER": "OAuth token", "AWS_MSK_IAM": "AWS identity"}


class ClientFactory:
    """Creates clients. Each receives those of the `settings` that its class accepts."""

    def __init__(self, settings: dict[str, object]) -> None:
        self._settings = _DEFAULTS | settings

    def create_consumer(self, **overrides: object) -> KafkaConsumer:
        """Return a consumer whose polls return `Record`s. `overrides` replace settings."""
        consumer = self._create_client(KafkaConsumer, overrides)
        adapter.install_bounded_fetcher(consumer)
        return consumer

    def create_producer(self, topics: Iterable[str], **overrides: object) -> KafkaProducer:
        producer = self._create_client(KafkaProducer, overrides)
        adapter.prefetch_topic_metadata(producer, topics)
        return producer

    def connect_admin(self) -> KafkaAdminClient:
        """Return an admin client that has reached a broker.

        Raises UserError with the cause once `bootstrap_timeout_ms` has passed.
        """
        future: Future[KafkaAdminClient] = Future()
        timeout_seconds = cast(float, self._settings["bootstrap_timeout_ms"]) / 1000

        def create_admin() -> None:
            try:
                future.set_result(self._create_client(KafkaAdminClient, {}))
            except Exception as error:
                future.set_exception(error)

        addresses = ",".join(cast(list[str], self._settings["bootstrap_servers"]))
        with _ConnectionLogCapture() as log_capture:
            # In a thread, because the client has no timeout for DNS lookups.
            threading.Thread(target=create_admin, daemon=True).start()
            try:
                admin = future.result(timeout_seconds + 1)
            except (errors.KafkaError, OSError, ValueError) as error:
                cause = self._diagnose_failure(log_capture, error)
                raise UserError(f"cannot connect to Kafka at {addresses}: {cause}") from None

            try:
                retry_call(lambda: admin.describe_topics([]), timeout_seconds=timeout_seconds)
            except TRANSIENT_ERRORS as error:
                admin.close()
                advertised = ",".join(adapter.get_advertised_brokers(admin))
                raise UserError(
                    f"{addresses} answered, but advertises its brokers as {advertised}, which cannot be "
                    f"reached (see advertised.listeners): {self._diagnose_failure(log_capture, error)}"
                ) from None
        return admin

    def _create_client(self, client_class: type[_Client], overrides: dict[str, object]) -> _Client:
        settings = self._settings | overrides
        return client_class(
            **{name: value for name, value in settings.items() if name in client_class.DEFAULT_CONFIG}
        )

    def _diagnose_failure(self, log_capture: _ConnectionLogCapture, last_error: Exception) -> str:
        failures = [*log_capture.failures, last_error]
        error_types = set(map(type, failures))
        cause = str(failures[0]).removeprefix("KafkaConnectionError: ")
        protocol = str(self._settings.get("security_protocol", "PLAINTEXT"))
        mechanism = str(self._settings.get("sasl_mechanism"))
        is_disconnect = any(
            word in cause.lower() for word in ("disconnected", "ssl", "reset", "pipe", "receive")
        )

        if errors.IllegalSaslStateError in error_types:
            return "that listener does not use SASL"
        if errors.UnsupportedSaslMechanismError in error_types:
            return f"that listener does not take the SASL mechanism {mechanism}"
        rejection = f"the broker refused the {_CREDENTIAL_NAMES.get(mechanism, 'SASL user name or password')}"
        if errors.SaslAuthenticationFailedError in error_types:
            return f"{rejection} ({cause})"
        # The client discards the broker's rejection if the same read also returns EOF.
        if is_disconnect and log_capture.has_broker_responded and "SASL" in protocol:
            return f"{rejection}, or does not take the SASL mechanism {mechanism} ({cause})"
        if "CERTIFICATE_VERIFY_FAILED" in cause:
            return f"the broker's certificate is not trusted: check --tls-ca and the host name ({cause})"
        if is_disconnect:
            return (
                f"the broker closed a {protocol} connection: check the port, and whether it expects TLS, "
                f"a client certificate or SASL ({cause})"
            )
        return cause or "no answer"


class _ConnectionLogCapture(logging.Handler):
    """Collects connection errors. The client retries until its timeout, and only logs the causes."""

    def __init__(self) -> None:
        super().__init__()
        self.failures: list[BaseException] = []
        self.has_broker_responded = False

    def __enter__(self) -> _ConnectionLogCapture:
        logging.getLogger("kafka").addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        logging.getLogger("kafka").removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        for argument in record.args or ():
            if isinstance(argument, BaseException):
                self.failures.append(argument)
            elif getattr(argument, "broker_version", None):
                self.has_broker_responded = True


@contextmanager
def translate_kafka_errors() -> Iterator[None]:
    """Convert a KafkaError raised in the block to a one-line UserError."""
    try:
        yield
    except errors.AuthorizationError as error:
        raise UserError(
            f"the cluster's ACLs refuse this client: {error}. The worker needs Read on its group and input "
            "topics, Write on its output topics, Read on its feedback topic, and both on its state topic"
        ) from None
    except errors.KafkaError as error:
        raise UserError(f"Kafka: {error}") from None


class _SingleLineFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return escape_unprintable(super().format(record))


@contextmanager
def log_to_stderr(verbose: bool) -> Iterator[None]:
    """Log to standard error within the block. `verbose` adds kafka-python's warnings."""
    handler = logging.StreamHandler()
    handler.setFormatter(_SingleLineFormatter("%(asctime)s %(levelname)s %(message)s"))
    worker_logger, client_logger = logging.getLogger("streamsns"), logging.getLogger("kafka")
    worker_logger.setLevel(logging.INFO)
    # Never lower, even if a decoder's module says so: debug lines contain records and SASL exchanges.
    client_logger.setLevel(logging.WARNING)
    logging.getLogger("kafka.protocol.parser").setLevel(logging.CRITICAL)  # Its errors quote whole responses.
    loggers = [worker_logger, client_logger] if verbose else [worker_logger]
    for logger in loggers:
        logger.addHandler(handler)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeHandler(handler)


@contextmanager
def open_admin_session(args: argparse.Namespace) -> Iterator[tuple[ClientFactory, KafkaAdminClient]]:
    """Yield a client factory and a connected admin client, for a short-lived command."""
    clients = ClientFactory(build_client_settings(args))
    with log_to_stderr(args.verbose), translate_kafka_errors(), closing(clients.connect_admin()) as admin:
        yield clients, admin


def retry_admin_request[T](admin: KafkaAdminClient, request: Callable[[], T]) -> T:
    """Return `request()`, retrying for up to 30 s while leaders or coordinators are being elected."""
    return retry_call(request, lambda _: adapter.invalidate_coordinators(admin), _ELECTION_TIMEOUT_SECONDS)
