"""Copies of events and field values in which secrets and redacted values are replaced by placeholders."""

import re
from collections.abc import Mapping
from dataclasses import is_dataclass

import msgspec
import numpy as np

from .rules import (
    FINGERPRINTED,
    HIDDEN,
    MAX_DEPTH,
    NO_RULE,
    PARTLY_HIDDEN,
    REDACT,
    REVEALED,
    SCRUBBED,
    SECRET,
    FieldPolicy,
    FieldRules,
)
from .secrets import fingerprints, pairs
from .secrets.fingerprints import MIN_CARD_NUMBER, REDACTED, format_fingerprint
from .secrets.names import CARD_TEST_CHECKSUM, CARD_TEST_LENGTH, CARD_TEST_NONE
from .secrets.scrubbing import find_secret_arguments, scrub_text

_HIDDEN_POLICY = FieldPolicy(SECRET, HIDDEN, CARD_TEST_NONE)
_DEFAULT_POLICY = FieldPolicy(NO_RULE, SCRUBBED, CARD_TEST_CHECKSUM)
_SPACE_AND_CONTROL_BYTES = bytes(range(33))  # Kernels strip these from both ends of a string.
_NUMBER_TYPES, _SCALAR_TYPES = (int, float), (str, int, float)
_FINGERPRINT_CANDIDATE = re.compile(r"[\0- \s]*+(?:eyJ|[0-9][0-9 -]{11})")
_IDENTIFIER = re.compile(r"[a-z]++(?:_[a-z]++)*+")


def mask_event(rules: FieldRules, event: object) -> object:
    """Return `event` with placeholders for secrets and redacted values, or `event` itself if it has none.

    >>> mask_event(FieldRules(redact=["pay"]), {"user": {"Pay": 5, "token": "a", "name": "bo"}})
    {'user': {'Pay': '[redacted]', 'token': '[redacted]', 'name': 'bo'}}
    """
    return _mask_value(rules, event, "", _DEFAULT_POLICY, 0)


def mask_field(rules: FieldRules, path: str, value: object, is_truncated: bool = False) -> object:
    """Return what a reason may show of `value` at `path`. If `is_truncated`, `value` is a text's prefix."""
    policy = rules.get_policy(path)
    if policy.rule in (REDACT, SECRET) and (is_truncated or policy.visibility != FINGERPRINTED):
        return REDACTED
    if is_truncated and policy.visibility == SCRUBBED and isinstance(value, str):
        return scrub_text(value, is_truncated=True)
    return _mask_value(rules, value, f"{path}.", policy, 0)


def has_fingerprint(value: object, shown: str) -> bool:
    """Return whether `shown` is the fingerprint of `value`, as a token or as a card number."""
    policies = (FieldPolicy(SECRET, FINGERPRINTED, test) for test in (CARD_TEST_NONE, CARD_TEST_LENGTH))
    return bool(fingerprints.FINGERPRINT.fullmatch(shown)) and any(
        _mask_scalar(value, policy) == shown for policy in policies
    )


def _mask_value(rules: FieldRules, value: object, prefix: str, policy: FieldPolicy, depth: int) -> object:
    if policy.visibility == HIDDEN or depth > MAX_DEPTH:
        return REDACTED
    if isinstance(value, _NUMBER_TYPES) and policy.visibility == SCRUBBED and value < MIN_CARD_NUMBER:
        return value
    if type(value) is str and policy.visibility == SCRUBBED and not _FINGERPRINT_CANDIDATE.match(value):
        return scrub_text(value)
    if isinstance(value, _SCALAR_TYPES):
        return _mask_scalar(value, policy)
    if isinstance(value, msgspec.Struct) or is_dataclass(value):
        value = msgspec.to_builtins(value, enc_hook=str)
    if not isinstance(value, Mapping | list | tuple | set | frozenset | np.ndarray):
        return _mask_scalar(value, policy)
    if policy.visibility == FINGERPRINTED:
        return REDACTED
    if isinstance(value, Mapping):
        return _mask_mapping(rules, value, prefix, policy, depth + 1)
    items = np.atleast_1d(value).tolist() if isinstance(value, np.ndarray) else list(value)
    masked_items = _mask_items(rules, items, prefix, depth + 1)
    return value if all(a is b for a, b in zip(items, masked_items, strict=True)) else masked_items


def _mask_scalar(value: object, policy: FieldPolicy) -> object:
    if policy.visibility in (REVEALED, PARTLY_HIDDEN):
        return value if policy.visibility == REVEALED else REDACTED
    is_fingerprinted = policy.visibility == FINGERPRINTED
    scalar = value.item() if isinstance(value, np.number | np.bool) else value
    if scalar is None or isinstance(scalar, bool):
        return REDACTED if is_fingerprinted else value
    if not isinstance(scalar, str | int | float):
        scalar = scalar.decode(errors="replace") if isinstance(scalar, bytes | bytearray) else str(scalar)
    if card_number := fingerprints.parse_card_number(scalar):
        if policy.card_test != CARD_TEST_NONE and (
            fingerprint := fingerprints.hash_card_number(card_number, policy.card_test != CARD_TEST_LENGTH)
        ):
            return format_fingerprint(fingerprint)
        if not is_fingerprinted and str(scalar).strip().isdigit():
            return value
    if not isinstance(scalar, str):
        return format_fingerprint(fingerprints.hash_number(scalar)) if is_fingerprinted else value
    if is_fingerprinted or fingerprints.JWT.fullmatch(scalar):
        return _fingerprint_token(value if isinstance(value, bytes | bytearray) else scalar)
    return value if (scrubbed := scrub_text(scalar)) == scalar else scrubbed


