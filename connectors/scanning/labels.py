"""Evaluation of scores and alerts against labels, in constant memory."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamsns.results import Verdicts

NORMAL, ANOMALY, UNLABELLED, UNKNOWN = 0, 1, -1, -2
_CLASS_BY_LABEL = {"0": NORMAL, "false": NORMAL, "no": NORMAL, "1": ANOMALY, "true": ANOMALY, "yes": ANOMALY}
# Scores that agree in their sign, exponent and first 13 bits count as ties.
_DROPPED_BITS = 10
OTHER_RATES = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03, 0.1)


class LabelClassifier:
    """Maps the values of `field` to classes. If `normal_labels` is given, every other label is an anomaly."""

    def __init__(self, field: str, normal_labels: Sequence[str] = ()) -> None:
        self.field = field
        self._normal_labels = {_normalize_label(value) for value in normal_labels}
        self._get_class = lru_cache(1024)(self._classify_label)

    def classify_values(self, values: list[object]) -> NDArray[np.int8]:
        """Return NORMAL, ANOMALY, UNLABELLED or UNKNOWN for each label in `values`."""
        texts = ("" if value is None else str(value) for value in values)
        return np.fromiter(map(self._get_class, texts), np.int8, len(values))

    def _classify_label(self, text: str) -> int:
        label = _normalize_label(text)
        if label in self._normal_labels:
            return NORMAL
        if label in ("", "nan"):
            return UNLABELLED
        return ANOMALY if self._normal_labels else _CLASS_BY_LABEL.get(label, UNKNOWN)


def _normalize_label(text: str) -> str:
    return text.strip().lower().removesuffix(".0")


class Curves(NamedTuple):
    """The ROC and precision-recall curves, with one point per score threshold in descending order."""

    false_alert_rate: NDArray[np.float64]
    recall: NDArray[np.float64]
    precision: NDArray[np.float64]

    @property
    def auc(self) -> float:
        return float(np.trapezoid(np.r_[0, self.recall], np.r_[0, self.false_alert_rate]))

    @property
    def average_precision(self) -> float:
        return float(np.diff(self.recall, prepend=0) @ self.precision)


class AlertCounts(NamedTuple):
    """The numbers of labelled events and of their alerts, each indexed by NORMAL and ANOMALY."""

    events: list[int]
    alerts: list[int]

    def compute_alert_rate(self, label_class: int) -> float | None:
        """Return the recall if `label_class` is ANOMALY, or the false-alert rate if NORMAL; None if no
        events.
        """
        return self.alerts[label_class] / self.events[label_class] if self.events[label_class] else None

    @property
    def precision(self) -> float | None:
        return self.alerts[ANOMALY] / sum(self.alerts) if any(self.alerts) else None


class Evaluation:
    """Counts labelled events by class and score. Warm-up events cannot alert, so they are excluded."""

    def __init__(self) -> None:
        self.labelled_count = 0
        """Includes warm-up events."""
        self.events, self.warm_up_counts, self._alerts = np.zeros((3, 2), np.int64)
        self._counts_below_rates = np.zeros((len(OTHER_RATES), 2), np.int64)
        # The operating system allocates only the memory pages that are written.
        self._histogram = np.zeros((1 << (32 - _DROPPED_BITS), 2), np.int64)

    def add_verdicts(self, verdicts: Verdicts, classes: NDArray[np.int8]) -> None:
        self.labelled_count += int((classes >= 0).sum())
        is_evaluated = (classes >= 0) & ~verdicts.warming_up & ~np.isnan(verdicts.score)
        self.events += np.bincount(classes[is_evaluated], minlength=2)
        self.warm_up_counts += np.bincount(classes[(classes >= 0) & verdicts.warming_up], minlength=2)
        self._alerts += np.bincount(classes[is_evaluated & verdicts.is_alert], minlength=2)
        for counts, rate in zip(self._counts_below_rates, OTHER_RATES, strict=True):
            counts += np.bincount(classes[is_evaluated & (verdicts.p_value < rate)], minlength=2)
        bits = (np.clip(verdicts.score[is_evaluated], -1e38, 1e38) + 0.0).astype(np.float32).view(np.uint32)
        sort_keys = np.where(bits >> 31, ~bits, bits | np.uint32(1 << 31))
        np.add.at(self._histogram, (sort_keys >> _DROPPED_BITS, classes[is_evaluated]), 1)

    def get_alert_counts(self) -> AlertCounts:
        return AlertCounts(self.events.tolist(), self._alerts.tolist())

    def get_counts_by_rate(self) -> dict[float, AlertCounts]:
        """Return the counts for each of `OTHER_RATES`, estimated by thresholding this run's p-values."""
        counts = zip(OTHER_RATES, self._counts_below_rates.tolist(), strict=True)
        return {rate: AlertCounts(self.events.tolist(), alerts) for rate, alerts in counts}

    def compute_curves(self) -> Curves | None:
        """Return the curves, or None unless both classes occur."""
        if not self.events.all():
            return None
        occupied_bins = np.unique(np.flatnonzero(self._histogram) // 2)
        normal, anomalies = self._histogram[occupied_bins[::-1]].cumsum(axis=0).T
        return Curves(normal / normal[-1], anomalies / anomalies[-1], anomalies / (normal + anomalies))
