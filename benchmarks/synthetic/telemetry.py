"""Scenarios: logs, scrapes, meters, DNS queries, trades, vehicles, database queries and daily revenue."""

import numpy as np
import pandas as pd

from tests.detector.scenarios import DAY, HOUR, MINUTE, START_TIME, merge_by_time

from .common import (
    PointFault,
    SustainedFault,
    format_names,
    make_injector,
    sample_ar1,
    sample_diurnal_times,
    sample_zipf,
)


def generate_service_logs(rng):
    """Return log lines with an error rate per service. Deployments rename the pods every 3 to 8 hours."""
    ts, services = (
        sample_diurnal_times(rng, 3, 40_000),
        np.array(["cart", "auth", "search", "mail", "billing", "media"]),
    )
    event_count, service = len(ts), sample_zipf(rng, 6, len(ts))
    is_error = rng.random(event_count) < np.array([0.004, 0.02, 0.01, 0.01, 0.003, 0.03])[service]
    texts = np.array(
        ["served # in # ms", "cache miss for key #", "pool has # of # free", "upstream # timed out"]
    )
    text = np.where(is_error, 3, rng.choice(3, event_count, p=[0.8, 0.15, 0.05]))
    release = (ts - START_TIME + 3000 * service) // (rng.uniform(3, 8, 6) * HOUR)[service]
    events = {
        "ts": ts,
        "service": services[service],
        "pod": [
            f"{services[s]}-{int(r) * 7919 % 65521:x}-{rng.integers(3)}"
            for s, r in zip(service, release, strict=True)
        ],
        "level": np.where(is_error, "ERROR", "INFO"),
        "msg": [
            t.replace("#", str(k))
            for t, k in zip(texts[text], rng.integers(1, 9999, event_count), strict=True)
        ],
    }

    def inject_errors(test_events):
        rows = test_events.query("service == 'billing'").sample(frac=0.3, random_state=0).index
        test_events = test_events.copy()
        test_events.loc[rows, ["level", "msg"]] = "ERROR", "upstream 17 timed out"
        return test_events

    return events, {
        "new log template": PointFault(
            "service == 'cart'",
            lambda rows: {
                "msg": [
                    f"panic: {rng.choice(list('ghijklmnop'), 7).view('U7')[0]} is nil" for _ in rows.index
                ]
            },
            ("msg",),
        ),
        "service errors": SustainedFault(inject_errors, "billing", 30 * MINUTE),
        "silent service": SustainedFault(lambda rows: rows.query("service != 'mail'"), "mail", 30 * MINUTE),
    }


def generate_metric_scrapes(rng):
    """Return a record per instance and metric every 30 s, with one counter reset."""
    instance_count, round_count = rng.integers(5, 14), 1500
    shape, load = (
        (round_count, instance_count),
        rng.uniform(0.5, 2, instance_count) * np.exp(0.1 * sample_ar1(rng, (round_count, 1), 0.99)),
    )
    served = rng.poisson(3000 * load).cumsum(axis=0)
    served[400:, 1] -= served[400, 1]
    metrics = {
        "http_requests_total": served,
        "heap_bytes": (
            2e8 + 1e8 * (np.arange(round_count)[:, None] / rng.uniform(9, 30, instance_count) % 1)
        ).round(),
        "open_fds": rng.poisson(60 * load),
        "cpu_seconds_total": (6 * load * rng.lognormal(0, 0.1, shape)).cumsum(axis=0).round(2),
        "up": np.ones(shape),
    }
    ts = (START_TIME + 30 * np.arange(round_count)[:, None] + rng.uniform(0, 30, instance_count)).ravel()
    instance = np.tile(format_names("10.2.0.", np.arange(instance_count) + 100), round_count)
    events = merge_by_time(
        *(
            pd.DataFrame({"ts": ts, "metric": name, "instance": instance, "value": v.ravel() * 1.0})
            for name, v in metrics.items()
        )
    )
    return events, {
        "file descriptor spike": PointFault(
            "metric == 'open_fds'", lambda rows: {"value": 4 * rows.value}, ("value",)
        ),
        "target down": SustainedFault(
            make_injector("metric == 'up' and instance == '10.2.0.102'", value=lambda rows: 0.0),
            "10.2.0.102",
            5 * MINUTE,
        ),
        "memory leak": SustainedFault(
            make_injector(
                "metric == 'heap_bytes' and instance == '10.2.0.103'",
                value=lambda rows: rows.value + 2e5 * (rows.ts - rows.ts.min()),
            ),
            "10.2.0.103",
            40 * MINUTE,
        ),
    }


