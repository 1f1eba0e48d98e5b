"""Serializes one partition's alerts, incident notices and dead letters as Kafka messages."""

import math
import re
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from streamsns.records.secrets.fingerprints import PLACEHOLDER, REDACTED
from streamsns.records.secrets.scrubbing import scrub_text
from streamsns.results import Notice, Verdicts

from ... import alerts
from ...json_encoding import to_json
from ..client.producer import Message
from ..client.record_batches import OversizedRecord
from ..client.topics import OutputTopics
from ..decoding.decoders import KafkaRecord
from ..decoding.positions import extract_item_index, extract_offset
from ..state.records import Silence
from .ids import LogOrigin

if TYPE_CHECKING:
    from streamsns import Detector

_PREFIX_BYTES = 1024
# The text that identifies a secret may follow it, as the host follows a URL's password.
_SCRUBBED_BYTES = 4 * _PREFIX_BYTES
_MAX_MESSAGE_BYTES = 512 << 10
_TRUNCATED_LENGTH = 256
_BINARY = re.compile(rb"[\x00-\x08\x0e-\x1a]")
_FRAME_BYTES = 5


class MessageWriter:
    def __init__(self, origin: LogOrigin, outputs: OutputTopics, has_redact_rules: bool) -> None:
        self._origin, self._outputs, self._has_redact_rules = origin, outputs, has_redact_rules

    def build_alert(
        self,
        detector: Detector,
        verdicts: Verdicts,
        row: int,
        event: object,
        record: KafkaRecord,
        position: int,
    ) -> Message:
        alert = alerts.build_alert(
            detector, self._origin, position, verdicts, row, event
        ) | _describe_position(position)
        alert["key"] = key = self._redact_bytes(record.key)
        if key and (redacted := detector.redacted(event)) is not event and not _is_key_visible(key, redacted):
            alert["key"] = REDACTED
        return self._build_message(self._outputs.alerts, alert)

    def build_notices(self, notices: Iterable[Notice]) -> list[Message]:
        messages = []
        for notice in notices:
            offsets = {"start": extract_offset(notice.start), "end": extract_offset(notice.end)}
            messages += self._route_notice(alerts.build_notice(self._origin, notice) | offsets)
        return messages

    def build_silence_notices(self, silence: Silence, end_time: int | None) -> list[Message]:
        """Return the opened and escalated notices of `silence`, or with `end_time` its closed notice."""
        incident = self._origin.format_silence_id(silence.end_offset_sum)
        start_text = f"{datetime.fromtimestamp(silence.start_time, UTC):%Y-%m-%d %H:%M:%S} UTC"
        description = (
            f"has had no event since {start_text}"
            if end_time is None
            else f"has events again, after none since {start_text}"
        )
        fields: dict[str, object] = {
            "incident": incident,
            "source": self._origin.source,
            **dict.fromkeys(("partition", "start", "end", "band")),
            "start_time": float(silence.start_time),
            "end_time": end_time and float(end_time),
            "alerts": 0,
            "fields": [],
            "entity": {},
            "severity": "critical",
            "contributors": [],
            "strength": math.log1p(
                silence.end_offset_sum
            ),  # −log P(the last of this many gaps is the longest).
            "summary": f"the topic {self._origin.source} {description}",
        }
        return [
            message
            for kind in (("opened", "escalated") if end_time is None else ("closed",))
            for message in self._route_notice(
                {"id": f"{incident}:{kind}", "kind": kind, "escalated": kind != "opened"} | fields
            )
        ]

    def _route_notice(self, content: Mapping[str, object]) -> list[Message]:
        """Return `content` as a message for the incidents topic, and the escalations topic if it applies."""
        is_escalation = content["escalated"] and content["kind"] in ("escalated", "updated", "closed")
        topics = dict.fromkeys([self._outputs.incidents, *[self._outputs.escalations] * bool(is_escalation)])
        # Escalations all go to partition 0, since grouping them for Alertmanager needs a total order.
        partition_hints = {self._outputs.escalations: 0}
        return [
            self._build_message(topic, content)._replace(
                partition_hint=partition_hints.get(topic, self._origin.partition)
            )
            for topic in topics
        ]

    def build_dead_letter(self, record: KafkaRecord, cause: str, position: int, has_secrets: bool) -> Message:
        value, key = record.value or b"", self._redact_bytes(record.key)
        prefix = self._redact_bytes(value)
        if key and (has_secrets or PLACEHOLDER.search(str(prefix))) and not _is_key_visible(key, prefix):
            key = REDACTED
        if _BINARY.search(value, 0, _SCRUBBED_BYTES) and not self._has_redact_rules:
            # Binary formats have no field names to identify secrets by. Show only the schema id's frame.
            prefix = _decode_text(value[:_FRAME_BYTES]) + REDACTED * (len(value) > _FRAME_BYTES)
        dead_letter = {
            "id": self._origin.format_id(position),
            "source": self._origin.source,
            "partition": self._origin.partition,
            **_describe_position(position),
            "key": key,
            "cause": self._scrub_prefix(cause.encode(errors="backslashreplace")),
            "size": record.size if isinstance(record, OversizedRecord) else len(value),
            "prefix": prefix,
        }
        return self._build_message(self._outputs.dead_letters, dead_letter)

    def _redact_bytes(self, raw: bytes | None) -> str | None:
        """Return `raw` as text without secrets.

        With --redact rules, hide all of it: it has no field names.
        """
        if raw is None:
            return None
        return REDACTED if self._has_redact_rules else self._scrub_prefix(raw)

    @staticmethod
    def _scrub_prefix(raw: bytes) -> str:
        scrubbed = scrub_text(
            raw[:_SCRUBBED_BYTES].decode(errors="surrogateescape"), len(raw) > _SCRUBBED_BYTES
        )
        return _decode_text(scrubbed.encode(errors="surrogateescape")[:_PREFIX_BYTES])

    def _build_message(self, topic: str, content: Mapping[str, object]) -> Message:
        content = {**content, "group": self._origin.group}
        value = to_json(content)
        if len(value) > _MAX_MESSAGE_BYTES:
            # The event has a limit of its own, but a name or a value elsewhere may be of any size.
            value = to_json({k: v if k == "event" else _truncate_values(v) for k, v in content.items()})
        return Message(topic, str(content["id"]).encode(), value, self._origin.partition)


def _describe_position(position: int) -> dict[str, int]:
    item = extract_item_index(position)
    return {"offset": extract_offset(position)} | ({} if item is None else {"item": item})


def _decode_text(raw: bytes) -> str:
    return raw.decode(errors="backslashreplace")


def _is_key_visible(key: str, redacted: object) -> bool:
    """Return whether `key` occurs in `redacted`. Any other key of an event with secrets may be a secret."""
    return to_json(key)[1:-1] in to_json(redacted)


def _truncate_values(value: object, depth: int = 0) -> object:
    if isinstance(value, dict) and depth < 2:
        return {_truncate_values(name): _truncate_values(item, depth + 1) for name, item in value.items()}
    if isinstance(value, list | tuple) and depth < 1:
        return [_truncate_values(item, depth + 1) for item in value]
    limit = _TRUNCATED_LENGTH if depth else _PREFIX_BYTES
    return value if len(text := str(value)) <= limit else text[:limit] + "…"
