"""Input handling: containers, value parsing, type inference and size limits."""

import datetime
import decimal
import json
import uuid

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from streamsns import Detector, RecordError, from_bytes

from .helpers import assert_healthy, mark_known_failure, train_detector
from .seeds import make_rng, pin_seed, shift_seed
from .streams import generate_gaussians, generate_traffic

property_settings = settings(max_examples=100, deadline=None, database=None)
scalars = (
    st.none() | st.booleans() | st.integers() | st.floats() | st.text(max_size=30) | st.binary(max_size=9)
)
values = st.recursive(
    scalars, lambda inner: st.lists(inner) | st.dictionaries(st.text(max_size=4), inner), max_leaves=8
)
records = st.dictionaries(
    st.sampled_from(["g1", "region", "status", "x", ""]) | st.text() | st.integers(), values, max_size=5
)


def collect_outputs(detector, verdicts):
    columns = verdicts.score.tolist(), verdicts.p_value.tolist(), verdicts.reasons, verdicts.incident
    return *columns, verdicts.notices, detector.to_bytes()


def run_detector(events):
    detector = Detector(0.01)
    return collect_outputs(detector, detector.process_many(events))


@pytest.fixture(scope="module")
def frame():
    events = generate_traffic(3000).assign(ts=1.7e9 + 7.0 * np.arange(3000))
    events.loc[::7, "g0"] = np.nan
    events.loc[::11, "region"] = None
    events.loc[2000:2300, "g1"] = 99.5
    return events


INPUT_FORMATS = {
    "polars": pl.from_pandas,
    "arrow": pa.Table.from_pandas,
    "categorical": lambda frame: frame.astype({"region": "category"}),
    "objects": lambda frame: frame.astype(object),
    "nullable": lambda frame: frame.convert_dtypes(),
    "reversed columns": lambda frame: frame[frame.columns[::-1]],
    "records": lambda frame: frame.to_dict("records"),
    "a generator": lambda frame: iter(frame.to_dict("records")),
    "absent keys": lambda frame: [
        {k: v for k, v in record.items() if v == v} for record in frame.to_dict("records")
    ],
    "padded strings": lambda frame: frame.astype(object).map(lambda v: f" {v} " if v == v else ""),
}


@pytest.mark.parametrize("input_format", INPUT_FORMATS)
def test_output_is_independent_of_input_format(frame, input_format):
    assert run_detector(INPUT_FORMATS[input_format](frame)) == run_detector(frame)


def test_single_batched_and_restored_processing_agree(frame):
    *expected, notices, snapshot = run_detector(frame)
    looped, paired, batched = Detector(0.01), Detector(0.01), Detector(0.01)
    verdicts, scores = [], []
    for record in frame.to_dict("records"):
        verdicts.append(looped.process_one(record))
        scores.append(paired.score_one(record))
        paired.learn_one(record)
    assert [
        [getattr(v, name) for v in verdicts] for name in ("score", "p_value", "reasons", "incident")
    ] == expected
    assert [notice for verdict in verdicts for notice in verdict.notices] == notices
    assert scores == expected[0]
    batches = []
    boundaries = [0, *sorted(make_rng().choice(3000, 40)), 3000]
    for start, end in zip(boundaries, boundaries[1:], strict=False):  # noqa: RUF007
        batched = from_bytes(batched.to_bytes())
        batches.append(batched.process_many(frame[start:end]))
    assert np.concatenate([batch.p_value for batch in batches]).tolist() == expected[1]
    assert [notice for batch in batches for notice in batch.notices] == notices
    assert looped.to_bytes() == paired.to_bytes() == batched.to_bytes() == snapshot


@pytest.mark.parametrize(
    "equivalent_values",
    [
        [1, 1.0, "1", " +1.0 ", "1e0", np.int8(1), np.float32(1), decimal.Decimal(1), True, "TRUE"],
        [None, float("nan"), "", "  ", "NaN", [], {}, pd.NA, pd.NaT, np.datetime64("NaT", "s")],
        [0, -0.0, "-0", False],
        [float("inf"), "Infinity", "inf", "1e999"],
        [2**63 + 12345, str(2**63 + 12345)],
    ],
)
def test_equivalent_values_score_equally(equivalent_values):
    scores = set()
    for value in equivalent_values:
        detector = Detector()
        detector.learn_many([{"v": equivalent_values[0], "w": i % 3} for i in range(300)])
        scores.add(detector.score_one({"v": value, "w": 1}))
    assert len(scores) == 1


@seed(shift_seed())
@property_settings
@given(
    st.floats(allow_nan=False, allow_infinity=False),
    st.sampled_from(["{!r}", "{:.3f}", "{:.17e}", "{:.0f}."]),
)
def test_number_parsing_matches_python(trained_snapshot, number, template):
    text = template.format(number)
    if len(text) < 64:
        verdict = from_bytes(trained_snapshot).process_one(
            generate_traffic(1).to_dict("records")[0] | {"new": text}
        )
        assert verdict.reasons[0][:2] == ("new", float(text))


