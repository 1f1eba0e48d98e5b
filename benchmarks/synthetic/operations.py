"""Scenarios: calls, turbines, CDN caches, file access, switches and a bottling line."""

import numpy as np
import pandas as pd

from tests.detector.scenarios import DAY, HOUR, MINUTE, START_TIME, merge_by_time

from .common import (
    PointFault,
    SustainedFault,
    format_names,
    make_injector,
    sample_ar1,
    sample_diurnal_times,
    sample_zipf,
)


def generate_support_calls(rng):
    """Return calls whose topic depends on the agent, and whose wait time follows the daily load."""
    ts, agent_count = sample_diurnal_times(rng, 21, 3000), rng.integers(24, 60)
    event_count, agent = len(ts), rng.integers(agent_count, size=len(ts))
    load = 1.2 + np.sin(2 * np.pi * ((ts - START_TIME) / DAY - 0.375))
    events = {
        "ts": ts,
        "agent": format_names("a", agent),
        "topic": np.array(["billing", "returns", "setup"])[agent % 3],
        "wait_s": rng.gamma(2, 20 * load).round(),
        "talk_s": rng.lognormal(np.array([5.2, 4.6, 6.4])[agent % 3], 0.4).round(),
        "ending": rng.choice(["solved", "passed on", "dropped"], event_count, p=[0.85, 0.12, 0.03]),
    }
    return events, {
        "duration spike": PointFault(
            "topic == 'returns'", lambda rows: {"talk_s": 40 * rows.talk_s}, ("talk_s",)
        ),
        "dropped calls": SustainedFault(
            make_injector("agent == 'a004'", ending=lambda rows: "dropped"), "a004", 10 * HOUR
        ),
        "wait time increase": SustainedFault(
            make_injector("wait_s >= 0", wait_s=lambda rows: rows.wait_s + 400), "wait_s", 2 * HOUR
        ),
    }


def generate_turbine_telemetry(rng):
    """Return turbine reports with a shared wind speed. Gearbox temperature is linear in power."""
    turbine_count, round_count = rng.integers(8, 20), 30 * 144
    wind = np.abs(
        8 + 3 * sample_ar1(rng, (round_count, 1), 0.98) + rng.normal(0, 0.4, (round_count, turbine_count))
    )
    power = 2000 / (1 + np.exp((9 - wind) / 1.3)) * rng.normal(1, 0.02, wind.shape)
    events = {
        "ts": np.repeat(START_TIME + 600 * np.arange(round_count), turbine_count),
        "turbine": np.tile(format_names("T", np.arange(turbine_count)), round_count),
        "wind_ms": wind.round(1).ravel(),
        "kw": power.round().ravel(),
        "gearbox_c": rng.normal(rng.uniform(42, 50, turbine_count) + power / 100, 0.7).round(1).ravel(),
    }
    return events, {
        "zero power at high wind speed": PointFault(
            "wind_ms > 10", lambda rows: {"kw": 0.0}, ("kw", "wind_ms")
        ),
        "temperature increase": SustainedFault(
            make_injector("turbine == 'T002'", gearbox_c=lambda rows: rows.gearbox_c + 15), "T002", 6 * HOUR
        ),
        "silent turbine": SustainedFault(lambda rows: rows.query("turbine != 'T005'"), "T005", 3 * HOUR),
    }


def generate_cdn_requests(rng):
    """Return CDN requests for three content types, with a cache hit rate of 93 %."""
    event_count, site_count = 90_000, rng.integers(8, 30)
    site, content_type, is_hit = (
        sample_zipf(rng, site_count, event_count),
        rng.choice(3, event_count, p=[0.5, 0.4, 0.1]),
        rng.random(event_count) < 0.93,
    )
    events = {
        "ts": START_TIME + np.cumsum(rng.exponential(0.05, event_count)),
        "pop": format_names("pop", site),
        "type": np.array(["image", "script", "video"])[content_type],
        "cache": np.where(is_hit, "HIT", "MISS"),
        "bytes": rng.lognormal(np.array([10.5, 9, 14.5])[content_type], 0.6).round(),
        "ttfb_ms": rng.lognormal(np.where(is_hit, 1.5, 4.8), 0.3).round(1),
        "url": [f"/o/{i:x}" for i in rng.zipf(1.2, event_count)],
    }
    inject_cache_misses = make_injector(
        "pop == 'pop005'",
        cache=lambda rows: "MISS",
        ttfb_ms=lambda rows: rng.lognormal(4.8, 0.3, len(rows)).round(1),
    )
    return events, {
        "slow cache hit": PointFault("cache == 'HIT'", lambda rows: {"ttfb_ms": 130.0}, ("ttfb_ms", "cache")),
        "site cache misses": SustainedFault(inject_cache_misses, "pop005", 3 * MINUTE),
        "truncated responses": SustainedFault(
            make_injector("type == 'video'", bytes=lambda rows: (rows.bytes / 8).round()), "video", 3 * MINUTE
        ),
    }


