"""A producer that blocks until the broker has acknowledged every message."""

from collections import deque
from collections.abc import Iterable
from typing import NamedTuple

from kafka import KafkaProducer, errors
from kafka.producer.future import FutureRecordMetadata

from ...errors import UserError
from ..health import Health
from .adapter import close_producer
from .factory import ClientFactory

_FATAL_ERRORS = (
    errors.AuthorizationError,
    errors.InvalidRecordError,
    errors.InvalidTopicError,
    errors.MessageSizeTooLargeError,
    errors.RecordListTooLargeError,
)


class Message(NamedTuple):
    topic: str
    key: bytes
    value: bytes | None
    partition_hint: int = 0
    """The target partition, modulo the partition count. Messages with equal hints keep their order."""


class Producer:
    """Buffers one delivery at a time, so memory stays bounded during a broker outage."""

    def __init__(self, clients: ClientFactory, topics: set[str], health: Health, description: str) -> None:
        self._clients, self._topics, self._health = clients, topics, health
        self._dependency_name = f"the broker to acknowledge {description}"
        self._producer: KafkaProducer | None = health.retry_transient(
            "a connection", lambda: clients.create_producer(topics)
        )

    def deliver(self, messages: Iterable[Message]) -> None:
        """Send `messages`, and return once the broker has acknowledged all of them."""
        if unsent := deque(messages):
            sent: list[tuple[Message, FutureRecordMetadata]] = []
            self._health.retry_transient(self._dependency_name, lambda: self._send_and_wait(unsent, sent))

    def close(self) -> None:
        producer, self._producer = self._producer, None
        if producer:
            close_producer(producer)

    def _send_and_wait(
        self, unsent: deque[Message], sent: list[tuple[Message, FutureRecordMetadata]]
    ) -> None:
        producer = self._producer = self._producer or self._clients.create_producer(self._topics)
        partition_counts = {topic: len(producer.partitions_for(topic)) for topic in {m.topic for m in unsent}}
        while unsent:
            topic, key, value, partition_hint = unsent[0]
            future = producer.send(topic, value, key, partition=partition_hint % partition_counts[topic])
            sent.append((unsent.popleft(), future))

        for message, future in sent:
            try:
                future.get(timeout=2)
            except _FATAL_ERRORS as error:
                raise UserError(
                    f"{message.topic} refused a message of {len(message.value or b''):,} bytes: {error}. "
                    "The worker needs the Write right there, and a max.message.bytes of 1 MB"
                ) from None
            except errors.KafkaError as error:
                if not future.failed():
                    raise  # Only this wait has timed out.
                # The send failed, and the sequence numbers may be invalid: retry with a new producer.
                unsent += [message for message, future in sent if not future.succeeded()]
                sent.clear()
                self.close()
                raise errors.RetriableError(f"{message.topic}: {error}") from None