def generate_meter_readings(rng):
    """Return hourly power consumption, with an evening peak whose hour depends on the meter."""
    meter_count, hour_count = rng.integers(80, 200), 24 * 28
    hour = np.arange(hour_count)[:, None]
    evening = np.exp(-0.5 * ((hour % 24 - rng.uniform(17, 21, meter_count)) / 1.5) ** 2)
    consumption = (
        rng.lognormal(-1, 0.6, meter_count)
        * (1 + 3 * evening)
        * rng.lognormal(0, 0.25, (hour_count, meter_count))
    )
    events = {
        "ts": (START_TIME + HOUR * hour + np.sort(rng.uniform(0, 600, meter_count))).ravel(),
        "meter_id": np.tile(51_000 + 7 * np.arange(meter_count), hour_count),
        "kwh": consumption.round(3).ravel(),
        "volts": rng.normal(230, 1.5, consumption.size).round(1),
    }
    return events, {
        "consumption spike": PointFault("kwh < 1", lambda rows: {"kwh": 20 * rows.kwh}, ("kwh",)),
        "zero consumption": SustainedFault(
            make_injector("meter_id == 51021", kwh=lambda rows: 0.0), "51021", 12 * HOUR
        ),
        "voltage decrease": SustainedFault(
            make_injector("volts > 0", volts=lambda rows: rows.volts - 8), "volts", 2 * HOUR
        ),
    }


def generate_dns_queries(rng):
    """Return DNS queries for popular names, and 5 % for random CDN names."""
    ts, client_count = sample_diurnal_times(rng, 2, 45_000), rng.integers(40, 200)
    event_count = len(ts)
    sites = np.array(["".join(rng.choice(list("aeioubdklmnrst"), rng.integers(4, 10))) for _ in range(500)])
    site, is_new = sites[sample_zipf(rng, 500, event_count)], rng.random(event_count) < 0.05
    events = {
        "ts": ts,
        "client": format_names("10.8.1.", 100 + sample_zipf(rng, client_count, event_count)),
        "query": [
            f"e{rng.integers(1e5)}.cdn.example" if new else f"www.{s}.example"
            for s, new in zip(site, is_new, strict=True)
        ],
        "qtype": rng.choice(["A", "AAAA", "HTTPS", "TXT"], event_count, p=[0.6, 0.3, 0.09, 0.01]),
        "rcode": np.where(rng.random(event_count) < 0.03, "NXDOMAIN", "NOERROR"),
    }

    def generate_encoded_names(count):
        return [
            "".join(rng.choice(list("abcdefghijklmnopqrstuvwxyz234567"), 58)) + ".t.example"
            for _ in range(count)
        ]

    def inject_tunnel(test_events):
        ts = test_events.ts.min() + 2.0 * np.arange(150)
        return merge_by_time(
            test_events,
            pd.DataFrame(
                {
                    "ts": ts,
                    "client": "10.8.1.110",
                    "query": generate_encoded_names(150),
                    "qtype": "TXT",
                    "rcode": "NOERROR",
                }
            ),
        )

    return events, {
        "encoded name": PointFault(
            "qtype == 'A'", lambda rows: {"query": generate_encoded_names(len(rows))}, ("query",)
        ),
        "DNS tunnel": SustainedFault(inject_tunnel, "10.8.1.110", 5 * MINUTE),
        "client NXDOMAIN errors": SustainedFault(
            make_injector("client == '10.8.1.104'", rcode=lambda rows: "NXDOMAIN"), "10.8.1.104", 30 * MINUTE
        ),
    }


def generate_trades(rng):
    """Return trades in market hours, with random-walk prices, varying volatility and heavy-tailed sizes."""
    days, symbol_count = [day for day in range(19) if day % 7 < 5], rng.integers(6, 20)
    ts = np.concatenate([START_TIME + day * DAY + np.sort(rng.uniform(9.5, 16, 6000)) * HOUR for day in days])
    event_count, symbol = len(ts), sample_zipf(rng, symbol_count, len(ts))
    log_returns = (
        pd.Series(rng.normal(0, 4e-4, event_count) * np.exp(0.3 * sample_ar1(rng, event_count, 0.999)))
        .groupby(symbol)
        .cumsum()
    )
    events = {
        "ts": ts,
        "symbol": format_names("S", symbol),
        "price": (rng.uniform(40, 600, symbol_count)[symbol] * np.exp(log_returns.to_numpy())).round(2),
        "size": 100 * np.ceil(rng.pareto(1.8, event_count)),
        "side": rng.choice(["buy", "sell"], event_count),
    }
    return events, {
        "price spike": PointFault(
            "size > 0", lambda rows: {"price": (1.03 * rows.price).round(2)}, ("price",)
        ),
        "silent symbol": SustainedFault(lambda rows: rows.query("symbol != 'S001'"), "S001", HOUR),
        "stuck price": SustainedFault(
            make_injector("symbol == 'S002'", price=lambda rows: rows.price.iloc[0]), "S002", HOUR
        ),
    }


