"""Reasons and field summaries agree with the input."""

import re

import numpy as np
import pandas as pd
import pytest

from streamsns import Detector

from . import scenarios
from .helpers import NUMBER_PATTERN, extract_numbers, train_detector
from .seeds import make_rng
from .streams import generate_traffic


def generate_irregular_numbers(event_count):
    """Return fields that a range summarizes poorly: bimodal, zero-inflated, heavy-tailed or extreme."""
    rng = make_rng()
    protocol = rng.integers(3, size=event_count)
    return pd.DataFrame(
        {
            "proto": np.array(["tcp", "udp", "icmp"])[protocol],
            "pkts": 1 + rng.geometric(np.array([0.1, 0.6, 0.95])[protocol]),
            "modes": rng.normal(rng.choice([-50, 50], event_count)),
            "drops": rng.exponential(9, event_count).round() * (rng.random(event_count) < 0.05),
            "huge": 1e15 + rng.normal(0, 100, event_count).round(),
            "tiny": rng.lognormal(-30, 1, event_count),
            "fine": rng.normal(1000, 0.001, event_count),
            "tails": rng.standard_cauchy(event_count),
            "flag": rng.random(event_count) < np.array([0.01, 0.5, 0.99])[protocol],
            "maybe": np.where(rng.random(event_count) < np.array([0.01, 0.5, 0.99])[protocol], None, "here"),
        }
    )


STREAMS = {
    "traffic": lambda: generate_traffic(15_000),
    "requests": lambda: scenarios.generate_requests(15_000),
    "fleet": scenarios.generate_faulty_fleet,
    "logins": lambda: scenarios.generate_logins(40, 10_000),
    "walk": lambda: scenarios.make_series(np.cumsum(make_rng().standard_t(3, 10_000))),
    "irregular": lambda: generate_irregular_numbers(15_000),
}


def matches_expectation(value, expected):
    if bounds := re.match(rf"({NUMBER_PATTERN}) to ({NUMBER_PATTERN})\b", expected):
        return isinstance(value, int | float) and float(bounds[1]) <= value <= float(bounds[2])
    choices = re.split(r" for |, given | at this time| after its last|, up from ", expected)[0].split(" or ")
    if isinstance(value, bool) or value is None:
        return ("absent" if value is None else str(value).lower()) in choices
    if isinstance(value, str):
        return f'"{value}"' in choices or "a text" in choices
    return "a number" in choices or any(
        re.fullmatch(NUMBER_PATTERN, choice) and float(choice) == value for choice in choices
    )


@pytest.mark.parametrize("rate", [0.2, 0.01])
@pytest.mark.parametrize("stream", STREAMS)
def test_reason_value_is_outside_expected_range(stream, rate):
    events = pd.DataFrame(STREAMS[stream]())
    verdicts = Detector(rate).process_many(events)
    reasons = [(row, reason) for row, reasons in enumerate(verdicts.reasons) for reason in reasons]
    assert reasons or stream == "logins"
    contradictions = [
        reason[:3] for _, reason in reasons if matches_expectation(reason.value, reason.expected)
    ]
    assert not contradictions
    # Each reason has the input's field name and the record's value.
    for row, (field, value, _, _) in reasons[:: max(len(reasons) // 200, 1)]:
        assert pd.isna(events[field][row]) if value is None else value == events[field][row]


def test_reason_names_conditioning_field_and_value(request_scenario):
    detector, events = request_scenario
    (reason, *_) = detector.process_one(
        events.query("page == '/list'").iloc[0].to_dict() | {"ms": 100.0}
    ).reasons
    assert reason[:2] == ("ms", 100)
    assert reason.expected.endswith(" for page /list")
    low, high = extract_numbers(reason.expected)
    assert 8 < low < 15 < 27 < high < 45


@pytest.mark.parametrize("length", [50, 150])
def test_truncated_strings_keep_distinguishing_part(length):
    prefix = ("/srv/store/objects" * 9)[:length]
    detector = train_detector([{"file": f"{prefix}/{('north', 'south')[i % 7 % 2]}"} for i in range(2000)])
    verdict = detector.process_one({"file": f"{prefix}/west"})
    assert "north" in verdict.reasons[0].expected
    assert "south" in verdict.reasons[0].expected
    assert "west" in verdict.notices[0].summary


def test_field_summary_omits_rare_values_and_shows_list_items():
    records = [{"port": 443 if i % 9 else 80, "tags": ["blue", "green"][: 1 + i % 2]} for i in range(6000)]
    records[100] |= {"port": 31_337}
    fields = {field.name: field.normal for field in train_detector(records).fields()}
    assert "443" in fields["port"]
    assert "31337" not in fields["port"]
    assert "blue" in fields["tags"]


@pytest.mark.parametrize("library", ["pandas", "polars"])
def test_verdicts_convert_to_frame(trained_detector, library):
    records = generate_traffic(50, 1).to_dict("records")
    records[10]["region"], records[20]["g1"], records[30]["region"] = "mars", 1e6, None
    verdicts = trained_detector.process_many(records)
    frame = getattr(verdicts, f"to_{library}")()
    assert type(frame).__module__.startswith(library)
    for name in "score", "p_value", "is_alert":
        assert frame[name].to_list() == getattr(verdicts, name).tolist()
    assert [frame["field"][row] for row in (10, 20, 30)] == ["region", "g1", "region"]
    assert (frame["value"][10], frame["incident"][10]) == ("mars", 10_010)
    assert len(getattr(trained_detector.process_many([]), f"to_{library}")()) == 0


def test_expected_range_keeps_magnitude_of_large_integers():
    detector = train_detector([{"atoms": size} for size in make_rng().normal(1e24, 1e22, 2000)])
    low, high = extract_numbers(detector.process_one({"atoms": 2e24}).reasons[0].expected)[:2]
    assert 9e23 < low < high < 1.1e24


@pytest.mark.parametrize("seed", range(4))
def test_extreme_count_is_not_attributed_to_correlated_fields(seed):
    rng = make_rng(seed)
    latent = rng.normal(size=(4040, 2))
    numbers = latent @ rng.normal(size=(2, 12)) + 0.1 * rng.normal(size=(4040, 12))
    frame = pd.DataFrame(numbers).add_prefix("g")
    frame["retries"] = rng.poisson(np.exp(0.5 + 0.4 * latent[:, 0])).clip(0, 14)
    detector = train_detector(frame[:4000])
    detector.freeze()
    reasons = detector.process_many(frame[4000:].assign(retries=1000)).reasons
    assert sum([reason.field for reason in row_reasons] == ["retries"] for row_reasons in reasons) >= 38
