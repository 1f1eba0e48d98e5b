"""Connection management that tolerates an unresponsive broker. These hooks are needed for correctness."""

import logging
import random
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress

from kafka import KafkaAdminClient, KafkaProducer, errors
from kafka.cluster import ClusterMetadata
from kafka.future import Future
from kafka.net.compat import KafkaNetClient
from kafka.net.manager import KafkaConnectionManager
from kafka.net.selector import NetworkSelector
from kafka.net.transport import KafkaTCPTransport
from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest, MetadataResponse

_log = logging.getLogger("kafka.streamsns")
_CONCURRENT_CONNECTIONS = 3
_BACKOFF_SECONDS = 30.0
_ANY_BROKER_TIMEOUT_MS = 10_000
type _Broker = MetadataResponse.MetadataResponseBroker


def create_network_client(**settings: object) -> KafkaNetClient:
    """Return a client that uses `_ConnectionManager`. This is the value of the `kafka_client` setting.

    Passing on `retry_backoff_ms` cuts a `RangeReader`'s first read of each topic from 106 ms to 22 ms.
    """
    net = NetworkSelector(**settings)
    client = KafkaNetClient(net, _ConnectionManager(net, **settings))
    # The client does not pass allow_auto_create_topics to its metadata requests. A deleted topic would
    # be recreated with the broker's defaults: one partition, and no compaction.
    client.cluster.config["allow_auto_create_topics"] = False
    client.cluster.config["retry_backoff_ms"] = settings["retry_backoff_ms"]  # It is not passed either.
    return client


class _ConnectionManager(KafkaConnectionManager):  # type: ignore[misc]
    def __init__(self, net: NetworkSelector, **settings: object) -> None:
        self._broker_ids: set[int] = set()
        self._backoff_deadlines: dict[object, float] = {}
        super().__init__(net, **settings)
        self.cluster.add_listener(self._close_removed_brokers)

    def _close_removed_brokers(self, cluster: ClusterMetadata) -> None:
        """Close connections to brokers that left the metadata.

        A group join would block on them for minutes.
        """
        previous_ids, self._broker_ids = self._broker_ids, {broker.node_id for broker in cluster.brokers()}
        for node in previous_ids ^ self._broker_ids:
            for name in (node, f"coordinator-{node}"):
                self._backoff_deadlines[name] = (
                    time.monotonic() + _BACKOFF_SECONDS if node in previous_ids else 0
                )
                if node in previous_ids and name in self._conns:
                    self._conns[name].close(errors.KafkaConnectionError("it has left the cluster"))

    def connection_delay(self, node_id: object) -> float:
        """Return a delay for a removed broker: only then does the client look up a new coordinator."""
        is_backing_off = time.monotonic() < self._backoff_deadlines.get(node_id, 0)
        return max(float(super().connection_delay(node_id)), 0.1 * is_backing_off)

    def send(
        self, request: object, node_id: object = None, request_timeout_ms: float | None = None
    ) -> Future:
        """Send `request`, with a timeout of at most 10 s if any other broker could answer it instead."""
        if isinstance(request, MetadataRequest | FindCoordinatorRequest):
            request_timeout_ms = min(self.config["request_timeout_ms"], _ANY_BROKER_TIMEOUT_MS)
        return super().send(request, node_id, request_timeout_ms)

    async def _do_bootstrap(self, deadline: float | None) -> bool:
        """Connect to all bootstrap addresses concurrently.

        kafka-python spends its timeout on a random one.
        """
        while not self.closed and (deadline is None or time.monotonic() < deadline):
            addresses = self.cluster.bootstrap_brokers()
            try:
                node = await self._connect_to_any_broker(addresses, deadline, keep_connection=False)
                await self.cluster.refresh_metadata(node)
            except errors.IncompatibleBrokerVersion:
                raise
            except Exception as error:
                _log.warning("Bootstrap failed: %s", error)
            finally:
                for address in addresses:
                    if connection := self._conns.pop(address.node_id, None):
                        connection.init_future.add_callback(lambda _, done=connection: done.close())
            if brokers := self.cluster.brokers():
                # Requests that any broker can answer then go to this one.
                with suppress(errors.KafkaError):
                    candidates = random.sample(list(brokers), min(_CONCURRENT_CONNECTIONS, len(brokers)))
                    await self._connect_to_any_broker(candidates, deadline, keep_connection=True)
                self.cluster.start_refresh_loop()
                return True
            await self._bootstrap_wakeup(self.config["reconnect_backoff_ms"] / 1000)
        raise errors.KafkaTimeoutError("no answer")

    async def _connect_to_any_broker(
        self, brokers: Sequence[_Broker], deadline: float | None, keep_connection: bool
    ) -> object:
        """Connect to all `brokers` concurrently, and return the node id of the first that is ready."""
        first_ready, pending_count = Future(), len(brokers)
        timeout_ms = None if deadline is None else max(1.0, (deadline - time.monotonic()) * 1000)

        def handle_result(node: object, outcome: object) -> None:
            nonlocal pending_count
            pending_count -= 1
            if not first_ready.is_done and not isinstance(outcome, BaseException):
                first_ready.success(node)
            elif not first_ready.is_done and not pending_count:
                first_ready.failure(outcome)

        for broker in brokers:
            try:
                connection = self.get_connection(
                    broker.node_id,
                    timeout_ms,
                    pop_on_close=keep_connection,
                    refresh_metadata_on_err=keep_connection,
                )
                connection.init_future.add_both(handle_result, broker.node_id)
            except errors.NodeNotReadyError as error:
                handle_result(broker.node_id, error)
        return await self.wait_for(first_ready, timeout_ms)

    async def _build_transport(self, node: _Broker, timeout_at: float | None = None) -> KafkaTCPTransport:
        """Open a transport to `node` by `timeout_at`. kafka-python has no timeout for the TLS handshake."""
        future = self.call_soon(super()._build_transport, node, timeout_at)
        try:
            transport = await self.wait_for(
                future, timeout_at and max(0.0, timeout_at - time.monotonic()) * 1000
            )
        except errors.KafkaTimeoutError:
            future.add_callback(lambda late_transport: late_transport.close())
            raise errors.KafkaConnectionError("no answer") from None
        return transport


def get_advertised_brokers(admin: KafkaAdminClient) -> list[str]:
    """Return the cached broker addresses. The public API would have to reach one of them first."""
    return [f"{broker.host}:{broker.port}" for broker in admin._client.cluster.brokers()]


def invalidate_controller(admin: KafkaAdminClient) -> None:
    """Clear the cached controller id, which the client keeps after that broker has left the cluster."""
    admin._controller_id = None


def invalidate_coordinators(admin: KafkaAdminClient) -> None:
    """Clear the cached group coordinators, which the client keeps after a group has moved."""
    admin._client.cluster._coordinators.clear()


def prefetch_topic_metadata(producer: KafkaProducer, topics: Iterable[str]) -> None:
    """Request the metadata of `topics` in the background.

    Otherwise the first delivery to three topics takes 215 ms instead of 12 ms, as each waits for a backoff.
    """
    for topic in topics:
        producer._sender.add_topic(topic)


def close_producer(producer: KafkaProducer) -> None:
    """Close `producer` within 0.5 s, discarding unacknowledged messages. `close` alone leaks its thread."""
    try:
        producer.close(timeout=0.5)
    except errors.KafkaError:  # Its flush timed out, before it had stopped its thread.
        producer._sender.force_close()
        producer._closed = True
