"""The values of an incident's field over time. A source is read only once, so recent events are buffered."""

import math
from collections import Counter, deque
from collections.abc import Callable, Sequence, Set
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamsns.records.masking import has_fingerprint

from ..formats.field_paths import get_field_value
from ..json_encoding import to_json
from ..scanning.ranking import Incident
from ..scanning.scan import ScoredBatch
from ..terminal import format_value
from .axes import choose_round_step

type Floats = NDArray[np.float64]
type Indices = NDArray[np.intp]

_BUCKETS = 80
_MIN_ENTITY_EVENTS = 5  # An entity with fewer events is plotted together with all others.
_MAX_BUFFERED_BYTES = 24_000_000  # Measured as JSON.
_MAX_BUFFERED_EVENTS = 200_000
_BATCH_OVERHEAD_BYTES = 2000
_MIN_CONTEXT_EVENTS = 100  # Events before an incident; a longer incident gets as many as it has.
_MIN_SPAN_SECONDS = 0.01
_MAX_POINTS = 150
_MAX_CATEGORICAL_NUMBERS = 12  # Up to this many distinct numbers, with no expected range, are categories.
_MAX_HIGHLIGHTED_VALUES, _MIN_PROPORTION_INCREASE = 3, 0.03


class NumericSeries(NamedTuple):
    x: Floats
    y: Floats
    is_alert: NDArray[np.bool_]
    band: tuple[float, float] | None


class CountSeries(NamedTuple):
    """Event counts in equal-width buckets, grouped by the field's value."""

    by_value: list[tuple[str, Indices]]


class IncidentSeries(NamedTuple):
    field: str | None
    entity: dict[str, str]
    is_timed: bool
    """Whether the x axis is in seconds rather than offsets."""
    extent: tuple[float, float]
    incident_span: tuple[float, float]
    data: NumericSeries | CountSeries


class _BufferedBatch:
    def __init__(self, scored_batch: ScoredBatch) -> None:
        self.batch, self.offset, self.end = (
            scored_batch.batch,
            scored_batch.offset,
            scored_batch.offset + len(scored_batch.batch),
        )
        self.time = scored_batch.verdicts.time
        self.incident = np.array([-1 if start is None else start for start in scored_batch.verdicts.incident])
        self.columns: dict[str, list[object]] = {}
        self.size = _BATCH_OVERHEAD_BYTES + len(self.batch) * max(
            len(to_json(self.batch.get_events([0]))), _MAX_BUFFERED_BYTES // _MAX_BUFFERED_EVENTS
        )

    def load_columns(self, names: Set[str]) -> None:
        if missing := names - self.columns.keys():
            events = self.batch.get_events(range(len(self.batch)))
            self.columns |= {name: [get_field_value(event, name) for event in events] for name in missing}


class EventBuffer:
    """The most recent events of one source."""

    def __init__(self) -> None:
        self._batches: deque[_BufferedBatch] = deque()
        self._size = 0

    def add_batch(self, scored_batch: ScoredBatch) -> None:
        if len(scored_batch.batch):
            self._batches.append(_BufferedBatch(scored_batch))
            self._size += self._batches[-1].size

    @property
    def is_full(self) -> bool:
        return self._size > _MAX_BUFFERED_BYTES and len(self._batches) > 2

    def interpolate_offset(self, fraction: float) -> int:
        """Return the offset at `fraction`, from 0 to 1, of the buffered range."""
        return int(self._batches[0].offset + fraction * (self._batches[-1].end - self._batches[0].offset))

    def drop_before(self, offset: int) -> None:
        while self._batches and (self.is_full or self._batches[0].end <= offset):
            self._size -= self._batches.popleft().size

    def extract_series(
        self, incidents: Sequence[Incident], redact: Callable[[object], object]
    ) -> list[IncidentSeries | None]:
        if not incidents or not self._batches:
            return [None] * len(incidents)
        names = {
            name for incident in incidents for name in (*incident.notice.fields[:1], *incident.notice.entity)
        }
        window = _Window(self._batches, names, redact)
        return [window.extract_series(incident) for incident in incidents]


