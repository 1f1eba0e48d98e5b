"""The report, in a real browser."""

import dataclasses
import json
import os
import random
import re

import numpy as np
import pytest
from streamsns.connectors.files.batch import Batch
from streamsns.connectors.report import Report
from streamsns.connectors.scanning import time_format
from streamsns.connectors.scanning.scan import Scan
from streamsns.connectors.settings import FIELD_TYPES

from streamsns import Detector, Notice, Reason
from tests.files import samples
from tests.files.commands import run_cli

from .browser import CHROMIUM, launch_chromium

START = 1_700_000_000
MARKUP = "</script></title>'\"><img src=x onerror=document.title=1><b id=injected>{{7*7}}&lt;\u202e"


@pytest.fixture(scope="module")
def browser():
    if not CHROMIUM and os.environ.get("CI") != "true":
        pytest.skip("Chromium is missing: install it, or set CHROMIUM to its path")
    with launch_chromium() as browser:
        yield browser


@pytest.fixture
def open_report(browser, tmp_path):
    """A function that opens report.html offline. Any console message, error or request fails the test."""
    errors, contexts = [], []

    def open_report(width=1240, **options):
        contexts.append(
            browser.new_context(offline=True, viewport={"width": width, "height": 900}, **options)
        )
        page, url = contexts[-1].new_page(), (tmp_path / "report.html").as_uri()
        page.on("console", lambda message: errors.append(message.text))
        page.on("pageerror", errors.append)
        page.on("request", lambda request: request.url == url or errors.append(request.url))
        page.goto(url)
        return page

    yield open_report
    for context in contexts:
        context.close()
    assert errors == []


@pytest.fixture
def scan_events(tmp_path):
    def scan_events(events, *options, name="events.jsonl"):
        path = samples.write_file(tmp_path / name, samples.to_jsonl(events))
        return run_cli("scan", path, "--report", tmp_path / "report.html", *options)

    return scan_events


def get_tiles(page):
    return dict(
        zip(*(page.locator(f".tile {part}").all_inner_texts() for part in ("dt", ".figure")), strict=True)
    )


def get_visible_texts(page, selector):
    return [text.split("\n")[0] for text in page.locator(f"{selector}:visible").all_inner_texts()]


def expand_details(page):
    page.locator("details").evaluate_all("elements => elements.forEach(element => element.open = true)")


def find_incident(page, offset):
    return page.locator(".incident", has_text=f"event {offset:,},")


def generate_fleet_events():
    """Return metrics of ten hosts, with a level shift on h1 and a later state change on h6."""
    rng, events = random.Random(0), []
    for step in range(800):
        for host in range(10):
            cpu = rng.gauss(10 + 8 * host, 1) + 40 * (host == 1 and 400 <= step < 430)
            state = "failed" if host == 6 and 700 <= step < 720 else "ok"
            events.append({"ts": START + 60 * step + host, "host": f"h{host}", "cpu": cpu, "state": state})
    return events


def test_report_lists_every_alert_and_matches_summary(scan_events, open_report):
    result = scan_events(
        samples.add_labels(samples.generate_requests()), "--label", "label", "--alert-rate", 0.01
    )
    page, alerts = open_report(), result.lines
    incidents = re.search(r"in (\d+) incidents", result.err)[1]
    assert {"Events": "3,000", "Alerts": str(len(alerts)), "Incidents": incidents}.items() <= get_tiles(
        page
    ).items()
    assert page.locator(".incident").count() == int(incidents)
    assert page.locator(".incident-summary").all_inner_texts()[:5] == re.findall(
        r"^  \d\. (.*)", result.err, re.M
    )
    expand_details(page)
    listed = page.locator(".incident ol > li").all_inner_texts()
    assert len(listed) == len(alerts) > 12
    for alert in alerts:
        (text,) = (text for text in listed if f"event {alert['offset']:,}," in text)
        assert time_format.format_time(alert["event"]["ts"]) in text
        assert all(reason["expected"] in text for reason in alert["reasons"])

    labels = page.inner_text("#labels")
    assert re.search(r"AUC +(\S+)", result.err)[1] in labels
    assert re.search(r"Warm-up is left out.* 0 anomalous and \d+ normal", labels)
    rows = {
        row[0]: row[1:] for row in (text.split("\t") for text in get_visible_texts(page, "#labels tbody tr"))
    }
    assert rows["this run"][:3] == [str(len(alerts)), "100.0%", f"{3 / len(alerts):.1%}"]
    assert rows["0.01"] == rows["this run"] and int(rows["0.1"][0]) > 3 * len(alerts)
    assert page.locator("#roc .curve").bounding_box()["width"] > 100