@seed(shift_seed())
@property_settings
@given(st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2090, 1, 1)), st.integers(-47, 47))
def test_timestamp_parsing_matches_python(timestamp, half_hours):
    timestamp = timestamp.replace(tzinfo=datetime.timezone(datetime.timedelta(minutes=30 * half_hours)))
    utc = timestamp.astimezone(datetime.UTC)
    for value in (
        timestamp,
        timestamp.isoformat(),
        f"{timestamp:%Y/%m/%d %H:%M:%S.%f%z}",
        f"{utc:%Y-%m-%dT%H:%M:%S.%fZ}",
    ):
        time = Detector(time_field="t").process_many([{"t": value}]).time[0]
        assert time == pytest.approx(timestamp.timestamp(), abs=1e-5)


@seed(shift_seed())
@property_settings
@given(st.lists(records, max_size=6))
def test_any_record_has_finite_score_independent_of_key_order(trained_snapshot, batch):
    first, second = from_bytes(trained_snapshot), from_bytes(trained_snapshot)
    batch = [record for record in batch if len({str(key) for key in record}) == len(record)]
    verdicts = first.process_many(batch)
    assert np.isfinite(verdicts.score).all()
    assert ((verdicts.p_value > 0) & (verdicts.p_value <= 1)).all()
    assert [
        second.process_one(dict(reversed(record.items()))).score for record in batch
    ] == verdicts.score.tolist()
    assert first.to_bytes() == second.to_bytes()


def test_nested_and_dotted_names_are_equivalent():
    rows = generate_traffic(600).to_dict("records")
    nested_rows = [{"a": {"b": record["g1"], "c": [{"d": record["region"]}]}} for record in rows]
    assert run_detector(nested_rows) == run_detector(
        [{"a.b": record["g1"], "a.c.0.d": record["region"]} for record in rows]
    )


@pytest.mark.parametrize("factor", [1e-30, 1e-6, 1e9, 1e100])
def test_scores_are_scale_invariant(factor):
    events = generate_traffic(3000)
    scaled = events.assign(**{name: events[name] * factor for name in ("g1", "cpu", "watts")})
    assert np.corrcoef(run_detector(events)[0][256:], run_detector(scaled)[0][256:])[0, 1] > 0.99


