"""Formats reasons in the user's names and units. All text passes through the redaction rules."""

from functools import lru_cache

from ..features.vocabulary import LONG_LABEL_BYTES
from ..records import flatten
from ..records.masking import mask_field
from ..records.rules import FieldRules
from ..records.secrets.fingerprints import PLACEHOLDER, REDACTED, format_fingerprint
from ..records.secrets.scrubbing import scrub_text
from ..results import Reason, new_tuple
from ..scorers import predictions
from . import alert_serializer, number_format
from .messages import (
    Entity,
    Expectation,
    ReasonMessage,
    ValueLabel,
    decode_entity,
    decode_expectation,
    decode_label,
)
from .output_buffer import BOOLEAN_FLAG, TEMPLATE_FLAG, TRUNCATED_FLAG

EntityPairs = tuple[tuple[str, str], ...]

RECORD_FIELD_NAME = "(record)"
_MAX_TEXT_LENGTH = 60  # characters
_CONTEXT_LENGTH = 12  # characters that are shown before the first difference between two texts
_CONDITION_SUFFIXES = {
    predictions.GIVEN_OTHER_FIELDS: ", given the other fields",
    predictions.GIVEN_SEASON: " at this time",
    predictions.GIVEN_RECENT_VALUES: " after its last values",
}
_TYPE_DESCRIPTIONS = {
    flatten.ABSENT: "absent",
    flatten.NUMBER: "a number",
    flatten.STRING: "a text",
    flatten.TIME: "a time",
    flatten.LIST: "a list",
    flatten.HIDDEN: "one of its usual values",
}


def truncate_text(text: str, other: str = "") -> str:
    """Return at most `_MAX_TEXT_LENGTH` characters of `text`, around its first difference from `other`."""
    if len(text) <= _MAX_TEXT_LENGTH:
        return text
    prefix_length = next(
        (index for index, (a, b) in enumerate(zip(text, other, strict=False)) if a != b), len(other)
    )
    start = min(max(prefix_length - _CONTEXT_LENGTH, 0), len(text) - _MAX_TEXT_LENGTH)
    end = start + _MAX_TEXT_LENGTH
    return "…" * (start > 0) + text[start:end] + "…" * (end < len(text))