def test_incident_shows_series_chart_and_is_filterable(scan_events, open_report):
    scan_events(generate_fleet_events())
    page = open_report()
    level, state = find_incident(page, 4051), find_incident(page, 7006)
    page.locator(f'.markers a[href="#{level.get_attribute("id")}"]').dispatch_event("click")
    assert re.search("cpu.*host h1", level.locator("figcaption").inner_text())
    band, normal_range, alert_range = (
        level.locator(f"path.{name}").evaluate("path => (({y, height}) => [y, y + height])(path.getBBox())")
        for name in ("band", "dots.normal", "dots.alerts")
    )
    assert alert_range[0] < band[0] - 300 and abs(normal_range[1] - band[1]) < 100
    assert '"failed"' in state.locator("figcaption").text_content()

    def get_visibility():
        return level.is_visible(), state.is_visible()

    form = page.locator("#incidents form")
    for name, value, expected in [
        ("entity", "host h1", (True, False)),
        ("field", "state", (False, True)),
        ("words", "FAILED h6", (False, True)),
        ("from", time_format.format_time(START + 60 * 680 + 1, "").replace(" ", "T"), (False, True)),
        ("to", time_format.format_time(START + 60 * 680 + 1, "").replace(" ", "T"), (True, False)),
    ]:
        control = form.locator(f"[name={name}]")
        control.select_option(value) if name in ("entity", "field") else control.fill(value)
        assert get_visibility() == expected, name
        form.locator("button").click()
        level.wait_for(), state.wait_for()

    page.locator("#timeline").scroll_into_view_if_needed()
    plot = page.locator("#timeline").bounding_box()
    page.mouse.move(plot["x"] + 0.45 * plot["width"], plot["y"] + 50)
    page.mouse.down()
    page.mouse.move(plot["x"] + 0.6 * plot["width"], plot["y"] + 50)
    page.mouse.up()
    assert get_visibility() == (True, False)


def test_contributors_are_listed_escaped_and_filterable(scan_events, open_report):
    names = [f"h{index}<img src=x>\u202e" for index in range(8)]
    scan_events(samples.generate_spreading_outage(names=names), "--by", "host")
    page = open_report(width=390)
    incident = page.locator("#incident-1")
    assert get_tiles(page)["Escalated"] == "1" and incident.locator(".severity").inner_text() == "critical"
    rows = [row.split("\t") for row in incident.locator(".contributors tbody tr").all_inner_texts()]
    entity, field, observed, expected = rows[0]
    assert len(rows) >= 6 and (entity, field) == ("host=h0<img src=x>\\u202e", "latency")
    assert float(observed) > 10 * float(expected)
    assert page.locator("img").count() == 0 and "\u202e" not in page.content()
    assert page.evaluate("document.documentElement.scrollWidth") == 390
    assert all(any(f"h{index}" in entity for entity, *_ in rows) for index in range(6))
    page.select_option("#incidents [name=entity]", "host h5<img src=x>\\u202e")
    assert incident.is_visible()


def test_out_of_order_events_keep_their_timestamps(scan_events, open_report):
    rng = random.Random(0)
    events = samples.generate_requests(faults={offset: {"bytes": 10**9} for offset in (2000, 2001, 2002)})
    events = [event | {"ts": event["ts"] - rng.randrange(30)} for event in events]
    events[2002]["ts"] -= 900
    events[2400:2600] = [event | {"ts": event["ts"] - 4000} for event in events[2400:2600]]
    scan_events(events, "--time-field", "ts")
    page = open_report()
    assert re.search("from ts, in UTC.*not all in time order", page.inner_text("#clock"))
    assert (
        time_format.format_time(events[2002]["ts"], "")
        in find_incident(page, 2002).locator(".when").inner_text()
    )
    spans = page.locator(".incident").evaluate_all(
        "items => items.map(item => JSON.parse(item.dataset.span))"
    )
    assert all(start <= end for start, end in spans)
    ticks = [tick for tick in get_visible_texts(page, "#scores .ticks span") if ":" in tick]
    assert len(ticks) > 3 and ticks == sorted(ticks)


def test_wide_event_is_complete_and_fields_are_searchable(scan_events, open_report):
    wide = {"more": {f"field_{number:03}": "the same text" for number in range(400)}}
    scan_events([event | wide for event in samples.generate_requests(700, faults={650: {"bytes": 10**9}})])
    page = open_report(width=390)
    expand_details(page)
    event = page.locator(".incident li", has_text="event 650,").locator("pre")
    assert (
        json.loads(event.inner_text())["more"] == wide["more"] and '\n    "field_399"' in event.inner_text()
    )
    assert '"bytes": 1000000000' in event.locator("mark").all_inner_texts()
    assert set(page.locator("#fields .type").all_inner_texts()) <= set(FIELD_TYPES)
    page.fill("#fields input", "field_399")
    (cells,) = [row.locator("td").all() for row in page.locator("#fields tbody tr:visible").all()]
    assert all(box["x"] + box["width"] <= 390 for box in (cell.bounding_box() for cell in cells))
    assert "the same text" in cells[-1].inner_text()


