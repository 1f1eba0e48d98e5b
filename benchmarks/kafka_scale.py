"""Scale limits of one worker on real Kafka. Exits non-zero if a measurement exceeds its limit.

python -m benchmarks.kafka_scale [partitions] [compression] [rebalance] [entities]
"""

import json
import random
import sys
import tempfile
import time
from pathlib import Path

import streamsns
from tests.kafka.broker import Broker
from tests.kafka.harness import WorkerProcess, generate_payloads, read_live_state, wait_until
from tests.kafka.record_batches import produce_compressed
from tests.kafka.relay import run_relay

from .kafka_feed import encode_batch, send_batch

SESSION_SECONDS = 15


def fill_topic(broker, topic, partition_count, event_count):
    broker.create_topic(topic, partition_count)
    batch = encode_batch(generate_payloads(event_count))
    for partition in range(partition_count):
        send_batch(broker, topic, partition, batch)


def measure_partitions(broker, directory):
    fill_topic(broker, "many", 1000, 300)
    with WorkerProcess(broker, "many", directory / "many.log", "--snapshot-interval=10") as worker:
        worker.wait_until_ready()
        started = time.monotonic()
        wait_until(lambda: sum(broker.get_committed_offsets("many").values()) == 300_000, 300)
        wait_until(lambda: time.sleep(2) or not worker.sum_metric("snapshot_age_seconds"), 300)
        yield "1,000 partitions: seconds until all are read and saved", time.monotonic() - started, 120
        unsaved = [
            p
            for p, records in read_live_state(broker, "many").items()
            if max(k.offset for k in records) < 300
        ]
        yield "  partitions without a snapshot at their end", len(unsaved), 0
        time.sleep(6)
        before = worker.read_cpu_seconds()
        time.sleep(30)
        yield "  idle, % of a core", (worker.read_cpu_seconds() - before) / 30 * 100, 5
        yield "  resident MB", worker.read_memory_megabytes("VmRSS"), 4000
        yield "  address space, MB", worker.read_memory_megabytes("VmSize"), 8000
    broker.admin.delete_topics(["many"])


def measure_compression(broker, directory):
    broker.create_topic("dense")
    values = [json.dumps({"n": n, "text": "x" * 900_000}).encode() for n in range(600)]
    produce_compressed(broker, "dense", "zstd", values, batch_bytes=900 << 20)
    with WorkerProcess(broker, "dense", directory / "dense.log") as worker:
        wait_until(lambda: broker.get_committed_offsets("dense") == {0: 600}, 300)
        yield (
            "600 records of 0.9 MB in one zstd batch: peak resident MB",
            worker.read_memory_megabytes("VmHWM"),
            500,
        )


def measure_rebalance(broker, directory):
    fill_topic(broker, "far", 72, 1000)
    with run_relay(broker, round_trip_seconds=0.08) as server:
        address = f"--brokers=127.0.0.1:{server.server_address[1]}"
        with WorkerProcess(broker, "far", directory / "far.log", address) as worker:
            worker.wait_until_ready().wait_for_events(72_000)
            with WorkerProcess(broker, "far", directory / "near.log", address) as other:
                wait_until(lambda: other.get_state() == "joining")
                started = time.monotonic()
                wait_until(lambda: other.wait_until_ready().sum_metric("partitions") == 36)
                label = "72 partitions at a round trip of 80 ms: seconds until a new worker has its half"
                yield label, time.monotonic() - started, SESSION_SECONDS


def measure_entities(broker, directory):
    count, rng = 1_000_000, random.Random(0)
    broker.create_topic("wide")

    def send_events(users):
        lines = (b'{"user":"u%d","amount":%d}' % (user, rng.gauss(100 + user % 900, 5)) for user in users)
        send_batch(broker, "wide", 0, encode_batch(lines))

    def count_snapshots():
        return max(key.serial for key in read_live_state(broker, "wide")[0])

    for start in [*range(0, count, 10_000)] * 2:
        send_events(range(start, start + 10_000))
    options = ["--by=user", "--snapshot-interval=2"]
    with WorkerProcess(broker, "wide", directory / "wide.log", *options) as worker:
        wait_until(lambda: worker.sum_metric("events_total") == 2 * count, 600)
        written, latencies, started = count_snapshots(), [], time.monotonic()
        while time.monotonic() < started + 60:
            sent = time.monotonic()
            send_events([rng.randrange(count)])
            worker.wait_for_events(2 * count + len(latencies) + 1)
            latencies.append(time.monotonic() - sent)
        yield "a million entities: snapshot, MB", worker.sum_metric("snapshot_size_bytes") / 1e6, 200
        yield "  snapshots in 30 snapshot intervals", count_snapshots() - written, 5
        yield "  longest wait of an event meanwhile, seconds", max(latencies), 1
        yield "  peak resident MB", worker.read_memory_megabytes("VmHWM"), 2000
        worker.terminate()
    with WorkerProcess(broker, "wide", directory / "again.log", *options) as worker:
        wait_until(lambda: worker.get_state() != "starting")
        started = time.monotonic()
        worker.wait_until_ready()
        yield "  seconds to restore", time.monotonic() - started, SESSION_SECONDS


def main(names):
    checks = {
        check.__name__.removeprefix("measure_"): check
        for check in (measure_compression, measure_rebalance, measure_entities, measure_partitions)
    }
    streamsns.Detector.compile()
    failure_count = 0
    with Broker(heap="1g") as broker, tempfile.TemporaryDirectory() as directory:
        for name in names or checks:
            for label, value, limit in checks[name](broker, Path(directory)):
                failure_count += value > limit
                print(f"{label}: {value:,.1f}" + f", OVER {limit:,}" * (value > limit), flush=True)
    return 1 if failure_count else 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