class ReasonFormatter:
    """Decodes and formats the kernel's messages under `rules`, with caches keyed by the encoded bytes."""

    def __init__(self, rules: FieldRules) -> None:
        self._rules = rules
        self.decode_name = lru_cache(8192)(self._decode_name)
        self.decode_entity_pairs = lru_cache(4096)(self._decode_entity_pairs)
        self.decode_primary_entity = lru_cache(4096)(self._decode_primary_entity)
        self._decode_value = lru_cache(1024)(lambda name, data: self._convert_label(name, decode_label(data)))
        self._describe_expectation = lru_cache(4096)(self._format_expectation)

    @staticmethod
    def _decode_name(field: bytes) -> str:
        return scrub_text(field.decode(errors="replace")) or RECORD_FIELD_NAME

    def build_reasons(self, messages: tuple[ReasonMessage, ...]) -> tuple[Reason, ...]:
        """Return a `Reason` for each of `messages`."""
        reasons: tuple[Reason, ...] = ()
        for message in messages:
            name, expected = self._describe_expectation(message.expectation)
            value: object = message.value
            if type(value) is bytes:
                value = self._decode_value(name, value)
                if isinstance(value, tuple):
                    value = list(value)
                elif "…" in expected and isinstance(value, str):
                    expected = self._describe_expectation(message.expectation, value)[1]
            reasons += (new_tuple(Reason, (name, value, expected, message.strength)),)
        return reasons

    def _decode_primary_entity(self, data: bytes) -> tuple[EntityPairs, str]:
        pairs = self.decode_entity_pairs(decode_entity(data))
        return pairs, format_entity(pairs)

    def _convert_label(self, name: str, label: ValueLabel) -> object:
        """Return the redacted Python value of `label`. A list becomes a tuple, since results are cached."""
        if label.value_type == flatten.NUMBER:
            return (
                bool(label.number)
                if label.flags & BOOLEAN_FLAG
                else number_format.convert_integral_to_int(label.number)
            )
        if label.value_type == flatten.LIST:
            items = [
                self._decode_list_item(name, item)
                if isinstance(item, bytes)
                else number_format.convert_integral_to_int(item)
                for item in label.items
            ]
            redacted = mask_field(self._rules, name, items)
            return tuple(redacted) if isinstance(redacted, list) else redacted
        if label.value_type in (flatten.ABSENT, flatten.HIDDEN):
            return None if label.value_type == flatten.ABSENT else format_fingerprint(int(label.number))
        if not label.text:
            return label.number
        return mask_field(self._rules, name, label.text.decode(errors="replace"), _is_truncated(label))

    def _decode_list_item(self, name: str, item: bytes) -> object:
        text = item.decode(errors="ignore")
        return mask_field(self._rules, name, text, True) if len(item) == LONG_LABEL_BYTES else text

    def is_secret(self, name: str, text: bytes, is_truncated: bool) -> bool:
        """Return whether a stored `text` of field `name` holds a credential, or was zeroed in a snapshot."""
        decoded = text.decode(errors="ignore")
        return text[:1] == b"\0" or mask_field(self._rules, name, decoded, is_truncated) != decoded

    def format_known_value(self, name: str, label: ValueLabel, observed: str = "") -> str:
        """Format a vocabulary value of field `name`, truncated around its difference from `observed`."""
        if label.value_type == flatten.NUMBER:
            return str(self._convert_label(name, label)).lower()
        if label.value_type == flatten.HIDDEN and label.number:
            return format_fingerprint(int(label.number))
        if label.value_type not in (flatten.STRING, flatten.LIST):
            return _TYPE_DESCRIPTIONS[label.value_type]
        if self.is_secret(name, label.text, _is_truncated(label)):
            return _TYPE_DESCRIPTIONS[flatten.HIDDEN]
        text = truncate_text(label.text.decode(errors="ignore"), observed)
        text = f'"{text}{"…" * (_is_truncated(label) and not text.endswith("…"))}"'
        if label.value_type == flatten.LIST:
            length = int(label.number)
            if label.text:
                return f"[{text}{', …' * (length > 1)}]"
            return f"a list of {length} number{'s' * (length > 1)}"
        return f"like {text}" if label.flags & TEMPLATE_FLAG else text

    def _decode_entity_pairs(self, entity: Entity) -> EntityPairs:
        return tuple(
            (self.decode_name(name), self.format_entity_value(self.decode_name(name), label))
            for name, label in entity
        )

    def format_entity_value(self, name: str, label: ValueLabel) -> str:
        """Format the value by which field `name` identifies an entity."""
        if label.text[:1] == b"\0":
            return REDACTED
        return truncate_text(str(self._convert_label(name, label)))

    def _format_condition(self, expectation: Expectation) -> str:
        suffix = _CONDITION_SUFFIXES.get(expectation.condition, "")
        if not expectation.entity:
            return suffix
        return f" for {format_entity(self.decode_entity_pairs(expectation.entity))}{suffix}"

    def _format_expectation(self, data: bytes, observed: str = "") -> tuple[str, str]:
        """Return the field's name and expected values. Texts are truncated around `observed`'s difference."""
        expectation = decode_expectation(data)
        name = self.decode_name(expectation.field)
        if expectation.form not in (alert_serializer.RANGE, alert_serializer.COUNTER_RANGE):
            return name, self._format_choices(name, expectation, observed)
        text = number_format.format_bounds(expectation.low, expectation.high, expectation.digit_count)
        text += self._format_condition(expectation)
        if expectation.form == alert_serializer.COUNTER_RANGE:
            text += f", after {number_format.format_number(expectation.choices[0].number, 9)}"
        return name, text

    def _format_choices(self, name: str, expectation: Expectation, observed: str) -> str:
        form = expectation.form
        if form in (alert_serializer.NO_SUCH_FIELD, alert_serializer.KNOWN_FIELDS):
            return (
                "no such field"
                if form == alert_serializer.NO_SUCH_FIELD
                else "a record with the usual fields"
            )
        choices = list(
            dict.fromkeys(self.format_known_value(name, label, observed) for label in expectation.choices)
        )
        if form == alert_serializer.KNOWN_TOKENS:
            example = f", such as {choices[0].removeprefix('like ')}" if choices else ""
            return f"a value made of familiar parts{example}"
        if form == alert_serializer.DOMINANT_TYPE:
            return _TYPE_DESCRIPTIONS[int(expectation.low)]
        other_count = int(expectation.high) - len(expectation.choices)
        if other_count > 0 and _TYPE_DESCRIPTIONS[flatten.HIDDEN] not in choices:
            other_values = f"{other_count:,} other known value{'s' * (other_count > 1)}"
            choices.append(other_values if choices else "a value seen before")
        return (" or ".join(choices) or "another value") + self._format_condition(expectation)


def _is_truncated(label: ValueLabel) -> bool:
    return bool(label.flags & TRUNCATED_FLAG)


def format_entity(entity: EntityPairs) -> str:
    """Return a text such as "host a, disk 1"."""
    return ", ".join(map(" ".join, entity))


def _find_common_prefix(value: str, expected: str) -> str:
    """Return `value` up to its difference from `expected`, if that was truncated around the difference."""
    context = expected[2 : 2 + _CONTEXT_LENGTH]
    return (
        value[: value.rfind(context) + _CONTEXT_LENGTH]
        if expected.startswith('"…') and context in value
        else ""
    )


def format_reason(reason: Reason) -> str:
    """Return `reason` as a sentence with its field, its value and what was expected."""
    if reason.field == RECORD_FIELD_NAME:
        return "a record has none of the usual fields"
    value = reason.value
    if isinstance(value, str):
        text = (
            value
            if PLACEHOLDER.fullmatch(value)
            else f'"{truncate_text(value, _find_common_prefix(value, reason.expected))}"'
        )
    elif isinstance(value, float):
        text = number_format.format_number(value, 6)
    elif value is None:
        text = "absent"
    else:
        text = truncate_text(str(value).lower() if isinstance(value, bool) else str(value))
    return f"{reason.field} is {text}; expected {reason.expected}"
