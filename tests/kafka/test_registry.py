"""Avro, Protobuf and JSON Schema records, against a real registry."""

import base64
import datetime
import decimal
import json
import random
import uuid
from types import SimpleNamespace

import msgspec
import pytest
from confluent_kafka.schema_registry import (
    Schema,
    SchemaReference,
    SchemaRegistryClient,
)
from confluent_kafka.schema_registry.avro import AvroDeserializer, AvroSerializer
from confluent_kafka.schema_registry.protobuf import ProtobufSerializer
from confluent_kafka.serialization import MessageField, SerializationContext
from google.protobuf import descriptor_pool, message_factory
from streamsns.connectors import cli
from streamsns.connectors.errors import UserError
from streamsns.connectors.kafka.client.record_batches import Record
from streamsns.connectors.kafka.decoding.decoders import load_decoder
from streamsns.connectors.kafka.decoding.events import decode_records
from streamsns.connectors.kafka.health import Health
from streamsns.connectors.registry.protobuf import _MAIN_FILE, _compile_schemas, create_protobuf_reader

from streamsns.records.packing import PackedRecords
from streamsns.results import RecordError

from .apicurio import API, RegistryProxy, run_apicurio
from .broker import KEY_PASSWORD, skip_unless_available
from .harness import WorkerThread, read_json_records, run_to_end, wait_until

TIMESTAMP = datetime.datetime(2024, 2, 1, 13, 5, 38, tzinfo=datetime.UTC)
PRICE = {"type": "bytes", "logicalType": "decimal", "precision": 9, "scale": 2}
MILLIS = {"type": "long", "logicalType": "timestamp-millis"}
CONFLUENT = {}


def build_record_schema(name, **fields):
    return json.dumps(
        {"type": "record", "name": name, "fields": [{"name": k, "type": v} for k, v in fields.items()]}
    )


@pytest.fixture(scope="module")
def registry():
    skip_unless_available()
    with run_apicurio() as port:
        url = f"http://127.0.0.1:{port}{API}"
        yield SimpleNamespace(port=port, url=url, client=SchemaRegistryClient({"url": url}))


def serialize_values(serializer, values, topic):
    """Serialize `values` with a Confluent `serializer`, which also registers the schema."""
    return [serializer(value, SerializationContext(topic, MessageField.VALUE)) for value in values]


def serialize_avro(registry, schema, values, topic):
    settings = {"subject.name.strategy": lambda context, _: f"{context.topic}-value"}
    return serialize_values(AvroSerializer(registry.client, schema, conf=settings), values, topic)


def create_decoder(url, *options):
    args = cli.parse_arguments(
        ["run", "--brokers=127.0.0.1:1", "--topic=t", f"--schema-registry={url}", *options]
    )
    decode = load_decoder(args, Health(60), False)
    return lambda value, schema_header=None: decode(Record(0, -1, None, value, schema_header))


def add_frame(schema_id, body):
    return b"\0" + schema_id.to_bytes(4) + body


def test_each_avro_record_is_read_by_its_own_schema(registry, topic_name):
    first = build_record_schema("Order", qty="int", cents="long")
    second = build_record_schema("Order", shop="int", qty="int", cents="long")
    values = [{"qty": 2, "cents": 1999}, {"shop": 77, "qty": 2, "cents": 1999}]
    old, new = serialize_avro(registry, first, values[:1], topic_name) + serialize_avro(
        registry, second, values[1:], topic_name
    )
    decode = create_decoder(registry.url)
    assert [decode(old), decode(new), decode(b'{"plain": 1}')] == [*values, {"plain": 1}]
    for damaged in (new[:-1], old[:5] + new[5:]):
        with pytest.raises(RecordError, match="does not fit schema"):
            decode(damaged)


