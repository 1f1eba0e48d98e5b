"""Held-out scenarios. Move a scenario to another module once it has motivated a change to the detector."""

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


def generate_mail_deliveries(rng):
    """Return mail deliveries with a few domains per sender, and a newsletter burst at 07:00 daily."""
    ts = np.r_[
        sample_diurnal_times(rng, 12, 5000),
        (START_TIME + DAY * np.arange(12)[:, None] + 7 * HOUR + np.arange(300)).ravel(),
    ]
    event_count, sender_count, is_news = len(ts), rng.integers(100, 400), ts % 1 == 0
    sender = sample_zipf(rng, sender_count, event_count)
    events = {
        "ts": ts,
        "sender": np.where(is_news, "news", format_names("staff", sender)),
        "domain": format_names(
            "d",
            np.where(
                is_news,
                sample_zipf(rng, 400, event_count),
                (7 * sender + sample_zipf(rng, 12, event_count)) % 400,
            ),
        ),
        "kb": np.where(is_news, 85, rng.lognormal(3, 1.2, event_count).round()),
        "delivery": rng.choice(["sent", "deferred", "bounced"], event_count, p=[0.95, 0.035, 0.015]),
    }

    def inject_spam(test_events):
        burst = {
            "ts": test_events.ts.min() + np.arange(300.0),
            "sender": "staff020",
            "domain": format_names("d", np.arange(300)),
        }
        return merge_by_time(test_events, pd.DataFrame(burst).assign(kb=12.0, delivery="sent"))

    return merge_by_time(pd.DataFrame(events)), {
        "size spike": PointFault("sender != 'news'", lambda rows: {"kb": 400_000.0}, ("kb",)),
        "spam burst": SustainedFault(inject_spam, "staff020", 5 * MINUTE),
        "bounce rate increase": SustainedFault(
            make_injector("kb % 2 == 0", delivery=lambda rows: "bounced"), "bounced", HOUR
        ),
    }


def generate_room_sensors(rng):
    """Return room temperature and CO2 readings, which rise during weekday working hours."""
    room_count, round_count = rng.integers(10, 30), 28 * 144
    hour, shape = np.arange(round_count)[:, None] / 6, (round_count, room_count)
    occupancy = (hour // 24 % 7 < 5) * np.maximum(np.sin(np.pi * (hour % 24 - 7) / 11), 0)
    events = {
        "ts": (START_TIME + HOUR * hour + np.sort(rng.uniform(0, 60, room_count))).ravel(),
        "room": np.tile(format_names("r", np.arange(room_count)), round_count),
        "celsius": (rng.uniform(18, 20, room_count) + 3 * occupancy + 0.3 * sample_ar1(rng, shape, 0.9))
        .round(1)
        .ravel(),
        "co2": (
            420
            + occupancy * rng.uniform(200, 700, room_count) * np.exp(0.15 * sample_ar1(rng, shape, 0.8))
            + rng.normal(0, 8, shape)
        )
        .round()
        .ravel(),
    }
    return events, {
        "temperature spike": PointFault("co2 > 0", lambda rows: {"celsius": rows.celsius + 5}, ("celsius",)),
        "temperature decrease": SustainedFault(
            make_injector("room == 'r003'", celsius=lambda rows: rows.celsius - 4), "r003", 3 * HOUR
        ),
        "stuck sensor": SustainedFault(
            make_injector("room == 'r005'", co2=lambda rows: 612.0), "r005", 8 * HOUR
        ),
    }


def generate_app_sessions(rng):
    """Return app launches with a start time per platform, and a new build that rolls out over one day."""
    ts = sample_diurnal_times(rng, 8, 12_000)
    event_count, platform = len(ts), rng.choice(3, len(ts), p=[0.55, 0.38, 0.07])
    events = {
        "ts": ts,
        "platform": np.array(["android", "ios", "web"])[platform],
        "build": np.where((ts - START_TIME) / DAY > 1 + rng.random(event_count), "4.2", "4.1"),
        "country": format_names("c", sample_zipf(rng, 25, event_count)),
        "start_ms": rng.lognormal(np.array([6.9, 6.4, 7.6])[platform], 0.35).round(),
        "crashed": rng.random(event_count) < 0.006,
    }
    return events, {
        "start time spike": PointFault(
            "platform == 'ios'", lambda rows: {"start_ms": 25 * rows.start_ms}, ("start_ms", "platform")
        ),
        "crash rate increase": SustainedFault(
            make_injector("platform == 'web' and start_ms % 3 == 0", crashed=lambda rows: True),
            "web",
            2 * HOUR,
        ),
        "country latency increase": SustainedFault(
            make_injector("country == 'c004'", start_ms=lambda rows: 2.5 * rows.start_ms), "c004", 2 * HOUR
        ),
    }


def generate_table_loads(rng):
    """Return hourly ETL loads per table, whose row counts have a daily season."""
    table_count, hour_count = rng.integers(15, 40), 24 * 60
    hour, shape = np.arange(hour_count)[:, None], (hour_count, table_count)
    rows = (
        rng.lognormal(9, 2, table_count)
        * (1.4 - np.cos(2 * np.pi * hour / 24))
        * rng.lognormal(0, 0.06, shape)
    )
    events = {
        "ts": (START_TIME + HOUR * hour + np.sort(rng.uniform(0, 1200, table_count))).ravel(),
        "table": np.tile(format_names("t", np.arange(table_count)), hour_count),
        "rows": rows.round().ravel(),
        "seconds": ((5 + rows / 4000) * rng.lognormal(0, 0.15, shape)).round(1).ravel(),
        "null_share": rng.normal(rng.uniform(0.01, 0.3, table_count), 0.002, shape).round(4).ravel(),
    }
    return events, {
        "row count dip": PointFault("rows > 500", lambda rows: {"rows": (rows.rows / 10).round()}, ("rows",)),
        "null rate increase": SustainedFault(
            make_injector("table == 't004'", null_share=lambda rows: rows.null_share + 0.1), "t004", 4 * HOUR
        ),
        "silent table": SustainedFault(lambda rows: rows.query("table != 't006'"), "t006", 12 * HOUR),
    }


SCENARIOS = generate_mail_deliveries, generate_room_sensors, generate_app_sessions, generate_table_loads
