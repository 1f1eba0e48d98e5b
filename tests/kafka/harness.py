"""Synthetic events, workers, and readers of their output, for tests, chaos runs and benchmarks."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import threading
import time
import urllib.error
import urllib.request
from concurrent.futures import Future
from contextlib import contextmanager
from pathlib import Path

from prometheus_client.parser import text_string_to_metric_families
from streamsns.connectors import cli
from streamsns.connectors.kafka.decoding.positions import pack_position
from streamsns.connectors.kafka.state.records import decode_snapshot, parse_key
from streamsns.connectors.kafka.worker.service import Service

import streamsns

ROOT = Path(__file__).parents[2]
STREAMSNS = [sys.executable, "-c", "import sys; from streamsns.connectors.cli import main; sys.exit(main())"]
# Small batches, and shorter timeouts than a real network would allow.
FAST_OPTIONS = [
    "--kafka=max_poll_records=1000",
    "--kafka=heartbeat_interval_ms=200",
    "--kafka=metadata_max_age_ms=500",
    "--kafka=fetch_max_wait_ms=50",
    "--kafka=retry_backoff_ms=10",
]


def generate_events(count, seed=0, anomaly_rate=1 / 150):
    """Yield `count` web requests. A fraction `anomaly_rate` has an anomalous size or method."""
    rng = random.Random(seed)
    for _ in range(count):
        method = rng.choices(("GET", "POST", "PUT"), (8, 3, 1))[0]
        event = {
            "method": method,
            "status": rng.choices((200, 304, 404), (20, 4, 1))[0],
            "bytes": round(rng.lognormvariate(7 if method == "GET" else 5, 0.5)),
            "seconds": round(rng.gammavariate(4, 0.02), 5),
            "client": {"region": rng.choice(("eu", "us", "asia")), "load": round(rng.gauss(50, 5), 3)},
        }
        if rng.random() < anomaly_rate:
            event |= rng.choice(({"bytes": 10 ** rng.randint(7, 12)}, {"method": f"X{rng.randrange(999)}"}))
        yield event


def generate_fleet_events(count, seed=0, host_count=24, outages=(), anomaly_rate=0):
    """Yield requests from hosts in rotation, ten a second. Those in the index ranges `outages` are slow."""
    for index, event in enumerate(generate_events(count, seed, anomaly_rate)):
        override = (
            {"seconds": round(event["seconds"] + 30, 5)} if any(index in span for span in outages) else {}
        )
        yield {"ts": 1_700_000_000 + index / 10, "host": f"h{index % host_count:03}"} | event | override


def generate_payloads(count, seed=0):
    return [json.dumps(event).encode() for event in generate_events(count, seed)]


@contextmanager
def serve_in_background(server):
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def wait_until(condition, timeout_seconds=60):
    """Return the first true result of `condition()`, or raise TimeoutError after `timeout_seconds`."""
    deadline = time.monotonic() + timeout_seconds
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise TimeoutError(
                f"still false after {timeout_seconds} s: line {condition.__code__.co_firstlineno}"
            )
        time.sleep(0.05)
    return result


def produce_by_host(broker, topic, partition_count, rows):
    with broker.create_producer() as producer:
        for row in rows:
            producer.send(topic, json.dumps(row).encode(), partition=int(row["host"][1:]) % partition_count)


def run_operator_command(broker, *arguments):
    """Run `streamsns feedback` or `accept` against `broker`, and return the exit status."""
    return cli.main([*arguments, f"--brokers={broker.address}"])


def read_json_records(broker, topic):
    return [json.loads(record.value) for record in broker.read_records(topic)]


def extract_scores(alerts):
    return sorted((alert["partition"], alert["offset"], alert["score"], alert["p_value"]) for alert in alerts)


def compute_reference_results(broker, topic, **settings):
    """Return the alert scores and final models of one Detector for each partition, fed the whole topic."""
    scores, models = [], {}
    records, partition_count = (
        broker.read_records(topic),
        len(broker.admin.describe_topics([topic])[0]["partitions"]),
    )
    for partition in sorted({record.partition for record in records}):
        partition_records = [record for record in records if record.partition == partition]
        detector = streamsns.Detector(**{"escalations_per_month": 1 / partition_count} | settings)
        result = detector.process_many(
            [json.loads(record.value) for record in partition_records],
            times=[record.timestamp / 1000 for record in partition_records],
            positions=[pack_position(record.offset) for record in partition_records],
        )
        rows = result.is_alert.nonzero()[0]
        scores += [
            (partition, partition_records[row].offset, result.score[row], result.p_value[row]) for row in rows
        ]
        models[partition] = detector.to_bytes()
    return scores, models


def read_live_state(broker, topic, group=None):
    """Return the group's state records that compaction would keep, by partition."""
    latest = {parse_key(record.key): record.value for record in broker.read_records(f"{topic}.state")}
    state = {}
    for key, value in latest.items():
        if key and value is not None and (key.group, key.topic) == (group or topic, topic):
            state.setdefault(key.partition, {})[key] = value
    return state


