"""The records of the feedback topic. The field names of the structs are its JSON keys."""

from typing import Literal, NamedTuple

import msgspec

from ...formats.values import Event
from .incident_filter import Cause

CommandKind = Literal["normal", "anomaly", "accept"]


class Example(msgspec.Struct):
    id: str
    """The id of the event's alert, or of an incident that starts at the event."""
    event: dict[str, object] | str | None
    """The redacted event from the alert, so that the feedback topic holds no secret."""
    entity: dict[str, str] = {}
    """If set, the example is this entity's latest event up to `id`: an alarm may start at any entity's."""


class Command(msgspec.Struct):
    version: Literal[1]
    group: str
    topic: str
    kind: CommandKind
    examples: list[Example] = []
    ends: Cause | None = None


class ResolvedCommand(NamedTuple):
    """A command whose examples have been resolved to events."""

    kind: CommandKind
    events: list[Event]
    ends: Cause | None = None
