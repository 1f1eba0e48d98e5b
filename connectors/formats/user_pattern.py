"""Parser for log lines in a format that the user describes with a regular expression."""

from collections.abc import Callable

lazy import re2

from .values import Record, parse_number


def compile_line_parser(pattern: str) -> Callable[[str], Record | None]:
    """Return a function that maps a line to the named groups of `pattern`, or to None if it does not match.

    RE2 runs in linear time, so no line can stall it. Raises ValueError if `pattern` is unusable.
    """
    options = re2.Options()
    options.dot_nl, options.log_errors = True, False
    try:
        regex = re2.compile(pattern, options)
    except re2.error as error:
        reason = error.args[0].decode(errors="replace").partition(":")[0]
        raise ValueError(f"not an RE2 regular expression: {reason}") from None
    if not regex.groupindex:
        raise ValueError("name at least one group, as in (?P<user>[a-z]+)")

    def parse_line(line: str) -> Record | None:
        # A JSON string can hold lone surrogates, which RE2 rejects.
        if not (match := regex.search(line.encode(errors="replace").decode())):
            return None
        return {name: parse_number(text) for name, text in match.groupdict().items() if text} or None

    return parse_line
