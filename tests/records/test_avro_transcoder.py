"""The Avro transcoder either declines a record, or outputs the packed form of fastavro's value."""

import io
import itertools
import json
import random
import uuid

import fastavro
import msgspec
import pytest
from streamsns.connectors.registry.avro import AvroReader

from .test_json_transcoder import INTEGERS, generate_float, generate_text

LONGS = [number for number in INTEGERS if -(2**63) <= number < 2**63]
YEAR_10000_SECONDS = 253_402_300_800
NAME_COUNTER = itertools.count()


def make_logical_type(avro_type, name):
    return {"type": avro_type, "logicalType": name}


def make_timestamp_generator(per_second):
    return lambda rng: rng.choice(
        [rng.randrange(YEAR_10000_SECONDS) * per_second, rng.randrange(2**31 * per_second)]
    )


SCALARS = [
    ("null", lambda rng: None),
    ("boolean", lambda rng: rng.random() < 0.5),
    ("int", lambda rng: rng.randrange(-300, 300)),
    ("long", lambda rng: rng.choice(LONGS)),
    ("float", lambda rng: rng.choice([rng.gauss(0, 1e6), -0.0, float("inf")])),
    ("double", generate_float),
    ({"type": "string", "avro.java.string": "String"}, generate_text),
    (make_logical_type("string", "uuid"), lambda rng: str(uuid.UUID(int=rng.getrandbits(128)))),
    (make_logical_type("int", "date"), lambda rng: rng.randrange(YEAR_10000_SECONDS // 86_400)),
    *(
        (make_logical_type("long", f"{zone}timestamp-millis"), make_timestamp_generator(1000))
        for zone in ("", "local-")
    ),
    *(
        (make_logical_type("long", f"{zone}timestamp-micros"), make_timestamp_generator(10**6))
        for zone in ("", "local-")
    ),
]


def make_record_schema(name="R", **fields):
    return {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}


def generate_record_type(rng, depth, allows_map):
    """Return a random record schema, and a function that generates its values."""
    fields = {f"f{i}": generate_type(rng, depth + 1, allows_map) for i in range(rng.choice([0, 1, 3, 17]))}
    schema = make_record_schema(
        f"R{next(NAME_COUNTER)}", **{name: avro_type for name, (avro_type, _) in fields.items()}
    )
    return schema, lambda rng: {name: generate_value(rng) for name, (_, generate_value) in fields.items()}


def generate_type(rng, depth, allows_map):
    choice = rng.randrange(9) if depth < 3 else -1
    if choice == 0:
        return generate_record_type(rng, depth, allows_map)
    if choice == 1:
        symbols = [f"S{i}" * (i + 1) for i in range(rng.choice([1, 3, 70]))]
        return {"type": "enum", "name": f"E{next(NAME_COUNTER)}", "symbols": symbols}, lambda r: r.choice(
            symbols
        )
    if choice == 2:
        avro_type, generate_value = rng.choice([*SCALARS[1:], generate_record_type(rng, depth, allows_map)])
        return ["null", avro_type], lambda rng: generate_value(rng) if rng.random() < 0.7 else None
    if choice == 3:
        avro_type, generate_value = (
            generate_type(rng, depth + 1, allows_map) if depth > 1 else rng.choice(SCALARS[1:])
        )
        return {"type": "array", "items": avro_type}, lambda r: [
            generate_value(r) for _ in range(r.choice([0, 1, 2, 16]))
        ]
    if choice == 4 and allows_map:
        avro_type, generate_value = generate_type(rng, depth + 1, False)
        return {"type": "map", "values": avro_type}, lambda r: {
            generate_text(r): generate_value(r) for _ in range(r.randrange(4))
        }
    return rng.choice(SCALARS)


def encode_avro(schema, value):
    fastavro.schemaless_writer(body := io.BytesIO(), schema, value)
    return body.getvalue()


def check_transcoding(reader, *bodies):
    """Return whether `bodies` are accepted, and assert that accepted output matches fastavro's."""
    result = reader.transcoder.transcode([b"head" + body for body in bodies], 4)
    if result is not None:
        assert result[0] == b"".join(msgspec.msgpack.encode(reader(body)) for body in bodies), bodies
    return result is not None


def test_random_and_corrupted_records_match_fastavro():
    rng, accepted_count, accepted_corrupted_count = random.Random(0), 0, 0
    for _ in range(150):
        schema, generate_value = generate_record_type(rng, 0, True)
        reader, parsed = AvroReader(json.dumps(schema), {}), fastavro.parse_schema(schema)
        bodies = [encode_avro(parsed, generate_value(rng)) for _ in range(5)]
        accepted_count += check_transcoding(reader, *bodies)
        for body in bodies * 8:
            offset = rng.randrange(len(body) + 1)
            corruption = rng.choice([b"", rng.randbytes(1), b"\xff" * 11, b"\x01", b"\0"])
            accepted_corrupted_count += check_transcoding(
                reader, bodies[0], body[:offset] + corruption + body[offset + rng.randrange(2) :]
            )
    assert accepted_count >= 145  # A long list of long enum symbols may exceed the output buffer.
    assert 1000 < accepted_corrupted_count < 5000


def test_named_types_resolve_within_schema_and_references():
    point = make_record_schema(
        "geo.Point", x="int", side={"type": "enum", "name": "Side", "symbols": ["L", "R"]}
    )
    trip = make_record_schema("geo.Trip", start="Point", end="geo.Point", side="Side")
    reader, body = AvroReader(json.dumps(trip), {"point": json.dumps(point)}), b"\2\0\4\2\0"
    assert reader(body)["end"] == {"x": 2, "side": "R"} and check_transcoding(reader, body)


def test_dates_match_fastavro_over_four_centuries():
    schema = make_record_schema(day=make_logical_type("int", "date"))
    parsed = fastavro.parse_schema(schema)
    days = [-719_162, *range(-50_000, 96_097), YEAR_10000_SECONDS // 86_400 - 1]
    assert check_transcoding(
        AvroReader(json.dumps(schema), {}), *(encode_avro(parsed, {"day": day}) for day in days)
    )


@pytest.mark.parametrize(
    ("avro_type", "body"),
    [
        ("bytes", b"\2a"),
        ("string", b"\2\xff"),
        (make_logical_type("string", "uuid"), b"\x48" + str(uuid.UUID(int=10)).upper().encode()),
        (make_logical_type("int", "time-millis"), b"\2"),
        ({"type": "map", "values": "int"}, b"\4\2a\2\2a\4\0"),
        ({"type": "array", "items": "int"}, b"\2\2\2\4\0"),
        ({"type": "array", "items": "null"}, b"\xfe\xff\x07\0"),
        ({"type": "array", "items": make_record_schema("Event", n="int")}, b"\2\2\0"),
        ("R", b"\0"),
    ],
)
def test_only_records_with_unsupported_values_are_declined(avro_type, body):
    reader = AvroReader(json.dumps(make_record_schema(field=["null", avro_type])), {})
    assert reader(b"\2" + body)["field"]
    assert check_transcoding(reader, b"\0") and not check_transcoding(reader, b"\0", b"\2" + body)
