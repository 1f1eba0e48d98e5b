"""Scenarios: payments, freezers, a multi-tenant API, CI jobs, queues, pods and solar panels."""

import numpy as np
import pandas as pd

from tests.detector.scenarios import DAY, HOUR, MINUTE, START_TIME, merge_by_time

from .common import PointFault, SustainedFault, make_injector, sample_diurnal_times, sample_zipf


def generate_card_payments(rng):
    """Return payments with a home country and median amount per card. 2 % have a random country."""
    ts, card_count = sample_diurnal_times(rng, 20, 4000), rng.integers(400, 1500)
    event_count, countries = len(ts), np.array(["DE", "FR", "ES", "PL", "SE"])
    card, merchant, spend = (
        sample_zipf(rng, card_count, event_count),
        sample_zipf(rng, 300, event_count),
        rng.normal(3.2, 0.9, card_count),
    )
    spend[:40] = np.minimum(spend[:40], 3)
    events = {
        "ts": ts,
        "card": [f"4929-{i:05}" for i in card],
        "merchant": [f"m{i}" for i in merchant],
        "category": np.array(["food", "fuel", "travel", "games"])[merchant % 4],
        "country": countries[
            np.where(rng.random(event_count) < 0.02, rng.integers(5, size=event_count), card % 5)
        ],
        "amount": rng.lognormal(spend[card], 0.4).round(2),
        "approved": rng.random(event_count) < 0.97,
    }

    def inject_card_testing(test_events):
        attempts = test_events.query("card == '4929-00030'").sample(40, replace=True, random_state=0)
        return merge_by_time(test_events, attempts.assign(ts=test_events.ts.min() + 4.0 * np.arange(40)))

    return events, {
        "amount spike": PointFault(
            "card < '4929-00040'", lambda rows: {"amount": 30 * rows.amount}, ("amount",)
        ),
        "category mismatch": PointFault(
            "merchant == 'm4'", lambda rows: {"category": "games"}, ("category", "merchant")
        ),
        "card testing": SustainedFault(inject_card_testing, "4929-00030", 5 * MINUTE),
        "decline rate increase": SustainedFault(
            make_injector("country == 'FR'", approved=lambda rows: rng.random(len(rows)) < 0.5),
            "approved",
            2 * HOUR,
        ),
    }


def generate_freezer_telemetry(rng):
    """Return freezer reports with timing jitter, 8 % loss, 1 % late arrivals and falling battery voltage."""
    device_count, round_count = rng.integers(25, 70), 1700
    shape, minutes = (round_count, device_count), 5.0 * np.arange(round_count)[:, None]
    cycle = 0.6 * np.sin(2 * np.pi * minutes / rng.uniform(35, 70, device_count))
    events = pd.DataFrame(
        {
            "ts": (
                START_TIME + 60 * minutes + rng.uniform(0, 300, device_count) + rng.normal(0, 15, shape)
            ).ravel(),
            "eui": np.tile([f"70B3D5{i:04X}" for i in range(device_count)], round_count),
            "celsius": (rng.choice([-20, -18, 4], device_count) + cycle + rng.normal(0, 0.15, shape))
            .round(1)
            .ravel(),
            "volts": (rng.uniform(3.2, 3.6, device_count) - minutes * 4e-6 + rng.normal(0, 0.004, shape))
            .round(3)
            .ravel(),
            "rssi": rng.normal(rng.uniform(-115, -70, device_count), 3, shape).round().ravel(),
        }
    ).sample(frac=0.92, random_state=0)
    arrival = events.ts + np.where(
        rng.random(len(events)) < 0.01, rng.uniform(0, 20 * MINUTE, len(events)), 0
    )
    return events.iloc[np.argsort(arrival)], {
        "temperature spike": PointFault(
            "celsius < 0", lambda rows: {"celsius": rows.celsius + 8}, ("celsius",)
        ),
        "temperature ramp": SustainedFault(
            make_injector(
                "eui == '70B3D50003'", celsius=lambda rows: rows.celsius + 0.8 * np.arange(len(rows))
            ),
            "70B3D50003",
            HOUR,
        ),
        "silent device": SustainedFault(
            lambda rows: rows.query("eui != '70B3D50007'"), "70B3D50007", 2 * HOUR
        ),
    }