def test_batch_is_transcoded_unless_a_record_needs_the_slow_path(registry, topic_name):
    first, second = (
        build_record_schema("Call", took="string"),
        build_record_schema("Call", took="string", at=MILLIS),
    )
    old = serialize_avro(registry, first, [{"took": "long"}, {"took": "15 ms"}], topic_name)
    new = serialize_avro(registry, second, [{"took": "short", "at": TIMESTAMP}], topic_name)
    wrapper = build_record_schema("Batch", events={"type": "array", "items": json.loads(first)})
    empty = serialize_avro(registry, wrapper, [{"events": []}], f"{topic_name}-batch")
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    json_id = registry.client.register_schema(topic_name, Schema(json.dumps(schema), "JSON"))
    args = cli.parse_arguments(
        ["run", "--brokers=127.0.0.1:1", "--topic=t", f"--schema-registry={registry.url}"]
    )
    decode = load_decoder(args, Health(60), False)

    def is_packed(*values):
        records = [Record(index, -1, None, value) for index, value in enumerate(values)]
        (chunk,), (expected,) = decode_records(records, decode), decode_records(records, decode.__call__)
        assert list(chunk.events) == expected.events and chunk.failures == expected.failures
        if isinstance(chunk.events, PackedRecords):
            assert chunk.events.data.startswith(b"".join(map(msgspec.msgpack.encode, expected.events)))
        return isinstance(chunk.events, PackedRecords)

    assert is_packed(old[0], *new, old[0], old[0])
    assert is_packed(add_frame(json_id, b'{"n": 1}')) and is_packed(b'{"n": 1}')
    for other in (old[1], *empty, old[0][:-1], add_frame(10**6, b""), b'{"n": 1}', None):
        assert not is_packed(old[0], other)


def test_avro_logical_types_and_references_are_decoded(registry, topic_name):
    registry.client.register_schema(
        f"{topic_name}-line", Schema(build_record_schema("shop.Line", price=PRICE), "AVRO")
    )
    fields = {"at": MILLIS, "day": {"type": "int", "logicalType": "date"}, "raw": ["null", "bytes"]}
    fields |= {"id": {"type": "string", "logicalType": "uuid"}, "line": "shop.Line"}
    schema = Schema(
        build_record_schema("Sale", **fields), "AVRO", [SchemaReference("shop.Line", f"{topic_name}-line", 1)]
    )
    value = {"at": TIMESTAMP, "day": TIMESTAMP.date(), "raw": b"a", "id": uuid.UUID(int=1)}
    (payload,) = serialize_avro(
        registry, schema, [value | {"line": {"price": decimal.Decimal("19.99")}}], topic_name
    )
    assert create_decoder(registry.url)(payload) == {
        "at": "2024-02-01T13:05:38+00:00",
        "day": "2024-02-01",
        "raw": "a",
        "id": str(uuid.UUID(int=1)),
        "line": {"price": 19.99},
    }


LINE = 'syntax = "proto3"; package shop; message Line { string sku = 1; float weight = 2; }'
SALE = """syntax = "proto3";
package shop;
import "google/protobuf/timestamp.proto";
import "google/type/money.proto";
import "shop/line.proto";
message Other { int32 n = 1; }
message Outer {
  message Sale {
    enum State { NEW = 0; PAID = 1; }
    google.protobuf.Timestamp at = 1;
    int64 cents = 2;
    int32 retries = 3;
    State state = 4;
    repeated Line lines = 5;
    map<string, int32> stock = 6;
    google.type.Money total = 7;
    Line gift = 8;
  }
}
"""


def compile_message_class(name, text, references):
    """Compile the schema `text`, and return the class of the message `name`."""
    pool = descriptor_pool.DescriptorPool()
    for file in _compile_schemas(references | {_MAIN_FILE: text}).file:
        pool.Add(file)
    return message_factory.GetMessageClass(pool.FindMessageTypeByName(name))


def test_protobuf_imports_nested_messages_and_defaults_are_decoded(registry, topic_name):
    registry.client.register_schema(f"{topic_name}-line", Schema(LINE, "PROTOBUF"))
    references = [SchemaReference("shop/line.proto", f"{topic_name}-line", 1)]
    schema_id = registry.client.register_schema(topic_name, Schema(SALE, "PROTOBUF", references))
    sale = compile_message_class("shop.Outer.Sale", SALE, {"shop/line.proto": LINE})(
        at=TIMESTAMP,
        cents=2**40,
        state=1,
        lines=[{"sku": "a", "weight": 0.1}],
        stock={"a": 3},
        total={"currency_code": "EUR", "units": 19, "nanos": 500_000_000},
    )
    decode = create_decoder(registry.url)
    assert decode(add_frame(schema_id, b"\0\x08\x07")) == {"n": 7}
    assert decode(add_frame(schema_id, b"\4\2\0" + sale.SerializeToString())) == {
        "at": "2024-02-01T13:05:38Z",
        "cents": 2**40,
        "retries": 0,
        "state": "PAID",
        "lines": [{"sku": "a", "weight": 0.1}],
        "stock": {"a": 3},
        "total": {"currency_code": "EUR", "amount": 19.5},
    }
    with pytest.raises(RecordError, match="does not fit schema"):
        decode(add_frame(schema_id, b"\2\x7e"))


