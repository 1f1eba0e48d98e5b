"""Building blocks of a scenario: a function that maps a random generator to (events, faults by name)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.signal import lfilter

from tests.detector.helpers import inject_fault
from tests.detector.scenarios import DAY, START_TIME


class PointFault(NamedTuple):
    condition: str  # a pandas expression that selects the eligible rows
    inject: Callable  # maps the selected rows to {column: new values}
    fields: tuple  # acceptable as the top reason


class SustainedFault(NamedTuple):
    inject: Callable  # maps the test events to the faulty events
    expected_name: str  # must occur in the page's summary
    max_delay_seconds: float


def make_injector(condition, **changes):
    """Return a function that overwrites the rows matching `condition` with `changes[column](rows)`."""

    def inject(events):
        selected = events.query(condition)
        return inject_fault(
            events,
            selected.index,
            **{name: compute_values(selected) for name, compute_values in changes.items()},
        )

    return inject


def sample_diurnal_times(rng, day_count, events_per_day):
    """Return Poisson arrival times whose rate is five times higher at 15:00 than at 03:00."""
    seconds = np.sort(rng.uniform(0, day_count * DAY, int(day_count * events_per_day / 0.6)))
    return (
        START_TIME
        + seconds[rng.random(len(seconds)) < 0.6 + 0.4 * np.sin(2 * np.pi * (seconds / DAY - 0.375))]
    )


def sample_zipf(rng, value_count, event_count):
    """Return `event_count` integers below `value_count`, with P(i) proportional to 1 / (i + 3)."""
    weights = 1 / (np.arange(value_count) + 3.0)
    return rng.choice(value_count, event_count, p=weights / weights.sum())


def sample_ar1(rng, shape, autocorrelation):
    """Return unit-variance AR(1) noise along axis 0, with the given lag-1 `autocorrelation`."""
    return lfilter([(1 - autocorrelation**2) ** 0.5], [1, -autocorrelation], rng.normal(size=shape), axis=0)


def format_names(prefix, numbers):
    """Return `prefix` followed by each of `numbers`, zero-padded to three digits."""
    return np.char.add(prefix, np.char.zfill(np.asarray(numbers).astype(str), 3))
