"""Formats and parses the ids of a worker's messages, such as events@3f2a9c1d:0:1234."""

import re
from typing import NamedTuple
from urllib.parse import quote, unquote

from ...alerts import Origin
from ..decoding.positions import format_position, pack_position
from ..defaults import DEFAULT_GROUP
from ..state.records import Checkpoint

_ID = re.compile(
    r"((?P<topic>[\w.-]+)@(?P<log>[0-9a-f]{8})(?:\.\d+)?(?:\+(?P<group>[^:]+))?"
    r":(?P<partition>\d{1,9}|silence):(?P<offset>\d{1,18})(?:\.(?P<item>\d{1,9}))?)"
    r"(?::updated:\d+(?:\.\d+)?|:[a-z]+)?"
)
_NO_TOPIC_ID = "00000000"


class LogOrigin(Origin):
    """An origin whose ids include the topic id and the group: offsets alone are unique in neither."""

    group: str
    log_id: str

    @classmethod
    def from_checkpoint(cls, group: str, topic: str, partition: int, checkpoint: Checkpoint) -> LogOrigin:
        origin = cls(topic, partition)
        origin.group = group
        origin.log_id = (
            (_NO_TOPIC_ID if checkpoint.is_topic_id_late else checkpoint.topic_id[:8] or _NO_TOPIC_ID)
            + (f".{checkpoint.truncation_count}" if checkpoint.truncation_count else "")
            + ("" if group == DEFAULT_GROUP else f"+{quote(group, safe='')}")
        )
        return origin

    def format_id(self, position: int) -> str:
        return f"{self.source}@{self.log_id}:{self.partition}:{format_position(position)}"

    def format_position(self, position: int) -> str:
        return format_position(position)

    def format_silence_id(self, end_offset_sum: int) -> str:
        """Return the id of the silence that began when the topic's end offsets summed to `end_offset_sum`."""
        return f"{self.source}@{self.log_id}:silence:{end_offset_sum}"


class MessageId(NamedTuple):
    text: str
    """The id without the suffix that gives a notice's kind and an update's position."""
    topic: str
    log_id: str
    group: str
    location: tuple[int, int, int] | None
    """The partition, the offset and the position."""

    @classmethod
    def parse(cls, text: str) -> MessageId | None:
        if not (match := _ID.fullmatch(text.strip())):
            return None
        offset, item_index = int(match["offset"]), None if match["item"] is None else int(match["item"])
        location = (
            (int(match["partition"]), offset, pack_position(offset, item_index))
            if match["partition"].isdigit()
            else None
        )
        return cls(match[1], match["topic"], match["log"], unquote(match["group"] or DEFAULT_GROUP), location)

    def matches_topic_id(self, topic_id: str) -> bool:
        return self.log_id in (_NO_TOPIC_ID, topic_id[:8])
