"""Precision, recall and F1 of pages (escalated notices) on real streams with labeled incidents.

The first page within an incident's rows detects it. Any other page is a false positive, including a repeat.
A page is not scored if it precedes the stream's `first_scored_row`, or if it detects nothing and lies in an
optional incident. A detection has the right cause if its entity or first field is one of the incident's
causes. Counts are summed by source (a stream is named FAMILY_SOURCE_NAME), and the means are over sources.

python -m benchmarks.pages DATA_DIRECTORY
"""

import json
import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from streamsns import Detector

from . import streams

SUBDIRECTORIES = ("timed", "telemetry")
METRIC_NAMES = ("precision", "recall", "f1", "cause_accuracy")

type Records = list[dict[str, object]]


class Page(NamedTuple):
    row: int
    names: frozenset[str] = frozenset()  # the entity's values and the first field


class Incident(NamedTuple):
    """An entry of incidents.json. It covers the rows from `start` up to but excluding `stop`."""

    start: int
    stop: int
    causes: Sequence[str] = ()
    optional: bool = False


class LabeledStream(NamedTuple):
    name: str
    source: str
    records: Records
    incidents: list[Incident]
    first_scored_row: int


class Match(NamedTuple):
    page: Page
    incident: Incident | None  # the incident that the page detects, or None for a false positive


@dataclass(frozen=True)
class PageCounts:
    """Additive outcome counts. A ratio is NaN where it is undefined, but precision is 0 without pages."""

    incidents: int = 0
    pages: int = 0
    detected: int = 0
    detected_with_causes: int = 0
    right_cause: int = 0

    def __add__(self, other: PageCounts) -> PageCounts:
        return PageCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    @property
    def precision(self) -> float:
        return self.detected / self.pages if self.pages else 0.0

    @property
    def recall(self) -> float:
        return divide_or_nan(self.detected, self.incidents)

    @property
    def f1(self) -> float:
        return divide_or_nan(2 * self.detected, self.pages + self.incidents)

    @property
    def cause_accuracy(self) -> float:
        return divide_or_nan(self.right_cause, self.detected_with_causes)


def divide_or_nan(numerator: int, denominator: int) -> float:
    return numerator / denominator if denominator else math.nan


def match_pages(
    pages: Iterable[Page], incidents: Sequence[Incident], first_scored_row: int = 0
) -> list[Match]:
    """Return a `Match` for each scored page of one stream, in row order.

    A page detects at most one of `incidents`: of the undetected ones that cover its row, the last to start.
    """
    undetected = sorted((incident for incident in incidents if not incident.optional), reverse=True)
    optional = [incident for incident in incidents if incident.optional]
    matches = []
    for page in sorted(pages, key=lambda page: page.row):
        if page.row < first_scored_row:
            continue
        if incident := find_covering_incident(undetected, page.row):
            undetected.remove(incident)
            matches.append(Match(page, incident))
        elif not find_covering_incident(optional, page.row):
            matches.append(Match(page, None))
    return matches


def find_covering_incident(incidents: Iterable[Incident], row: int) -> Incident | None:
    """Return the first of `incidents` that covers `row`, or None."""
    return next((incident for incident in incidents if incident.start <= row < incident.stop), None)


def count_matches(matches: Sequence[Match], incidents: Sequence[Incident]) -> PageCounts:
    """Return the counts of one stream, given its `incidents` and the `matches` from `match_pages`."""
    detections = [(page, incident) for page, incident in matches if incident]
    return PageCounts(
        incidents=sum(not incident.optional for incident in incidents),
        pages=len(matches),
        detected=len(detections),
        detected_with_causes=sum(bool(incident.causes) for _, incident in detections),
        right_cause=sum(not page.names.isdisjoint(incident.causes) for page, incident in detections),
    )


def iterate_labeled_streams(data_directory: str | Path) -> Iterator[LabeledStream]:
    """Yield each stream that an incidents.json in the `SUBDIRECTORIES` of `data_directory` lists."""
    for directory in (Path(data_directory, name) for name in SUBDIRECTORIES):
        for name, labels in json.loads((directory / "incidents.json").read_bytes()).items():
            records, _ = streams.load_stream(directory / f"{name}.jsonl.gz")
            incidents = [Incident(**entry) for entry in labels["incidents"]]
            yield LabeledStream(name, name.split("_")[1], records, incidents, labels["first_scored_row"])


def detect_pages(records: Records, detector: Detector | None = None) -> list[Page]:
    """Return the pages that `detector`, by default a new one, raises on `records`."""
    return [
        Page(notice.position, frozenset([*notice.entity.values(), *notice.fields[:1]]))
        for notice in (detector or Detector()).process_many(records).notices
        if notice.kind == "escalated"
    ]


def evaluate_sources(
    labeled_streams: Iterable[LabeledStream], detect: Callable[[Records], Iterable[Page]] = detect_pages
) -> dict[str, PageCounts]:
    """Run `detect` on each of `labeled_streams`, and return the counts summed by source."""
    totals = defaultdict(PageCounts)
    for stream in labeled_streams:
        matches = match_pages(detect(stream.records), stream.incidents, stream.first_scored_row)
        totals[stream.source] += count_matches(matches, stream.incidents)
    return dict(totals)


def compute_means(counts_by_source: dict[str, PageCounts]) -> dict[str, float]:
    """Return the mean of each of `METRIC_NAMES` over the sources for which that metric is defined."""
    means = {}
    for name in METRIC_NAMES:
        values = (getattr(counts, name) for counts in counts_by_source.values())
        means[name] = fmean([value for value in values if not math.isnan(value)] or [math.nan])
    return means


def format_ratios(ratios: Iterable[float]) -> str:
    return " | ".join("n/a" if math.isnan(ratio) else f"{ratio:.3f}" for ratio in ratios)


def print_table(counts_by_source: dict[str, PageCounts]) -> None:
    print("\n| Source | Incidents | Pages | Detected | Precision | Recall | F1 | Right cause |")
    print("|---" * 8 + "|")
    for source, counts in counts_by_source.items():
        ratios = format_ratios(getattr(counts, name) for name in METRIC_NAMES)
        print(f"| {source} | {counts.incidents} | {counts.pages} | {counts.detected} | {ratios} |")
    print(f"| **mean** | | | | {format_ratios(compute_means(counts_by_source).values())} |")


if __name__ == "__main__":
    if len(sys.argv) != 2:
        sys.exit("usage: python -m benchmarks.pages DATA_DIRECTORY")
    print_table(evaluate_sources(iterate_labeled_streams(sys.argv[1])))
