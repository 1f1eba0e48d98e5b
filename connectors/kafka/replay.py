"""Sends the events of files to a topic, in order and in bounded memory."""

import argparse
import itertools
import json
import time
from collections.abc import Iterable, Iterator
from contextlib import closing

from kafka import KafkaProducer, errors
from kafka.producer.future import FutureRecordMetadata

from ..files import build_read_options, read_events
from ..formats.values import Event, Record
from ..json_encoding import to_json
from ..terminal import print_message
from .client import topics
from .client.adapter import close_producer
from .client.factory import ClientFactory, log_to_stderr, translate_kafka_errors
from .client.settings import build_client_settings

_MAX_IN_FLIGHT = 2000


def replay_files(args: argparse.Namespace) -> int:
    """Run `streamsns replay`, and return 1 if any event was too large to send, else 0."""
    topics.check_topic_name(args.topic)
    clients = ClientFactory(build_client_settings(args))
    events = _read_file_events(args)
    first = list(itertools.islice(events, 1))  # Fail on a bad file before creating the topic.
    with log_to_stderr(args.verbose), translate_kafka_errors():
        with closing(clients.connect_admin()) as admin:
            if not topics.describe_topics(admin, [args.topic]):
                topics.create_topics(admin, {args.topic: {}}, args.partitions)
        producer = clients.create_producer([args.topic], linger_ms=5)
        try:
            sent_count, oversized_count = _send_events(producer, args, itertools.chain(first, events))
        finally:
            close_producer(producer)
    print_message(
        f"{sent_count:,} events sent to {args.topic}"
        + (f", {oversized_count:,} too large" if oversized_count else "")
    )
    return 1 if oversized_count else 0


def _read_file_events(args: argparse.Namespace) -> Iterator[Event]:
    options = build_read_options(args)
    while True:
        is_empty = True
        for path in args.files:
            for event in read_events(path, options):
                is_empty = False
                yield event
        if is_empty or not args.loop:
            return


def _send_events(
    producer: KafkaProducer, args: argparse.Namespace, events: Iterable[Event]
) -> tuple[int, int]:
    """Send `events`, and return the number acknowledged and the number over `max_request_size`."""
    partition_count = len(producer.partitions_for(args.topic))
    in_flight, event_count, oversized_count, started = [], 0, 0, time.monotonic()
    for event_count, event in enumerate(events, 1):
        if args.rate and (delay_seconds := started + (event_count - 1) / args.rate - time.monotonic()) > 0:
            time.sleep(delay_seconds)
        key = _encode_key(event, args.key) if args.key else None
        if event_count == 1:
            _check_fields(event, args)
        for name in args.drop or ():
            if location := _find_field(event, name):
                del location[0][location[1]]
        try:
            partition = (event_count - 1) % partition_count if key is None else None
            in_flight.append(producer.send(args.topic, _encode_event(event), key, partition=partition))
        except errors.MessageSizeTooLargeError:
            oversized_count += 1
            print_message(f"event {event_count:,} is over the producer's max_request_size, and was not sent")
        if len(in_flight) == _MAX_IN_FLIGHT:
            _wait_for_acknowledgements(in_flight)
    _wait_for_acknowledgements(in_flight)
    return event_count - oversized_count, oversized_count


def _wait_for_acknowledgements(in_flight: list[FutureRecordMetadata]) -> None:
    for future in in_flight:
        future.get()
    in_flight.clear()


def _check_fields(first: Event, args: argparse.Namespace) -> None:
    for option, name in [("--key", args.key), *(("--drop", name) for name in args.drop or ())]:
        if name and not _find_field(first, name):
            print_message(f"warning: {option} {name}: the first event has no such field")


def _find_field(event: object, name: str) -> tuple[Record, str] | None:
    """Return the dict in `event` that holds the dotted field `name`, and the field's key in that dict."""
    if not isinstance(event, dict):
        return None
    if name in event:
        return event, name
    nested_locations = (
        _find_field(v, name[len(k) + 1 :]) for k, v in event.items() if name.startswith(f"{k}.")
    )
    return next(filter(None, nested_locations), None)


def _encode_key(event: Event, name: str) -> bytes | None:
    location = _find_field(event, name)
    value = location[0][location[1]] if location else None
    if value is None or value == "":
        return None
    return value.encode(errors="backslashreplace") if isinstance(value, str) else to_json(value)


def _encode_event(event: Event) -> bytes:
    if isinstance(event, str):
        return event.encode()
    payload = to_json(event)
    # Strict JSON writes an infinity as null, which would hide an anomalous value.
    if b"null" in payload and "Infinity" in (text := json.dumps(event, default=str)):
        return text.encode()
    return payload
