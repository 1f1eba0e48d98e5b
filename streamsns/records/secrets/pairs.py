"""Name/value pairs such as `{"name": "password", "value": ...}`, where a sibling says what a value is."""

import re
from functools import lru_cache

from .names import has_secret_suffix, is_secret_name, split_words

# A key's role. A generic key, such as `type` or `data`, has many other uses, so it needs an exact name.
NO_ROLE, GENERIC_KEY, EXPLICIT_KEY = range(3)
# What a pair's name denotes: `password_reset` is partial, `db_password` exact, and one in `redact` redacted.
PLAIN_NAME, PARTIAL_NAME, EXACT_NAME, REDACTED_NAME = range(4)
MAX_NAME_BYTES = 192
MIN_SECRET_NUMBER = 100  # A smaller number, like a fraction, is a measurement even beside an exact name.

_NAME_NOUNS = (
    "arg|argument|attr|attribute|column|config|cookie|env|envvar|field|header|key|opt|option|param|parameter"
    "|prop|property|setting|tag|var|variable"
)
_EXPLICIT_NAME_KEY = re.compile(rf"k|n|name|(?:{_NAME_NOUNS})(?:name|key|id)?")
_GENERIC_NAME_KEY = re.compile(
    r"id|kind|label|path|title|type"
    r"|(?!app|container|device|event|file|host|metric|node|pod|process|service|span|user).*(?:name|key)"
)
_EXPLICIT_VALUE_KEY = re.compile(r"v|(?:old|new|str|string)?vals?|.*values?(?:string|str|text)?")
_GENERIC_VALUE_KEY = re.compile(r"after|before|contents?|current|data|default|from|new|old|previous|text|to")


@lru_cache(4096)
def classify_name_key(key: str) -> int:
    """Return the role of `key` as the key of a pair's name: NO_ROLE, GENERIC_KEY or EXPLICIT_KEY."""
    return _classify_key(key, _EXPLICIT_NAME_KEY, _GENERIC_NAME_KEY)


@lru_cache(4096)
def classify_value_key(key: str) -> int:
    """Return the role of `key` as the key of a pair's value: NO_ROLE, GENERIC_KEY or EXPLICIT_KEY."""
    return _classify_key(key, _EXPLICIT_VALUE_KEY, _GENERIC_VALUE_KEY)


def _classify_key(key: str, explicit_pattern: re.Pattern[str], generic_pattern: re.Pattern[str]) -> int:
    letters = "".join(split_words(key))
    if explicit_pattern.fullmatch(letters):
        return EXPLICIT_KEY
    return GENERIC_KEY if generic_pattern.fullmatch(letters) else NO_ROLE


@lru_cache(4096)
def has_value_key(key: str) -> bool:
    """Return whether any level of the dotted `key` may be the key of a pair's value."""
    return any(map(classify_value_key, key.split(".")))


def classify_name(name: str) -> int:
    """Return PLAIN_NAME, PARTIAL_NAME or EXACT_NAME for the text `name` of a pair."""
    if len(name) > MAX_NAME_BYTES or not is_secret_name(name):
        return PLAIN_NAME
    return EXACT_NAME if has_secret_suffix(name) else PARTIAL_NAME


def is_text_hidden(name_class: int, name_role: int, value_role: int) -> bool:
    """Return whether a pair hides a text value, given its name's class and the roles of its two keys."""
    weakest_role = min(name_role, value_role)
    return weakest_role != NO_ROLE and name_class >= (
        PARTIAL_NAME if weakest_role == EXPLICIT_KEY else EXACT_NAME
    )


def is_number_hidden(name_class: int, name_role: int, value_role: int, number: float) -> bool:
    """Return whether a pair hides the value `number`. Most numbers beside a name are metrics."""
    if name_class == REDACTED_NAME:
        return min(name_role, value_role) != NO_ROLE
    is_explicit = name_class == EXACT_NAME and min(name_role, value_role) == EXPLICIT_KEY
    return is_explicit and number >= MIN_SECRET_NUMBER and number % 1 == 0
