"""Secrets in text that a name identifies: `password=...`, JSON members, XML elements and name/value pairs."""

import re
from collections.abc import Iterator
from functools import lru_cache

from . import pairs
from .names import is_secret_name, may_contain_secret_name
from .syntax import NAME, QUOTE, Span, find_match_end, match_quoted_value

_ASSIGNMENT_PREFILTER = re.compile(r"[:=>]|%3[ADad]")
# A name and its separator. Exactly one group matches, and it is the name.
_ASSIGNMENT = re.compile(
    rf"<(?:\w{{1,20}}:)?({NAME})>"
    rf"|(?<![\w.-])({NAME})(?:{QUOTE})?\]?[ \t]{{0,40}}+(?:=>|:=|=|:(?!:|//)|%3[ADad])\s{{0,40}}+"
)
# Punctuation ends an unquoted value only where it appears to belong to the surrounding text.
_UNQUOTED_VALUE = re.compile(
    rf"""(?:(?i:bearer|basic|token) ++)?(?:[^\s&,;"')\]}}]|[&,;](?!\s|\Z|["']|{NAME}[=:])"""
    r"""|["')\]}](?=[^\s&,;"')\]}]))*+"""
)
_CONNECTION_STRING_VALUE = re.compile(r"""[^;="\r\n]{1,128}+(?=;[\w ]{0,40}+(?:[="']|\Z)|\Z)""")
_HEADER_VALUE = re.compile(r"""(?:[^\r\n"']|(?<==)"[^"\r\n]*+"?)*+""")
_ELEMENT_CONTENT = re.compile(r"(?s).*?(?=</|\Z)")
_STRING_OR_BRACKET = re.compile(r"""(?s)"(?:[^"\\]|\\.?)*+"?|[\[\]{}]""")
_SCHEME_BEFORE_PLACEHOLDER = re.compile(r"(?i:bearer|basic|token) (?=\[)")
# Flags, and the words that start a diagnostic such as "passwd: password updated successfully".
_NON_SECRET_VALUE = re.compile(
    r"(?i:true|false|yes|no|null|none|nil|%%\d{4})(?![^\s,;)}\]])"
    r"|(?<=: )(?i:access|authentication|cannot|connection|could|error|failed|invalid|not|password|permission"
    r"|signature|the|token|unable|user) [a-z']{1,16}+(?![^\s,.:;])"
    r"|(?<=: )(?i:denied|expired|invalid|missing|required|revoked)(?![^\s,;])"
    r"|(?<=:)(?:auth|chauthtok|account|session)\)"
)

_PAIR_NAME = re.compile(rf"""(?:{QUOTE})?([\w./:-][\w ./:-]{{0,99}}(?={QUOTE}|<)|[\w./:-]{{1,100}}+)""")
_LIST_PAIR = re.compile(rf"[\[(]{QUOTE}(\w{NAME}){QUOTE}, ?")
_NUMBER = re.compile(r"-?\d{1,15}+(?:\.\d{1,20}+)?(?![^\s,}])")
_MAX_PAIR_KEYS = 16
_ATTRIBUTE_END = re.compile(rf"(?:{QUOTE})(?: [^<>]{{0,200}})?(?<!/)>(?!\s*+<)")
_OBJECT_BOUNDARY = re.compile(r"\}[\s,]{0,40}+(?:[{\]]|\Z)|/>|\n\s{0,40}+- ")
_OBJECT_START = re.compile(r"\{\s{0,40}+(?:\\{0,7}[\"'])?\Z")

_is_secret_name = lru_cache(4096)(is_secret_name)
_classify_name = lru_cache(4096)(pairs.classify_name)


def find_assigned_secrets(text: str, is_truncated: bool) -> Iterator[Span]:
    """Yield the spans of values that are assigned to a secret name, or paired with one."""
    if not is_truncated and not may_contain_secret_name(text):
        return
    if _ASSIGNMENT_PREFILTER.search(text):
        yield from _find_named_values(text)
        yield from _find_paired_values(text, is_truncated)
    offset = 0
    while list_pair := _LIST_PAIR.search(text, offset):
        offset = list_pair.end()
        if _classify_name(list_pair[1]) == pairs.EXACT_NAME and (span := match_quoted_value(text, offset)):
            offset = span[1]
            yield span


def _find_named_values(text: str) -> Iterator[Span]:
    offset = 0
    while assignment := _ASSIGNMENT.search(text, offset):
        name, offset = _get_name(assignment), assignment.end()
        if _is_secret_name(name) and not _is_false_positive(text, assignment):
            start, offset = _parse_value(text, assignment)
            yield start, offset