def read_saved_snapshots(broker, topic, group=None):
    return {
        partition: decode_snapshot(records)[1]
        for partition, records in read_live_state(broker, topic, group).items()
    }


def build_run_arguments(broker, topic, *options):
    brokers = (
        []
        if any(str(option).startswith("--brokers") for option in options)
        else ["--brokers", broker.address]
    )
    return ["run", *brokers, "--topic", topic, "--group", topic, "--metrics-port=0", *map(str, options)]


def run_to_end(broker, topic, *options):
    """Run a worker in this thread until the end of `topic`, and return its metrics by partition."""
    service = Service(
        cli.parse_arguments(build_run_arguments(broker, topic, "--stop-at-end", *FAST_OPTIONS, *options))
    )
    assert service.run() == 0
    return {name.partition: metrics for name, metrics in service.worker.get_metrics().items()}


class _HttpClient:
    """Queries a worker's HTTP endpoints."""

    def fetch_path(self, path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            response = opener.open(f"http://127.0.0.1:{wait_until(self.get_port, 120)}{path}", timeout=30)
        except urllib.error.HTTPError as error:
            response = error
        with response:
            return response.status, response.read().decode()

    def get_state(self):
        return json.loads(self.fetch_path("/readyz")[1])["state"]

    def get_samples(self, name):
        families = text_string_to_metric_families(self.fetch_path("/metrics")[1])
        return [sample for family in families for sample in family.samples if sample.name == name]

    def sum_metric(self, name):
        return sum(sample.value for sample in self.get_samples(f"streamsns_{name}"))

    def wait_until_ready(self):
        wait_until(lambda: self.get_state() == "running", 180)
        return self

    def wait_for_events(self, count):
        wait_until(lambda: self.sum_metric("events_total") >= count)


class WorkerThread(_HttpClient):
    """A worker in a thread of this process. Leaving the `with` block stops it gracefully."""

    def __init__(self, broker, topic, *options):
        self.service = Service(
            cli.parse_arguments(build_run_arguments(broker, topic, *FAST_OPTIONS, *options))
        )
        self.status = Future()
        threading.Thread(target=self._run_service, daemon=True).start()

    def _run_service(self):
        try:
            self.status.set_result(self.service.run())
        except BaseException as error:
            self.status.set_exception(error)

    def get_port(self):
        if self.status.done():
            raise RuntimeError(f"the worker has exited with status {self.status.result()}")
        return self.service.metrics_port

    def __enter__(self):
        return self

    def __exit__(self, failure, *_):
        self.service.health.request_stop()
        assert self.status.result(60) == 0 or failure


class WorkerProcess(_HttpClient):
    """`streamsns run` in a subprocess, which logs to the file `log`."""

    def __init__(self, broker, topic, log, *options, command=STREAMSNS, env=None):
        self.log = Path(log)
        with self.log.open("wb") as output:
            self.process = subprocess.Popen(
                [*command, *build_run_arguments(broker, topic, *options)],
                cwd=ROOT,
                env=os.environ | (env or {}),
                stdout=output,
                stderr=output,
            )

    def get_port(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"the worker has exited:\n{self.log.read_text()}")
        match = re.search(r"metrics on http://127.0.0.1:(\d+)/", self.log.read_text())
        return match and int(match[1])

    def read_memory_megabytes(self, field_name):
        """Return the field `field_name` of /proc/PID/status, in megabytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.search(rf"{field_name}:\s*(\d+)", status)[1]) * 1024 / 1e6

    def read_cpu_seconds(self):
        user, system = Path(f"/proc/{self.process.pid}/stat").read_text().rpartition(")")[2].split()[11:13]
        return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")

    def terminate(self):
        self.process.send_signal(signal.SIGTERM)
        return self.process.wait(60)

    def kill(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.kill()