def generate_vehicle_telemetry(rng):
    """Return vehicle reports that are sent only during trips. `rpm` is linear in `kmh`."""
    trips = []
    for van in range(rng.integers(8, 20)):
        for start in (
            START_TIME
            + DAY * np.repeat(np.arange(20), 2)
            + HOUR * (np.tile([7, 13], 20) + rng.uniform(0, 2, 40))
        ):
            event_count = rng.integers(60, 200)
            speed = np.maximum(45 + 28 * sample_ar1(rng, event_count, 0.8), 0)
            trip = {
                "ts": start + MINUTE * np.arange(event_count),
                "vehicle": f"van{van:02}",
                "kmh": speed.round(),
                "rpm": rng.normal(800 + 22 * speed, 50).round(),
                "coolant": rng.normal(90 - 70 * np.exp(-np.arange(event_count) / 6), 1).round(1),
            }
            trips.append(pd.DataFrame(trip))
    return merge_by_time(*trips), {
        "rpm spike": PointFault("kmh < 40", lambda rows: {"rpm": rows.rpm + 1200}, ("rpm", "kmh")),
        "coolant temperature increase": SustainedFault(
            make_injector("vehicle == 'van03'", coolant=lambda rows: rows.coolant + 14), "van03", 10 * HOUR
        ),
    }


def generate_database_queries(rng):
    """Return queries on three replicas, whose duration grows with `rows`. Report queries run hourly."""
    ts = np.sort(
        np.r_[
            sample_diurnal_times(rng, 3, 25_000),
            (START_TIME + HOUR * np.arange(72)[:, None] + np.arange(40)).ravel(),
        ]
    )
    event_count, fingerprint_count = len(ts), rng.integers(15, 40)
    fingerprint = np.where(ts % 1 == 0, fingerprint_count, sample_zipf(rng, fingerprint_count, event_count))
    rows = np.ceil(rng.lognormal(np.r_[rng.uniform(0, 6, fingerprint_count), 11][fingerprint], 0.7))
    events = {
        "ts": ts,
        "fingerprint": format_names("q", fingerprint),
        "replica": rng.choice(["db-a", "db-b", "db-c"], event_count),
        "rows": rows,
        "ms": (
            rng.uniform(0.5, 4, fingerprint_count + 1)[fingerprint]
            * rows**0.7
            * rng.lognormal(0, 0.2, event_count)
        ).round(2),
    }
    return events, {
        "latency spike": PointFault(
            "fingerprint == 'q001'", lambda rows: {"ms": 40 * rows.ms}, ("ms", "rows")
        ),
        "query latency increase": SustainedFault(
            make_injector("fingerprint == 'q003'", ms=lambda rows: 6 * rows.ms), "q003", 30 * MINUTE
        ),
        "replica latency increase": SustainedFault(
            make_injector("replica == 'db-b'", ms=lambda rows: 4 * rows.ms), "db-b", 30 * MINUTE
        ),
    }


def generate_daily_revenue(rng):
    """Return two years of daily revenue per store, with a weekly season and a linear trend."""
    store_count, day = rng.integers(4, 12), np.arange(730)[:, None]
    weekday_factor = np.array([1, 0.95, 1, 1.05, 1.3, 1.6, 0.4])[day % 7]
    revenue = (
        rng.uniform(2e3, 2e4, store_count)
        * weekday_factor
        * (1 + day / 3000)
        * rng.lognormal(0, 0.04, (730, store_count))
    )
    events = {
        "ts": np.repeat(START_TIME + DAY * day.ravel(), store_count),
        "store": np.tile(format_names("s", np.arange(store_count)), 730),
        "takings": revenue.round(2).ravel(),
    }
    return events, {
        "weekday mismatch": PointFault(
            f"(ts - {START_TIME}) // {DAY} % 7 == 5", lambda rows: {"takings": rows.takings / 3}, ("takings",)
        ),
        "revenue decrease": SustainedFault(
            make_injector("store == 's002'", takings=lambda rows: 0.66 * rows.takings), "s002", 7 * DAY
        ),
    }


SCENARIOS = (
    generate_service_logs,
    generate_metric_scrapes,
    generate_meter_readings,
    generate_dns_queries,
    generate_trades,
    generate_vehicle_telemetry,
    generate_database_queries,
    generate_daily_revenue,
)
