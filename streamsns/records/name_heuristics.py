"""Infers hints from field names, where values are ambiguous: 1.7e9 may be a time or a size, 443 a port."""

import re
from collections.abc import Mapping

import numpy as np

from ..runtime.schema import RecordArray
from .rules import IGNORE, REDACT, FieldRules
from .secret_flags import HAS_FINGERPRINT_HASH, compute_hiding

# Hint bits. A principal is a user or a machine; a resource is any other entity.
TIME_HINT, CLOCK_HINT, CODE_HINT, ID_HINT, PRINCIPAL_HINT, RESOURCE_HINT = (1 << bit for bit in range(6))
# Set from the settings: the field is `time_field`, or is listed in `by`.
IS_TIME_FIELD, IS_BY_FIELD = 1 << 6, 1 << 7
TIMESTAMP_HINT = 1 << 8  # The name unambiguously denotes a timestamp.
ACTOR_HINT = 1 << 9  # a principal that initiates events, such as a user
NEW_PAIR_NAME = -2  # in place of a rule: the field holds the name of a name/value pair, and not a path

_WORD_PATTERN = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+")
_TRUNCATED_NAME_PATTERN = re.compile(r"(?s).{40,}~[0-9]+\Z")


def _make_word_set(words: str) -> frozenset[str]:
    return frozenset(words.split())


_TIMESTAMP_WORDS = _make_word_set("ts timestamp datetime")
_CLOCK_WORDS = _TIMESTAMP_WORDS | _make_word_set("t time")
_TIME_WORDS = _CLOCK_WORDS | _make_word_set(
    "at clock created date end epoch modified seen start updated when"
)
_CODE_WORDS = _make_word_set("code dport errno p port proto protocol sport status type")
_ID_WORDS = _make_word_set("gid guid id pid tid uid uuid")
_ACTOR_WORDS = _make_word_set(
    "account actor caller card client customer orig principal source src user username"
)
_PRINCIPAL_WORDS = _ACTOR_WORDS | _make_word_set(
    "device host hostname instance machine node pod sensor server tenant"
)
_RESOURCE_WORDS = _make_word_set(
    "app container dest destination dst endpoint ip job merchant metric name queue resp route service shop"
    " site station store topic"
)
_IDENTIFIER_SUFFIXES = _ID_WORDS | _make_word_set(
    "addr address h ip key name no num number"
)  # as in user_id, or src.ip


def infer_hints(name: str) -> int:
    words = [word.lower() for word in _WORD_PATTERN.findall(name)]
    leaf_words = [word.lower() for word in _WORD_PATTERN.findall(name.rpartition(".")[2])]
    if not leaf_words:
        return 0
    hints = CODE_HINT * (leaf_words[-1] in _CODE_WORDS) | ID_HINT * (leaf_words[-1] in _ID_WORDS)
    if not hints and any(word in _TIME_WORDS or word.endswith(("time", "date")) for word in leaf_words):
        hints = (
            TIME_HINT
            | CLOCK_HINT * ("".join(leaf_words) in _CLOCK_WORDS)
            | TIMESTAMP_HINT * ("".join(leaf_words) in _TIMESTAMP_WORDS)
        )
    subject = words[-2:] if words[-1] in _IDENTIFIER_SUFFIXES else words[-1:]
    if not _PRINCIPAL_WORDS.isdisjoint(subject):
        return hints | PRINCIPAL_HINT | ACTOR_HINT * (not _ACTOR_WORDS.isdisjoint(subject))
    return hints | RESOURCE_HINT * (not _RESOURCE_WORDS.isdisjoint(subject))


def annotate_new_fields(
    flat_fields: RecordArray,
    rules: FieldRules,
    time_field: str | None,
    by: list[str],
    stored_hiding: Mapping[int, tuple[int, int]],
) -> None:
    """Set `rule` and `hints` in each of `flat_fields` whose name is not cached (`rule` < 0).

    `stored_hiding` has the (rule, hints) of a restored model's hidden fields, by the hash of their name.
    """
    for row in np.flatnonzero(flat_fields["rule"] < 0).tolist():
        flat_field = flat_fields[row]
        name = flat_field["name"][: flat_field["name_length"]].tobytes().decode(errors="replace")
        if flat_field["rule"] == NEW_PAIR_NAME:
            flat_field["rule"] = rules.classify_pair_name(name)
            continue
        rule = rules.get_rule(name)
        # The truncated part of a long name may have marked it as a secret.
        rule = REDACT if rule != IGNORE and _TRUNCATED_NAME_PATTERN.match(name) else rule
        stored = stored_hiding.get(int(flat_field["name_hash"]))
        flat_field["rule"], hints, flat_field["secret_flags"] = compute_hiding(rules, name, rule, stored)
        hints |= infer_hints(name) | RESOURCE_HINT * bool(hints & HAS_FINGERPRINT_HASH)
        flat_field["hints"] = hints | IS_TIME_FIELD * (name == time_field) | IS_BY_FIELD * (name in by)
