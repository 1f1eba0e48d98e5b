"""Prometheus metrics. The worker accumulates them for each batch, and a scrape converts them to series."""

import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector

from streamsns.results import Notice, NoticeKind, Severity, Verdicts

if TYPE_CHECKING:
    from streamsns import Detector

MAX_FIELD_LABELS = 32
OTHER_FIELD = "(other)"
_MAX_LABEL_LENGTH = 120
_MIN_PRESENCE = 0.02
_FIELD_CACHE_SECONDS = 5.0


class Histogram:
    def __init__(self, *bounds: float) -> None:
        self._bounds = np.array([*bounds, np.inf])
        self._counts = np.zeros(len(bounds) + 1, np.int64)  # Cumulative.
        self.sum = 0.0

    def observe(self, values: ArrayLike) -> None:
        self._counts += np.sort(values).searchsorted(self._bounds, "right")
        self.sum += float(np.asarray(values).sum())

    def get_buckets(self) -> list[tuple[str, float]]:
        names = [*map(repr, self._bounds[:-1].tolist()), "+Inf"]
        return list(zip(names, self._counts.tolist(), strict=True))


class PartitionMetrics:
    """One partition's metrics since it was assigned to this worker."""

    def __init__(self, name: tuple[str, int], detector: Detector) -> None:
        self.labels = tuple(map(str, name))
        self.status = detector.status()
        self.events = self.dead_letters = self.tombstones = self.replayed = self.missed_count = (
            self.feedback
        ) = 0
        self.is_silent = False
        self.alerts_by_field = Counter({OTHER_FIELD: 0})
        self.notices: Counter[str] = Counter()
        self.critical_notice_count = 0
        self.processing_seconds = 0.0
        self.offset = self.end_offset = self.snapshot_bytes = 0
        self.snapshot_interval = 0.0
        self.unsaved_since: float | None = None
        self.scores = Histogram(0.5, 1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64, 128, 256)
        self.p_values = Histogram(1e-5, 1e-4, 1e-3, 0.01, 0.1, 0.5)
        self.latency = Histogram(0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 10, 60, 600, 3600)
        self._common_fields: set[str] = set()
        self._field_cache_expiry = 0.0

    @property
    def lag(self) -> int:
        return max(0, self.end_offset - self.offset)

    @property
    def snapshot_age(self) -> float:
        since = self.unsaved_since
        return 0.0 if since is None else time.monotonic() - since

    def record_verdicts(self, verdicts: Verdicts, detector: Detector) -> None:
        self.events += len(verdicts) - len(verdicts.refused)
        is_scored = ~(verdicts.warming_up | np.isnan(verdicts.score))
        self.scores.observe(verdicts.score[is_scored])
        self.p_values.observe(verdicts.p_value[is_scored])
        for row in np.flatnonzero(verdicts.is_alert).tolist():
            reasons = verdicts.reasons[row]
            self.alerts_by_field[
                self._select_field_label(reasons[0].field, detector) if reasons else OTHER_FIELD
            ] += 1
        self.record_notices(verdicts.notices)

    def record_notices(self, notices: Iterable[Notice]) -> None:
        for notice in notices:
            self.record_notice(notice.kind, notice.severity)

    def record_notice(self, kind: NoticeKind, severity: Severity) -> None:
        self.notices[kind] += 1
        self.critical_notice_count += severity == "critical" and kind in ("escalated", "updated")

    def _select_field_label(self, field: str, detector: Detector) -> str:
        """Return `field` if it is common, else `OTHER_FIELD`: a rare name may be data, as in {"alice": 1}."""
        if field in self.alerts_by_field:
            return field
        if len(self.alerts_by_field) > MAX_FIELD_LABELS or len(field) > _MAX_LABEL_LENGTH:
            return OTHER_FIELD
        if field not in self._common_fields and time.monotonic() >= self._field_cache_expiry:
            self._common_fields = {f.name for f in detector.fields() if f.presence >= _MIN_PRESENCE}
            self._field_cache_expiry = time.monotonic() + _FIELD_CACHE_SECONDS
        return field if field in self._common_fields and field.isprintable() else OTHER_FIELD


_Getter = Callable[[PartitionMetrics], float]

