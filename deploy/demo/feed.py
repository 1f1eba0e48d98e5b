"""Print the demo's events as JSON lines: synthetic requests to eight hosts, one of which has an outage."""

import json
import random
from collections.abc import Iterator

# At the compose file's 100 events a second: a quarter of an hour, whose third minute holds the outage.
EVENT_COUNT = 90_000
OUTAGE = range(12_000, 18_000)
MEAN_LATENCY_MS = {"/": 20, "/cart": 60, "/search": 250}


def generate_events() -> Iterator[dict[str, object]]:
    rng = random.Random(0)
    for index in range(EVENT_COUNT):
        host, route = f"web-{rng.randrange(8)}", rng.choice(list(MEAN_LATENCY_MS))
        is_down = index in OUTAGE and host == "web-3"
        mean_ms = 5000 if is_down else MEAN_LATENCY_MS[route]
        status = 504 if is_down else 200
        yield {
            "host": host,
            "route": route,
            "status": status,
            "ms": round(rng.gauss(mean_ms, mean_ms / 10), 1),
        }


if __name__ == "__main__":
    for event in generate_events():
        print(json.dumps(event))
