"""Healthy streams whose level moves: a random walk, a trend, and the first periods of a daily cycle."""

import numpy as np
import pandas as pd

from tests.detector.scenarios import DAY, START_TIME, make_series

from .common import format_names


def generate_random_walk(rng):
    return make_series(rng.uniform(500, 5000) + rng.normal(0, 10, 4000).cumsum(), rng.choice([10, 60, 300]))


def generate_trend(rng):
    values = rng.uniform(0.5, 5) * np.arange(1000) + rng.normal(100, 10, 1000)
    return make_series(values, rng.choice([10, 60, 300]))


def generate_first_days(rng):
    """Return two days of 30 hosts' request rates, which follow one daily cycle."""
    rounds, hosts = np.divmod(np.arange(30 * 1440), 30)
    seconds = 120.0 * rounds
    demand = 1 + rng.uniform(0.2, 0.6) * np.sin(2 * np.pi * (seconds / DAY + rng.random()))
    return pd.DataFrame(
        {
            "ts": START_TIME + seconds,
            "host": format_names("h", hosts),
            "rate": rng.poisson(2500 * demand) / 120,
        }
    )


GENERATORS = generate_random_walk, generate_trend, generate_first_days
