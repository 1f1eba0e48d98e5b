"""Fields are scored conditionally on the other fields and on their entity."""

import string

import numpy as np
import pandas as pd
import pytest

from streamsns import Detector, from_bytes
from streamsns.learners.gpca.step import TOTAL_WEIGHT

from . import scenarios
from .helpers import (
    ablate_state,
    assert_healthy,
    assert_on_most_seeds,
    clone_via_snapshot,
    count_attributed_alerts,
    inject_fault,
    mark_known_failure,
    select_spaced_rows,
    train_detector,
)
from .scenarios import START_TIME, merge_by_time
from .seeds import make_rng, pin_seed


def test_conditional_outlier_alerts_despite_normal_marginal(request_scenario):
    detector, events = request_scenario
    rows = select_spaced_rows(events, events.page == "/list")
    slow = inject_fault(events, rows, ms=scenarios.PAGE_LATENCY_MS[0] * np.exp(8 * scenarios.LATENCY_LOG_STD))
    assert count_attributed_alerts(detector, slow, rows, "ms", "page") >= 9


def compute_recall(detector, records):
    """Return the fraction of `records` that alert, each on a fresh frozen copy of `detector`."""
    detector.freeze()
    snapshot = detector.to_bytes()
    return np.mean([from_bytes(snapshot).process_one(record).is_alert for record in records])


# Cluster centers. Neither a linear subspace nor a single key predicts the last coordinate.
CLUSTER_CENTERS = {
    "scattered": 12.0
    * np.array([range(7), [3, 6, 0, 5, 1, 4, 2], [5, 1, 3, 6, 0, 2, 4], [2, 5, 6, 0, 4, 1, 3]]).T,
    "by parity": 10.0 * np.array([(a, b, c, a * b * c) for a in (-1, 1) for b in (-1, 1) for c in (-1, 1)]),
}


@pytest.mark.parametrize(
    "layout",
    [
        "scattered",
        pytest.param("by parity", marks=mark_known_failure("no pair of fields separates the clusters")),
    ],
)
def test_mixture_detects_value_from_another_cluster(layout):
    rng, centers = make_rng(), CLUSTER_CENTERS[layout]
    row_centers = centers[rng.integers(len(centers), size=12_020)]
    events = pd.DataFrame(rng.normal(row_centers), columns=list("abcd"))
    detector, other_centers = (
        train_detector(events[:12_000]),
        [rng.choice(centers[centers[:, 3] != d, 3]) for d in row_centers[12_000:, 3]],
    )
    anomalies = events[12_000:].assign(d=rng.normal(other_centers)).to_dict("records")

    def clear_columns(arrays):
        arrays["scorer.mixture.counts.counts"][:] = arrays["scorer.mixture.moments.moments"][:] = 0

    assert compute_recall(detector, anomalies) >= 0.9
    assert compute_recall(ablate_state(detector, clear_columns), anomalies) <= 0.2


def test_subspace_detects_inconsistent_sensor():
    rng = make_rng()
    directions = rng.normal(size=(4, 16))
    readings = rng.normal(size=(12_200, 4)) @ (directions / np.linalg.norm(directions, axis=0))
    events = pd.DataFrame(rng.normal(readings, 0.05)).add_prefix("probe")
    detector, normal_events = train_detector(events[:12_000]), events[12_000:].query("-1 < probe3 < 0")[:20]
    anomalies = normal_events.assign(probe3=normal_events.probe3 + 1).to_dict("records")

    def clear_columns(arrays):
        arrays["scorer.subspace.columns.values"][:, TOTAL_WEIGHT:] = 0

    assert clone_via_snapshot(detector).process_one(anomalies[0]).reasons[0].field == "probe3"
    assert compute_recall(detector, anomalies) >= 0.9
    assert compute_recall(ablate_state(detector, clear_columns), anomalies) <= 0.2


def get_entity_fields(detector):
    return {field.name for field in detector.fields() if field.is_entity}


ENTITY_ENCODINGS = {
    "node": lambda events: events,
    "unit": lambda events: events.assign(unit=events.node).drop(columns="node"),
    "tenant": lambda events: events.assign(tenant=events.node.str[1:].astype(int) * 7 % 30).drop(
        columns="node"
    ),
    "k": lambda events: events.assign(k=events.node.str[1:].astype(int) * 7 % 30).drop(columns="node"),
}


@pytest.mark.parametrize("name", ENTITY_ENCODINGS)
def test_entity_is_detected_regardless_of_name_and_type(name):
    events = scenarios.generate_node_metrics(30, 600)[["ts", "node", "load"]]
    rows = select_spaced_rows(events, (events.index > 12_000) & (events.load < 60))
    events = ENTITY_ENCODINGS[name](inject_fault(events, rows, load=events.load[rows] + 12))
    detector = train_detector(events[:12_000])
    assert name in get_entity_fields(detector)
    assert count_attributed_alerts(detector, events[12_000:], rows, "load") >= 9