class _Window:
    """The buffered events as columns. A number is plotted only if `redact` leaves it unchanged."""

    def __init__(
        self,
        batches: Sequence[_BufferedBatch],
        names: Set[str],
        redact: Callable[[object], object],
    ) -> None:
        self._batches, self._redact = batches, redact
        self._first_offset = batches[0].offset
        self._time = np.concatenate([buffered.time for buffered in batches])
        self._incident = np.concatenate([buffered.incident for buffered in batches])
        self._columns: dict[str, list[object]] = {name: [] for name in names}
        for buffered in batches:
            buffered.load_columns(names)
            for name, column in self._columns.items():
                column += buffered.columns[name]
        self._codes: dict[str, tuple[Indices, dict[str, int]]] = {}

    def extract_series(self, incident: Incident) -> IncidentSeries | None:
        notice = incident.notice
        field, entity = next(iter(notice.fields), None), notice.entity
        if len(rows := self._find_entity_rows(entity)) < _MIN_ENTITY_EVENTS:
            entity, rows = {}, self._find_entity_rows({})
        if field in entity:  # The field is constant for this entity, so plot the event count.
            field = None
        if field is not None and notice.band is not None:
            rows = rows[[self._columns[field][row] is not None for row in rows.tolist()]]
        if not 0 <= notice.start - self._first_offset < len(self._time):
            return None
        row_range = np.searchsorted(
            rows, [notice.start - self._first_offset, notice.end - self._first_offset + 1]
        ).tolist()
        period = incident.get_period()
        x = self._time[rows]
        if period is None or (edges := _compute_bucket_edges(x, row_range, period, is_timed=True)) is None:
            period, x = None, (rows + self._first_offset).astype(np.float64)
            edges = _compute_bucket_edges(x, row_range, (notice.start, notice.end), is_timed=False)
        if edges is None:
            return None
        incident_span = period or (float(notice.start), float(notice.end))
        is_inside = (x >= edges[0]) & (x <= edges[-1])
        rows, x = rows[is_inside], x[is_inside]
        if not len(rows):
            return None
        is_alert = self._incident[rows] == notice.start
        data: NumericSeries | CountSeries | None = None
        if field is not None and all(self._columns[field][row] is None for row in rows.tolist()):
            field = None
        if field is not None:
            data = self._build_numeric_series(field, rows, x, is_alert, notice.band)
        if data is None:
            is_during = (x >= incident_span[0]) & (x <= incident_span[1])
            # A few isolated alerts do not represent an escalation, which is decided on whole windows.
            is_in_incident = (
                is_alert
                if is_alert.sum() >= (_MIN_ENTITY_EVENTS if notice.is_escalated else 1)
                else is_during
            )
            data = self._build_count_series(field, rows, x, edges, is_in_incident)
        return IncidentSeries(
            field, entity, period is not None, (float(edges[0]), float(edges[-1])), incident_span, data
        )

    def _find_entity_rows(self, entity: dict[str, str]) -> Indices:
        rows = np.arange(len(self._time))
        for name, value in entity.items():
            codes, code_by_text = self._encode_column(name)
            fingerprint_codes = (code for text, code in code_by_text.items() if has_fingerprint(text, value))
            code = code_by_text[value] if value in code_by_text else next(fingerprint_codes, -1)
            rows = rows[codes[rows] == code]
        return rows

    def _build_numeric_series(
        self,
        field: str,
        rows: Indices,
        x: Floats,
        is_alert: NDArray[np.bool_],
        band: tuple[float, float] | None,
    ) -> NumericSeries | None:
        y = np.array([_parse_float(self._columns[field][row]) for row in rows.tolist()])
        finite_rows = np.flatnonzero(np.isfinite(y))
        if not len(finite_rows) or (
            band is None and len(np.unique(y[finite_rows])) <= _MAX_CATEGORICAL_NUMBERS
        ):
            return None
        extremes = finite_rows[[y[finite_rows].argmin(), y[finite_rows].argmax()]]
        sampled_rows = np.unique(
            np.r_[_downsample(finite_rows), _downsample(finite_rows[is_alert[finite_rows]]), extremes]
        )
        sampled_rows = sampled_rows[
            [
                self._get_redacted_value(field, row) == self._columns[field][row]
                for row in rows[sampled_rows].tolist()
            ]
        ]
        return (
            NumericSeries(x[sampled_rows], y[sampled_rows], is_alert[sampled_rows], band)
            if len(sampled_rows)
            else None
        )

    def _build_count_series(
        self,
        field: str | None,
        rows: Indices,
        x: Floats,
        edges: Floats,
        is_in_incident: NDArray[np.bool_],
    ) -> CountSeries:
        """Return bucket counts, with a separate group for each value that is more frequent during the
        incident.
        """
        if field is None:
            return CountSeries([("events", np.histogram(x, edges)[0])])
        codes = self._encode_column(field)[0][rows]
        inside, outside = Counter(codes[is_in_incident].tolist()), Counter(codes[~is_in_incident].tolist())
        inside_count, outside_count = inside.total(), outside.total() or 1
        increases = {
            code: count / inside_count - outside[code] / outside_count for code, count in inside.items()
        }
        increased_codes = sorted(
            (code for code in increases if increases[code] > _MIN_PROPORTION_INCREASE),
            key=lambda code: -increases[code],
        )
        groups = [codes == code for code in increased_codes[:_MAX_HIGHLIGHTED_VALUES]]
        groups.append(~np.any([np.zeros(len(rows), bool), *groups], axis=0))
        by_value = []
        for is_in_group in filter(np.any, groups):
            label = "other values" if increased_codes else "any value"
            if len(set(codes[is_in_group].tolist())) == 1:
                label = format_value(self._get_redacted_value(field, int(rows[is_in_group][0])), 40)
            by_value.append((label, np.histogram(x[is_in_group], edges)[0]))
        return CountSeries(by_value)

    def _encode_column(self, name: str) -> tuple[Indices, dict[str, int]]:
        """Return the column `name` dictionary-encoded: each row's code, and the code of each value's text."""
        if name not in self._codes:
            code_by_text: dict[str, int] = {}
            codes = [
                code_by_text.setdefault(format_entity_value(value), len(code_by_text))
                for value in self._columns[name]
            ]
            self._codes[name] = np.array(codes), code_by_text
        return self._codes[name]

    def _get_redacted_value(self, field: str, row: int) -> object:
        offset = self._first_offset + row
        buffered = next(buffered for buffered in self._batches if offset < buffered.end)
        return get_field_value(self._redact(buffered.batch.get_events([offset - buffered.offset])[0]), field)


