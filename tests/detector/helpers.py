"""Helpers that train detectors, inject faults and check verdicts."""

import re
from collections import Counter

import numpy as np
import pytest

from streamsns import Detector, from_bytes
from streamsns.snapshots import container

NUMBER_PATTERN = r"-?[0-9]+(?:\.[0-9]+)?(?:e[-+]?[0-9]+)?"


def train_detector(events, **settings):
    """Return a `Detector(**settings)` that has learned `events`."""
    detector = Detector(**settings)
    detector.learn_many(events)
    return detector


def clone_via_snapshot(detector):
    """Return an independent copy of `detector`, restored from its snapshot."""
    return from_bytes(detector.to_bytes())


def ablate_state(detector, clear_columns):
    """Return a copy of `detector` whose snapshot arrays `clear_columns` has modified in place."""
    header, arrays = container.unpack_snapshot(detector.to_bytes())
    clear_columns(arrays)
    return from_bytes(container.pack_snapshot(header, arrays))


def filter_notices(verdicts, kind):
    """Return the notices in `verdicts` whose type is `kind`."""
    return [notice for notice in verdicts.notices if notice.kind == kind]


def filter_escalations(verdicts, start_row=0):
    """Return the escalated notices in `verdicts` whose position is at least `start_row`."""
    return [notice for notice in filter_notices(verdicts, "escalated") if notice.position >= start_row]


def get_single_page(verdicts):
    """Assert that `verdicts` has exactly one escalated notice, and return that notice."""
    pages = filter_escalations(verdicts)
    assert len(pages) == 1, [page.summary for page in pages]
    return pages[0]


def get_lifecycle(notices, start):
    """Return the opened, escalated and closed notices of the incident that begins at position `start`."""
    kinds = "opened", "escalated", "closed"
    return [notice for notice in notices if notice.start == start and notice.kind in kinds]


def mark_known_failure(reason):
    """Return a strict xfail marker, which fails the run once the test passes."""
    return pytest.mark.xfail(reason=reason, raises=AssertionError, strict=True)


def assert_low_alert_rate(is_alert):
    """Assert that `is_alert` is true at most twice as often as the default rate, plus a sampling margin."""
    expected_count = 1e-3 * len(is_alert)
    assert is_alert.sum() <= 2 * expected_count + 2 * expected_count**0.5


def assert_on_most_seeds(check):
    """Assert that `check(seed)` raises no AssertionError for at least 3 of 5 seeds.

    Use this only where a known failure, which has its own pinned test, affects a minority of seeds.
    """
    errors = []
    for run_count, seed in enumerate(range(0, 50, 10), start=1):
        try:
            check(seed)
        except AssertionError as error:
            errors.append(error)
        if run_count - len(errors) == 3:
            return
    raise errors[0]


def find_largest_incident(incidents):
    """Return the most frequent start position in the verdict column `incidents`, and its alert count."""
    return Counter(start for start in incidents if start is not None).most_common(1)[0]


def assert_healthy(verdicts, start_row=0, max_pages=0):
    """Assert a low alert rate, no drift and at most `max_pages` escalations from `start_row` onwards."""
    assert_low_alert_rate(verdicts.is_alert[start_row:])
    drifts = [notice.summary for notice in filter_notices(verdicts, "drift") if notice.position >= start_row]
    pages = [notice.summary for notice in filter_escalations(verdicts, start_row)]
    assert not drifts
    assert len(pages) <= max_pages, pages


def inject_fault(events, rows, /, **changes):
    """Return a copy of `events` with the columns in `changes` overwritten at the index labels `rows`."""
    events = events.copy()
    for name, values in changes.items():
        events.loc[rows, name] = values
    return events


def select_spaced_rows(events, is_eligible, count=10):
    """Return the index labels of `count` evenly spaced rows for which `is_eligible` is true."""
    labels = events.index[is_eligible]
    return labels[np.linspace(0, len(labels) - 1, count + 2).astype(int)[1:-1]]


def count_attributed_alerts(detector, events, rows, *fields):
    """Process `events`, and return how many of `rows` alert with a top reason in `fields`."""
    reasons = detector.process_many(events).reasons
    return sum(
        bool(reasons[index]) and reasons[index][0].field in fields for index in events.index.get_indexer(rows)
    )


def extract_numbers(text):
    """Return the decimal numbers in `text` as floats."""
    return [float(number) for number in re.findall(NUMBER_PATTERN, text)]
