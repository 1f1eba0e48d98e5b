"""The configuration that all of a worker's partitions share."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import cast

from kafka import TopicPartition

from streamsns.results import Status

from ...terminal import escape_unprintable
from ..client.topics import OutputTopics
from ..decoding.decoders import Decode
from ..health import log
from ..output.ids import LogOrigin
from ..output.messages import MessageWriter
from ..state.records import Checkpoint

_MAX_LOGGED_NAMES = 100
_NO_TIME_FIELD_MESSAGE = (
    "no time field was found, so Kafka timestamps are used. Events that are sent late or in bulk are "
    "then scored at the wrong time of day and rate; --time-field names a field"
)


@dataclass(frozen=True)
class WorkerConfig:
    group: str
    outputs: dict[str, OutputTopics]
    decode: Decode
    settings: dict[str, object]
    initial_model: bytes
    _logged_hidden_fields: set[str] = field(default_factory=set)
    _logged_time_fields: set[tuple[str, str | None]] = field(default_factory=set)

    def get_partition_settings(self, partition_count: int) -> dict[str, object]:
        """Return the detector settings, with the topic's escalation budget divided by `partition_count`."""
        budget = cast(float, self.settings["escalations_per_month"])
        return self.settings | {"escalations_per_month": budget / max(1, partition_count)}

    def create_writer(self, partition: TopicPartition, checkpoint: Checkpoint) -> MessageWriter:
        origin = LogOrigin.from_checkpoint(self.group, partition.topic, partition.partition, checkpoint)
        return MessageWriter(origin, self.outputs[partition.topic], bool(self.settings["redact"]))

    def log_time_field(self, topic: str, status: Status) -> None:
        """Log each distinct time field of `topic` once, or that it has none after the warm-up."""
        time_field = status.time_field
        if (time_field is None and status.warming_up) or (topic, time_field) in self._logged_time_fields:
            return
        if len(self._logged_time_fields) < _MAX_LOGGED_NAMES * len(self.outputs):
            self._logged_time_fields.add((topic, time_field))
            log.info(
                "%s: %s",
                topic,
                _NO_TIME_FIELD_MESSAGE
                if time_field is None
                else f"the time field is {escape_unprintable(time_field)}",
            )

    def log_hidden_fields(self, fields: Iterable[str]) -> None:
        """Log those of the hidden `fields` that have not been logged before."""
        if new_names := sorted(set(fields) - self._logged_hidden_fields)[
            : _MAX_LOGGED_NAMES - len(self._logged_hidden_fields)
        ]:
            self._logged_hidden_fields.update(new_names)
            log.info(
                "hidden as secrets, and still watched: %s (--reveal FIELD shows one)", ", ".join(new_names)
            )
