"""Records a detector's exceedances, and replays them under other alarm weights.

Exceedances do not depend on the weights, so one recording serves a whole search. The replay runs the
product's alarm state machine, and groups alarms by a simplified form of the incident tracker's rules.
"""

from typing import NamedTuple

import numba
import numpy as np

from streamsns.alerting import alarm_score, alarms
from streamsns.detector.runner import thread_state
from streamsns.features.fields import FieldName
from streamsns.runtime import table
from streamsns.runtime.schema import State, get_dtype
from streamsns.windows import constants, series, window

from .pages import Page

MIN_RECORDED_SCORE = -2.3
CONTEXT = np.dtype(
    [(name, "i8") for name in ("row", "entity")] + [("seconds", "f8"), ("alert_seconds", "f8")]
)


class ReplayState(State):
    weights: alarm_score.AlarmWeights
    alarms: alarms.Alarms
    exceedances: series.Exceedances
    reports: alarms.Reports


class Recording(NamedTuple):
    items: np.ndarray  # of Exceedance
    contexts: np.ndarray  # of CONTEXT, one for each item
    names: list  # for each item, its field and the text values of its event if it has an entity


_buffer = table.StateBuffer(ReplayState)
weights_record = _buffer.array["weights"]


@numba.njit
def _select_items(states, items, contexts, is_kept):
    weights = states[0].weights
    for index in range(len(items)):
        threshold = alarm_score.compute_threshold(weights, 1.0)
        item = items[index]
        is_kept[index] = (
            item.is_accepted or alarm_score.compute_score(item, weights)[0] > threshold + MIN_RECORDED_SCORE
        )


def record_exceedances(detector, records, first_row=0):
    """Process `records`, and return the exceedances from `first_row` on that are near the threshold."""
    if first_row:
        detector.process_many(records[:first_row])
    model, event = detector._runner.model, thread_state.scratch.workspace["event"]
    output, keys = event["windows"]["exceedances"], event["features"]["entities"]["keys"]["keys"][0]
    count, seconds = output["count"], event["features"]["time"]["stream_time"]["logical_seconds"]
    alert_seconds = model["alarms"]["last_alert_seconds"]
    chunks, contexts = [], []
    for row in range(first_row, len(records)):
        if not detector.process_one(records[row]).warming_up and count[0]:
            items = table.read_rows(output["items"], series.Exceedance)[: count[0]]
            chunks.append(items.tobytes())
            for mask in items["subject"]["entity_mask"].tolist():
                entity = (
                    hash(tuple(keys[column] for column in range(32) if mask >> column & 1)) if mask else 0
                )
                contexts.append((row, entity, seconds[0], alert_seconds[0]))
    items = np.frombuffer(bytearray().join(chunks), get_dtype(series.Exceedance))
    contexts, is_kept = np.array(contexts, CONTEXT), np.zeros(len(items), bool)
    alarm_score.set_weights(weights_record)
    _select_items(_buffer.array, items, contexts, is_kept)
    items, contexts = items[is_kept], contexts[is_kept]
    is_silence = items["subject"]["aggregate"] == window.SILENCE
    contexts["entity"][is_silence] = items["subject"]["category_key"][is_silence]
    fields = table.read_rows(model["features"]["encoder"]["fields"]["names"], FieldName)
    field_names = [bytes(name["text"][: name["length"]]).decode() for name in fields]
    names = [
        (field_names[index], *(value for value in records[row].values() if entity and isinstance(value, str)))
        for index, row, entity in zip(
            items["subject"]["field_index"], contexts["row"], contexts["entity"], strict=True
        )
    ]
    return Recording(items, contexts, names)


@numba.njit
def _replay(states, items, address, contexts, active, leads):
    """Write the index of each page's leading exceedance to `leads`, and return their count."""
    state, start, page_count, active_count = states[0], 0, 0, 0
    state.alarms.load = state.alarms.last_onset_seconds = 0.0
    while state.alarms.alarms.rows.size:
        table.remove_row(state.alarms.alarms.rows, 0)
    last_onset = page_seconds = lead_rank = -1e18
    while start < len(items):
        context, end = contexts[start], start
        while end < len(items) and contexts[end].row == context.row:
            end += 1
        # The table is a view of the recorded rows, so nothing is copied.
        state.exceedances.items.rows.address = address + start * items.itemsize
        state.exceedances.count, state.reports.count = end - start, 0
        now, state.alarms.last_alert_seconds = context.seconds, context.alert_seconds
        threshold = alarm_score.compute_threshold(state.weights, 1.0)
        alarms.update_alarms(
            state.alarms, state.exceedances, state.weights, threshold, now, context.row, state.reports
        )
        for position in range(state.reports.count):
            report = state.reports.items[position]
            index = start + report.exceedance_index
            item, entity = items[index], contexts[index].entity
            if item.is_accepted:
                continue
            alarm = table.get_row(
                state.alarms.alarms, table.find_row(state.alarms.alarms.rows, item.subject.series_key)
            )
            link_seconds = max(item.window_seconds, constants.MIN_LINK_SECONDS)
            if alarms.mark_reported(alarm, now):
                is_linked = now - last_onset <= constants.ONSET_LINK_WINDOWS * link_seconds
                earliest = now - (constants.ENTITY_LINK_WINDOWS - constants.REPORT_WINDOWS) * link_seconds
                for other in range(min(active_count, len(active))):
                    other_entity = contexts[int(active[other, 0])].entity
                    is_related = (
                        entity == 0 or entity == other_entity or contexts[leads[page_count - 1]].entity == 0
                    )
                    is_linked |= (
                        is_related
                        and active[other, 1] >= earliest
                        and (
                            entity == 0
                            or alarm.start_seconds - active[other, 2]
                            <= constants.SYMPTOM_LINK_WINDOWS * link_seconds
                            or items[int(active[other, 0])].subject.field_index == item.subject.field_index
                        )
                    )
                last_onset, rank = (
                    now,
                    report.score + 1e3 * ((entity != 0) - (item.subject.aggregate == window.SURPRISAL)),
                )
                if not is_linked:
                    page_count, page_seconds, lead_rank = page_count + 1, now, -1e18
                if now == page_seconds and rank > lead_rank:
                    leads[page_count - 1], lead_rank = index, rank
            active[active_count % len(active), 0] = index
            active[active_count % len(active), 1] = now + constants.REPORT_WINDOWS * item.window_seconds
            active[active_count % len(active), 2] = alarm.start_seconds
            active_count += 1
        start = end
    return page_count


def replay_pages(recording):
    """Return the pages that the weights in `weights_record` give on `recording`."""
    leads = np.zeros(len(recording.items) + 1, np.int64)
    page_count = _replay(
        _buffer.array,
        recording.items,
        recording.items.ctypes.data,
        recording.contexts,
        np.zeros((256, 3)),
        leads,
    )
    return [
        Page(int(recording.contexts["row"][i]), frozenset(recording.names[i])) for i in leads[:page_count]
    ]