def test_protobuf_from_confluent_serializer_is_decoded(registry, topic_name):
    text = 'syntax = "proto3"; message First { int32 n = 1; } message Second { string sku = 1; }'
    message_type = compile_message_class("Second", text, {})
    settings = {"subject.name.strategy": lambda context, _: context.topic}
    (payload,) = serialize_values(
        ProtobufSerializer(message_type, registry.client, settings), [message_type(sku="a")], topic_name
    )
    assert create_decoder(registry.url)(payload) == {"sku": "a"}


def test_a_protobuf_decimal_is_a_number():
    text = 'syntax = "proto3"; import "confluent/type/decimal.proto";'
    text += "message M { confluent.type.Decimal d = 1; }"
    message = compile_message_class("M", text, {})(d={"value": (1999).to_bytes(2), "scale": 2})
    assert create_protobuf_reader(text, {})(b"\0" + message.SerializeToString()) == {"d": 19.99}


def test_json_schema_record_is_decoded(registry, topic_name):
    schema = {"$schema": "http://json-schema.org/draft-07/schema#", "type": "object"}
    schema_id = registry.client.register_schema(topic_name, Schema(json.dumps(schema), "JSON"))
    assert create_decoder(registry.url)(add_frame(schema_id, b'{"at": "21/02/2024"}')) == {"at": "2024-02-21"}


@pytest.mark.parametrize(
    ("auth_options", "header"),
    [
        (
            ["--schema-registry-username=ada", "--schema-registry-password=s3:cr"],
            f"Basic {base64.b64encode(b'ada:s3:cr').decode()}",
        ),
        (["--schema-registry-token=s3cr"], "Bearer s3cr"),
    ],
)
def test_registry_authentication_works_over_mutual_tls(registry, broker, topic_name, auth_options, header):
    (payload,) = serialize_avro(registry, build_record_schema("N", n="int"), [{"n": 1}], topic_name)
    ca_option = f"--schema-registry-ca={broker.directory}/ca.pem"
    identity = [
        f"--schema-registry-cert={broker.directory}/client.pem",
        f"--schema-registry-key={broker.directory}/client.key",
    ]
    password_option = f"--schema-registry-key-password={KEY_PASSWORD}"
    with RegistryProxy(registry.port, broker.directory, header) as proxy:
        assert create_decoder(proxy.url, ca_option, *identity, password_option, *auth_options)(payload) == {
            "n": 1
        }
        for options, cause in (
            (
                [ca_option, *identity, password_option, *auth_options[:-1], f"{auth_options[-1]}x"],
                "refuses access",
            ),
            ([*identity, password_option, *auth_options], "not trusted"),
            ([ca_option, *identity, *auth_options], "key-password"),
        ):
            with pytest.raises(UserError, match=cause) as raised:
                create_decoder(proxy.url, *options)(payload)
            assert "s3" not in str(raised.value)


def decode_with_confluent(payload):
    return CONFLUENT["deserializer"](payload)


@pytest.mark.parametrize("by_decoder", [False, True], ids=["built in", "as a decoder"])
def test_worker_retries_during_registry_outage(registry, broker, topic, caplog, by_decoder):
    broker.produce(
        topic,
        serialize_avro(registry, build_record_schema("N", n="int"), [{"n": n} for n in range(200)], topic),
    )
    with RegistryProxy(registry.port) as proxy:
        CONFLUENT["deserializer"] = AvroDeserializer(
            SchemaRegistryClient({"url": proxy.url, "max.retries": 0})
        )
        option = (
            f"--decoder={__name__}:decode_with_confluent" if by_decoder else f"--schema-registry={proxy.url}"
        )
        proxy.fault = 503
        with WorkerThread(broker, topic, option) as worker:
            wait_until(
                lambda: "waiting for the" in worker.fetch_path("/readyz")[1] and "HTTP 503" in caplog.text
            )
            for fault in ("drop", *[404] * (not by_decoder)):
                proxy.fault, proxy.request_count = fault, 0
                wait_until(lambda: proxy.request_count >= 2)
            proxy.fault = None
            worker.wait_for_events(200)
            assert worker.sum_metric("dead_letters_total") == 0


