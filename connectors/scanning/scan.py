"""Scoring of batches with one detector, for the `scan` and `demo` commands."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from streamsns.results import Notice, Verdicts
lazy from streamsns import Detector

from ..alerts import Origin, build_alert
from ..errors import UserError
from ..files.batch import Batch
from ..formats.field_paths import iter_masked_paths, iter_paths, reject_near_misses
from ..interrupts import defer_interrupt
from ..terminal import print_message
from .labels import ANOMALY, UNKNOWN, Evaluation, LabelClassifier
from .ranking import Ranking

# Options are checked against the field names of this many events of each source.
_FIELD_SAMPLE_SIZE = 100


@dataclass(frozen=True)
class ScoredBatch:
    """A batch with its verdicts. `offset` is the offset of its first event."""

    detector: Detector
    origin: Origin
    offset: int
    batch: Batch
    verdicts: Verdicts
    classes: NDArray[np.int8] | None
    """Each row's label class, or None if the scan has no labels."""

    def find_alert_rows(self) -> list[int]:
        return np.flatnonzero(self.verdicts.is_alert).tolist()

    def build_alert(self, row: int) -> dict[str, object]:
        (event,) = self.batch.get_events([row])
        return build_alert(
            self.detector, self.origin, self.offset + row, self.verdicts, row, event
        ) | self._get_line_and_label(row)

    def iter_scores(self) -> Iterator[dict[str, object]]:
        """Yield the `--scores` object of every event that the detector did not reject."""
        verdicts = self.verdicts
        columns = (verdicts.score, verdicts.p_value, verdicts.is_alert, verdicts.warming_up)
        rows = zip(*(column.tolist() for column in columns), strict=True)
        for row, (score, p_value, is_alert, warming_up) in enumerate(rows):
            if row not in verdicts.refused:
                yield {
                    "source": self.origin.source,
                    "offset": self.offset + row,
                    "score": score,
                    "p_value": p_value,
                    "is_alert": is_alert,
                    "warming_up": warming_up,
                    **self._get_line_and_label(row),
                }

    def _get_line_and_label(self, row: int) -> dict[str, object]:
        extras: dict[str, object] = {} if self.batch.lines is None else {"line": self.batch.lines[row]}
        if self.classes is not None:
            extras["label"] = int(self.classes[row]) if self.classes[row] >= 0 else None
        return extras


class Observer:
    """Receives a scan's scored batches and notices."""

    def on_scored(self, scored_batch: ScoredBatch) -> None:
        pass

    def on_notices(self, origin: Origin, notices: list[Notice]) -> None:
        pass