def _fingerprint_token(token: str | bytes | bytearray) -> str:
    if isinstance(token, str):
        if fingerprints.PLACEHOLDER.fullmatch(token):
            return token
        token = token.encode(errors="replace")
    token = token.strip(_SPACE_AND_CONTROL_BYTES)
    return format_fingerprint(fingerprints.hash_text(token, 0, len(token)) if token else 0)


def _mask_mapping(
    rules: FieldRules, mapping: Mapping[object, object], prefix: str, policy: FieldPolicy, depth: int
) -> object:
    secret_names = _find_secret_pair_names(rules, mapping)
    masked, is_unchanged = {}, True
    for key, value in mapping.items():
        path = f"{prefix}{key}"
        value_policy = rules.get_policy(path)
        for key_prefix, name_class, name_role in secret_names:
            if str(key).startswith(key_prefix):
                value_role = pairs.classify_value_key(str(key).removeprefix(key_prefix).partition(".")[0])
                if _is_pair_value_hidden(value, value_policy, name_class, name_role, value_role):
                    value_policy = _HIDDEN_POLICY
        masked_key = key if policy.visibility == REVEALED else _mask_key(key)
        masked[masked_key] = masked_value = _mask_value(rules, value, f"{path}.", value_policy, depth)
        is_unchanged = is_unchanged and masked_value is value and masked_key is key
    return mapping if is_unchanged else masked


def _mask_key(key: object) -> object:
    return scrub_text(key) if isinstance(key, str) else _mask_scalar(key, _DEFAULT_POLICY)


def _find_secret_pair_names(rules: FieldRules, mapping: Mapping[object, object]) -> set[tuple[str, int, int]]:
    """Return (key prefix, name class, key role) for each secret name. Flattened keys have a dotted prefix."""
    secret_names: set[tuple[str, int, int]] = set()
    if not any(map(pairs.has_value_key, map(str, mapping))):
        return secret_names
    for key, value in mapping.items():
        if isinstance(key, str) and isinstance(value, str | bytes):
            parent, dot, leaf = key.rpartition(".")
            if (role := pairs.classify_name_key(leaf)) and (name_class := _classify_item(rules, value)):
                secret_names.add((parent + dot, name_class, role))
    return secret_names


def _classify_item(rules: FieldRules, item: object) -> int:
    name = item.decode(errors="replace") if isinstance(item, bytes) else item
    return rules.classify_pair_name(name.strip()) if isinstance(name, str) else pairs.PLAIN_NAME


def _is_pair_value_hidden(
    value: object, policy: FieldPolicy, name_class: int, name_role: int, value_role: int
) -> bool:
    if policy.visibility == REVEALED and name_class != pairs.REDACTED_NAME:
        return False
    if isinstance(value, int | float | np.number):
        return pairs.is_number_hidden(name_class, name_role, value_role, value)  # type: ignore[arg-type]
    return pairs.is_text_hidden(name_class, name_role, value_role)


def _mask_items(rules: FieldRules, items: list[object], prefix: str, depth: int) -> list[object]:
    policies = [rules.get_policy(f"{prefix}{index}") for index in range(len(items))]
    masked_items = [
        _mask_value(rules, item, f"{prefix}{index}.", policies[index], depth)
        for index, item in enumerate(items)
    ]
    if not any(isinstance(item, str | bytes) for item in items):
        return masked_items
    arguments = [_format_argument(item) for item in items]
    for index, replacement in find_secret_arguments(arguments).items() if len(items) > 1 else ():
        if policies[index].visibility == SCRUBBED and replacement != arguments[index]:
            masked_items[index] = scrub_text(replacement)
    # Names and values may alternate. Outside a list of pairs, an identifier is more likely another name.
    is_nested_pair = len(items) == 2 and prefix[:-1].rpartition(".")[2].isdigit()
    for index in range(1, len(items) * (len(items) % 2 == 0), 2):
        name_class = _classify_item(rules, items[index - 1])
        is_ambiguous = not is_nested_pair and name_class != pairs.REDACTED_NAME
        if is_ambiguous and not _is_header_like(arguments[index - 1], arguments[index]):
            continue
        role = pairs.GENERIC_KEY if is_ambiguous else pairs.EXPLICIT_KEY
        if _is_pair_value_hidden(items[index], policies[index], name_class, role, role):
            masked_items[index] = REDACTED
    return masked_items


def _format_argument(item: object) -> str:
    if isinstance(item, bytes):
        return item.decode(errors="replace")
    is_number = isinstance(item, float) or (isinstance(item, int) and item.bit_length() < 64)
    return str(item) if is_number or isinstance(item, str) else ""


def _is_header_like(name: str, value: str) -> bool:
    """Return whether adjacent list items may be a name and its value, not an option or two field names."""
    return not name.startswith(("-", "/")) and not value.startswith("-") and not _IDENTIFIER.fullmatch(value)
