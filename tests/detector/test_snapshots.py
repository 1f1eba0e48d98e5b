"""A restored detector continues exactly, and a corrupted snapshot is rejected."""

import math
import random
from itertools import pairwise

import numpy as np
import pytest

from streamsns import Detector, from_bytes

from .scenarios import generate_faulty_fleet
from .seeds import make_rng, shift_seed
from .streams import generate_traffic


def test_restore_during_change_continues_exactly():
    events = generate_traffic(16_000).assign(
        ts=1.7e9 + np.arange(16_000), note=[f"job {i % 977} by w{'xyz'[i % 3]}" for i in range(16_000)]
    )
    events.loc[3000:3400, "g1"] = 1e4
    events.loc[6000:9000, "region"] = "mars"
    events.loc[12_000:, "g2"] = None
    uninterrupted, resumed = Detector(accept_after=1000), Detector(accept_after=1000)
    expected, notices, scores = uninterrupted.process_many(events), [], []
    for start in range(0, 16_000, 250):
        resumed = from_bytes(resumed.to_bytes())
        verdicts = resumed.process_many(events[start : start + 250])
        notices += verdicts.notices
        scores += verdicts.p_value.tolist()
    assert uninterrupted.status().drifts >= 2
    assert (scores, notices) == (expected.p_value.tolist(), expected.notices)
    assert resumed.to_bytes() == uninterrupted.to_bytes()


def test_corrupted_snapshot_is_rejected(trained_snapshot):
    rng = make_rng()
    for offset in [*range(40), *rng.integers(len(trained_snapshot), size=100)]:
        flipped = bytearray(trained_snapshot)
        flipped[offset] ^= 1 << rng.integers(8)
        for corrupted in (bytes(flipped), trained_snapshot[:offset]):
            with pytest.raises(ValueError, match="snapshot"):
                from_bytes(corrupted)


def collect_outputs(batches, detector):
    """Return the concatenated verdict columns of `batches`, and the snapshot of `detector`."""
    columns = ("score", "p_value", "reasons", "incident", "notices")
    outputs = [[entry for batch in batches for entry in getattr(batch, name)] for name in columns]
    return outputs, detector.to_bytes()


@pytest.fixture(scope="module")
def fleet_run():
    """Records with entities, timestamps, counters and faults, and their outputs as a single batch."""
    records, detector = generate_faulty_fleet(), Detector(0.005)
    verdicts = detector.process_many(records)
    assert {notice.kind for notice in verdicts.notices} >= {"opened", "escalated", "closed", "drift"}
    return records, collect_outputs([verdicts], detector)


def test_output_is_independent_of_batching_and_restores(fleet_run):
    records, expected = fleet_run
    boundaries = make_rng().choice(len(records), 60)
    boundaries, detector, batches = (
        sorted({0, 1, 2, 31, 32, 256, 257, *boundaries, len(records)}),
        Detector(0.005),
        [],
    )
    for start, end in pairwise(boundaries):
        detector = from_bytes(detector.to_bytes())
        batches.append(detector.process_many(records[start:end]))
    assert collect_outputs(batches, detector) == expected


def test_output_is_independent_of_key_order(fleet_run):
    records, expected = fleet_run
    rng, detector = random.Random(shift_seed()), Detector(0.005)
    shuffled = [dict(rng.sample(list(record.items()), len(record))) for record in records]
    assert collect_outputs([detector.process_many(shuffled)], detector) == expected


def test_scoring_and_inspection_do_not_change_state(fleet_run):
    records, ((scores, _, _, _, notices), snapshot) = fleet_run
    detector, other, verdicts = Detector(0.005), Detector(), []
    for i, record in enumerate(records):
        if i % 3 == 0:
            assert detector.score_one(record) == scores[i]
        if i % 5 == 0:
            detector.score_one(record | {"ts": record["ts"] + 1e6, "node": "stranger", f"new{i % 50}": 1})
        if i % 7 == 0:
            other.process_one(record)  # Detectors in one thread share scratch buffers.
        if i % 1000 == 0:
            detector.score_many(records[:50]), detector.fields(), detector.status(), detector.to_bytes()
        verdicts.append(detector.process_one(record))
    assert [verdict.score for verdict in verdicts] == scores
    assert [notice for verdict in verdicts for notice in verdict.notices] == notices
    assert detector.to_bytes() == snapshot


EXTREMES = [0, 1, -1, 5e-324, 1e-300, 1e-150, 1e150, 1e308, -1e308, 2**63, math.inf, -math.inf]
EDGE_CASE_VALUES = [
    None,
    "",
    "x" * 300,
    "\0",
    True,
    [],
    [1, 2.5],
    ["a"],
    {"in": 1},
    "2024-01-01T00:00:00Z",
    "0001-01-01",
]


@pytest.mark.parametrize("seed", range(24))
def test_snapshot_round_trips_after_extreme_values(seed):
    rng = random.Random(shift_seed(seed))
    generators = [
        lambda i: rng.choice(EXTREMES),
        lambda i: rng.choice(EXTREMES + EDGE_CASE_VALUES),
        lambda i: rng.gauss(0, 1) * 10.0 ** rng.randint(-300, 300),
        lambda i: rng.gauss(0, 1) * 1e307,
        lambda i: rng.random() * 1e-305,
        lambda i: i * 1e304,
        lambda i: 1.5 ** (i % 1700),
        lambda i: 1.7e9 + 3600 * i,
        lambda i: 1.7e9 + rng.expovariate(1e-9),
        lambda i: rng.gauss(5, 1),
        lambda i: rng.choice("abcde"),
        lambda i: 7,
    ]
    detector = Detector(0.01, accept_after=256, accept_after_seconds=0, types={"c": "counter"})
    field_generators = {
        "ts": generators[7],
        "host": generators[10],
        "a": generators[9],
        "b": generators[9],
        "c": generators[5],
    }
    for stage in range(6):
        field_generators |= {name: rng.choice(generators) for name in rng.sample(sorted(field_generators), 2)}
        records = [
            {name: generate(i) for name, generate in field_generators.items()}
            for i in range(600 * stage, 600 * stage + 600)
        ]
        verdicts = detector.process_many(records)
        assert np.isfinite(verdicts.score).all()
        assert ((verdicts.p_value > 0) & (verdicts.p_value <= 1)).all()
        detector.feedback(records[-1], is_anomaly=bool(stage % 2))
        detector.fields()
        snapshot = detector.to_bytes()
        assert from_bytes(snapshot).to_bytes() == snapshot