class Scan:
    """Runs one detector over any number of sources, and keeps the counts for the summary."""

    def __init__(
        self, detector: Detector, labels: LabelClassifier | None = None, strict: bool = False
    ) -> None:
        self.detector = detector
        self.labels = labels
        self.evaluation = Evaluation() if labels else None
        self.observers: list[Observer] = []
        self.sources: list[str] = []
        self.sampled_fields: set[str] = set()
        self.masked_fields: set[str] = set()
        """The fields in which a value was redacted, among the first events and the first alerts."""
        self.ranking = Ranking()
        self.event_count = self.trained_count = self.warm_up_count = self.alert_count = 0
        self.incident_count = self.escalation_count = self.drift_count = self.bad_line_count = 0
        self._strict = strict

    def train_on_source(self, source: str, batches: Iterable[Batch]) -> None:
        """Learn from the known-good `batches` of `source` without alerting, skipping labelled anomalies."""
        for _, batch, classes in self._split_labels(source, batches):
            if classes is not None and (classes == ANOMALY).any():
                rows = np.flatnonzero(classes != ANOMALY).tolist()
                batch = Batch(batch.get_events(rows), batch.lines and [batch.lines[row] for row in rows])
            with defer_interrupt():
                self.trained_count += len(batch) - len(
                    self._process_batch(source, batch, self.trained_count).refused
                )
        self.detector.close_incidents()

    def scan_source(self, source: str, batches: Iterable[Batch]) -> None:
        """Score and learn the `batches` of `source`, and pass the results to `observers`."""
        origin = Origin(source, 0)
        self.sources.append(source)
        try:
            for offset, batch, classes in self._split_labels(source, batches):
                with defer_interrupt():
                    verdicts = self._process_batch(source, batch, offset)
                    scored_batch = ScoredBatch(self.detector, origin, offset, batch, verdicts, classes)
                    if self.alert_count < _FIELD_SAMPLE_SIZE:
                        self._record_masked_fields(
                            batch.get_events(
                                scored_batch.find_alert_rows()[: _FIELD_SAMPLE_SIZE - self.alert_count]
                            )
                        )
                    self._update_counts(verdicts, classes)
                    for observer in self.observers:
                        observer.on_scored(scored_batch)
                    self._publish_notices(origin, verdicts.notices)
        finally:  # Offsets restart with the next source, so no incident may span two.
            self._publish_notices(origin, self.detector.close_incidents())

    def list_field_options(self) -> list[tuple[str, str]]:
        """Return (option, field name) for every field that a detector setting names."""
        settings = self.detector.settings
        names_by_option: dict[str, Iterable[str]] = {
            "--by": settings["by"] or (),
            "--ignore": settings["ignore"],
            "--redact": settings["redact"],
            "--reveal": settings["reveal"],
            "--type": settings["types"] or (),
            "--time-field": filter(None, [settings["time_field"]]),
        }
        return [(option, name) for option, names in names_by_option.items() for name in names]

    def report_bad_line(self, source: str, line: int, cause: str) -> None:
        self._reject_record(f"{source}, line {line}: {cause}")

    def _reject_record(self, message: str) -> None:
        if self._strict:
            raise UserError(message)
        self.bad_line_count += 1
        print_message(message)

    def _split_labels(
        self, source: str, batches: Iterable[Batch]
    ) -> Iterator[tuple[int, Batch, NDArray[np.int8] | None]]:
        """Yield each batch's offset, the batch with the label field removed, and its label classes."""
        offset = 0
        for batch in batches:
            if offset < _FIELD_SAMPLE_SIZE:
                sample = batch.get_events(range(min(len(batch), _FIELD_SAMPLE_SIZE - offset)))
                self.sampled_fields.update(path for event in sample for path in iter_paths(event))
                self._record_masked_fields(sample)
                reject_near_misses("--redact", self.detector.settings["redact"], self.sampled_fields)
                reject_near_misses("--label", [self.labels.field] if self.labels else [], self.sampled_fields)
            classes = self.labels.classify_values(batch.pop_field(self.labels.field)) if self.labels else None
            if classes is not None and (unknown := np.flatnonzero(classes == UNKNOWN)).size:
                raise UserError(
                    f"{_format_location(source, batch, offset, int(unknown[0]))}: the label is not 0 or 1, "
                    "true or false, or yes or no; say which value is normal with --normal-label VALUE"
                )
            yield offset, batch, classes
            offset += len(batch)

    def _process_batch(self, source: str, batch: Batch, offset: int) -> Verdicts:
        positions = np.arange(offset, offset + len(batch))
        verdicts: Verdicts = self.detector.process_many(batch.records, positions=positions, skip_refused=True)
        for row, cause in verdicts.refused.items():
            self._reject_record(f"{_format_location(source, batch, offset, row)}: {cause}")
        return verdicts

    def _record_masked_fields(self, events: Iterable[object]) -> None:
        for event in events:
            self.masked_fields.update(iter_masked_paths(event, self.detector.redacted(event)))

    def _update_counts(self, verdicts: Verdicts, classes: NDArray[np.int8] | None) -> None:
        self.event_count += len(verdicts) - len(verdicts.refused)
        self.warm_up_count += int((verdicts.warming_up & ~np.isnan(verdicts.score)).sum())
        self.alert_count += int(verdicts.is_alert.sum())
        if self.evaluation and classes is not None:
            self.evaluation.add_verdicts(verdicts, classes)

    def _publish_notices(self, origin: Origin, notices: list[Notice]) -> None:
        self.incident_count += sum(notice.kind == "opened" for notice in notices)
        self.drift_count += sum(notice.kind == "drift" for notice in notices)
        self.escalation_count += sum(notice.kind == "escalated" for notice in notices)
        for notice in notices:
            self.ranking.add_notice(len(self.sources) - 1, notice)
        for observer in self.observers:
            observer.on_notices(origin, notices)


def _format_location(source: str, batch: Batch, offset: int, row: int) -> str:
    return f"{source}, offset {offset + row}" if batch.lines is None else f"{source}, line {batch.lines[row]}"
