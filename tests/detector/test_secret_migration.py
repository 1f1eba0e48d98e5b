import struct
from compression import zstd
from pathlib import Path

import numpy as np
import pytest

from streamsns import from_bytes
from streamsns.snapshots import container
from streamsns.snapshots.format_1.hashes import recover_second_keys

from . import secret_streams as streams

NEXT_EVENT = streams.TRAINING_EVENT_COUNT + 120  # Both snapshots end in an incident of 120 events.


def read_snapshot(format_version):
    return (Path(__file__).parent / "snapshots" / f"secrets-{format_version}.snapshot").read_bytes()


def find_secrets(data):
    texts = [secret[:8].encode() for secret in streams.SECRETS + streams.SESSION_TOKENS]
    numbers = [struct.pack("d", int(number)) for number in streams.CARD_NUMBERS]
    return [secret for secret in (*texts, *numbers, *map(str.encode, streams.CARD_NUMBERS)) if secret in data]


@pytest.mark.parametrize("format_version", [1, 2])
def test_old_snapshot_is_scrubbed_on_opening(format_version):
    snapshot = read_snapshot(format_version)
    assert len(find_secrets(zstd.decompress(snapshot[38:]))) > 10
    detector = from_bytes(snapshot)
    assert detector.status().open_incidents
    outputs = zstd.decompress(detector.to_bytes()[38:]) + repr(detector.fields()).encode()
    verdicts = detector.process_many(streams.generate_incident_events(NEXT_EVENT, 60))
    outputs += repr([verdicts.reasons, verdicts.notices, detector.close_incidents()]).encode()
    assert find_secrets(outputs) == []


@pytest.mark.parametrize("format_version", [1, 2])
def test_card_numbers_cannot_be_recovered_from_value_keys(format_version):
    _, arrays = container.unpack_snapshot(from_bytes(read_snapshot(format_version)).to_bytes())
    fields, value_types, keys = (
        arrays[f"encoder.vocabulary.values.{name}"] for name in ("field", "kind", "key")
    )
    assert find_secrets(recover_second_keys(fields + value_types, keys).tobytes()) == []


@pytest.mark.parametrize("format_version", [1, 2])
def test_scrubbed_model_still_knows_normal_events(format_version):
    detector = from_bytes(read_snapshot(format_version))
    detector.freeze()
    detector = from_bytes(detector.to_bytes())
    events = streams.generate_events(NEXT_EVENT, 1200)
    assert np.mean(detector.process_many(events).is_alert) < 0.01
    assert detector.process_one(events[1] | {"STRIPE_KEY": "other"}).is_alert


@pytest.mark.parametrize("fault", [{"amount": 210.0}, {"category": "category-2"}])
def test_card_keeps_its_baselines(fault):
    detector = from_bytes(read_snapshot(2))
    event = streams.generate_events(NEXT_EVENT + 1, 1)[0]
    assert detector.score_one(event | fault) > detector.score_one(event)
    assert detector.process_one(event | fault).is_alert


def test_open_incident_continues_under_card_fingerprint():
    detector = from_bytes(read_snapshot(2))
    events = streams.generate_incident_events(NEXT_EVENT, 120)
    assert [notice for notice in detector.process_many(events).notices if notice.kind == "escalated"] == []
    entities = [notice.entity for notice in detector.close_incidents() if notice.is_escalated]
    assert detector.redacted(events[0])["card"] in [entity.get("card") for entity in entities]
