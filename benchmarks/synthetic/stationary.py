"""Healthy stationary streams with random schemas, in which every page is false."""

import numpy as np
import pandas as pd

from tests.detector.scenarios import START_TIME

from .common import format_names, sample_zipf

EVENT_COUNT = 20_000


def sample_column(rng, groups):
    """Return one column of a random distribution, whose scale or mode depends on `groups`."""
    scales, size = rng.lognormal(4, 1.5, groups.max() + 1)[groups], len(groups)
    value_count = rng.integers(2, 30)
    samplers = (
        lambda: scales * rng.normal(1, 0.04, size),
        lambda: scales * (1 + 0.04 * rng.standard_t(rng.uniform(2.5, 4), size)),
        lambda: scales * rng.lognormal(0, rng.uniform(0.3, 1.5), size),
        lambda: (
            scales * np.exp(rng.normal(0, 0.1, size) + rng.exponential(2, size) * (rng.random(size) < 1e-3))
        ),
        lambda: rng.poisson(scales / scales.mean() * rng.choice([0.05, 1, 30])),
        lambda: np.round(scales * rng.exponential(1, size) * rng.binomial(1, rng.uniform(0.02, 0.5), size)),
        lambda: format_names("c", (sample_zipf(rng, value_count, size) + groups) % value_count),
        lambda: rng.random(size) < rng.uniform(0.01, 0.3),
    )
    return samplers[rng.integers(len(samplers))]()


def generate_stationary_stream(rng):
    """Return the periodic reports of a fleet, or its events with Poisson arrivals."""
    host_count, interval = rng.choice([1, 5, 15, 50]), rng.choice([1, 15, 60, 300])
    if rng.random() < 0.5:
        rounds, hosts = np.divmod(np.arange(EVENT_COUNT), host_count)
        seconds = rounds * interval
    else:
        hosts = sample_zipf(rng, host_count, EVENT_COUNT)
        seconds = rng.exponential(interval / host_count, EVENT_COUNT).cumsum()
    groupings = hosts, sample_zipf(rng, 5, EVENT_COUNT), np.zeros(EVENT_COUNT, int)
    columns = {
        f"f{index}": sample_column(rng, groupings[rng.integers(3)])
        for index in range(rng.choice([1, 3, 8, 16]))
    }
    return pd.DataFrame({"ts": START_TIME + seconds, "host": format_names("host", hosts), **columns})
