"""Writes commands to the feedback topic, and waits for the workers to apply them."""

import argparse
import time
from collections.abc import Iterator
from contextlib import closing, suppress

import msgspec
from kafka import KafkaAdminClient, TopicPartition

from ...errors import UserError
from ...formats.values import JSON_ERRORS
from ...json_encoding import to_json
from ...terminal import format_count, print_message
from ..client import topics
from ..client.adapter import close_producer
from ..client.factory import ClientFactory, open_admin_session, retry_admin_request
from ..client.range_reader import RangeReader
from ..output.ids import MessageId
from ..retry import TRANSIENT_ERRORS
from ..state.recovery import Commit
from .commands import Command, Example
from .incident_filter import Cause

_MAX_EXAMPLES = 8
_MAX_EVENT_BYTES = 64 << 10  # The workers read a larger one from the input.
_APPLY_TIMEOUT_SECONDS = 15.0
_VOLUME_FIELD = "(volume)"


class _Alert(msgspec.Struct):
    id: str
    incident: str | None
    event: dict[str, object] | str | None


class _Notice(msgspec.Struct):
    kind: str
    incident: str
    fields: list[str]
    entity: dict[str, str]


def publish_feedback(args: argparse.Namespace) -> int:
    """Run `streamsns feedback`: label the alert or incident `args.id`, and return the exit status."""
    message_id = MessageId.parse(args.id)
    if message_id is None:
        raise UserError(f"{args.id} is no id of a worker's alert or incident, like T@3f2a9c1d:0:12")
    if message_id.topic not in (args.topic or [message_id.topic]) or args.group not in (
        None,
        message_id.group,
    ):
        raise UserError(f"{args.id} is of the topic {message_id.topic} and the group {message_id.group}")
    with open_admin_session(args) as (clients, admin):
        command = Command(1, message_id.group, message_id.topic, "anomaly" if args.anomaly else "normal")
        command.examples = retry_admin_request(
            admin, lambda: _find_examples(clients, admin, args.alerts_topic, message_id)
        )
        has_alerts = bool(command.examples)
        if not (has_alerts and args.anomaly):
            notices = retry_admin_request(
                admin, lambda: _find_notices(clients, admin, args.escalations_topic, message_id)
            )
            if notices:
                _add_incident(command, message_id, notices)
            elif not has_alerts:
                raise UserError(
                    f"{message_id.text} is no alert or incident that the workers' topics still hold"
                )
        label = "a real fault" if args.anomaly else "normal"
        scope = "in each partition where nothing else has escalated"
        if has_alerts:
            print_message(
                f"{format_count(len(command.examples), 'event')} marked as {label}"
                + f"; this ends the incident, {scope}" * bool(command.ends)
            )
        else:
            effects = [f"marks its first event, if it has any, as {label}"] * bool(command.examples)
            effects += [f"ends it, {scope}"] * bool(command.ends)
            print_message(
                f"the incident has no alerts, so this {', and '.join(effects) or 'changes no model'}"
            )
            if not effects:
                return 0
        _publish_command(clients, admin, args.feedback_topic, command)
    return 0


def publish_accept(args: argparse.Namespace) -> int:
    """Run `streamsns accept` for each topic in `args.topic`, and return the exit status."""
    with open_admin_session(args) as (clients, admin):
        for topic in args.topic:
            _publish_command(clients, admin, args.feedback_topic, Command(1, args.group, topic, "accept"))
    return 0


def _find_examples(
    clients: ClientFactory, admin: KafkaAdminClient, topic_pattern: str, message_id: MessageId
) -> list[Example]:
    """Return a sample of the alerts with the id or incident `message_id`. The two ids may be equal."""
    return _sample_evenly(
        Example(alert.id, alert.event if size <= _MAX_EVENT_BYTES else None)
        for alert, size in _search_topic(clients, admin, topic_pattern, "--alerts-topic", message_id, _Alert)
        if message_id.text in (alert.id, alert.incident)
    )


def _find_notices(
    clients: ClientFactory, admin: KafkaAdminClient, topic_pattern: str, message_id: MessageId
) -> list[_Notice]:
    notices = _search_topic(clients, admin, topic_pattern, "--escalations-topic", message_id, _Notice)
    return [notice for notice, _ in notices if notice.incident == message_id.text]