def _get_name(assignment: re.Match[str]) -> str:
    return assignment[assignment.lastindex or 0]


def _is_false_positive(text: str, assignment: re.Match[str]) -> bool:
    """Return whether `assignment` is the working directory, a path before a message, or a flag."""
    if _get_name(assignment) in ("PWD", "OLDPWD") and text.startswith("/", assignment.end()):
        return True
    if _get_name(assignment).lower().endswith("authorization"):
        return False
    is_path = (
        text.endswith("/", 0, assignment.start())
        and assignment[0].endswith(": ")
        and assignment[0][-3] != '"'
    )
    return is_path or bool(_NON_SECRET_VALUE.match(text, assignment.end()))


def _parse_value(text: str, assignment: re.Match[str]) -> Span:
    start = offset = assignment.end()
    name = _get_name(assignment).lower()
    if assignment[0].startswith("<"):
        return start, find_match_end(_ELEMENT_CONTENT, text, offset)
    if span := match_quoted_value(text, offset):
        return span
    if name.endswith(("cookie", "authorization")) and assignment[0].rstrip().lower() == f"{name}:":
        return start, find_match_end(_HEADER_VALUE, text, offset)
    offset = find_match_end(_SCHEME_BEFORE_PLACEHOLDER, text, offset)
    if text.startswith(("[", "{"), offset):
        offset = _find_closing_bracket(text, offset)
    elif text.endswith(";", 0, assignment.start()):  # A connection string's values may contain spaces.
        offset = find_match_end(_CONNECTION_STRING_VALUE, text, offset)
        if offset > start and text.startswith(";", offset):
            return start, offset
    return start, find_match_end(_UNQUOTED_VALUE, text, offset)


def _find_closing_bracket(text: str, offset: int) -> int:
    """Return the offset after the bracket that closes the one at `offset`, or the length of `text`."""
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text, offset):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if not depth:
            return token.end()
    return len(text)


def _find_paired_values(text: str, is_truncated: bool) -> Iterator[Span]:
    """Yield the values of pairs with a secret name. A pair ends with its object, or where a key repeats."""
    names: dict[str, tuple[int, int]] = {}  # (name class, key role) by key
    values: dict[str, re.Match[str]] = {}
    offset = redacted_end = 0
    while True:
        assignment = _ASSIGNMENT.search(text, offset)
        key = _get_name(assignment) if assignment else ""
        is_closed = bool(_OBJECT_BOUNDARY.search(text, offset, assignment.end() if assignment else len(text)))
        if assignment is None and is_truncated and not is_closed and not _has_explicit_name(names):
            # The name may follow in the part that was cut off.
            names[""] = pairs.PARTIAL_NAME, pairs.EXPLICIT_KEY
            values = {key: value for key, value in values.items() if _is_first_member(text, value)}
        if assignment is None or is_closed or key in names or key in values or len(names) > _MAX_PAIR_KEYS:
            for value_key, value in values.items():
                role = pairs.classify_value_key(value_key)
                if value.end() >= redacted_end and _is_pair_value_secret(text, value.end(), role, names):
                    start, redacted_end = _parse_value(text, value)
                    yield start, redacted_end
            names, values = {}, {}
        if assignment is None:
            return
        offset = assignment.end()
        if pairs.classify_value_key(key):
            values[key] = assignment
        elif (role := pairs.classify_name_key(key)) and (name := _PAIR_NAME.match(text, offset)):
            if is_truncated and name.end() == len(text):
                continue
            names[key] = _classify_name(name[1]), role
            if names[key][0] == pairs.EXACT_NAME and (tag_end := _ATTRIBUTE_END.match(text, name.end())):
                offset = find_match_end(_ELEMENT_CONTENT, text, tag_end.end())  # <Data Name="Password">
                yield tag_end.end(), offset


def _has_explicit_name(names: dict[str, tuple[int, int]]) -> bool:
    return any(role == pairs.EXPLICIT_KEY for _, role in names.values())


def _is_first_member(text: str, assignment: re.Match[str]) -> bool:
    return bool(_OBJECT_START.search(text, max(assignment.start() - 50, 0), assignment.start()))


def _is_pair_value_secret(text: str, offset: int, value_role: int, names: dict[str, tuple[int, int]]) -> bool:
    if number := _NUMBER.match(text, offset):
        return any(pairs.is_number_hidden(*name, value_role, float(number[0])) for name in names.values())
    return any(pairs.is_text_hidden(*name, value_role) for name in names.values())