_COUNTERS: dict[str, tuple[str, _Getter]] = {
    "events": ("Events scored.", lambda p: p.events),
    "alerts": ("Alerts raised.", lambda p: sum(p.alerts_by_field.copy().values())),
    "incidents": ("Incidents opened.", lambda p: p.notices["opened"]),
    "escalations": ("Incidents escalated to an operator.", lambda p: p.notices["escalated"]),
    "incident_updates": ("Updates of escalated incidents.", lambda p: p.notices["updated"]),
    "critical_notices": ("Escalations and updates of critical severity.", lambda p: p.critical_notice_count),
    "feedback": ("Feedback and accept commands applied.", lambda p: p.feedback),
    "drifts": ("Lasting changes accepted as normal.", lambda p: p.notices["drift"]),
    "dead_letters": ("Records that could not be scored.", lambda p: p.dead_letters),
    "tombstones": ("Records without a value, skipped.", lambda p: p.tombstones),
    "replayed_events": ("Events read again, silently, to restore the model.", lambda p: p.replayed),
    "missed_offsets": ("Offsets that retention deleted before they were read.", lambda p: p.missed_count),
    "processing_seconds": ("Time spent decoding, scoring and learning.", lambda p: p.processing_seconds),
}
_GAUGES: dict[str, tuple[str, _Getter]] = {
    "lag_events": ("Offsets between the model and the end of the partition.", lambda p: p.lag),
    "open_incidents": ("Incidents open now.", lambda p: p.status.open_incidents),
    "expected_alert_rate": ("Share of normal events meant to alert.", lambda p: p.status.expected_alert_rate),
    "warming_up": ("1 while the model is warming up.", lambda p: p.status.warming_up),
    "changing": ("1 while a change is excluded from training.", lambda p: p.status.changing),
    "silent": ("1 while this partition reports its topic as silent.", lambda p: p.is_silent),
    "snapshot_age_seconds": ("Age of the oldest progress that no snapshot holds.", lambda p: p.snapshot_age),
    "snapshot_interval_seconds": ("Target interval between snapshots.", lambda p: p.snapshot_interval),
    "snapshot_size_bytes": ("Size of the latest snapshot.", lambda p: p.snapshot_bytes),
}
_HISTOGRAMS: dict[str, tuple[str, Callable[[PartitionMetrics], Histogram]]] = {
    "score": ("Scores after warm-up.", lambda p: p.scores),
    "p_value": ("P-values after warm-up.", lambda p: p.p_values),
    "alert_latency_seconds": (
        "From an event's timestamp to its alert's acknowledgement.",
        lambda p: p.latency,
    ),
}


class WorkerCollector(Collector):
    """Collects series for the partitions that the worker owns at the time of the scrape."""

    def __init__(
        self,
        group: str,
        get_partitions: Callable[[], Sequence[PartitionMetrics]],
        states: Iterable[str],
        get_state: Callable[[], str],
        alertmanager_is_up: Callable[[], bool | None] = lambda: None,
    ) -> None:
        self._alertmanager_is_up = alertmanager_is_up
        self._group, self._get_partitions, self._states, self._get_state = (
            group,
            get_partitions,
            states,
            get_state,
        )

    def collect(self) -> Iterator[Metric]:
        partitions = [([self._group, *p.labels], p) for p in self._get_partitions()]
        names = ["group", "topic", "partition"]

        for family_class, table in ((CounterMetricFamily, _COUNTERS), (GaugeMetricFamily, _GAUGES)):
            for name, (help_text, get_value) in table.items():
                family = family_class(f"streamsns_{name}", help_text, labels=names)
                for labels, partition in partitions:
                    family.add_metric(labels, float(get_value(partition)))
                yield family

        for name, (help_text, get_histogram) in _HISTOGRAMS.items():
            histograms = HistogramMetricFamily(f"streamsns_{name}", help_text, labels=names)
            for labels, partition in partitions:
                histograms.add_metric(
                    labels, get_histogram(partition).get_buckets(), get_histogram(partition).sum
                )
            yield histograms

        by_field = CounterMetricFamily(
            "streamsns_field_alerts", "Alerts by the field of their first reason.", labels=[*names, "field"]
        )
        for labels, partition in partitions:
            for field, alerts in dict(partition.alerts_by_field).items():
                by_field.add_metric([*labels, field], alerts)
        yield by_field

        partition_gauge = GaugeMetricFamily(
            "streamsns_partitions", "Partitions that this worker holds.", labels=["group"]
        )
        partition_gauge.add_metric([self._group], len(partitions))
        yield partition_gauge

        alertmanager_gauge = GaugeMetricFamily(
            "streamsns_alertmanager_up", "1 if Alertmanager accepts alerts.", labels=["group"]
        )
        if (is_up := self._alertmanager_is_up()) is not None:
            alertmanager_gauge.add_metric([self._group], is_up)
        yield alertmanager_gauge

        states = GaugeMetricFamily(
            "streamsns_worker_state", "1 for the present state.", labels=["group", "state"]
        )
        current_state = self._get_state()
        for state in self._states:
            states.add_metric([self._group, state], state == current_state)
        yield states
