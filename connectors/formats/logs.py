"""Parsers from a log line to fields. Each returns None for a line in another format."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from logging.handlers import SysLogHandler

from .cef import parse_cef_entry
from .times import find_timestamp_end
from .values import JSON_ERRORS, Record, parse_number, parse_strict_json

_QUOTED_CONTENT = r'[^"\\]*+(?:\\.[^"\\]*+)*+'
_QUOTED = f'"{_QUOTED_CONTENT}"'
_KEY = r"[^\W\d][\w.@/:-]*+|@\w+"
_FIRST_PAIR = re.compile(rf"(?:{_KEY})=")
# The last group captures any text that is not a pair.
_PAIR = re.compile(rf'({_KEY}|{_QUOTED}(?==))(=({_QUOTED}|[^\s"]\S*+|)|)(?:\s+|$)|(.+)', re.DOTALL)
# Any other bare token may be a secret, as in "auth=Bearer x7Kq", which must not become a field name.
_FLAG = re.compile(r"[A-Za-z_.-]{1,16}")
_BOOLEANS = {"true": True, "false": False}

_PROXIES = r"(?:(?<=,) \S++)*+"  # The further addresses of an X-Forwarded-For list.
_ACCESS = re.compile(
    rf'(?:([^\s,]++) (?=[^-\s]\S*+{_PROXIES} - ))?([^\s",]++)(?:,[^\s"]*+{_PROXIES})? [^\s"]++ '
    r'(""|(?:[^\["\\]|\\.){1,199}) \[(\d[^]"]{15,40}+)] '
    rf'"({_QUOTED_CONTENT})" ([0-9]{{3}}|-)(?:\.0++)? (-?[0-9]{{1,19}}+|-)(?:\.0++)?'
    rf'(?: "({_QUOTED_CONTENT})" "({_QUOTED_CONTENT})")?( .*)?'
)
_ESCAPE = re.compile(rb"\\(?:x([0-9A-Fa-f]{2})|(.))")
_CONTROLS = bytes.maketrans(b"bfnrtv", b"\b\f\n\r\t\v")
# nginx separates the values of upstream retries with ", ", and those of internal redirects with " : ".
_RETRY_SEPARATOR = r"(?:,| :) (?=[-\d\[]|unix:)"
_EXTRA = re.compile(rf'(?:({_KEY})=)?((?:[^\s",]++{_RETRY_SEPARATOR})*+)({_QUOTED}|\S+)')

_PRIORITY = re.compile(r"(?:\d+ )?<(\d{1,3})>")
_RFC_5424 = re.compile(
    rf'1 (\S++) (\S++) (\S++) (\S++) (\S++) (-|(?:\[(?:[^]"]++|{_QUOTED})*+])++)(?: \ufeff?(.*))?', re.DOTALL
)
_ELEMENT = re.compile(rf'\[([^] ]++)((?:[^]"]++|{_QUOTED})*+)]')
_PARAMETER = re.compile(rf" ([^ =]++)=({_QUOTED})")
_PARAMETER_ESCAPE = re.compile(r'\\([]"\\])')
_IPV6_ADDRESS = r"[\da-fA-F]*+:[\da-fA-F]*+:\S*+ "
_RFC_3164 = re.compile(
    rf" (?:(?!{_IPV6_ADDRESS})|([\w.:%-]*+(?<!:)) )([^\s\[:]++)(?:\[(\d++)]:?|:) ?(.*)", re.DOTALL
)
_TIMESTAMP_AND_HOST = re.compile(
    r"([A-Z][a-z]{2} +\d\d? [\d:.]++) (?!UTC|GMT)[A-Z]++ (?:CEF:|[^\s\[:]++(?:\[\d++]|:))"
)
_CEF_START = re.compile(r"(?<![^\s>])CEF:")
_MAX_PREFIX_LENGTH = 400
_SEVERITIES = ("emerg", "alert", "crit", "err", "warning", "notice", "info", "debug")
_FACILITIES = {number: name for name, number in reversed(SysLogHandler.facility_names.items())}

_LEVELS = "TRACE|DEBUG|INFO|NOTICE|WARN(?:ING)?|ERROR|SEVERE|CRIT(?:ICAL)?|FATAL|PANIC|ALERT|EMERG"
_LEVEL = re.compile(rf"\b(?:{_LEVELS})\b|(?<=[\[:])(?i:{_LEVELS})(?=\s*])")
_LEVEL_FIRST = re.compile(rf"(?:\[?(?i:{_LEVELS}) *]?:?|[DIWEF],|\d+:[A-Z]|\[\w+]|\w{{1,12}}) +")
_EPOCH_FIRST = re.compile(r"\[?(1\d{9}(?:\.\d{1,9}|\d{3})?)]? +(.*[A-Za-z].*)", re.ASCII | re.DOTALL)
# Not a plain word, since a timestamp inside a sentence is not the entry's own.
_IDENTIFIER = re.compile(r'(?![A-Za-z]++:? )[^\s,;|"]++ +')
_MAX_LEADING_IDENTIFIERS = 4
_MONTH, _DAY_AND_TIME = r"(?P<month>0[1-9]|1[0-2])", r"(?P<day>[0-3]\d) (?P<time>\d\d:\d\d:\d\d\.\d+)"
_GLOG = re.compile(rf"(?P<level>[IWEF]){_MONTH}{_DAY_AND_TIME} +\d+ (?P<message>.*)", re.DOTALL)
_LOGCAT = re.compile(
    rf"{_MONTH}-{_DAY_AND_TIME}(?: +\d+ +\d+)? (?P<level>[VDIWEF])[ /](?P<message>.*)", re.DOTALL
)
_HADOOP = re.compile(
    rf"(\d\d)(0[1-9]|1[0-2])([0-3]\d) ([0-2]\d)([0-5]\d)([0-5]\d) ((?:\d+ )?(?:{_LEVELS}) .*)", re.DOTALL
)
_LEVELS_BY_LETTER = {name[0]: name for name in ("VERBOSE", "DEBUG", "INFO", "WARNING", "ERROR", "FATAL")}
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")
_CRI_PREFIX = re.compile(r" (stdout|stderr) [FP](?: |$)")
_ANSI_COLOUR = re.compile(r"\x1b\[[\d;]*m")


def clean_line(line: str) -> str:
    """Return `line` without ANSI colour codes, byte-order mark and padding, and with plain spaces."""
    if "\x1b" in line or not line.isascii():
        line = _ANSI_COLOUR.sub("", line).replace("\xa0", " ").removeprefix("\ufeff")
    return line.strip()


def parse_logfmt(line: str) -> Record | None:
    """Return the `key=value` pairs of `line`. A key without a value is True."""
    if not _FIRST_PAIR.match(line):
        return None
    fields: Record = {}
    pairs, flag_count = _PAIR.findall(line), 0
    for key, assigned, text, unmatched in pairs:
        if unmatched:
            return None
        if text:
            fields[_unquote(key) if key[0] == '"' else key] = _parse_logfmt_value(text)
        elif not assigned:
            if not _FLAG.fullmatch(key):
                return None
            fields[key], flag_count = True, flag_count + 1
    # Pairs must outnumber bare keys, or a sentence that starts with a=1 would match.
    return fields if len(pairs) > max(2 * flag_count, 1) else None


def parse_access_log(line: str) -> Record | None:
    """Parse `line` in the common or combined log format, with optional virtual host and trailing fields."""
    if not (match := _ACCESS.fullmatch(line)):
        return None
    server, client, user, time, request, status, size, referer, agent, extras = match.groups()
    request = _unescape_access_field(request) or ""
    method, target, protocol = parts if len(parts := request.split(" ")) == 3 else (None, request, None)
    path, _, query = target.partition("?")
    fields = {
        "time": time,
        "server": server,
        "client": client,
        "user": "" if user == '""' else _unescape_access_field(user),
        "method": method,
        "path": path or None,
        "query": query or None,
        "protocol": protocol,
        "status": None if status == "-" else int(status),
        "bytes": 0 if size == "-" else int(size),
        "referer": _unescape_access_field(referer),
        "user_agent": _unescape_access_field(agent),
    }
    for index, (key, earlier_attempts, text) in enumerate(_EXTRA.findall(extras) if extras else (), 1):
        text = _unquote(text)
        name = key or f"extra_{index}"
        fields.setdefault(name, None if text == "-" else parse_number(text))
        if earlier_attempts:
            fields.setdefault(f"{name}_earlier", earlier_attempts.rstrip(",: "))
    return {name: value for name, value in fields.items() if value is not None}


def parse_syslog(line: str) -> Record | None:
    """Parse `line` as RFC 5424 or RFC 3164; the latter also without a priority, as in syslog files."""
    fields: Record = {}
    start = 0
    if priority := _PRIORITY.match(line):
        facility, severity = divmod(int(priority[1]), 8)
        fields = {"facility": _FACILITIES.get(facility, str(facility)), "severity": _SEVERITIES[severity]}
        start = priority.end()
        if match := _RFC_5424.fullmatch(line, start):
            return fields | _build_rfc_5424_fields(match)
    end = _find_syslog_timestamp_end(line, start)
    if end and (match := _RFC_3164.fullmatch(line, end)):
        host, app, pid, text = match.groups()
        has_syslog_header = pid or line[start].isalpha() or line.startswith("T", start + 10)
        if priority or (
            has_syslog_header and host and not _LEVEL.fullmatch(host.upper()) and not _LEVEL.match(app)
        ):
            fields["time"] = line[start:end]
            if host:
                fields["host"] = host
            fields["app"] = app
            if pid:
                fields["pid"] = parse_number(pid)
            fields["message"] = _parse_syslog_message(text)
            return fields
    return fields | (parse_logfmt(line[start:]) or parse_message(line[start:])) if priority else None


def parse_cef(line: str) -> Record | None:
    """Parse `line` as CEF, which may follow a syslog priority, timestamp and host."""
    if not (match := _CEF_START.search(line, 0, _MAX_PREFIX_LENGTH)):
        return None
    if (fields := parse_cef_entry(line[match.start() :])) is None:
        return None
    start = priority.end() if (priority := _PRIORITY.match(line)) else 0
    start += 2 * line.startswith("1 ", start)  # The version of RFC 5424.
    if not (end := _find_syslog_timestamp_end(line, start)):
        return fields if priority or not match.start() else None
    words = line[end : match.start()].split()
    return {"time": line[start:end]} | ({"host": words[0]} if words else {}) | fields


def parse_timestamped(line: str) -> Record | None:
    """Parse `line` as a timestamp and a message. A level or a few identifiers may precede the timestamp."""
    start = 0
    if not (end := find_timestamp_end(line)):
        if fields := _parse_numeric_timestamp(line):
            return fields
        start, end = _find_inner_timestamp(line)
        if not end:
            return None
    time = line[start:end].strip("[]")
    if match := _CRI_PREFIX.match(line, end):
        return {
            "time": time,
            "stream": match[1],
            "log": parse_structured(text := line[match.end() :]) or text,
        }
    text = line[:start] + line[end:].lstrip(" \t-|:],")
    if pairs := "=" in text and parse_logfmt(text):
        return pairs | {"time": time}
    return _build_message_fields(time, text)


def _build_message_fields(time: str, text: str) -> Record:
    if match := _LEVEL.search(text, 0, 60):
        return {"time": time, "level": match[0].upper(), "message": text}
    return {"time": time, "message": text}


def _parse_numeric_timestamp(line: str) -> Record | None:
    """Parse `line` if it starts with a Unix time, or with digits whose order only the log's layout fixes."""
    if match := _EPOCH_FIRST.fullmatch(line):
        return {"time": parse_number(match[1]), "message": match[2]}
    if match := _HADOOP.fullmatch(line):
        return _build_message_fields("20{}-{}-{}T{}:{}:{}".format(*match.groups()), match[7])
    if match := _GLOG.fullmatch(line) or _LOGCAT.fullmatch(line):
        time = f"{_MONTHS[int(match['month']) - 1]} {match['day']} {match['time']}"
        return {"time": time, "level": _LEVELS_BY_LETTER[match["level"]], "message": match["message"]}
    return None


