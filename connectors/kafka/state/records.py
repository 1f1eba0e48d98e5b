"""The record format of the state topic, which docs/operations.md describes.

Every snapshot has unique keys, so compaction never lets a previous owner's late write replace a newer model.
Readers use the snapshot of the highest rank, and writers delete those of lower rank than their own.
"""

import hashlib
from collections.abc import Iterator
from contextlib import suppress
from typing import Annotated, Literal, NamedTuple

import msgspec

VERSION = 2
CHUNK_BYTES = 512 << 10

_Count = Annotated[int, msgspec.Meta(ge=0)]


class Silence(NamedTuple):
    """A period in which a topic received no records."""

    end_offset_sum: int
    """The sum of the topic's end offsets when the silence began."""
    start_time: int
    """Wall-clock time, in seconds since the epoch."""


class Checkpoint(NamedTuple):
    """A model's progress in its partition."""

    offset: int
    """The next offset to read."""
    epoch: int
    """Incremented at each discontinuity, such as an offset reset. Offsets compare only within an epoch."""
    topic_id: str
    truncation_count: int
    """The number of times that the log was truncated and reused offsets for new records."""
    initial_partition_count: int
    """The topic's partition count when the group first read it."""
    is_topic_id_late: bool = False
    """Whether the broker gained topic ids later. Message ids then omit the topic id, to stay stable."""
    feedback_offset: int = 0
    """The next offset to apply from the feedback topic."""
    feedback_topic_id: str = ""
    partition_count: int = 0
    """The number of partitions that share the escalation budget, or 0 in format 1."""
    silence: Silence | None = None
    """The topic's current silence, if this partition reports it."""


class StateKey(msgspec.Struct, frozen=True, array_like=True):
    """A record key, stored as a JSON array. The order of the fields is the format."""

    group: str
    topic: str
    partition: _Count
    epoch: _Count
    offset: _Count
    serial: _Count
    digest: str
    part: _Count | Literal["manifest"]

    @property
    def rank(self) -> tuple[int, int, int]:
        return self.epoch, self.offset, self.serial

    def replace_part(self, part: int) -> StateKey:
        return msgspec.structs.replace(self, part=part)

    def encode(self) -> bytes:
        return msgspec.json.encode(self)


class _Versioned(msgspec.Struct):
    version: int


class _Manifest(_Versioned):
    """The stored JSON object. These field names are the format: never rename them."""

    topic_id: str
    truncations: _Count
    first_partitions: _Count
    chunks: _Count
    sha256: str
    # From version 2 on.
    is_id_late: bool = False
    feedback: _Count = 0
    feedback_topic_id: str = ""
    sharers: _Count = 0
    silence: tuple[int, int] | None = None


# For each format version, the manifest keys that the checksum covers, in order, after offset and epoch.
_CHECKSUM_KEYS: dict[int, tuple[str, ...]] = {1: ("topic_id", "truncations", "first_partitions")}
_CHECKSUM_KEYS[2] = (*_CHECKSUM_KEYS[1], "is_id_late", "feedback", "feedback_topic_id", "sharers", "silence")

StateRecords = dict[StateKey, bytes]


def parse_key(data: bytes | None) -> StateKey | None:
    """Return the key in `data`, or None if the record is not part of a snapshot."""
    with suppress(ValueError, RecursionError):
        return msgspec.json.decode(data or b"", type=StateKey)
    return None


def encode_snapshot(
    group: str, topic: str, partition: int, serial: int, checkpoint: Checkpoint, model: bytes
) -> StateRecords:
    """Return the records that store `model` at `checkpoint`: its chunks, followed by the manifest."""
    starts = range(0, len(model), CHUNK_BYTES)
    manifest = _Manifest(
        version=VERSION,
        topic_id=checkpoint.topic_id,
        truncations=checkpoint.truncation_count,
        first_partitions=checkpoint.initial_partition_count,
        chunks=len(starts),
        sha256="",
        is_id_late=checkpoint.is_topic_id_late,
        feedback=checkpoint.feedback_offset,
        feedback_topic_id=checkpoint.feedback_topic_id,
        sharers=checkpoint.partition_count,
        silence=checkpoint.silence and (checkpoint.silence.end_offset_sum, checkpoint.silence.start_time),
    )
    manifest.sha256 = _compute_checksum(checkpoint.offset, checkpoint.epoch, manifest, model)
    key = StateKey(
        group, topic, partition, checkpoint.epoch, checkpoint.offset, serial, manifest.sha256[:16], "manifest"
    )
    records = {
        key.replace_part(part): model[start : start + CHUNK_BYTES] for part, start in enumerate(starts)
    }
    return records | {key: msgspec.json.encode(manifest)}


def decode_snapshot(records: StateRecords) -> tuple[Checkpoint, bytes] | None:
    """Return the checkpoint and model of the newest snapshot in one partition's `records`, if any.

    Raises ValueError if that snapshot is damaged; an older snapshot is never used instead.
    """
    key = max((key for key in records if key.part == "manifest"), key=lambda key: key.rank, default=None)
    if key is None:
        return None
    manifest = _read_manifest(records[key])
    model = b"".join(_iterate_chunks(records, key, manifest.chunks))
    if _compute_checksum(key.offset, key.epoch, manifest, model) != manifest.sha256:
        raise ValueError("the snapshot is damaged: its checksum does not match")
    checkpoint = Checkpoint(
        offset=key.offset,
        epoch=key.epoch,
        topic_id=manifest.topic_id,
        truncation_count=manifest.truncations,
        initial_partition_count=manifest.first_partitions,
        is_topic_id_late=manifest.is_id_late,
        feedback_offset=manifest.feedback,
        feedback_topic_id=manifest.feedback_topic_id,
        partition_count=manifest.sharers,
        silence=Silence(*manifest.silence) if manifest.silence else None,
    )
    return checkpoint, model


def read_initial_partition_count(manifest: bytes) -> int | None:
    with suppress(ValueError):
        return _read_manifest(manifest).first_partitions
    return None


def _read_manifest(data: bytes) -> _Manifest:
    try:
        version = msgspec.json.decode(data, type=_Versioned).version
        if version in _CHECKSUM_KEYS:
            return msgspec.json.decode(data, type=_Manifest)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"the snapshot is damaged: its manifest cannot be read ({error})") from None
    raise ValueError(
        f"the snapshot has format version {version}: a newer streamsns wrote it, or it is damaged"
    )


def _iterate_chunks(records: StateRecords, key: StateKey, chunk_count: int) -> Iterator[bytes]:
    for part in range(chunk_count):
        if key.replace_part(part) not in records:
            raise ValueError(f"the snapshot is damaged: chunk {part + 1} of {chunk_count} is missing")
        yield records[key.replace_part(part)]


def _compute_checksum(offset: int, epoch: int, manifest: _Manifest, model: bytes) -> str:
    values = [getattr(manifest, name) for name in _CHECKSUM_KEYS[manifest.version]]
    digest = hashlib.sha256(msgspec.json.encode([offset, epoch, *values]))
    digest.update(model)
    return digest.hexdigest()