def test_unknown_schema_is_dead_lettered_and_many_stop_the_worker(registry, broker, topic):
    good = serialize_avro(registry, build_record_schema("N", n="int"), [{"n": 1}], topic)
    broker.produce(topic, [add_frame(9999, b"\2"), *good])
    assert run_to_end(broker, topic, f"--schema-registry={registry.url}")[0].events == 1
    assert "has no schema 9999" in read_json_records(broker, f"{topic}.dead-letters")[0]["cause"]

    broker.produce(topic, [add_frame(9999, b"\2")] * 100)
    with pytest.raises(UserError, match="has no schema 9999"):
        run_to_end(broker, topic, f"--schema-registry={registry.url}")


def test_escalation_names_the_host_across_avro_schema_versions(registry, broker, topic):
    rng = random.Random(0)
    first = {"at": MILLIS, "host": "string", "price": PRICE}
    orders = []
    for index in range(12_000):
        host = rng.randrange(20)
        mean_price = (20 + 5 * host) * (3 if host == 4 and index > 10_000 else 1)
        price = decimal.Decimal(f"{rng.gauss(mean_price, 1):.2f}")
        orders.append(
            {
                "at": TIMESTAMP + datetime.timedelta(seconds=3 * index),
                "host": f"h{host:02}",
                "price": price,
                "shop": 77,
            }
        )
    versions = [
        serialize_avro(registry, build_record_schema("Order", **fields), orders, topic)
        for fields in (first, {"shop": "int"} | first)
    ]
    broker.produce(topic, [rng.choice(pair) for pair in zip(*versions, strict=True)])
    metrics = run_to_end(broker, topic, f"--schema-registry={registry.url}")[0]
    assert (metrics.events, metrics.dead_letters) == (len(orders), 0)
    (escalation,) = [n for n in read_json_records(broker, f"{topic}.incidents") if n["kind"] == "escalated"]
    assert (escalation["entity"], escalation["fields"][0]) == ({"host": "h04"}, "price")
    assert escalation["start"] > 10_000


def test_schema_guid_in_a_header_is_used(registry, broker, topic):
    values = serialize_avro(
        registry, build_record_schema("N", n="int"), [{"n": n} for n in range(200)], topic
    )
    guid = uuid.uuid4()
    headers = [("__value_schema_id", b"stale"), ("__value_schema_id", b"\1" + guid.bytes), ("trace", b"1")]
    with broker.create_producer() as producer:
        for value in values:  # The body of n = 0 is the magic byte of a frame.
            producer.send(topic, value[5:], headers=headers)
        producer.send(topic, None, b"tombstone", headers)
    with pytest.raises(UserError, match="needs --schema-registry"):
        run_to_end(broker, topic, "--group=unconfigured")

    with RegistryProxy(registry.port) as proxy:
        # Apicurio has no GUIDs.
        schema_id = int.from_bytes(values[0][:5])
        proxy.path_aliases[f"{API}/schemas/guids/{guid}"] = f"{API}/schemas/ids/{schema_id}"
        metrics = run_to_end(broker, topic, f"--schema-registry={proxy.url}")[0]
    assert (metrics.events, metrics.dead_letters, metrics.tombstones) == (200, 0, 1)


def test_nested_message_after_a_map_from_confluent_serializer_is_decoded(registry, topic_name):
    text = 'syntax = "proto3"; message Sale { map<string, int32> stock = 1; '
    text += "message Refund { int32 cents = 1; } message Gift { int32 count = 1; } }"
    refund_type = compile_message_class("Sale.Refund", text, {})
    settings = {"subject.name.strategy": lambda context, _: context.topic}
    serializer = ProtobufSerializer(refund_type, registry.client, settings)
    (payload,) = serialize_values(serializer, [refund_type(cents=7)], topic_name)
    assert create_decoder(registry.url)(payload) == {"cents": 7}


def test_schema_header_holds_the_protobuf_message_indexes(registry, topic_name):
    text = 'syntax = "proto3"; message First { int32 n = 1; } message Second { int32 m = 1; }'
    schema_id = registry.client.register_schema(topic_name, Schema(text, "PROTOBUF"))
    assert create_decoder(registry.url)(b"\x08\x07", add_frame(schema_id, b"\2\2")) == {"m": 7}