def generate_tenant_requests(rng):
    """Return requests with numeric tenant IDs, whose latency depends on the operation and the tenant."""
    event_count, tenant_count = 70_000, rng.integers(30, 150)
    ids, size = (
        np.r_[1204, 88, 3517, rng.choice(np.arange(4000, 9000), tenant_count - 3, False)],
        rng.normal(0, 0.8, tenant_count),
    )
    tenant, operation = (
        sample_zipf(rng, tenant_count, event_count),
        rng.choice(4, event_count, p=[0.55, 0.3, 0.12, 0.03]),
    )
    events = {
        "ts": START_TIME + np.cumsum(rng.exponential(0.2, event_count)),
        "org_id": ids[tenant],
        "op": np.array(["get", "list", "update", "export"])[operation],
        "plan": np.array(["free", "team", "enterprise"])[tenant % 3],
        "took_ms": rng.lognormal(np.array([2, 3.5, 3, 7])[operation] + size[tenant], 0.25).round(1),
        "code": rng.choice([200, 403, 429, 503], event_count, p=[0.97, 0.015, 0.01, 0.005]),
        "request_id": rng.integers(2**53, size=event_count),
    }
    return events, {
        "latency spike": PointFault(
            "org_id == 88 and op == 'get'", lambda rows: {"took_ms": 10 * rows.took_ms}, ("took_ms",)
        ),
        "plan mismatch": PointFault(
            "org_id == 1204", lambda rows: {"plan": "enterprise"}, ("plan", "org_id")
        ),
        "tenant latency increase": SustainedFault(
            make_injector("org_id == 3517", took_ms=lambda rows: 3 * rows.took_ms), "3517", 10 * MINUTE
        ),
        "tenant errors": SustainedFault(
            make_injector("org_id == 88", code=lambda rows: 403), "88", 10 * MINUTE
        ),
    }


