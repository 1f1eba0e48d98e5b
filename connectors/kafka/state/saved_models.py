"""Loads a group's models from its state topic."""

import argparse
from collections.abc import Iterator
from contextlib import closing
from typing import TYPE_CHECKING

from kafka import TopicPartition

import streamsns

from ...errors import UserError
from ..client import topics
from ..client.factory import open_admin_session, retry_admin_request
from ..client.range_reader import RangeReader
from ..client.topics import format_partition
from .records import decode_snapshot
from .store import StoredState, read_state

if TYPE_CHECKING:
    from streamsns import Detector


def read_saved_models(args: argparse.Namespace) -> Iterator[tuple[TopicPartition, int, Detector]]:
    """Yield each partition with its saved offset and model, without joining the consumer group."""
    state_topics = {topic: args.state_topic.replace("{topic}", topic) for topic in args.topic}
    with open_admin_session(args) as (clients, admin), closing(RangeReader(clients)) as reader:

        def read_stored_state() -> StoredState:
            names = []
            for topic, state in state_topics.items():
                partition_count = topics.require_topic(admin, topic, "--topic").partition_count
                topics.require_topic(admin, state, "--state-topic")
                names += [TopicPartition(topic, index) for index in args.partition or range(partition_count)]
            return read_state(reader, args.group, state_topics, names)

        stored = retry_admin_request(admin, read_stored_state).records
    is_empty = True
    for name, records in stored.items():
        try:
            if snapshot := decode_snapshot(records):
                is_empty = False
                yield name, snapshot[0].offset, load_detector(snapshot[1])
        except ValueError as error:
            raise UserError(f"cannot read the model of {format_partition(name)}: {error}") from None
    if is_empty:
        raise UserError(f"{', '.join(state_topics.values())} holds no such model of the group {args.group}")


def load_detector(model: bytes) -> Detector:
    """Restore the snapshot `model`. Raises ValueError unless it holds a Detector."""
    detector = streamsns.from_bytes(model)
    if not isinstance(detector, streamsns.Detector):
        raise ValueError("the snapshot holds no Detector")
    return detector