def generate_file_accesses(rng):
    """Return file accesses in short sessions. Each account uses a single network share."""
    starts, account_count = sample_diurnal_times(rng, 14, 1500), rng.integers(60, 250)
    session_lengths = rng.geometric(0.3, len(starts))
    account, event_count = (
        np.repeat(sample_zipf(rng, account_count, len(starts)), session_lengths),
        session_lengths.sum(),
    )
    events = {
        "ts": np.repeat(starts, session_lengths) + rng.uniform(0, 90, event_count),
        "account": format_names("emp", account),
        "share": np.array(["sales", "legal", "design", "payroll", "ops"])[account % 5],
        "verb": rng.choice(["open", "save", "rename", "delete"], event_count, p=[0.7, 0.26, 0.03, 0.01]),
        "kb": rng.lognormal(5, 1.5, event_count).round(),
    }

    def inject_ransomware(test_events):
        ts = test_events.ts.min() + 0.5 * np.arange(400)
        return merge_by_time(
            test_events,
            pd.DataFrame({"ts": ts, "account": "emp011", "share": "legal", "verb": "rename", "kb": 150.0}),
        )

    return merge_by_time(pd.DataFrame(events)), {
        "share mismatch": PointFault(
            "share == 'sales' and account < 'emp040'", lambda rows: {"share": "payroll"}, ("share", "account")
        ),
        "ransomware": SustainedFault(inject_ransomware, "emp011", 2 * MINUTE),
    }


def generate_switch_counters(rng):
    """Return switch port counters that are polled each minute, with 2 % of the polls lost."""
    port_count, round_count = rng.integers(12, 30), 4 * 1440
    shape, day = (round_count, port_count), 1.3 - np.cos(2 * np.pi * np.arange(round_count)[:, None] / 1440)
    octets = rng.lognormal(17, 1.5, port_count) * day * np.exp(0.15 * sample_ar1(rng, shape, 0.8))
    events = pd.DataFrame(
        {
            "ts": (START_TIME + 60 * np.arange(round_count)[:, None] + rng.uniform(0, 2, shape)).ravel(),
            "device": np.tile(format_names("sw", np.arange(port_count) // 6), round_count),
            "interface": np.tile(format_names("eth", np.arange(port_count) % 6), round_count),
            "in_octets": octets.cumsum(axis=0).round().ravel(),
            "in_errors": rng.poisson(0.02, shape).cumsum(axis=0).ravel(),
        }
    )
    port = "device == 'sw001' and interface == 'eth002'"
    return merge_by_time(events.sample(frac=0.98, random_state=0)), {
        "error rate increase": SustainedFault(
            make_injector(port, in_errors=lambda rows: rows.in_errors + 30 * np.arange(len(rows))),
            "eth002",
            15 * MINUTE,
        ),
        "stalled counter": SustainedFault(
            make_injector(port, in_octets=lambda rows: rows.in_octets.min()), "eth002", HOUR
        ),
    }


def generate_bottling_line(rng):
    """Return fill weights from six filling heads, with two bottle sizes that alternate in long batches."""
    event_count = 60_000
    is_large = np.repeat(np.arange(40) % 2, rng.multinomial(event_count, np.ones(40) / 40))
    head = np.arange(event_count) % 6
    events = {
        "ts": START_TIME + 3.0 * np.arange(event_count),
        "product": np.where(is_large, "1 l", "330 ml"),
        "head": format_names("h", head),
        "grams": rng.normal(np.where(is_large, 1004, 333) + rng.normal(0, 0.5, 6)[head], 1.2).round(1),
        "torque": rng.normal(1.8, 0.06, event_count).round(2),
        "passed": rng.random(event_count) < 0.995,
    }
    return events, {
        "weight dip": PointFault("grams > 0", lambda rows: {"grams": rows.grams - 25}, ("grams",)),
        "head weight decrease": SustainedFault(
            make_injector("head == 'h004'", grams=lambda rows: rows.grams - 4), "h004", HOUR
        ),
        "torque decrease": SustainedFault(
            make_injector("torque > 0", torque=lambda rows: rows.torque - 0.12), "torque", 30 * MINUTE
        ),
    }


SCENARIOS = (
    generate_support_calls,
    generate_turbine_telemetry,
    generate_cdn_requests,
    generate_file_accesses,
    generate_switch_counters,
    generate_bottling_line,
)
