"""Text logs, JSON in strings, and numbers with units."""

import json
import random

import pytest
from streamsns.connectors.errors import UserError
from streamsns.connectors.formats.options import EventOptions

from . import samples

IN_2024 = EventOptions(year=2024)
REQUEST = {
    "time": "2024-02-01T13:05:38-07:00",
    "client": "10.0.0.1",
    "method": "GET",
    "path": "/a",
    "protocol": "HTTP/1.1",
    "status": 200,
    "bytes": 18,
}
COMMON = '10.0.0.1 - - [01/Feb/2024:13:05:38 -0700] "GET /a HTTP/1.1" 200 18'
TIME = "2024-02-01T13:05:38"
CEF = r"CEF:0|Acme|Wall\|2|1.10|100|port scan|7|spt=22 msg=a b\=c\nd\\ cs1=r7 cs1Label=rule act= name=n"
CEF_FIELDS = {"vendor": "Acme", "product": "Wall|2", "version": "1.10", "event_class_id": 100}
CEF_FIELDS |= {
    "name": "port scan",
    "severity": 7,
    "spt": 22,
    "msg": "a b=c\nd\\",
    "rule": "r7",
    "extension_name": "n",
}
LINES = {
    COMMON: REQUEST,
    f'{COMMON} "-" "Web/5 (KHTML, like \\"Gecko\\")"': REQUEST
    | {"user_agent": 'Web/5 (KHTML, like "Gecko")'},
    f'shop:443 {COMMON} "http://a/" "curl"': REQUEST
    | {"server": "shop:443", "referer": "http://a/", "user_agent": "curl"},
    f'{COMMON} "-" "-" "-" 0.012 urt="0.010"': REQUEST | {"extra_2": 0.012, "urt": 0.01},
    COMMON.replace("/a ", "/a?q=\\xC3\\xA9 ").replace("- -", "- ada"): REQUEST
    | {"query": "q=é", "user": "ada"},
    COMMON.replace("/a ", "/é\\t\\\\\\xff ").replace("- -", "- zoë"): REQUEST
    | {"path": "/é\t\\\\xff", "user": "zoë"},
    '::1 - - [01/Feb/2024:13:05:38 -0700] "\\x16\\x03" 400 -': {
        "time": REQUEST["time"],
        "client": "::1",
        "path": "\x16\x03",
        "status": 400,
        "bytes": 0,
    },
    "Feb  1 13:05:38 web1 sshd[812]: Accepted key: for ada, port 22": {
        "time": TIME,
        "host": "web1",
        "app": "sshd",
        "pid": 812,
        "message": "Accepted key: for ada, port 22",
    },
    "Feb  1 13:05:38 DB kernel: up": {"time": TIME, "host": "DB", "app": "kernel", "message": "up"},
    f"{TIME}.5+01:00 web1 postfix/qmgr: sent": {
        "time": f"{TIME}.5+01:00",
        "host": "web1",
        "app": "postfix/qmgr",
        "message": "sent",
    },
    "<34>Feb  1 13:05:38 su: failed": {
        "facility": "auth",
        "severity": "crit",
        "time": TIME,
        "app": "su",
        "message": "failed",
    },
    f'<165>1 {TIME}Z web1 shop - ID47 [origin@1 n="3" s="a\\]\\"b"][x] \ufeff{{"ms": 4}}': {
        "facility": "local4",
        "severity": "notice",
        "time": f"{TIME}Z",
        "host": "web1",
        "app": "shop",
        "msgid": "ID47",
        "data": {"origin@1": {"n": 3, "s": 'a]"b'}, "x": {}},
        "message": {"ms": 4},
    },
    f'ts={TIME}Z msg="done, \\"sent\\"\\n" url=/a?b=c ok=true id=007 none= took=1.5s n=-2 retry': {
        "ts": f"{TIME}Z",
        "msg": 'done, "sent"\n',
        "url": "/a?b=c",
        "ok": True,
        "id": "007",
        "took": 1500.0,
        "n": -2,
        "retry": True,
    },
    "2024-02-01 13:05:38,123 INFO shop: paid, 3 items": {
        "time": "2024-02-01 13:05:38,123",
        "level": "INFO",
        "message": "INFO shop: paid, 3 items",
    },
    "2024/02/01 13:05:38 GET /a": {"time": "2024/02/01 13:05:38", "message": "GET /a"},
    "2024/02/01 13:05:38 2000 rows": {"time": "2024/02/01 13:05:38", "message": "2000 rows"},
    "2024-02-01 13:05:38.1 CET [81] LOG:  ready": {"time": f"{TIME}.1+01:00", "message": "[81] LOG:  ready"},
    "[Thu Feb 01 13:05:38.5 2024] [core:error] no": {
        "time": f"{TIME}.5",
        "level": "ERROR",
        "message": "[core:error] no",
    },
    "[2024-02-01 13:05:38] up": {"time": "2024-02-01 13:05:38", "message": "up"},
    "[WARN] 2024-02-01 13:05:38 slow": {
        "time": "2024-02-01 13:05:38",
        "level": "WARN",
        "message": "[WARN] slow",
    },
    f"\x1b[32m{TIME}Z\x1b[0m | INFO | up": {"time": f"{TIME}Z", "level": "INFO", "message": "INFO | up"},
    f"{TIME}Z\tINFO\tup": {"time": f"{TIME}Z", "level": "INFO", "message": "INFO\tup"},
    "E0201 13:05:38.123456     1 a.go:7] no": {
        "time": f"{TIME}.123456",
        "level": "ERROR",
        "message": "a.go:7] no",
    },
    f'{TIME}Z stdout F {{"ms": 4}}': {"time": f"{TIME}Z", "stream": "stdout", "log": {"ms": 4}},
    f"{TIME}Z ms=4 path=/a": {"time": f"{TIME}Z", "ms": 4, "path": "/a"},
    f'time={TIME}Z "my key"=1': {"time": f"{TIME}Z", "my key": 1},
    COMMON.replace("- -", "- ada l"): REQUEST | {"user": "ada l"},
    f"{TIME}Z web1 nginx[7] {COMMON}": {
        "time": f"{TIME}Z",
        "host": "web1",
        "app": "nginx",
        "pid": 7,
        "message": REQUEST,
    },
    "1706792738.123 TCP_MISS/200": {"time": 1706792738.123, "message": "TCP_MISS/200"},
    "1:M 01 Feb 2024 13:05:38.1 * Ready": {"time": f"{TIME}.1", "message": "1:M * Ready"},
    f"\x1b[1m{COMMON}\x1b[0m".replace(" ", "\xa0"): REQUEST,
    COMMON.replace("01/Feb/2024:13:05:38 -0700", REQUEST["time"]).replace(" -", ", 10.0.0.2 -", 1): REQUEST,
    "2024-02-01 13:05:38 worker pool: up": {"time": "2024-02-01 13:05:38", "message": "worker pool: up"},
    f"https {TIME}Z app/lb 200": {"time": f"{TIME}Z", "message": "https app/lb 200"},
    **{
        f"Feb  1 13:05:38 {host} sshd[8]: up": {
            "time": TIME,
            "host": host,
            "app": "sshd",
            "pid": 8,
            "message": "up",
        }
        for host in ("2001:db8::1", "2001-db", "fe80::1%eth0", "WEST", "info-srv01")
    },
    "Feb  1 13:05:38 CET db cron: up": {
        "time": f"{TIME}+01:00",
        "host": "db",
        "app": "cron",
        "message": "up",
    },
    COMMON.replace(" -", ", 10.0.0.2, 10.0.0.3 -", 1): REQUEST,
    COMMON.replace(" -", ",10.0.0.2 -", 1): REQUEST,
    "shop:443 " + COMMON.replace(" -", ", 10.0.0.2, 10.0.0.3 -", 1): REQUEST | {"server": "shop:443"},
    f"{COMMON}.0": REQUEST,
    f'{COMMON} "-" "-" 10.0.0.7:80, 10.0.0.8:80 502, 504 : 200 r1': REQUEST
    | {"extra_1": "10.0.0.8:80", "extra_1_earlier": "10.0.0.7:80"}
    | {"extra_2": 200, "extra_2_earlier": "502, 504", "extra_3": "r1"},
    "2024/02/01 13:05:38 [alert] 7#7: no": {
        "time": "2024/02/01 13:05:38",
        "level": "ALERT",
        "message": "[alert] 7#7: no",
    },
    "240201 130538 35 INFO dfs.Node: up": {"time": TIME, "level": "INFO", "message": "35 INFO dfs.Node: up"},
    "02-01 13:05:38.811  170  239 D Window: up": {
        "time": f"{TIME}.811",
        "level": "DEBUG",
        "message": "Window: up",
    },
    "api.log.1 2024-02-01 13:05:38.008 up": {"time": "2024-02-01 13:05:38.008", "message": "api.log.1 up"},
    "- 17 2024.02.01 R2-M1 2024-02-01-13.05.38.5 up": {
        "time": f"{TIME}.5",
        "message": "- 17 2024.02.01 R2-M1 up",
    },
    "the key expires 2030-02-01 13:05:38 UTC": {"message": "the key expires 2030-02-01 13:05:38 UTC"},
    "user=ada ip=::1 auth=Bearer x7Kq": {"message": "user=ada ip=::1 auth=Bearer x7Kq"},
    CEF: CEF_FIELDS,
    f"<134>Feb  1 13:05:38 WEST {CEF}": {"time": TIME, "host": "WEST"} | CEF_FIELDS,
    f"<134>1 {TIME}Z fw1 - - - - {CEF}": {"time": f"{TIME}Z", "host": "fw1"} | CEF_FIELDS,
    "session opened for ada": {"message": "session opened for ada"},
}