def generate_metadata_fields(event_count):
    """Return {name: (expected type, values)} for identifier, timestamp and counter fields."""
    rng = make_rng(5)
    seconds = 1.7e9 + np.cumsum(rng.exponential(2, event_count) + 86400 * (rng.random(event_count) < 3e-4))
    timestamps = pd.to_datetime(seconds, unit="s")
    hosts = rng.integers(3, size=event_count)
    return {
        "uuid": ("id", [str(uuid.UUID(bytes=rng.bytes(16))) for _ in range(event_count)]),
        "trace": ("id", [rng.bytes(8).hex() for _ in range(event_count)]),
        "flow": ("id", rng.integers(2**62, size=event_count)),
        "order_id": ("id", rng.integers(10**7, size=event_count)),
        "iso": ("time", timestamps.strftime("%Y-%m-%dT%H:%M:%SZ")),
        "day": ("time", timestamps.strftime("%Y-%m-%d")),
        "apache": ("time", timestamps.strftime("%d/%b/%Y:%H:%M:%S +0000")),
        "native": ("time", timestamps),
        "epoch": ("time", seconds),
        "sentAt": ("time", np.round(1000 * (seconds + rng.normal(0, 10, event_count)))),
        "seq": ("counter", np.arange(event_count)),
        "sent_bytes": ("counter", 1_800_000_000 + np.cumsum(rng.poisson(0.2, event_count) * 1500)),
        "ticks": ("counter", np.arange(event_count) % 7000),
        "host": ("category", np.array(["a", "b", "c"])[hosts]),
        "per_host": ("counter", 10**6 * hosts + np.arange(event_count)),
        "errors": ("counter", np.arange(event_count) // 90),
    }


def test_ids_times_and_counters_neither_alert_nor_mask_faults():
    extra = generate_metadata_fields(20_100)
    events = generate_traffic(20_100).assign(**{name: column for name, (_, column) in extra.items()})
    detector = Detector()
    verdicts = detector.process_many(events[:20_000])
    types = {field.name: field.type for field in detector.fields()}
    assert {name: types[name] for name in extra} == {
        name: field_type for name, (field_type, _) in extra.items()
    }
    assert verdicts.is_alert.mean() <= 2e-3
    unscored = {name for name, (field_type, _) in extra.items() if field_type in ("id", "time")}
    assert not {reason.field for reasons in verdicts.reasons for reason in reasons} & unscored
    assert detector.process_many(events[20_000:].assign(g2=200.0)).is_alert.all()


def test_field_types_are_inferred(trained_detector):
    fields = {field.name: field for field in trained_detector.fields()}
    assert {name: fields[name][1:3] for name in ("service", "status", "cached", "bytes", "retries")} == {
        "service": ("category", "bernoulli"),
        "status": ("code", "bernoulli"),
        "cached": ("flag", "bernoulli"),
        "bytes": ("number", "gaussian"),
        "retries": ("number", "poisson"),
    }
    assert fields["cached"].normal == "false or true"


def test_types_can_be_overridden_and_fields_ignored():
    types = {"retries": "category", "g1": "counter", "g2": "id", "region": "text", "status": "number"}
    detector = Detector(types=types, ignore=["g0", "meta"])
    detector.learn_many(generate_traffic(3000))
    inferred_types = {field.name: field.type for field in detector.fields()}
    assert inferred_types.items() >= (types | {"g0": "ignored", "meta": "ignored"}).items()
    record = generate_traffic(1, 1).to_dict("records")[0]
    modified = record | {"g0": 1e9, "g2": 1e9, "meta": {"any": ["thing"]}}
    assert detector.score_one(modified) == detector.score_one(record)


def test_bit_string_outlier_alerts():
    rng = make_rng()
    bits = np.repeat(rng.random((5000, 2)) < 0.5, 12, axis=1) ^ (rng.random((5000, 24)) < 0.02)
    detector = Detector()
    detector.learn_many(["".join(map(str, row.astype(int))) for row in bits])
    assert detector.process_one("01" * 12).is_alert
    assert not detector.process_one("0" * 12 + "1" * 12).is_alert


def make_nested_record(depth):
    return json.loads('{"a":' * depth + "1" + "}" * depth)


def make_cyclic_record():
    record = {}
    record["self"] = record
    return record


INVALID_RECORDS = {
    "1 MiB": [{"a": "x" * (1 << 20)}, {"a": ["xyz" * 1000] * 400}, {"k" * (1 << 20): 1}],
    "32 levels": [
        make_nested_record(33),
        make_nested_record(500),
        make_cyclic_record(),
        {1: make_nested_record(32)},
    ],
    "4,096 fields": [dict.fromkeys(map(str, range(4097)), 1), {"a": [{"b": 1}] * 4097}, "0" * 4097],
    "mapping": [None, 5, "01x", ""],
}


@pytest.mark.parametrize("cause", INVALID_RECORDS)
def test_invalid_record_is_rejected_without_state_change(trained_detector, trained_snapshot, cause):
    for record in INVALID_RECORDS[cause]:
        for call in (
            trained_detector.process_one,
            trained_detector.score_one,
            lambda x: trained_detector.learn_many([x]),
        ):
            with pytest.raises(RecordError, match=cause):
                call(record)
    assert trained_detector.to_bytes() == trained_snapshot


def test_records_at_size_limits_are_accepted():
    detector = Detector()
    batch = [
        make_nested_record(32),
        dict.fromkeys(map(str, range(4096)), 1),
        {"a": "x" * 1_040_000},
        {"k" * 5000: make_nested_record(31)},
    ]
    assert np.isfinite(detector.process_many(batch * 3).score).all()


def test_rejected_row_does_not_affect_other_verdicts():
    valid_records = generate_traffic(2000).to_dict("records")
    mixed = [*valid_records[:1500], make_nested_record(40), *valid_records[1500:]]
    expected = Detector().process_many(valid_records).score
    verdicts = Detector().process_many(mixed, skip_refused=True)
    assert list(verdicts.refused) == [1500]
    assert np.array_equal(np.delete(verdicts.score, 1500), expected)
    with pytest.raises(RecordError, match="row 1500") as error:
        Detector().process_many(mixed)
    assert np.array_equal(error.value.verdicts.score, expected[:1500])


def test_one_off_field_names_are_evicted():
    detector = Detector()
    for start in range(0, 900_000, 300_000):
        detector.learn_many(
            {"v": 1} if i % 300 else {"v": 1, f"k{i}": 1} for i in range(start, start + 300_000)
        )
    assert len(detector.fields()) < 1000


def generate_lot_sizes(event_count, lot_size, seed):
    """Return records whose `size` is a Pareto-distributed multiple of `lot_size`."""
    sizes = lot_size * np.ceil(make_rng(seed + lot_size).pareto(1.8, event_count))
    return generate_gaussians(event_count, 2, seed).assign(size=sizes)


def infer_size_type(events):
    return next(field.type for field in train_detector(events).fields() if field.name == "size")


@pytest.mark.parametrize("lot_size", [25, 512])
def test_heavy_tailed_multiples_are_numbers_without_false_positives(lot_size):
    streams = [generate_lot_sizes(60_000, lot_size, seed) for seed in range(1, 8)]
    numeric_streams = [events for events in streams if infer_size_type(events[:5000]) == "number"]
    assert len(numeric_streams) >= 5
    assert_healthy(Detector().process_many(numeric_streams[0]), start_row=5000)


@mark_known_failure("the sizes are inferred as codes on about 1 seed in 25")
def test_heavy_tailed_multiples_are_never_codes():
    assert infer_size_type(generate_lot_sizes(5000, 25, pin_seed(5000))) == "number"
