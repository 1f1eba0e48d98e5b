"""Seeded synthetic streams with timestamps and entities. Each frame is sorted by its `ts` column."""

import numpy as np
import pandas as pd

from .seeds import make_rng

START_TIME = 1_709_510_400  # a Monday, 00:00 UTC
MINUTE, HOUR, DAY = 60, 3600, 86_400
PAGES = np.array(["/list", "/item", "/cart", "/search", "/export"])
PAGE_LATENCY_MS = np.array([20.0, 60.0, 150.0, 500.0, 4000.0])
LATENCY_LOG_STD = 0.2  # standard deviation of log latency


def generate_requests(event_count, seed=0, events_per_second=5.0, start_time=START_TIME):
    """Return HTTP requests whose latency depends on `page`. `/export` is a steady 5 % minority."""
    rng = make_rng(seed)
    page = rng.choice(5, event_count, p=[0.4, 0.25, 0.2, 0.1, 0.05])
    return pd.DataFrame(
        {
            "ts": start_time + np.cumsum(rng.exponential(1 / events_per_second, event_count)),
            "page": PAGES[page],
            "ms": PAGE_LATENCY_MS[page] * rng.lognormal(0, LATENCY_LOG_STD, event_count),
            "rows": np.round(np.where(page == 4, 50_000, 40) * rng.lognormal(0, 0.3, event_count)),
            "result": np.where(rng.random(event_count) < 0.01, "error", "ok"),
            "coupon": np.where(
                rng.random(event_count) < 0.01, None, rng.choice(["none", "spring", "staff"], event_count)
            ),
            "queue_ms": rng.normal(30, 3, event_count),
        }
    )


def generate_node_metrics(node_count, round_count, seed=0, step_seconds=MINUTE):
    """Return a record per node and round: a level (`load`), a rising gauge (`filled`) and a counter
    (`packets`).
    """
    rng = make_rng(seed)
    shape = round_count, node_count
    packets = np.cumsum(rng.poisson(np.geomspace(200, 200_000, node_count), shape), axis=0)
    filled = np.linspace(10, 60, node_count) + np.cumsum(rng.gamma(4, 0.0005, shape), axis=0)
    return pd.DataFrame(
        {
            "ts": (
                START_TIME
                + step_seconds * (np.arange(round_count)[:, None] + np.linspace(0, 0.5, node_count))
            ).ravel(),
            "node": np.tile([f"n{i:02}" for i in range(node_count)], round_count),
            "load": (np.linspace(10, 90, node_count) + rng.normal(0, 1, shape)).ravel(),
            "filled": filled.round(4).ravel(),
            "packets": packets.ravel(),
        }
    )


def generate_logins(user_count, event_count, seed=0):
    """Return logins of `user_count` users, each of whom always uses the same terminal."""
    rng = make_rng(seed)
    user_indices = rng.integers(user_count, size=event_count)
    return pd.DataFrame(
        {
            "ts": START_TIME + np.cumsum(rng.exponential(3, event_count)),
            "user": [f"p{i:03}" for i in user_indices],
            "terminal": [f"t{i:03}" for i in user_indices],
            "granted": rng.random(event_count) < 0.96,
        }
    )


def make_series(values, step_seconds=5 * MINUTE):
    """Return a frame with `values` in the column `level`, at intervals of `step_seconds`."""
    return pd.DataFrame({"ts": START_TIME + step_seconds * np.arange(len(values)), "level": values})


def generate_faulty_fleet():
    """Return node metrics with a spike, a reporting gap, a counter reset and a permanent level shift."""
    events = generate_node_metrics(12, 700)
    minute = (events.ts - START_TIME) // MINUTE
    events.loc[(events.node == "n01") & (minute == 200), "load"] += 40
    events.loc[(events.node == "n02") & (minute >= 300), "load"] += 25
    is_restarted = (events.node == "n03") & (minute >= 250)
    events.loc[is_restarted, "packets"] -= events.packets[is_restarted].min()
    events["note"] = [f"check {i % 977} by w{'xyz'[i % 3]}" for i in range(len(events))]
    return events[(events.node != "n04") | ~minute.between(520, 600)].to_dict("records")


def merge_by_time(*frames):
    """Return the rows of `frames`, stably sorted by `ts` and reindexed from 0."""
    return pd.concat(frames).sort_values("ts", kind="stable").reset_index(drop=True)
