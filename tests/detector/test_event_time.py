"""Event time tolerates wrong, missing and out-of-order timestamps."""

import datetime

import numpy as np
import pandas as pd
import pytest

from streamsns import Detector

from . import scenarios
from .helpers import assert_healthy, filter_escalations, filter_notices, inject_fault
from .scenarios import DAY, HOUR, MINUTE, START_TIME
from .seeds import make_rng
from .streams import generate_traffic


def sample_uniform(event_count):
    return make_rng(3).random(event_count)


TIMESTAMP_ERRORS = {
    "one ahead": lambda ts: ts + 16 * MINUTE * (ts.index == len(ts) - 5000),
    "a few far ahead": lambda ts: ts + 400 * DAY * (sample_uniform(len(ts)) < 0.002),
    "a few late": lambda ts: ts - 3 * HOUR * (sample_uniform(len(ts)) < 0.01),
    "a few zero": lambda ts: ts.where(sample_uniform(len(ts)) > 0.01, 0),
    "missing": lambda ts: ts.where(sample_uniform(len(ts)) > 0.1),
    "repeated": lambda ts: ts // 10 * 10,
    "jitter": lambda ts: ts - 3 * MINUTE * sample_uniform(len(ts)),
}


@pytest.mark.parametrize("error", TIMESTAMP_ERRORS)
def test_timestamp_errors_do_not_accept_flood_as_drift(error):
    events = scenarios.generate_requests(19_000, events_per_second=100)[["ts", "result", "queue_ms"]]
    events = inject_fault(events, events.index[9000:], result="denied").assign(
        ts=TIMESTAMP_ERRORS[error](events.ts)
    )
    verdicts = Detector().process_many(events)
    assert not filter_notices(verdicts, "drift")
    assert verdicts.is_alert[9000:].mean() > 0.95


@pytest.mark.parametrize("error", TIMESTAMP_ERRORS)
def test_timestamp_errors_cause_no_false_positives(error):
    events, detector = scenarios.generate_requests(20_000), Detector()
    assert_healthy(
        detector.process_many(events.assign(ts=TIMESTAMP_ERRORS[error](events.ts))), start_row=5000
    )
    assert detector.status().time_field == "ts"


def test_out_of_order_events_cause_no_false_positives():
    events = scenarios.generate_node_metrics(20, 800)
    shuffled = events.iloc[np.argsort(events.index + 30 * sample_uniform(len(events)))]
    assert_healthy(Detector().process_many(shuffled), start_row=5000, max_pages=1)


def test_backlog_does_not_escalate():
    events = generate_traffic(30_000)
    gaps = np.where((events.index >= 10_000) & (events.index < 25_000), 2e-5, 0.2)
    verdicts = Detector().process_many(events, times=START_TIME + np.cumsum(gaps))
    assert not filter_escalations(verdicts, start_row=10_000)
    assert not filter_notices(verdicts, "drift")


def test_change_during_backlog_is_accepted():
    events = generate_traffic(25_000)
    events.loc[10_000:, "region"] = "mars"
    verdicts = Detector().process_many(events, times=START_TIME + 2e-5 * np.arange(25_000))
    assert len(filter_notices(verdicts, "drift")) == 1
    assert verdicts.is_alert[20_000:].mean() < 0.01


SECONDS = START_TIME + 90.0 * np.arange(300)
INDEX = pd.to_datetime(SECONDS, unit="s")
TIME_FORMATS = {
    **{f"an index in {unit}": INDEX.as_unit(unit) for unit in ("s", "ms", "us", "ns")},
    "an index with a zone": INDEX.tz_localize("UTC").tz_convert("Asia/Tokyo"),
    "a series": pd.Series(INDEX),
    "a series with a zone": pd.Series(INDEX.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    "an array": INDEX.to_numpy(),
    "datetimes": [datetime.datetime.fromtimestamp(second, datetime.UTC) for second in SECONDS],
    "datetimes with no zone": list(INDEX.to_pydatetime()),
}


@pytest.mark.parametrize("time_format", TIME_FORMATS)
def test_times_accept_datetime_types(time_format):
    records, batched, looped, reference = (
        generate_traffic(300).to_dict("records"),
        Detector(),
        Detector(),
        Detector(),
    )
    assert batched.process_many(records, times=TIME_FORMATS[time_format]).time.tolist() == SECONDS.tolist()
    for record, time in zip(records, TIME_FORMATS[time_format], strict=True):
        looped.process_one(record, time=time)
    reference.process_many(records, times=SECONDS)
    assert batched.to_bytes() == looped.to_bytes() == reference.to_bytes()
