"""Transcoding a batch gives the same events as decoding each record."""

import json
import random

import msgspec
import pytest
from streamsns.connectors.decoding import decode_record
from streamsns.connectors.files.batch import PackedBatch
from streamsns.connectors.formats.options import EventOptions
from streamsns.connectors.kafka.decoding.decoders import create_normalizer
from streamsns.connectors.transcoding import transcode_events

NAMES = ["a", "b", "date", "time", "Records", "items", "log", "stream", "payload", "_source", "_id", "op"]
VALUES = [
    *(1, 2.5, None, "GET", "10.0.0.1", "2024-02-15", "2024-02-15T13:05:38Z", "a: b", 'x:"5 ms"', "12:30"),
    *("15 Feb 2024 13:05:38", "2024-02-15 1:05 PM", "5 ms", "3 µs", '{"n": 1}', "a=1 b=2", [], ["5 ms"]),
    *(" 5 ms ", "5\xa0ms", "\xa05 ms", "Thu,\xa015\xa0Feb\xa02024", " ok "),
]


def generate_record(rng, depth=0):
    def generate_value():
        if depth < 2 and rng.random() < 0.3:
            return rng.choice([generate_record(rng, depth + 1), [generate_record(rng, depth + 1)]])
        return rng.choice(VALUES)

    return {rng.choice(NAMES[: rng.choice([4, 12])]): generate_value() for _ in range(rng.randrange(4))}


@pytest.mark.parametrize(
    ("options", "is_packable"),
    [
        ({}, True),
        ({"no_unwrap": True}, True),
        ({"unwrap": "a.b"}, False),
        ({"timezone": "Asia/Tokyo"}, False),
    ],
)
def test_transcoder_packs_only_records_that_need_no_normalization(options, is_packable):
    rng, normalizer, packed_count = random.Random(0), create_normalizer(EventOptions(**options)), 0
    for _ in range(5000):
        text = json.dumps(generate_record(rng), ensure_ascii=rng.random() < 0.5).encode()
        if packed := transcode_events([b"{}", text], normalizer):
            packed_count += 1
            event = decode_record(text, normalizer)
            assert packed[1] == event
            assert packed.data.startswith(msgspec.msgpack.encode(event), 1)
    assert 1500 < packed_count < 4000 if is_packable else not packed_count


def test_pop_field_removes_field_from_packed_batch():
    packed = transcode_events([b'{"a": {"label": 1, "b": 2}}', b'{"c": 3}'], create_normalizer())
    batch = PackedBatch(packed, None, packed.__getitem__)
    assert batch.pop_field("a.label") == [1, None]
    assert batch.records == batch.get_events([0, 1]) == [{"a": {"b": 2}}, {"c": 3}]