def generate_ci_jobs(rng):
    """Return six CI jobs per push, mostly on weekdays. Runner names rotate daily."""
    pushes = sample_diurnal_times(rng, 40, 130)
    pushes = pushes[((pushes - START_TIME) // DAY % 7 < 5) | (rng.random(len(pushes)) < 0.1)]
    jobs, event_count = np.array(["lint", "unit", "e2e", "image", "docs", "audit"]), 6 * len(pushes)
    job, push = np.tile(np.arange(6), len(pushes)), np.repeat(np.arange(len(pushes)), 6)
    seconds = rng.lognormal(np.log([40, 300, 1100, 180, 60, 25])[job], 0.12).round()
    has_failed = rng.random(event_count) < np.array([0.04, 0.06, 0.12, 0.01, 0.01, 0.01])[job]
    events = {
        "ts": pushes[push] + seconds,
        "job": jobs[job],
        "pipeline": 90_000 + push,
        "commit": np.array([rng.bytes(20).hex() for _ in pushes])[push],
        "runner": [f"pool-{int(t // DAY) % 1000}-{rng.integers(4)}" for t in pushes[push]],
        "seconds": seconds,
        "outcome": np.where(has_failed, "failed", "passed"),
    }
    return merge_by_time(pd.DataFrame(events)), {
        "duration drop": PointFault("job == 'e2e'", lambda rows: {"seconds": 42}, ("seconds", "job")),
        "job duration increase": SustainedFault(
            make_injector("job == 'image'", seconds=lambda rows: 2 * rows.seconds), "image", 6 * HOUR
        ),
        "job failures": SustainedFault(
            make_injector("job == 'docs'", outcome=lambda rows: "failed"), "docs", 6 * HOUR
        ),
    }


def generate_queue_depths(rng):
    """Return metrics of mostly empty queues with short bursts. Queue q1 receives an hourly batch."""
    queue_count, round_count = rng.integers(6, 16), 6000
    rate = np.geomspace(5, 800, queue_count)
    arrivals = rng.poisson(rate * rng.gamma(16, 1 / 16, (round_count, queue_count)))
    arrivals[::60, 1] += int(12 * rate[1])
    depth, done = np.zeros((round_count, queue_count), int), np.zeros((round_count, queue_count), int)
    for t in range(1, round_count):
        done[t] = np.minimum(depth[t - 1] + arrivals[t], rng.poisson(1.4 * rate))
        depth[t] = depth[t - 1] + arrivals[t] - done[t]
    events = {
        "ts": np.repeat(START_TIME + MINUTE * np.arange(round_count), queue_count),
        "queue": np.tile([f"q{i}" for i in range(queue_count)], round_count),
        "depth": depth.ravel(),
        "acked_total": done.cumsum(axis=0).ravel(),
        "consumers": np.tile(rng.integers(2, 9, queue_count), round_count),
    }
    stall = make_injector(
        "queue == 'q3'",
        depth=lambda rows: rows.depth + rows.acked_total - rows.acked_total.min(),
        acked_total=lambda rows: rows.acked_total.min(),
    )
    return events, {
        "zero consumers": PointFault("queue == 'q2'", lambda rows: {"consumers": 0}, ("consumers",)),
        "stalled consumer": SustainedFault(stall, "q3", 20 * MINUTE),
    }


def generate_unkeyed_partition(rng):
    """Return a random twelfth of the 15 s reports of a pod fleet, as in one partition of an unkeyed topic."""
    pod_count, round_count = rng.integers(40, 120), 8000
    pod = np.tile(np.arange(pod_count), round_count)
    shape, is_sampled = (round_count, pod_count), rng.random(round_count * pod_count) < 1 / 12
    demand = 1 + 0.3 * np.sin(2 * np.pi * 15 * np.arange(round_count) / DAY)[:, None]
    served = rng.poisson(rng.uniform(20, 900, pod_count) * demand)
    events = pd.DataFrame(
        {
            "ts": (
                START_TIME + 15 * (np.arange(round_count)[:, None] + np.sort(rng.random(pod_count)))
            ).ravel(),
            "pod": np.array([f"web-{i:03}" for i in range(pod_count)])[pod],
            "rss_mb": rng.normal(rng.uniform(200, 2000, pod_count), 8, shape).round().ravel(),
            "requests_total": served.cumsum(axis=0).ravel(),
        }
    )[is_sampled]
    return events, {
        "memory spike": PointFault("rss_mb < 1500", lambda rows: {"rss_mb": rows.rss_mb + 200}, ("rss_mb",)),
        "memory leak": SustainedFault(
            make_injector(
                "pod == 'web-005'", rss_mb=lambda rows: rows.rss_mb + (rows.ts - rows.ts.min()) // 6
            ),
            "web-005",
            HOUR,
        ),
        "stalled counter": SustainedFault(
            make_injector("pod == 'web-009'", requests_total=lambda rows: rows.requests_total.min()),
            "web-009",
            HOUR,
        ),
        "silent pod": SustainedFault(lambda rows: rows.query("pod != 'web-011'"), "web-011", 3 * HOUR),
    }


def generate_solar_output(rng):
    """Return the power of solar panel strings, which share a daily cycle and cloud cover."""
    event_count, string_count = 30 * 288, rng.integers(6, 14)
    sun = np.maximum(np.sin(2 * np.pi * (np.arange(event_count) / 288 - 0.25)), 0)
    clouds = pd.Series(rng.normal(0, 7, event_count)).ewm(span=40).mean().to_numpy()
    watts = (sun / (1 + np.exp(-1 - clouds)))[:, None] * rng.normal(
        rng.uniform(2000, 5000, string_count), 30, (event_count, string_count)
    )
    events = {"ts": START_TIME + 300 * np.arange(event_count)} | {
        f"string{i}": watts[:, i].round() for i in range(string_count)
    }
    return events, {
        "power dip": PointFault(
            "string0 > 1000", lambda rows: {"string2": (0.6 * rows.string2).round()}, ("string2",)
        ),
        "zero power": SustainedFault(lambda rows: rows.assign(string4=0.0), "string4", 9 * HOUR),
    }


SCENARIOS = (
    generate_card_payments,
    generate_freezer_telemetry,
    generate_tenant_requests,
    generate_ci_jobs,
    generate_queue_depths,
    generate_unkeyed_partition,
    generate_solar_output,
)