@pytest.mark.parametrize("step", [1, 2, 5])
def test_quantized_measurement_is_not_an_entity(step):
    rng = make_rng()
    level = rng.normal(20, 6, 5000).round()
    events = pd.DataFrame({"inlet": step * level.astype(int), "outlet": rng.normal(level, 0.7)})
    assert not get_entity_fields(train_detector(events))


def test_composite_key_is_an_entity():
    wide = scenarios.generate_node_metrics(12, 700)
    events = merge_by_time(wide.melt(["ts", "node"], var_name="metric"))
    rows = select_spaced_rows(
        events, (events.index > 18_000) & (events.metric == "load") & (events.value < 60)
    )
    detector = Detector()
    assert_healthy(detector.process_many(events[:18_000]), start_row=6000, max_pages=1)
    assert (
        count_attributed_alerts(
            detector, inject_fault(events, rows, value=events.value[rows] + 12)[18_000:], rows, "value"
        )
        >= 9
    )


def test_by_overrides_entity_detection():
    events = scenarios.generate_node_metrics(10, 300).assign(lane=lambda frame: frame.index % 2)
    assert get_entity_fields(train_detector(events, by=["lane"])) == {"lane"}
    detector = train_detector(events, by=["lane", "node"])
    assert get_entity_fields(clone_via_snapshot(detector)) == {"lane", "node"}
    with pytest.raises(ValueError, match="by"):
        detector.reconfigure(by=["node"])


def test_new_entity_uses_peer_baseline(fleet_scenario):
    detector, events = fleet_scenario
    new_node_events = (
        scenarios.generate_node_metrics(30, 1000, seed=1).query("node == 'n12'")[800:].assign(node="n30")
    )
    events = merge_by_time(events, new_node_events)
    new_node_rows = events.index[events.node == "n30"]
    verdicts = detector.process_many(
        inject_fault(events, new_node_rows[20:21], load=events.load[new_node_rows[20]] + 20)
    )
    assert verdicts.is_alert[new_node_rows[20]]
    assert verdicts.is_alert[new_node_rows].mean() <= 0.05
    assert verdicts.is_alert[new_node_rows].sum() <= 6


@pytest.mark.parametrize("user_count", [15, 600])
def test_unseen_user_terminal_pair_alerts(user_count):
    events = scenarios.generate_logins(user_count, 40_000)
    rows = select_spaced_rows(events, events.index > 30_000)
    terminals = [f"t{(int(user[1:]) + 1 + i) % user_count:03}" for i, user in enumerate(events.user[rows])]
    detector = Detector()
    assert_healthy(detector.process_many(events[:30_000]), start_row=10_000)
    assert (
        count_attributed_alerts(
            detector, inject_fault(events, rows, terminal=terminals)[30_000:], rows, "user", "terminal"
        )
        >= 9
    )


def check_steady_minority(seed):
    events, detector = scenarios.generate_requests(30_000, seed), Detector()
    verdicts = detector.process_many(events)
    assert_healthy(verdicts, start_row=5000)
    # An unlearned minority would take all 25 alerts that the stream expects.
    assert verdicts.is_alert[5000:][events.page[5000:] == "/export"].sum() <= 15
    flood = scenarios.generate_requests(300, 9, 50, events.ts.max()).assign(queue_ms=60.0)
    assert detector.process_many(flood).is_alert.mean() >= 0.95


def test_steady_minority_keeps_alert_rate_and_sensitivity():
    assert_on_most_seeds(check_steady_minority)


def test_steady_minority_never_causes_drift():
    check_steady_minority(pin_seed(8001))


@pytest.mark.parametrize("seed", range(12))
def test_low_cardinality_stream_keeps_alert_rate(seed):
    rng = make_rng(seed)
    events = {
        "ts": START_TIME + 2 * np.arange(8000),
        "pod": rng.choice(list("abcdef"), 8000),
        "hit": rng.random(8000) < 0.85,
    }
    assert_healthy(Detector().process_many(pd.DataFrame(events)), max_pages=1)


def test_attack_during_warmup_does_not_flag_legitimate_user():
    logins = scenarios.generate_logins(8, 1400)
    logins["ts"] = START_TIME + 1500 * logins.index
    failed_logins = pd.DataFrame(
        {"ts": logins.ts[40] + np.arange(1, 281) / 2, "user": "p003", "terminal": "far"}
    )
    events = merge_by_time(logins, failed_logins.assign(granted=False))
    assert Detector().process_many(events).is_alert[321:].mean() <= 0.02


def generate_word(rng, length, alphabet=string.ascii_lowercase):
    return "".join(rng.choice(list(alphabet), length))