def _find_inner_timestamp(line: str) -> tuple[int, int]:
    """Return the start and end index of a timestamp that follows a level or identifiers, or (0, 0)."""
    start = 0
    for pattern in (_LEVEL_FIRST, *[_IDENTIFIER] * _MAX_LEADING_IDENTIFIERS):
        if match := pattern.match(line, start):
            start = match.end()
            if end := find_timestamp_end(line, start):
                return start, end
    return 0, 0


def _find_syslog_timestamp_end(line: str, start: int) -> int:
    """Like `find_timestamp_end`, but exclude a host, such as WEST, that is also a zone's abbreviation."""
    end = find_timestamp_end(line, start)
    if end and line[end - 1].isupper() and (match := _TIMESTAMP_AND_HOST.match(line, start)):
        return match.end(1)
    return end


def parse_message(line: str) -> Record:
    """Return the fields of `parse_timestamped(line)`, or else the whole line as `message`."""
    return parse_timestamped(line) or {"message": line}


def parse_structured(line: str) -> Record | None:
    """Parse `line` as a CEF, access log, syslog or logfmt entry, whichever matches first."""
    return parse_cef(line) or parse_access_log(line) or parse_syslog(line) or parse_logfmt(line)


PARSERS: dict[str, Callable[[str], Record | None]] = {
    "cef": parse_cef,
    "access": parse_access_log,
    "syslog": parse_syslog,
    "logfmt": parse_logfmt,
    "log": parse_timestamped,
}


