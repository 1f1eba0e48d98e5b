"""Schedules the offsets at which a model applies feedback or a new partition count. No I/O.

Each control record is committed in the offset's metadata before it is applied. A replay therefore applies it
at the same offset, and only the partition's owner can schedule one.
"""

from collections.abc import Iterable
from typing import NamedTuple

# A broker accepts 4,096 characters of commit metadata by default.
_MAX_CONTROL_RECORDS = 64


class ControlRecord(NamedTuple):
    offset: int
    """The change applies before the input record at this offset."""
    feedback_offset: int
    """The feedback topic is applied up to this offset, exclusive."""
    partition_count: int
    """The number of partitions that share the escalation budget."""


class ControlLog:
    def __init__(
        self, recorded: Iterable[ControlRecord] = (), model_offset: int = 0, first_unprocessed_offset: int = 0
    ) -> None:
        """No previous owner has emitted an alert at or after `first_unprocessed_offset`."""
        self.recorded = tuple(recorded)
        self.first_unprocessed_offset = first_unprocessed_offset
        self.pending = [record for record in self.recorded if record.offset >= model_offset]

    def schedule_change(self, min_offset: int, feedback_offset: int, partition_count: int) -> bool:
        """Add a control record at or after `min_offset`. Return False if the log is full until a snapshot."""
        if len(self.recorded) >= _MAX_CONTROL_RECORDS:
            return False
        offset = max(min_offset, self.first_unprocessed_offset, *(record.offset for record in self.recorded))
        new_record = ControlRecord(offset, feedback_offset, partition_count)
        self.recorded = (*(record for record in self.recorded if record.offset < offset), new_record)
        self.pending = [*(record for record in self.pending if record.offset < offset), new_record]
        return True

    def truncate_before(self, saved_offset: int) -> None:
        """Drop records before `saved_offset`, which a snapshot covers. Keep the last, to report progress."""
        if len(self.recorded) > 1:
            self.recorded = (
                *(record for record in self.recorded[:-1] if record.offset >= saved_offset),
                self.recorded[-1],
            )