@pytest.mark.parametrize(("line", "event"), LINES.items())
def test_log_format_is_detected_and_parsed(read_content, line, event):
    assert read_content(f"{line}\r\n" * 3, events=IN_2024) == ([event] * 3, {})


def test_line_in_other_format_becomes_message(read_content):
    events, bad_lines = read_content(
        f"{COMMON}\n{COMMON}\nSegmentation fault\n\n2024/02/01 13:05:38 [emerg] bind\n"
    )
    assert events[2:] == [
        {"message": "Segmentation fault"},
        {"time": "2024/02/01 13:05:38", "level": "EMERG", "message": "[emerg] bind"},
    ]
    assert bad_lines == {}


def test_log_with_banner_and_stack_traces_is_not_a_table(read_content):
    entry = "2024-02-01 13:05:38,123 ERROR failed\n" + '  File "a.py", line 3, in main\n' * 3
    events, bad_lines = read_content("Starting up, please wait\n" + entry * 20)
    assert (len(events), bad_lines, events[1]["level"]) == (21, {}, "ERROR")


def test_table_with_leading_timestamps_is_not_a_log(read_content):
    rows = "2024-02-01 13:05:38 | Graz | 5\n" * 3
    assert read_content("2024-02-01 13:05 sales\nts,n\n1,2\n3,4\n")[0][0] == {"ts": 1, "n": 2}
    assert len(read_content("ts\tlevel\n" + "2024-02-01 13:05:38\tINFO\n" * 3)[0]) == 3
    assert read_content(f"ts | city | n\n{rows}")[0][0] == {
        "ts": "2024-02-01 13:05:38",
        "city": "Graz",
        "n": 5,
    }