def _search_topic[T: (_Alert, _Notice)](
    clients: ClientFactory,
    admin: KafkaAdminClient,
    topic_pattern: str,
    option: str,
    message_id: MessageId,
    message_type: type[T],
) -> Iterator[tuple[T, int]]:
    """Yield each message of an output topic that contains `message_id`, with its size in bytes."""
    topic, encoded_id = topic_pattern.replace("{topic}", message_id.topic), to_json(message_id.text)
    with closing(RangeReader(clients)) as reader:
        for partition in range(topics.require_topic(admin, topic, option).partition_count):
            for record in reader.read(TopicPartition(topic, partition)):
                if record.value and encoded_id in record.value:
                    with suppress(*JSON_ERRORS):
                        yield msgspec.json.decode(record.value, type=message_type), len(record.value)


def _add_incident(command: Command, message_id: MessageId, notices: list[_Notice]) -> None:
    """Add to `command` the first event and the cause of the incident with the escalation `notices`.

    The incident's alerts alone may not represent it: a burst of normal events can hold a chance alert.
    """
    first_notice = notices[0]
    if not first_notice.fields:
        print_message(
            "a topic's silence ends with its next record; the workers' --silence-after allows longer pauses"
        )
        return
    # No single event represents the whole stream's volume.
    is_stream_volume = not first_notice.entity and first_notice.fields[0] == _VOLUME_FIELD
    if not is_stream_volume and all(example.id != message_id.text for example in command.examples):
        command.examples.append(Example(message_id.text, None, first_notice.entity))
    if command.kind == "normal" and all(notice.kind != "closed" for notice in notices):
        command.ends = Cause(first_notice.fields[0], first_notice.entity)


def _sample_evenly(examples: Iterator[Example]) -> list[Example]:
    """Return at most `_MAX_EXAMPLES` evenly spaced `examples`, in bounded memory."""
    sample: dict[str, Example] = {}
    stride = 1
    for index, example in enumerate(examples):
        if index % stride == 0:
            sample[example.id] = example
        if len(sample) > _MAX_EXAMPLES:
            sample, stride = dict(list(sample.items())[::2]), 2 * stride
    return list(sample.values())


def _publish_command(
    clients: ClientFactory, admin: KafkaAdminClient, topic_pattern: str, command: Command
) -> None:
    if not (commits := retry_admin_request(admin, lambda: _fetch_commits(admin, command))):
        raise UserError(f"no worker of the group {command.group} has read {command.topic}")
    topic = topic_pattern.replace("{topic}", command.topic)
    retry_admin_request(admin, lambda: topics.require_topic(admin, topic, "--feedback-topic"))
    producer = clients.create_producer([topic])
    try:
        key = to_json([command.group, command.topic, time.time_ns()])  # In case the topic is compacted.
        offset = producer.send(topic, msgspec.json.encode(command), key, partition=0).get().offset
    finally:
        close_producer(producer)

    deadline = time.monotonic() + _APPLY_TIMEOUT_SECONDS
    while True:
        pending_commits = [
            commit
            for commit in commits
            if not any(control_record.feedback_offset > offset for control_record in commit.control_records)
        ]
        if all(commit.is_final for commit in pending_commits) or time.monotonic() > deadline:
            break
        time.sleep(0.2)
        # The command is already written: an error here would make the operator send it again.
        with suppress(*TRANSIENT_ERRORS):
            commits = retry_admin_request(admin, lambda: _fetch_commits(admin, command))
    print_message(
        f"{command.topic}: applied by {len(commits) - len(pending_commits):,} of "
        + format_count(len(commits), "partition")
        + "; the others apply it once they have a worker and have warmed up" * bool(pending_commits)
    )


def _fetch_commits(admin: KafkaAdminClient, command: Command) -> list[Commit]:
    offsets = admin.list_group_offsets(command.group)[command.group]
    return [
        Commit(committed.offset, committed.metadata)
        for name, committed in offsets.items()
        if name.topic == command.topic
    ]