LOG_TEMPLATES = [
    "accepted connection {n} from peer {id}",
    "wrote segment {id} with {n} entries",
    "lease {id} renewed for {n} seconds",
    "flushed {n} pages of table {id} to disk",
    "replica {id} caught up after {n} ms",
]
NEW_TEMPLATES = {
    "a new message": lambda rng: (
        f"{generate_word(rng, 6)} {generate_word(rng, 4)} {{id}} {generate_word(rng, 7)} {{n}}"
    ),
    "one new word": lambda rng: f"lease {{id}} {generate_word(rng, 7)} for {{n}} seconds",
}


@pytest.mark.parametrize("novelty", NEW_TEMPLATES)
def test_new_log_template_alerts_despite_variable_tokens(novelty):
    rng = make_rng()
    templates, rows = rng.choice(LOG_TEMPLATES, 14_000).tolist(), range(8000, 14_000, 600)
    for row in rows:
        templates[row] = NEW_TEMPLATES[novelty](rng)
    events = pd.DataFrame(
        {"line": [template.format(n=rng.integers(5000), id=rng.bytes(8).hex()) for template in templates]}
    )
    detector = Detector()
    assert_healthy(detector.process_many(events[:8000]), start_row=2000)
    assert count_attributed_alerts(detector, events[8000:], rows, "line") >= 9


def test_encoded_hostname_alerts_among_high_cardinality_names():
    rng = make_rng()
    common_names = [f"{generate_word(rng, rng.integers(3, 12))}.corp.test" for _ in range(300)]
    names = [
        common_names[i % 300] if i % 8 else f"edge-{rng.bytes(5).hex()}.cdn.test"
        for i in rng.zipf(1.2, 14_000)
    ]
    events, rows = pd.DataFrame({"lookup": names, "ms": rng.gamma(4, 2, 14_000)}), range(9000, 14_000, 500)
    tunnels = [f"{generate_word(rng, 56, string.ascii_lowercase + '234567')}.x.corp.test" for _ in rows]
    assert (
        count_attributed_alerts(Detector(), inject_fault(events, rows, lookup=tunnels), rows, "lookup") >= 5
    )


def test_low_port_alerts_among_ephemeral_ports():
    rng, rows = make_rng(), range(9000, 14_000, 500)
    events = pd.DataFrame({"src_port": rng.integers(49_152, 65_536, 14_000), "kb": rng.gamma(3, 9, 14_000)})
    assert (
        count_attributed_alerts(Detector(), inject_fault(events, rows, src_port=123), rows, "src_port") >= 7
    )


@pytest.mark.parametrize("std", [0, 2])
def test_score_increases_with_deviation(std):
    rng = make_rng()
    detector = train_detector(pd.DataFrame({"mode": 3, "size": rng.normal(500, std, 3000)}))
    verdicts = [
        clone_via_snapshot(detector).process_one({"mode": 3, "size": size}) for size in (501, 600, 5000, 5e6)
    ]
    assert np.all(np.diff([verdict.score for verdict in verdicts]) > 0)
    assert verdicts[-1].is_alert
    assert verdicts[-1].score > 1.2 * verdicts[0].score
    assert verdicts[-1].p_value < verdicts[0].p_value


def test_rotating_value_stops_alerting():
    rng, seconds = make_rng(), 4 * np.arange(40_000)
    builds = np.array([f"build-{rng.bytes(3).hex()}" for _ in range(45)])
    events = pd.DataFrame(
        {"ts": START_TIME + seconds, "build": builds[seconds // 3600], "ms": rng.gamma(9, 3, 40_000)}
    )
    assert Detector().process_many(events).is_alert[20_000:].mean() <= 2e-3


def check_inconsistent_sensor_after_drift(seed):
    rng, event_count = make_rng(seed), 30_000
    latent = np.linspace(0, 30, event_count) + rng.normal(size=event_count)
    events = pd.DataFrame(rng.normal(latent[:, None] * rng.uniform(0.5, 2, 12), 0.1)).add_prefix("s")
    detector, detected_count = train_detector(events[:10_000]), 0
    for start in range(10_000, event_count, 1000):
        event = events[start : start + 1]
        reasons = clone_via_snapshot(detector).process_many(event.assign(s3=event.s3 + 3)).reasons[0]
        detected_count += [reason.field for reason in reasons] == ["s3"]
        detector.learn_many(events[start : start + 1000])
    assert detected_count >= 17


def test_inconsistent_sensor_is_detected_after_drift():
    assert_on_most_seeds(check_inconsistent_sensor_after_drift)


def test_inconsistent_sensor_is_always_detected_after_drift():
    check_inconsistent_sensor_after_drift(pin_seed(8000))


def test_high_resolution_measurement_is_not_an_entity():
    rng = make_rng()
    speed = rng.uniform(0, 120, 60_000)
    events = pd.DataFrame({"kmh": speed.round(1), "rpm": rng.normal(800 + 22 * speed, 5).round()})
    assert not get_entity_fields(train_detector(events))
