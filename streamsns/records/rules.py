"""The settings `types`, `ignore`, `redact` and `reveal`, and the default secret names, matched to paths."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from typing import NamedTuple

from .secrets import names, pairs

# SECRET is hidden by default, because of its name. The rules from AS_NUMBER on are types.
NO_RULE, IGNORE, REDACT, SECRET, AS_NUMBER, AS_CATEGORY, AS_TEXT, AS_ID, AS_TIME, AS_COUNTER = range(10)
TYPES = {
    "number": AS_NUMBER,
    "category": AS_CATEGORY,
    "text": AS_TEXT,
    "id": AS_ID,
    "time": AS_TIME,
    "counter": AS_COUNTER,
}
MAX_RULES, MAX_RULE_BYTES, MAX_DEPTH = 1024, 160, 32

# What outputs show of a field. PARTLY_HIDDEN is a secret container with a `reveal` or `by` field below it.
REVEALED, SCRUBBED, PARTLY_HIDDEN, FINGERPRINTED, HIDDEN = range(5)

_OPTIONAL_INDICES = r"\.(?:[0-9]+\.)*"
_WITH_DESCENDANTS, _WITHOUT_DESCENDANTS = r"(?:\.|\Z)", r"\Z"
_WORD_SEPARATORS = str.maketrans("", "", "_- ")
# Headers and environment variables hold secrets under too many names for a model to keep any of their values.
_HEADER_OR_VARIABLE_VALUE = re.compile(r"(?i)(?:headers|(?<![a-z])env|environment)\.[0-9]+\.values?(?:\.|\Z)")
_CACHE_SIZE, _MAX_CACHED_PATH_LENGTH = 8192, 256

type PathMatcher = Callable[[str], object]


class FieldPolicy(NamedTuple):
    """How the value at one path is modelled and shown."""

    rule: int
    visibility: int
    card_test: int


def encode_field_name(name: object) -> bytes:
    """Return the field `name` of a setting as UTF-8. Raise ValueError unless it has 1 to 160 bytes."""
    if not isinstance(name, str) or not 0 < len(name.encode()) <= MAX_RULE_BYTES:
        raise ValueError(f"a field's name must be a string of 1 to {MAX_RULE_BYTES} bytes, not {name!r}")
    return name.encode()


def _compile_matcher(field_names: Iterable[str], start_pattern: str, end_pattern: str) -> PathMatcher:
    patterns = [
        # A numeric name is a column of a 2-D array, so it does not match list indices in nested paths.
        (r"\A" if name.isdigit() else start_pattern) + _OPTIONAL_INDICES.join(map(re.escape, name.split(".")))
        for name in field_names
    ]
    return re.compile(f"(?:{'|'.join(patterns) or '(?!)'}){end_pattern}").search


def _compile_root_matcher(field_names: Iterable[str]) -> PathMatcher:
    """Return a matcher of paths that start with one of `field_names`, which may omit list indices."""
    return _compile_matcher(field_names, r"\A", _WITH_DESCENDANTS)


def _compile_any_depth_matcher(
    field_names: Iterable[str], end_pattern: str = _WITH_DESCENDANTS
) -> PathMatcher:
    """Return a matcher of paths that contain one of `field_names`, ignoring case and word separators."""
    search = _compile_matcher(map(_normalize_path, field_names), r"(?<![^.])", end_pattern)
    return lambda path: search(_normalize_path(path))


def _normalize_path(path: str) -> str:
    return path.casefold().translate(_WORD_SEPARATORS)


def _list_ancestors(path: str) -> list[str]:
    return [path[:offset] for offset, character in enumerate(path) if character == "."]


def matches_at_any_depth(name: str, path: str) -> bool:
    """Return whether `redact=[name]` or `reveal=[name]` applies to the field at `path`."""
    return bool(_compile_any_depth_matcher([name])(path))


def matches_from_root(name: str, path: str) -> bool:
    """Return whether `ignore=[name]`, or a type for `name`, applies to the field at `path`."""
    return bool(_compile_root_matcher([name])(path))


class FieldRules:
    """A detector's settings for fields, applied to dotted paths. The parameters are those of `Detector`.

    >>> FieldRules(redact=["pay"]).get_rule("user.Pay") == REDACT
    True
    """

    def __init__(
        self,
        types: Mapping[str, str] | None = None,
        ignore: Sequence[str] = (),
        redact: Sequence[str] = (),
        reveal: Sequence[str] = (),
        by: Sequence[str] = (),
    ) -> None:
        types = types or {}
        for name, type_name in types.items():
            if type_name not in TYPES:
                raise ValueError(f"the type of {name!r} is {type_name!r}; choose from {', '.join(TYPES)}")
        field_names = [*types, *ignore, *redact, *reveal]
        if len(field_names) > MAX_RULES:
            raise ValueError(
                f"types, ignore, redact and reveal may name at most {MAX_RULES} fields; name their parents"
            )
        for name in field_names:
            encode_field_name(name)
        self.redacted_names = tuple(redact)
        self._entity_paths = frozenset(by)
        # In reverse order a path precedes its ancestors, so the most specific type matches first.
        self._types = [
            (_compile_root_matcher([name]), TYPES[types[name]]) for name in sorted(types, reverse=True)
        ]
        self._is_ignored = _compile_root_matcher(ignore)
        self._is_redacted = _compile_any_depth_matcher(redact)
        self._is_revealed = _compile_any_depth_matcher(reveal)
        split_names = (name.rpartition(".") for name in redact)
        self._has_redacted_item = _compile_any_depth_matcher(
            (parent for parent, _, key in split_names if parent and key.isdigit()), _WITHOUT_DESCENDANTS
        )
        self._has_visible_descendant = _compile_any_depth_matcher(
            (ancestor for name in (*reveal, *by) for ancestor in _list_ancestors(name)), _WITHOUT_DESCENDANTS
        )
        self._get_cached_policy = lru_cache(_CACHE_SIZE)(self._compute_policy)

    def get_policy(self, path: str) -> FieldPolicy:
        """Return the policy for the leaf or container at `path`."""
        is_cached = len(path) <= _MAX_CACHED_PATH_LENGTH
        return self._get_cached_policy(path) if is_cached else self._compute_policy(path)

    def get_rule(self, path: str) -> int:
        """Return the rule that a model applies at `path`. Hiding takes precedence over a type."""
        return self.get_policy(path).rule

    def classify_pair_name(self, name: str) -> int:
        """Return the `pairs.*_NAME` class of the text `name` of a name/value pair, under these settings."""
        if len(name) > pairs.MAX_NAME_BYTES or self.get_policy(name).visibility < FINGERPRINTED:
            return pairs.PLAIN_NAME
        return pairs.REDACTED_NAME if self._is_redacted(name) else pairs.classify_name(name)

    def _compute_policy(self, path: str) -> FieldPolicy:
        visibility = self._compute_visibility(path)
        has_card_test = visibility in (SCRUBBED, FINGERPRINTED)
        card_test = names.select_card_test(path) if has_card_test else names.CARD_TEST_NONE
        return FieldPolicy(self._compute_rule(path, visibility), visibility, card_test)

    def _compute_visibility(self, path: str) -> int:
        if self._is_redacted(path):
            return HIDDEN
        if self._is_revealed(path):
            return REVEALED
        if not names.is_secret_name(path):
            return SCRUBBED
        if self._has_visible_descendant(path):
            return PARTLY_HIDDEN
        is_entity = path in self._entity_paths or names.is_session_token_name(path)
        is_fingerprinted = (is_entity and names.is_token_name(path)) or names.is_card_number_name(path)
        return FINGERPRINTED if is_fingerprinted else HIDDEN

    def _compute_rule(self, path: str, visibility: int) -> int:
        if self._is_ignored(path):
            return IGNORE
        if self._is_redacted(path) or self._has_redacted_item(path):
            return REDACT
        if visibility >= FINGERPRINTED or (visibility == SCRUBBED and _HEADER_OR_VARIABLE_VALUE.search(path)):
            return SECRET
        return next((rule for is_match, rule in self._types if is_match(path)), NO_RULE)