def _compute_bucket_edges(
    x: Floats, row_range: list[int], incident_span: tuple[float, float], is_timed: bool
) -> Floats | None:
    """Return round bucket edges that cover the incident, `x[row_range[0]:row_range[1]]`, and its context."""
    context = max(_MIN_CONTEXT_EVENTS, row_range[1] - row_range[0])
    context_x = x[max(row_range[0] - context, 0) : row_range[1] + context // 3]
    if not np.isfinite(context_x).any():
        return None
    # Quantiles keep outlying times, or a long gap afterwards, from compressing the axis.
    low, high = np.nanquantile(context_x, [0.02, 0.98], method="nearest").tolist()
    start, end = incident_span
    low = min(low, start, max(start - (end - start) / 2, float(np.nanmin(x))))
    high = max(min(high, end + ((end - low) / 2 or math.inf)), end)
    if not _MIN_SPAN_SECONDS < high - low < math.inf:
        return None
    step = choose_round_step(max((high - low) / _BUCKETS, 0 if is_timed else 1), is_timed)
    return step * np.arange(math.floor(low / step), math.floor(high / step) + 2, dtype=np.float64)


def format_entity_value(value: object) -> str:
    """Return `value` as it appears in a notice's `entity`."""
    if isinstance(value, str):
        return value.strip()
    return format_value(int(value) if isinstance(value, float) and value.is_integer() else value, 200)


def _parse_float(value: object) -> float:
    try:
        return float(value) if isinstance(value, int | float | str) else math.nan
    except ValueError, OverflowError:
        return math.nan


def _downsample(indices: Indices) -> Indices:
    return indices[:: math.ceil(len(indices) / _MAX_POINTS) or 1]
