"""Replacement of the secrets in a text or in an argument list."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from functools import lru_cache
from itertools import accumulate, chain

from .assignments import find_assigned_secrets
from .commands import find_command_secrets
from .fingerprints import FINGERPRINT, REDACTED
from .patterns import TOKEN_PREFILTER, find_formatted_secrets, replace_card_numbers
from .syntax import Span

_MAX_PASSES = 4
_MAX_CACHED_LENGTH = 256
# Every secret comes with a separator, a token's prefix, or a card number's digits.
_PREFILTER = re.compile(rf"""[\s\0:=>@"']|[\d-]{{13}}|[\d-]{{7}}\Z|{TOKEN_PREFILTER}""")
_ISO_TIME = re.compile(r"\d{4}-\d\d-\d\d[T ][\d:]{8}[\d.:+Z-]{0,12}")
_ARGUMENT_SYNTAX = re.compile(r"""[\s\0"';|&]""")


def scrub_text(text: str, is_truncated: bool = False) -> str:
    """Return `text` with each secret replaced by a placeholder. This is idempotent and takes linear time.

    If `is_truncated`, `text` is the start of a longer value, and an ending that may begin a secret is
    replaced too.

    >>> scrub_text("GET https://bob:hunter2@db/x?token=abc&page=2")
    'GET https://bob:[redacted]@db/x?token=[redacted]&page=2'
    """
    is_cached = len(text) <= _MAX_CACHED_LENGTH
    scrubbed = (_scrub_with_cache if is_cached else _scrub_until_stable)(text, is_truncated)
    return text if scrubbed == text else scrubbed


def _scrub_until_stable(text: str, is_truncated: bool) -> str:
    if not _PREFILTER.search(text.lower()) or _ISO_TIME.fullmatch(text):
        return text
    # A replacement may create a new match beside it. Text that does not converge is replaced entirely.
    for _ in range(_MAX_PASSES):
        spans = chain(
            find_formatted_secrets(text, is_truncated),
            find_command_secrets(text, is_truncated),
            find_assigned_secrets(text, is_truncated),
        )
        if (scrubbed := replace_card_numbers(_replace_spans(text, spans))) == text:
            return text
        text = scrubbed
    return REDACTED


_scrub_with_cache = lru_cache(4096)(_scrub_until_stable)


def _replace_spans(text: str, spans: Iterable[Span]) -> str:
    """Return `text` with REDACTED in place of each run of overlapping `spans`."""
    kept_parts: list[str] = []
    offset = 0
    for start, end in sorted(spans):
        if start < end and not FINGERPRINT.fullmatch(text, start, end):
            if start > offset or not kept_parts:
                kept_parts.append(text[offset:start])
            offset = max(offset, end)
    return REDACTED.join([*kept_parts, text[offset:]])


def find_secret_arguments(arguments: Sequence[str]) -> dict[int, str]:
    """Return, by index, replacements for the items of `arguments` that earlier items mark as passwords.

    >>> find_secret_arguments(["mysql", "-u", "root", "-phunter2"])
    {3: '-p[redacted]'}
    """
    # With its shell syntax neutralised, each item is one argument of the joined command line.
    command_line = " ".join(_ARGUMENT_SYNTAX.sub("/", argument) for argument in arguments)
    starts = [0, *accumulate(len(argument) + 1 for argument in arguments)]
    replacements = {}
    for start, end in find_command_secrets(command_line, False):
        if start < end:
            index = bisect_right(starts, start) - 1
            span = start - starts[index], end - starts[index]
            replacements[index] = _replace_spans(arguments[index], [span])
    return replacements
