"""The kernel's messages, as `alert_serializer.py` writes them."""

import msgspec

from .alarm_serializer import ALARMS_TAG
from .alert_serializer import ALERT_TAG


class ValueLabel(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """One value of a field."""

    value_type: int
    number: float
    flags: int
    text: bytes
    items: tuple[bytes | float, ...]


Entity = tuple[tuple[bytes, ValueLabel], ...]  # the name and the value of each identifying field


class Expectation(msgspec.Struct, array_like=True, frozen=True, gc=False):
    """What was expected of a field. For a form that is no range, `low` is the dominant value type and `high`
    the number of known values.
    """

    field: bytes
    entity: Entity
    form: int
    condition: int
    digit_count: int  # of a range
    low: float
    high: float
    choices: tuple[ValueLabel, ...]


class ReasonMessage(msgspec.Struct, array_like=True, gc=False):
    expectation: bytes  # an encoded Expectation
    strength: float
    value: int | float | bytes  # bytes are an encoded ValueLabel


class AlertMessage(msgspec.Struct, array_like=True, tag=ALERT_TAG, gc=False):
    row: int
    anomalous_field_count: int  # fields that contribute about as much as the top field
    strength: float
    primary_entity: bytes  # an encoded Entity
    reasons: tuple[ReasonMessage, ...]


class AlarmMessage(msgspec.Struct, array_like=True, gc=False):
    """The start, continuation or acceptance of one series' alarm."""

    series_id: float
    aggregate: int
    statistic_index: int
    is_new: int
    is_accepted: int
    is_counter: int
    is_entity_series: int
    field: bytes
    value: bytes  # an encoded `ValueLabel`, or empty
    primary_entity: Entity
    entity: Entity
    cofactor: Entity  # another label that most of the alarm's events have
    score: float
    observed: float
    expected: float
    low: float
    high: float
    statistic: float
    event_count: float
    window_seconds: float
    step_seconds: float
    duration_seconds: float
    idle_timeout_seconds: float


class AlarmsMessage(msgspec.Struct, array_like=True, tag=ALARMS_TAG, gc=False):
    row: int
    base_strength: float  # of an alarm at the threshold
    alarms: tuple[AlarmMessage, ...]
    pending_event_count: int  # that the current window is still expected to receive
    accepted_fields: tuple[bytes, ...]


decode_messages = msgspec.msgpack.Decoder(list[AlertMessage | AlarmsMessage]).decode
decode_label = msgspec.msgpack.Decoder(ValueLabel).decode
decode_entity = msgspec.msgpack.Decoder(Entity).decode
decode_expectation = msgspec.msgpack.Decoder(Expectation).decode