def detect_log_format(lines: Sequence[str]) -> str | None:
    """Return the structured format that at least half of `lines` have, or None."""
    for log_format in ("cef", "access", "syslog", "logfmt"):
        if 2 * sum(PARSERS[log_format](line) is not None for line in lines) >= len(lines):
            return log_format
    return None


def _unescape_access_field(text: str | None) -> str | None:
    """Return `text` with the web server's backslash escapes decoded; None for the placeholder "-"."""
    if text and "\\" in text:
        return _ESCAPE.sub(_decode_escape, text.encode(errors="replace")).decode(errors="backslashreplace")
    return None if text == "-" else text


def _decode_escape(match: re.Match[bytes]) -> bytes:
    return bytes([int(match[1], 16)]) if match[1] else match[2].translate(_CONTROLS)


def _build_rfc_5424_fields(match: re.Match[str]) -> Record:
    time, host, app, pid, message_id, elements, text = match.groups()
    header = {"time": time, "host": host, "app": app, "pid": parse_number(pid), "msgid": message_id}
    fields: Record = {name: value for name, value in header.items() if value != "-"}
    if elements != "-":
        fields["data"] = {
            name: {
                key: parse_number(_PARAMETER_ESCAPE.sub(r"\1", value[1:-1]) if "\\" in value else value[1:-1])
                for key, value in _PARAMETER.findall(parameters)
            }
            for name, parameters in _ELEMENT.findall(elements)
        }
    if text:
        fields["message"] = _parse_syslog_message(text.strip())
    return fields


def _parse_syslog_message(text: str) -> object:
    """Return the fields of `text` if it is a logfmt or access log line, else `text`."""
    return ("=" in text and parse_logfmt(text)) or ('] "' in text and parse_access_log(text)) or text


def _parse_logfmt_value(text: str) -> object:
    if text[0] == '"':
        return _unquote(text)
    return parse_number(text) if text[0] in "-0123456789" else _BOOLEANS.get(text, text)


def _unquote(text: str) -> str:
    if len(text) < 2 or text[0] != '"' or text[-1] != '"':
        return text
    if "\\" in text:
        with suppress(*JSON_ERRORS):
            return str(parse_strict_json(text))
    return text[1:-1]
