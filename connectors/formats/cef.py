"""Parser for ArcSight's Common Event Format (CEF)."""

import re

from .values import Record, parse_number

_HEADER_NAMES = ("vendor", "product", "version", "event_class_id", "name", "severity")
_ENTRY = re.compile(r"CEF: ?\d ?" + r"\|((?:[^|\\]|\\.)*+)" * len(_HEADER_NAMES) + r"(?:\|(.*))?", re.DOTALL)
_EXTENSION_KEY = re.compile(r"(?:^|\s)([\w.\[\]-]++)=")
_ESCAPE = re.compile(r"\\([\\|=nr])")
_LINE_BREAKS = {"n": "\n", "r": "\r"}


def parse_cef_entry(text: str) -> Record | None:
    """Return the header and extension fields of `text`, which starts with "CEF:"; None if it is not CEF.

    A custom field is named by its label: `cs1Label=rule cs1=r7` becomes `rule`, unless that name is taken.
    """
    if not (match := _ENTRY.fullmatch(text)):
        return None
    *header, extension = match.groups("")
    values = dict(zip(_HEADER_NAMES, map(_unescape, header), strict=True))
    _, *tokens = _EXTENSION_KEY.split(extension)
    for key, value in zip(tokens[::2], tokens[1::2], strict=True):
        values[f"extension_{key}" if key in _HEADER_NAMES else key] = _unescape(value)
    for key in [key for key in values if f"{key}Label" in values]:
        if (label := values.get(f"{key}Label")) and label not in values and key in values:
            values[label] = values.pop(key)
            del values[f"{key}Label"]
    return {key: value if key == "version" else parse_number(value) for key, value in values.items() if value}


def _unescape(text: str) -> str:
    return _ESCAPE.sub(lambda match: _LINE_BREAKS.get(match[1], match[1]), text.strip())