def test_chart_supports_mobile_print_and_keyboard(scan_events, open_report):
    scan_events(samples.generate_requests())
    page = open_report(width=390, has_touch=True)
    chart = page.locator("#timeline")
    box = chart.bounding_box()
    assert box["x"] + box["width"] < 390
    chart.tap(position={"x": box["width"] / 2, "y": 40})
    assert re.search(r"UTC · events 1,[45]\d\d to .*highest surprisal", page.inner_text("#readout"))
    chart.press("End")
    assert "to 2,999" in page.inner_text("#readout")

    page.set_viewport_size({"width": 703, "height": 1000})  # A4 within its margins
    page.emulate_media(media="print", color_scheme="dark")
    box = chart.bounding_box()
    assert box["x"] + box["width"] < 703
    swatch = page.locator(".legend .alerts").first.evaluate(
        "item => (s => [s.printColorAdjust, s.backgroundColor])(getComputedStyle(item, '::before'))"
    )
    assert swatch == ["exact", "rgb(220, 53, 69)"]


def test_markup_in_events_is_escaped(scan_events, open_report):
    faults = {1500: {"method": MARKUP}, 2000: {MARKUP: 1, "bytes": 10**9}, 2500: {"method": "x" * 5000}}
    events = [event | {f"<i>{MARKUP}": MARKUP} for event in samples.generate_requests(faults=faults)]
    scan_events(
        events,
        "--ignore",
        "<b id=injected>",
        "--by",
        f'"{"<i>" + MARKUP.replace(chr(34), 2 * chr(34))}"',
        name="<img src=x>.jsonl",
    )
    page = open_report(width=390)
    expand_details(page)
    assert page.locator("img, #injected").count() == 0
    assert page.locator("script").count() == 1
    assert "<img src=x>.jsonl" in page.title()
    assert "<b id=injected>{{7*7}}&lt;" in page.inner_text("#incidents")
    assert "\u202e" not in page.content()
    assert page.evaluate("document.documentElement.scrollWidth") == 390


@pytest.mark.parametrize("count", [0, 1, 50])
def test_report_notes_warm_up_for_short_input(scan_events, open_report, count):
    scan_events(samples.generate_requests(count))
    page = open_report(java_script_enabled=count != 1)
    assert get_tiles(page) == {"Events": str(count), "Alerts": "0", "Incidents": "0", "Escalated": "0"}
    assert ("still warming up" in page.inner_text("main")) == (count > 0)
    assert page.locator("#roc").count() == 0


class PeriodicSpikeDetector(Detector):
    """A fake detector with one incident per 200 events; the strongest is at position 730,000."""

    def process_many(self, X, positions, **_):
        size, first = len(X), int(positions[0])
        score = np.where(positions % 200, 5.0, 30.0) + 900 * (positions == 730_000)
        closed = [
            Notice("closed", position, position, 1, ("n", "other"), None, None, position)._replace(
                strength=score[position - first], summary=f"n spiked at {position}", band=(0.0, 2.0)
            )
            for position in positions[::200].tolist()
        ]
        return dataclasses.replace(
            super().process_many(X[:1]),
            p_value=score**-2.5,
            score=score,
            is_alert=score > 26,
            warming_up=np.zeros(size, bool),
            time=np.full(size, np.nan),
            reasons=[(Reason("n", 1, "0", 9.0),)] * size,
            incident=positions.tolist(),
            notices=[notice for notice in closed for notice in (notice._replace(kind="opened"), notice)],
        )


def test_report_size_is_bounded_and_keeps_top_incident(open_report, tmp_path):
    scan = Scan(PeriodicSpikeDetector())
    scan.observers.append(report := Report(scan))
    scan.scan_source("made-up", [Batch([{"n": 1}] * 20_000)] * 50)
    path = samples.write_file(tmp_path / "report.html", report.render_html())
    assert path.stat().st_size < 1_000_000
    assert len(scan.ranking.incidents) <= 400
    page = open_report()
    assert "n spiked at 730000" in page.inner_text("#incident-1")
    assert page.locator("#incident-1 path.band").count() == 1
    assert "the 200 strongest of 5,000" in page.inner_text("#incidents")