def test_fallback_to_text_log_prints_note(read_content, capsys):
    read_content("a b\n1 2\n")
    assert "--delimiter" in capsys.readouterr().err


def test_log_extension_overrides_comma_detection(read_content):
    lines = "[ 12.3] usb: new device, 4\n" * 3
    assert len(read_content(lines, "kern.log.1")[0]) == 3
    with pytest.raises(UserError, match="--format log"):
        read_content(lines)


def test_w3c_reader_applies_fields_directive(read_content):
    log = "#Software: IIS\n#Fields: date time cs-uri-stem cs-username sc-status\n"
    log += "2024-02-01 13:05:38 /a - 200\n1 2\n"
    events, bad_lines = read_content(log)
    assert events == [
        {"date": "2024-02-01 13:05:38", "time": "2024-02-01 13:05:38", "cs-uri-stem": "/a", "sc-status": 200}
    ]
    assert list(bad_lines) == [4]


@pytest.mark.parametrize(
    ("output", "expected"),
    [
        ('{"ms": 4, "at": "21/02/2024"}', {"ms": 4, "at": "2024-02-21"}),
        (COMMON, REQUEST),
        ("{not json}", "{not json}\n"),
    ],
)
def test_container_output_is_parsed(read_content, output, expected):
    record = {"log": f"{output}\n", "stream": "stdout", "time": f"{TIME}Z"}
    assert read_content(json.dumps(record))[0] == [record | {"log": expected}]


