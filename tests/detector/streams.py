"""Seeded synthetic streams without timestamps, and faults to inject into them."""

import numpy as np
import pandas as pd

from .seeds import make_rng

SERVICES = np.array(["web", "dns", "mail", "db"])
PROTOCOLS = np.array(["http", "udp", "smtp", "sql"])


def generate_traffic(event_count, seed=0, gaussian_count=4):
    """Return mixed-type records: `service` determines `protocol`, and `cpu` correlates with `watts`.

    All other fields are independent, including `gaussian_count` normal variables named g0, g1, ...
    """
    rng = make_rng(seed)
    service = rng.choice(4, event_count, p=[0.4, 0.3, 0.2, 0.1])
    load = rng.normal(size=event_count)
    return pd.DataFrame(
        {
            "service": SERVICES[service],
            "protocol": PROTOCOLS[service],
            "region": rng.choice(["eu", "us", "asia"], event_count),
            "status": rng.choice([200, 301, 404, 500], event_count, p=[0.85, 0.07, 0.06, 0.02]),
            "cached": rng.random(event_count) < 0.3,
            "bytes": np.round(rng.lognormal(7, 1, event_count)),
            "retries": rng.poisson(0.7, event_count),
            "cpu": 50 + 8 * load,
            "watts": 200 + 20 * (0.95 * load + 0.31 * rng.normal(size=event_count)),
            **{f"g{i}": rng.normal(10.0**i, 10.0 ** (i - 1), event_count) for i in range(gaussian_count)},
        }
    )


def generate_gaussians(event_count, field_count, seed=0):
    """Return `field_count` independent standard normal columns named g0, g1, ..."""
    values = make_rng(seed).normal(size=(event_count, field_count))
    return pd.DataFrame(values, columns=[f"g{i}" for i in range(field_count)])


# name: (values that overwrite a normal record, fields that are acceptable as the top reason)
FAULTS = {
    "extreme value": ({"g1": 1e9}, {"g1"}),
    "ten sigma": ({"g2": 200.0}, {"g2"}),
    "ten sigma below": ({"cpu": -30.0}, {"cpu"}),
    "new category": ({"region": "mars"}, {"region"}),
    "new code": ({"status": 418}, {"status"}),
    "unseen combination": ({"service": "web", "protocol": "udp"}, {"service", "protocol"}),
    "broken correlation": ({"cpu": 68.0, "watts": 155.0}, {"cpu", "watts"}),
    "new field": ({"debug": "on"}, {"debug"}),
    "missing field": ({"region": None}, {"region"}),
    "wrong type": ({"g0": "n/a"}, {"g0"}),
}
