"""Regular-expression fragments and value parsers that the text scanners share."""

import re

type Span = tuple[int, int]

WORD_START = r"(?:(?<![A-Za-z0-9])|(?<=%[0-9A-F]{2})|(?<=\\[nt]))"
QUOTE = r"""\\{0,7}["']"""  # JSON nested in JSON escapes its quotes once for each level.
NAME = r"[\w.-]{1,100}+"

# The prefix is a literal's type, as in N'...', or a function, as in md5('...'). SQL escapes a quote as ''.
_QUOTED_VALUE = re.compile(
    r"""(?s)(?:[buENn]|\w{1,20}\()?"""
    r"""(?:"((?:[^"\\]|\\.?)*+)|'((?:[^'\\]|\\.?|'')*+)|(\\{1,7}["'])(.*?)(?=(?<!\\)\3|\Z))"""
)


def match_quoted_value(text: str, offset: int) -> Span | None:
    """Return the span inside the quoted string at `offset`, up to the end of `text` if it is unclosed."""
    match = _QUOTED_VALUE.match(text, offset)
    return match.span(match.lastindex or 0) if match else None


def find_match_end(pattern: re.Pattern[str], text: str, offset: int) -> int:
    """Return the end of the match of `pattern` at `offset`, or `offset` if it does not match."""
    match = pattern.match(text, offset)
    return match.end() if match else offset
