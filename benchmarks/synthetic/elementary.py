"""Plain streams with one elementary fault each: the least that paging must detect."""

import numpy as np

from tests.detector.scenarios import DAY, START_TIME

from .common import SustainedFault, format_names, make_injector


def generate_young_service(rng):
    """Return 25 minutes of requests, so that the model is young when an outage begins."""
    size = 3000
    events = {
        "ts": START_TIME + rng.exponential(0.5, size).cumsum(),
        "route": format_names("r", rng.integers(3, size=size)),
        "ms": rng.normal(50, 5, size),
    }
    return events, {
        "tenfold latency": SustainedFault(make_injector("ms > 0", ms=lambda rows: 10 * rows.ms), "ms", 120),
        "unknown route": SustainedFault(make_injector("ms > 0", route=lambda rows: "other"), "route", 120),
    }


def generate_young_pool(rng):
    """Return 12 minutes of requests that 20 hosts share."""
    size = 7500
    events = {
        "ts": START_TIME + rng.exponential(0.1, size).cumsum(),
        "host": format_names("w", rng.integers(20, size=size)),
        "ms": rng.normal(100, 10, size),
    }
    return events, {
        "total outage": SustainedFault(make_injector("ms > 0", ms=lambda rows: 30 * rows.ms), "ms", 60)
    }


def generate_faulty_history(rng):
    """Return a day of 10 hosts' gauges, in which one host has already had an outage."""
    rounds, hosts = np.divmod(np.arange(10 * 1440), 10)
    is_faulty = (hosts == 3) & (rounds >= 200) & (rounds < 230)
    events = {
        "ts": START_TIME + 60.0 * rounds,
        "host": format_names("h", hosts),
        "load": rng.normal(20 + hosts + 40 * is_faulty, 2),
    }
    repeat_outage = make_injector("host == 'h003'", load=lambda rows: rows.load + 40)
    return events, {"repeated outage": SustainedFault(repeat_outage, "h003", 600)}


def generate_young_fleet(rng):
    """Return three hours of reports from 20 hosts."""
    rounds, hosts = np.divmod(np.arange(20 * 180), 20)
    events = {
        "ts": START_TIME + 60.0 * rounds,
        "host": format_names("h", hosts),
        "cpu": rng.normal(20 + hosts, 2),
    }
    return events, {
        "saturated host": SustainedFault(
            make_injector("host == 'h003'", cpu=lambda rows: rows.cpu + 50), "h003", 600
        ),
        "silent host": SustainedFault(lambda rows: rows[rows.host != "h004"], "h004", 1200),
    }


def generate_white_noise_gauges(rng):
    """Return a day of 20 hosts' independent gauges."""
    rounds, hosts = np.divmod(np.arange(20 * 1440), 20)
    events = {
        "ts": START_TIME + 60.0 * rounds,
        "host": format_names("h", hosts),
        "load": rng.normal(20 + hosts, 2),
    }
    return events, {
        "stuck gauge": SustainedFault(make_injector("host == 'h001'", load=lambda rows: 21.0), "h001", 3600),
        "shift by 2.5 deviations": SustainedFault(
            make_injector("host == 'h002'", load=lambda rows: rows.load + 5), "h002", 3600
        ),
    }


def generate_balanced_requests(rng):
    """Return two hours of requests that 20 hosts share, a tenth of them on a canary version."""
    size = 72_000
    events = {
        "ts": START_TIME + rng.exponential(0.1, size).cumsum(),
        "host": format_names("w", rng.integers(20, size=size)),
        "version": rng.choice(["stable", "canary"], size, p=[0.9, 0.1]),
        "result": rng.choice(["ok", "error"], size, p=[0.99, 0.01]),
        "ms": rng.lognormal(4, 0.5, size),
        "queue": rng.normal(0, 1, size),
    }
    fail_some = make_injector("host == 'w007' and queue > 0.5", result=lambda rows: "error")
    forge_some = make_injector("host == 'w008' and queue > 0.3", version=lambda rows: "forged")
    return events, {
        "one host's errors": SustainedFault(fail_some, "w007", 900),
        "slow canary": SustainedFault(
            make_injector("version == 'canary'", ms=lambda rows: 2 * rows.ms), "canary", 600
        ),
        "sparse new value": SustainedFault(forge_some, "version", 600),
        "shift by one deviation": SustainedFault(
            make_injector("ms > 0", queue=lambda rows: rows.queue + 1), "queue", 300
        ),
    }


def generate_wide_pool(rng):
    """Return three hours of requests that 60 hosts share, so that each label has a short history."""
    size = 54_000
    events = {
        "ts": START_TIME + rng.exponential(0.2, size).cumsum(),
        "host": format_names("w", rng.integers(60, size=size)),
        "version": rng.choice(["blue", "green", "canary"], size, p=[0.48, 0.48, 0.04]),
        "result": rng.choice(["ok", "error"], size, p=[0.99, 0.01]),
        "referrer": rng.choice(np.array(["search", "mail", "direct", None]), size, p=[0.33] * 3 + [0.01]),
        "ms": rng.lognormal(4, 0.5, size),
        "queue": rng.normal(0, 1, size),
    }
    return events, {
        "errors of a rare host": SustainedFault(
            make_injector("host == 'w007' and queue > 0", result=lambda rows: "error"), "w007", 600
        ),
        "fast canary": SustainedFault(
            make_injector("version == 'canary'", ms=lambda rows: 0.4 * rows.ms), "canary", 600
        ),
        "absent referrer": SustainedFault(
            make_injector("queue > 1", referrer=lambda rows: None), "referrer", 600
        ),
        "more errors": SustainedFault(
            make_injector("queue > 1.2", result=lambda rows: "error"), "result", 600
        ),
    }


def generate_working_week(rng):
    """Return six weeks of a load that is low at weekends. The last fifth begins on a Tuesday."""
    seconds = np.arange(0, 46 * DAY, 300.0)
    is_workday = seconds // DAY % 7 < 5
    events = {
        "ts": START_TIME + seconds,
        "load": np.where(is_workday, 800, 150) * rng.normal(1, 0.06, len(seconds)),
    }
    return events, {
        "idle workday": SustainedFault(
            make_injector("load > 0", load=lambda rows: 0.19 * rows.load), "load", 3600
        )
    }


SCENARIOS = (
    generate_young_service,
    generate_young_pool,
    generate_faulty_history,
    generate_young_fleet,
    generate_white_noise_gauges,
    generate_balanced_requests,
    generate_wide_pool,
    generate_working_week,
)