def test_json_cell_is_parsed_in_small_and_large_tables(read_content):
    for count in (3, 3000):
        events = [{"n": n, "detail": {"ms": n}} for n in range(count)]
        rows = [event | {"detail": json.dumps(event["detail"])} for event in events]
        assert read_content(samples.to_table(rows))[0] == read_content(samples.to_parquet(rows))[0] == events


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["412.5 ms", "49 ms", "1.5 s", "900 µs", "1m35s"], [412.5, 49, 1500, 0.9, 95000]),
        (["1.5s", "2s", "250ms"], [1.5, 2, 0.25]),
        (["1,5 kg", "2,25 kg", "1.200,5 kg"], [1.5, 2.25, 1200.5]),
        (["21.5°C", "-3°C", "20 °C"], [21.5, -3, 20]),
        (["512 KiB", "640 KiB", "1 MiB"], [512, 640, 1024]),
        (["12 req/s", "13 req/s", "15 req/s"], [12, 13, 15]),
        (["200 OK", "200 OK", "404 Gone"], None),
        (["3G", "4G", "5G"], None),
        (["12B", "14B", "3B"], None),
    ],
)
def test_quantity_column_is_converted_to_most_common_unit(read_content, cells, values):
    events, _ = read_content("a;b\n" + "".join(f"{cell};0.5\n" for cell in cells))
    assert [event["a"] for event in events] == (values or cells)


def test_record_quantities_become_milliseconds_and_bytes(read_content):
    record = {"a": "412.5 ms", "b": "900µs", "c": "1m30.5s", "d": "1.5 KiB", "e": "12B", "f": "5 apples"}
    assert read_content(json.dumps(record))[0] == [record | {"a": 412.5, "b": 0.9, "c": 90500.0, "d": 1536.0}]


def test_corrupt_log_lines_yield_events(read_content):
    rng = random.Random(0)

    def corrupt_line(line):
        index = rng.randrange(len(line))
        return (
            line[:index]
            + rng.choice(['"', " ", "[", "]", "=", "9" * 30, "\\", ":", "٣", ""])
            + line[index + 1 :]
        )

    lines = [corrupt_line(corrupt_line(line)).lstrip() for line in LINES for _ in range(60)]
    for log_format in ("syslog", "access", "logfmt", "cef", "log"):
        events, bad_lines = read_content("\n".join(lines), format=log_format)
        assert (len(events), bad_lines) == (len(lines), {})


def test_unpadded_timestamp_is_parsed_in_delimited_log(read_content):
    events, _ = read_content("20240201-1:5:8:606|Step|7 up\n" * 3, "app.log")
    assert events == [{"time": "2024-02-01T01:05:08.606", "message": "Step|7 up"}] * 3
