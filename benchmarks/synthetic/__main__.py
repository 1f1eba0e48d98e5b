"""Synthetic healthy streams, with faults injected into their last fifth.

A healthy run passes if, after its first third, it alerts at no more than twice the rate (plus a sampling
margin), accepts no drift, and escalates at most once plus once per ten days. A point fault is injected ten
times, and passes if nine alert with the right top reason. A sustained fault passes if an escalation names it
within its maximum delay, and there are at most two escalations.

python -m benchmarks.synthetic [SEED_COUNT]
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd

from streamsns import Detector
from tests.detector.helpers import (
    clone_via_snapshot,
    count_attributed_alerts,
    filter_escalations,
    inject_fault,
    select_spaced_rows,
)
from tests.detector.scenarios import DAY

from . import applications, elementary, held_out, operations, telemetry
from .common import PointFault

GROUPS = {
    "Used in development": applications.SCENARIOS
    + telemetry.SCENARIOS
    + operations.SCENARIOS
    + elementary.SCENARIOS,
    "Held out": held_out.SCENARIOS,
}


def check_healthy_run(batches, events):
    start_row = len(events) // 3
    alerts = np.concatenate([batch.is_alert for batch in batches])[start_row:]
    kinds = Counter(
        notice.kind for batch in batches for notice in batch.notices if notice.position >= start_row
    )
    expected_count, days = 1e-3 * len(alerts), (events.ts.max() - events.ts[start_row]) / DAY
    has_few_notices = kinds["escalated"] <= 1 + days / 10 and not kinds["drift"]
    details = (
        f"{alerts.sum() / expected_count:.1f}× the rate, "
        f"{kinds['escalated']} escalated, {kinds['drift']} drifts"
    )
    return (
        has_few_notices and alerts.sum() <= 2 * expected_count + 2 * expected_count**0.5,
        f"{details} in {days:.1f} days",
    )


def check_point_fault(fault, detector, test_events):
    rows = select_spaced_rows(test_events, test_events.eval(fault.condition))
    detected_count = count_attributed_alerts(
        detector, inject_fault(test_events, rows, **fault.inject(test_events.loc[rows])), rows, *fault.fields
    )
    return detected_count >= 9, f"{detected_count} of 10"


def check_sustained_fault(fault, detector, test_events):
    events = fault.inject(test_events)
    pages = filter_escalations(
        detector.process_many(events[events.ts <= test_events.ts.min() + fault.max_delay_seconds])
    )
    summaries = [notice.summary for notice in pages if fault.expected_name in notice.summary]
    return bool(summaries) and len(
        pages
    ) <= 2, f"{len(pages)} escalated; {summaries[0] if summaries else 'none names it'}"


def iterate_outcomes(scenario, seed):
    """Yield (check type, name, has passed, details) for the healthy run and for each fault of `scenario`."""
    events, faults = scenario(np.random.default_rng(seed))
    events = pd.DataFrame(events).reset_index(drop=True)
    detector, split_row = Detector(), len(events) * 4 // 5
    training_verdicts, test_events = detector.process_many(events[:split_row]), events[split_row:]
    yield (
        "Healthy",
        "healthy",
        *check_healthy_run(
            [training_verdicts, clone_via_snapshot(detector).process_many(test_events)], events
        ),
    )
    for name, fault in faults.items():
        check = check_point_fault if isinstance(fault, PointFault) else check_sustained_fault
        yield type(fault).__name__, name, *check(fault, clone_via_snapshot(detector), test_events)


def print_report(scenarios, seed_count):
    totals, kinds = Counter(), ("Healthy", "PointFault", "SustainedFault")
    rows, failures = [], []
    for scenario in scenarios:
        counts = Counter()
        for seed in range(seed_count):
            for kind, name, has_passed, details in iterate_outcomes(scenario, seed):
                counts.update({(kind, "passed"): int(has_passed), (kind, "all"): 1})
                failures += [] if has_passed else [f"- {scenario.__name__} {seed}, {name}: {details}"]
        totals.update(counts)
        rows.append((scenario.__name__, counts))
    print("\n| Scenario | Healthy runs | Point faults | Sustained faults |\n|---|---|---|---|")
    for name, counts in [*rows, ("**all**", totals)]:
        print(f"| {name} |", *(f"{counts[kind, 'passed']} of {counts[kind, 'all']} |" for kind in kinds))
    print("\nFailures:\n", *failures or ["none"], sep="\n")


def main(seed_count=3):
    for title, scenarios in GROUPS.items():
        print(f"\n### {title}")
        print_report(scenarios, seed_count)


if __name__ == "__main__":
    # `make bench` passes the data directory, which this benchmark does not use.
    main(*(int(argument) for argument in sys.argv[1:] if argument.isdigit()))
