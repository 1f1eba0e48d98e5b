"""Reads and writes snapshots in the state topic. All use partition 0, so added partitions hide none."""

from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from kafka import TopicPartition

from ..client.producer import Message, Producer
from ..client.range_reader import RangeReader
from .records import (
    Checkpoint,
    StateKey,
    StateRecords,
    encode_snapshot,
    parse_key,
    read_initial_partition_count,
)


class Snapshot(NamedTuple):
    partition: TopicPartition
    checkpoint: Checkpoint
    model: bytes


class StoredState(NamedTuple):
    records: dict[TopicPartition, StateRecords]
    """The records without a tombstone, for each requested partition."""
    initial_partition_count: dict[str, int]
    """For each topic that the group has read before, its partition count at that time."""


def read_state(
    reader: RangeReader, group: str, state_topics: Mapping[str, str], partitions: Collection[TopicPartition]
) -> StoredState:
    """Read the stored records of `partitions`. `state_topics` maps each input topic to its state topic."""
    stored = StoredState({partition: {} for partition in partitions}, {})
    for topic in {state_topics[partition.topic] for partition in partitions}:
        for record in reader.read_compacted(TopicPartition(topic, 0)):
            key = parse_key(record.key)
            if key is None or key.group != group or state_topics.get(key.topic) != topic:
                continue
            if (
                key.part == "manifest"
                and record.value
                and (partition_count := read_initial_partition_count(record.value))
            ):
                stored.initial_partition_count[key.topic] = partition_count
            records = stored.records.get(TopicPartition(key.topic, key.partition))
            if records is not None and record.value is None:
                records.pop(key, None)
            elif records is not None and record.value is not None:
                records[key] = record.value
    return stored


class StateStore:
    def __init__(
        self, group: str, state_topics: Mapping[str, str], reader: RangeReader, producer: Producer
    ) -> None:
        self._group, self._state_topics, self._reader, self._producer = group, state_topics, reader, producer
        self._keys: dict[TopicPartition, set[StateKey]] = {}

    def load_state(self, partitions: Collection[TopicPartition]) -> StoredState:
        stored = read_state(self._reader, self._group, self._state_topics, partitions)
        self._keys = {partition: set(records) for partition, records in stored.records.items()}
        return stored

    def save_snapshots(self, snapshots: Iterable[Snapshot]) -> None:
        """Deliver the chunks of all `snapshots`, then their manifests, then tombstones for older ones."""
        chunks: list[Message] = []
        manifests, tombstones, keys = [], [], {}
        for partition, checkpoint, model in snapshots:
            topic, known_keys = self._state_topics[partition.topic], self._keys.get(partition, set())
            serial = 1 + max((key.serial for key in known_keys), default=0)
            records = encode_snapshot(
                self._group, partition.topic, partition.partition, serial, checkpoint, model
            )
            chunks += (Message(topic, key.encode(), value) for key, value in records.items())
            manifests.append(chunks.pop())
            rank = next(iter(records)).rank
            # Manifests are deleted first, so that none outlives its chunks.
            outdated_keys = sorted(
                (key for key in known_keys if key.rank < rank), key=lambda key: key.part != "manifest"
            )
            tombstones += [Message(topic, key.encode(), None) for key in outdated_keys]
            keys[partition] = known_keys.difference(outdated_keys).union(records)
        for messages in (chunks, manifests, tombstones):
            self._producer.deliver(messages)
        self._keys |= keys
