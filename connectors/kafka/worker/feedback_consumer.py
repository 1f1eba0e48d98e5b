"""Reads partition 0 of the feedback topics, and resolves their commands for the models."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import takewhile

import msgspec
from kafka import TopicPartition

from streamsns.records.masking import has_fingerprint
from streamsns.records.secrets.fingerprints import PLACEHOLDER

from ...formats.field_paths import get_field_value
from ...formats.values import JSON_ERRORS, Event
from ..client.range_reader import RangeReader
from ..client.topics import OutputTopics
from ..decoding.decoders import Decode
from ..decoding.events import decode_records
from ..feedback.commands import Command, Example, ResolvedCommand
from ..health import Health, log
from ..output.ids import MessageId
from .monitor import Monitor

_ENTITY_SEARCH_RECORDS = 100


@dataclass
class _FeedbackLog:
    topic_id: str
    end: int = 0
    commands: dict[int, Command] = field(default_factory=dict)
    resolved_commands: dict[int, ResolvedCommand] = field(default_factory=dict)


class FeedbackConsumer:
    def __init__(
        self,
        group: str,
        outputs: dict[str, OutputTopics],
        decode: Decode,
        reader: RangeReader,
        monitor: Monitor,
        health: Health,
    ) -> None:
        self._group, self._outputs, self._decode = group, outputs, decode
        self._reader, self._monitor, self._health = reader, monitor, health
        self._logs = {names.feedback: _FeedbackLog("") for names in outputs.values()}

    def get_topic_id(self, topic: str) -> str:
        """Return the topic id of the feedback topic of the input `topic`."""
        return self._logs[self._outputs[topic].feedback].topic_id

    def get_end_offset(self, topic: str) -> int:
        """Return the offset up to which the feedback for the input `topic` has been read."""
        return self._logs[self._outputs[topic].feedback].end

    def reload_topics(self) -> None:
        """Read each feedback topic to its end, from its start if it was recreated."""
        for name in self._logs.keys() & self._monitor.topics.keys():
            if self._logs[name].topic_id != (topic_id := self._monitor.topics[name].id):
                self._logs[name] = _FeedbackLog(topic_id)
            self._read_topic(name)

    def read_new_commands(self) -> None:
        for name, feedback_log in self._logs.items():
            if self._monitor.end_offsets.offsets.get(TopicPartition(name, 0), 0) > feedback_log.end:
                self._read_topic(name)

    def resolve_commands(self, topic: str, start: int, end: int) -> Iterator[ResolvedCommand]:
        """Yield the commands for `topic` whose feedback offsets are in [`start`, `end`)."""
        feedback_log = self._logs[self._outputs[topic].feedback]
        for offset, command in feedback_log.commands.items():
            if start <= offset < end and command.topic == topic:
                if offset not in feedback_log.resolved_commands:
                    candidates = (self._resolve_example(topic, example) for example in command.examples)
                    events = [event for event in candidates if event is not None]
                    feedback_log.resolved_commands[offset] = ResolvedCommand(
                        command.kind, events, command.ends
                    )
                yield feedback_log.resolved_commands[offset]

    def _read_topic(self, name: str) -> None:
        feedback_log = self._logs[name]
        for record in self._reader.read(TopicPartition(name, 0), feedback_log.end):
            try:
                command = msgspec.json.decode(record.value or b"", type=Command)
            except JSON_ERRORS:
                log.warning("%s: offset %d holds no feedback that this release can read", name, record.offset)
                continue
            if command.group == self._group:
                feedback_log.commands[record.offset] = command
        if self._reader.position < feedback_log.end:  # It was recreated, on a broker without topic ids.
            self._logs[name] = _FeedbackLog(feedback_log.topic_id)
            self._read_topic(name)
        else:
            feedback_log.end = self._reader.position

    def _resolve_example(self, topic: str, example: Example) -> Event | None:
        """Return the event of `example`, from the input topic if the alert redacted or omitted it."""
        if example.event is not None and not PLACEHOLDER.search(json.dumps(example.event)):
            return example.event
        original = self._health.retry_transient(
            "an event that feedback names", lambda: self._fetch_original_event(topic, example)
        )
        return example.event if original is None else original

    def _fetch_original_event(self, topic: str, example: Example) -> Event | None:
        """Return the event at `example.id` or, given `example.entity`, that entity's latest up to there."""
        message_id = MessageId.parse(example.id)
        if message_id is None or message_id.location is None:
            return None
        partition, offset, position = message_id.location
        source = TopicPartition(topic, partition)
        if not self._monitor.has_partition(source) or not message_id.matches_topic_id(
            self._monitor.topics[topic].id
        ):
            return None
        # Later records are never searched: a replay would see more of them, and resolve another event.
        start = max(offset - _ENTITY_SEARCH_RECORDS, 0) if example.entity else offset
        records = list(takewhile(lambda record: record.offset <= offset, self._reader.read(source, start)))
        if not records or records[-1].offset != offset:
            return None
        latest = None
        for chunk in decode_records(records, self._decode):  # type: ignore[arg-type]
            for event_position, event in zip(chunk.positions, chunk.events, strict=True):
                if example.entity:
                    is_match = event_position <= position and _has_entity(event, example.entity)
                else:
                    is_match = event_position == position
                latest = event if is_match else latest
        return latest


def _has_entity(event: Event, entity: dict[str, str]) -> bool:
    return all(
        str(value := get_field_value(event, name)) == shown or has_fingerprint(value, shown)
        for name, shown in entity.items()
    )
