"""The demo's synthetic stream: metrics of a fleet of web servers, with four injected faults."""

import math
import random
from collections.abc import Iterator
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from ..formats.values import Record

HOSTS = [f"web-{number:02}" for number in range(1, 25)]
START, STEP, DAYS = datetime(2025, 3, 3, tzinfo=UTC), timedelta(minutes=5), 7


class Fault(NamedTuple):
    host: str
    start: datetime
    minutes: int
    description: str

    def get_progress(self, host: str, time: datetime) -> float:
        """Return the elapsed fraction of the fault, in (0, 1], if it affects `host` at `time`; else 0."""
        progress = (time - self.start + STEP) / timedelta(minutes=self.minutes)
        return progress if host == self.host and 0 < progress <= 1 else 0.0


SLOW = Fault(
    "web-07", START + timedelta(days=4, hours=10), 75, "answers three times slower, as others always do"
)
SILENT = Fault("web-15", START + timedelta(days=5, hours=3), 120, "stops reporting")
DISK = Fault("web-03", START + timedelta(days=5, hours=21), 90, "fills its disk")
DATABASE = Fault("web-20", START + timedelta(days=6, hours=14), 40, "loses its database")
FAULTS = (SLOW, SILENT, DISK, DATABASE)


def generate_events(seed: int = 0) -> Iterator[Record]:
    """Yield the events for `seed`. Each host has its own load and latency, with a daily peak."""
    rng = random.Random(seed)
    load_factors = {host: rng.uniform(0.4, 1.6) for host in HOSTS}
    latencies = {host: 40.0 if host == SLOW.host else rng.uniform(25, 160) for host in HOSTS}
    disk_usage = {host: rng.uniform(25, 50) for host in HOSTS}
    for step in range(timedelta(days=DAYS) // STEP):
        for index, host in enumerate(HOSTS):
            time = START + step * STEP + timedelta(seconds=index)
            daily_load = 0.5 - 0.5 * math.cos(2 * math.pi * (time.hour + time.minute / 60 - 3) / 24)
            load = load_factors[host] * (0.4 + 0.6 * daily_load) * rng.lognormvariate(0, 0.05)
            latency = latencies[host] * rng.lognormvariate(0, 0.08)
            disk_usage[host] += rng.expovariate(timedelta(days=1) / STEP)
            step_time = START + step * STEP
            if not SILENT.get_progress(host, step_time):
                yield {
                    "time": f"{time:%Y-%m-%dT%H:%M:%SZ}",
                    "host": host,
                    "requests": round(3000 * load),
                    "cpu_pct": round(8 + 40 * load + rng.gauss(0, 1.5), 1),
                    "latency_ms": round(latency * (3 if SLOW.get_progress(host, step_time) else 1), 1),
                    "disk_pct": round(disk_usage[host] + 40 * DISK.get_progress(host, step_time), 2),
                    "database": "refused" if DATABASE.get_progress(host, step_time) else "ok",
                    "api_token": "made-up-token",
                }
