"""The realized alert rate matches the configured rate."""

import numpy as np
import pandas as pd
import pytest

from streamsns import Detector

from .helpers import filter_notices, mark_known_failure
from .seeds import make_rng
from .streams import generate_gaussians, generate_traffic

STREAMS = {
    "one gaussian": lambda event_count: generate_gaussians(event_count, 1),
    "eight gaussians": lambda event_count: generate_gaussians(event_count, 8),
    "lognormal": lambda event_count: np.exp(generate_gaussians(event_count, 4)),
    "heavy tails": lambda event_count: make_rng().standard_t(3, (event_count, 4)),
    "uniform": lambda event_count: make_rng().random((event_count, 4)),
    "mixed": generate_traffic,
}


@pytest.mark.parametrize("stream", STREAMS)
@pytest.mark.parametrize("rate", [1e-2, 1e-3, 1e-4])
def test_alert_fraction_matches_configured_rate(stream, rate, request):
    verdicts = Detector(rate).process_many(STREAMS[stream](int(60 / rate)))
    assert verdicts.is_alert.mean() <= 2 * rate
    assert not filter_notices(verdicts, "drift")
    if stream == "uniform":
        request.applymarker(mark_known_failure("bounded distributions alert below the configured rate"))
    assert verdicts.is_alert.mean() >= 0.5 * rate


def test_p_values_are_uniform():
    runs = [Detector().process_many(generate_traffic(20_000, seed)).p_value[2000:] for seed in range(5)]
    for level in (0.01, 0.1, 0.5):
        assert np.median(np.mean(np.less(runs, level), axis=1)) == pytest.approx(level, rel=0.25)


@pytest.mark.parametrize("record", [{"a": 1, "b": "x", "c": True}, {"a": 0.0}, {}, "0110"])
def test_constant_stream_never_alerts(record):
    assert not Detector(0.05).process_many([record] * 20_000).is_alert.any()


@pytest.mark.parametrize("probabilities", [(0.5, 0.5), (0.9, 0.08, 0.02), (0.995, 0.005)])
def test_tied_scores_do_not_inflate_alert_rate(probabilities):
    values = make_rng().choice(list("abc")[: len(probabilities)], 50_000, p=probabilities)
    assert Detector().process_many(pd.DataFrame({"v": values})).is_alert.mean() <= 2e-3


def test_warmup_is_flagged_and_suppresses_alerts():
    records = generate_traffic(400).to_dict("records")
    records[200]["g1"] = 1e9
    verdicts = Detector(0.2).process_many(records)
    assert verdicts.warming_up.tolist() == [True] * 256 + [False] * 144
    assert not verdicts.is_alert[:256].any()
    assert np.isfinite(verdicts.score).all()


def test_extreme_value_alerts_after_warmup_and_at_low_rates():
    for rate, event_count in ((1e-3, 300), (1e-6, 3000)):
        detector = Detector(rate)
        detector.learn_many(generate_traffic(event_count))
        assert detector.process_many(generate_traffic(1, 1).assign(g1=1e9)).is_alert[0]


def test_alerts_per_hour_sets_alert_rate():
    events = generate_traffic(100_000).assign(ts=1.7e9 + np.arange(100_000) * 0.36)  # ten hours
    detector = Detector(alerts_per_hour=30)
    assert 150 <= detector.process_many(events).is_alert.sum() <= 600
    assert detector.status().expected_alert_rate == pytest.approx(3e-3, rel=0.02)


def test_alert_rate_is_reconfigurable(trained_detector):
    trained_detector.reconfigure(alert_rate=0.02)
    assert 0.01 <= trained_detector.process_many(generate_traffic(10_000, 1)).is_alert.mean() <= 0.04
    with pytest.raises(ValueError, match="redact"):
        trained_detector.reconfigure(redact=["region"])


@pytest.mark.parametrize(
    "settings",
    [
        {"alert_rate": 0},
        {"alert_rate": float("nan")},
        {"alerts_per_hour": -1},
        {"accept_after": 3},
        {"accept_after_seconds": -1},
        {"types": {"a": "colour"}},
        {"ignore": [""]},
        {"seed": 0.5},
    ],
)
def test_invalid_settings_are_rejected(settings):
    with pytest.raises(ValueError, match=r"must|choose"):
        Detector(**settings)


@pytest.mark.parametrize("rate", [1e-6, 1e-7])
def test_flood_keeps_alerting_at_low_rate(rate):
    detector = Detector(rate)
    detector.learn_many(generate_traffic(3000))
    assert detector.process_many(generate_traffic(200, 1).assign(g1=1e9)).is_alert.mean() >= 0.95
