"""`streamsns run` on real Kafka: CPU time, latency, memory and scaling.

python -m benchmarks.kafka_worker DATA_DIRECTORY
"""

import itertools
import json
import re
import sys
import tempfile
import time
from contextlib import ExitStack, closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from kafka import KafkaConsumer, TopicPartition
from prometheus_client import CollectorRegistry, Counter, Histogram
from streamsns.connectors.kafka.client.factory import ClientFactory
from streamsns.connectors.kafka.decoding.decoders import ContentDecoder, create_normalizer
from streamsns.connectors.kafka.decoding.events import decode_records
from streamsns.connectors.kafka.worker.service import raise_mmap_threshold

import streamsns
from tests.files import telemetry
from tests.kafka.apicurio import API, run_apicurio
from tests.kafka.broker import Broker, find_missing_tools
from tests.kafka.harness import WorkerProcess, read_json_records, wait_until

from .kafka_feed import (
    convert_to_avro,
    convert_to_protobuf,
    encode_batch,
    generate_otlp_requests,
    load_nslkdd_payloads,
    send_batch,
)
from .peers import build_river_pipeline

PARTITIONS = 12
EVENTS = 1_200_000
PEER_EVENTS = 50_000
BATCH = 50
ROUNDS = 5
LATENCY_SECONDS = 30
EVENT_TIME_RATE = 200  # Events per second of event time, in each partition.
SNAPSHOTS = "--snapshot-interval=5"  # Twelve times as often as by default, so that every run has some.


class Run(NamedTuple):
    cpu_microseconds: float
    events_per_second: float
    peak_megabytes: float


def main(data_directory):
    print("\n## streamsns run on real Kafka")
    if missing := find_missing_tools():
        print(f"skipped: the broker needs {', '.join(missing)}")
        return
    payloads = load_nslkdd_payloads(data_directory)
    streamsns.Detector.compile()
    with Broker(heap="1g") as broker, tempfile.TemporaryDirectory() as directory:
        broker.create_topic("backlog", PARTITIONS)
        for partition, batch in itertools.islice(cycle_batches(payloads), EVENTS // BATCH):
            send_batch(broker, "backlog", partition, batch)
        size = np.mean([len(payload) for payload in payloads])
        print(f"mixed_nslkdd, repeated to {EVENTS:,} events of {size:.0f} bytes on {PARTITIONS} partitions\n")

        # Alternate the two, since the machine's speed varies.
        rounds = [
            (
                measure_peer_cpu(broker, json.loads(payloads[0]), f"peer-{round_index}"),
                *measure_backlog_run(broker, Path(directory), "backlog", 1, f"--group=round-{round_index}"),
            )
            for round_index in range(ROUNDS)
        ]
        peer, *measurements = np.median(rounds, axis=0)
        one, two = Run(*measurements), measure_backlog_run(broker, Path(directory), "backlog", 2)
        print(f"kafka-python + json + river + metrics  {peer:6.1f} µs of CPU an event")
        print(f"streamsns run                          {one.cpu_microseconds:6.1f} µs of CPU an event")
        print(f"ratio                                  {peer / one.cpu_microseconds:6.1f}× (target: 12×)")
        paced = measure_paced_cpu(broker, Path(directory), payloads)
        print(
            f"the same, with times {EVENT_TIME_RATE} to a second    {paced:6.1f} µs ({peer / paced:.1f}×)\n"
        )

        for stage, microseconds in measure_stage_cpu(broker).items():
            print(f"  {stage:<48}{microseconds:5.1f} µs")

        gain = two.events_per_second / one.events_per_second
        print(f"\npeak memory, {PARTITIONS} partitions: {one.peak_megabytes:.0f} MB (target: under 400)")
        print(f"one worker: {one.events_per_second:,.0f} events a second")
        print(
            f"two workers, on the cores that the broker uses too: {two.events_per_second:,.0f} ({gain:.2f}×)"
        )

        rate, latencies = measure_latency(broker, Path(directory), payloads, one.events_per_second / 2)
        p50, p99 = np.percentile(latencies, [50, 99])
        print(
            f"event to alert at {rate:,.0f} events a second, {len(latencies):,} alerts: "
            f"median {p50:.0f} ms, p99 {p99:.0f} ms (target: under 100), most {max(latencies)} ms"
        )
        report_other_formats(broker, Path(directory), payloads)


def measure_paced_cpu(broker, directory, payloads):
    broker.create_topic("paced", PARTITIONS)
    start = time.time() - EVENTS / PARTITIONS / EVENT_TIME_RATE
    for index, (partition, batch) in enumerate(itertools.islice(cycle_batches(payloads), EVENTS // BATCH)):
        send_batch(broker, "paced", partition, batch, start + index // PARTITIONS * BATCH / EVENT_TIME_RATE)
    return measure_backlog_run(broker, directory, "paced", 1).cpu_microseconds


def report_other_formats(broker, directory, payloads):
    print("\nother formats, µs of CPU an event")
    with run_apicurio() as port:
        registry = f"http://127.0.0.1:{port}{API}"
        requests = list(itertools.islice(generate_otlp_requests(), 1000))
        for name, values, options in (
            ("Avro", 4 * convert_to_avro(payloads, registry), [f"--schema-registry={registry}"]),
            ("Protobuf", 4 * convert_to_protobuf(payloads, registry), [f"--schema-registry={registry}"]),
            ("OTLP-Protobuf", [request.SerializeToString() for request in requests], []),
            ("OTLP-JSON", [telemetry.to_otlp_json(request).encode() for request in requests], []),
        ):
            broker.create_topic(name, PARTITIONS)
            encoded = [encode_batch(values[index : index + BATCH]) for index in range(0, len(values), BATCH)]
            for partition, batch in itertools.product(range(PARTITIONS), encoded):
                send_batch(broker, name, partition, batch)
            run = measure_backlog_run(broker, directory, name, 1, *options)
            print(f"  {name:<16}{run.cpu_microseconds:5.1f}")


def cycle_batches(payloads):
    """Yield (partition, batch) forever. Each partition cycles through `payloads` from a different start."""
    encoded = [
        encode_batch(payloads[index : index + BATCH]) for index in range(0, len(payloads) - BATCH + 1, BATCH)
    ]
    for round_index in itertools.count():
        for partition in range(PARTITIONS):
            yield partition, encoded[(round_index + partition * len(encoded) // PARTITIONS) % len(encoded)]


def measure_backlog_run(broker, directory, topic, worker_count, *options):
    """Measure `worker_count` workers from their assignment until the first has consumed its backlog."""
    options = [f"--group={topic}-{worker_count}", SNAPSHOTS, *options]
    with ExitStack() as stack:
        workers = [
            stack.enter_context(WorkerProcess(broker, topic, directory / f"{worker_count}-{i}.log", *options))
            for i in range(worker_count)
        ]
        wait_until(
            lambda: all(
                w.sum_metric("partitions") == PARTITIONS / worker_count and w.sum_metric("lag_events")
                for w in workers
            ),
            180,
        )
        samples = []
        while True:
            now, metrics_texts = time.perf_counter(), [worker.fetch_path("/metrics")[1] for worker in workers]
            if not all(sum_metric(metrics_text, "streamsns_lag_events") for metrics_text in metrics_texts):
                break
            names = ("streamsns_events_total", "process_cpu_seconds_total")
            samples.append([now, *(sum_metric("".join(metrics_texts), name) for name in names)])
            time.sleep(1)
        peak = workers[0].read_memory_megabytes("VmHWM")
    seconds, events, cpu = np.subtract(samples[-1], samples[0])
    return Run(cpu / events * 1e6, events / seconds, peak)


def sum_metric(metrics_text, name):
    return sum(float(value) for value in re.findall(rf"^{name}\b.* (\S+)$", metrics_text, re.MULTILINE))


def measure_peer_cpu(broker, first_record, group):
    """Return the CPU microseconds per event of a kafka-python and river loop without alerts or snapshots."""
    registry = CollectorRegistry()
    events = Counter("events", "Events.", registry=registry)
    scores = Histogram("score", "Scores.", registry=registry)
    model = build_river_pipeline(first_record)
    settings = {"bootstrap_servers": broker.address, "group_id": group, "auto_offset_reset": "earliest"}
    with closing(KafkaConsumer("backlog", **settings)) as consumer:
        for count, record in enumerate(itertools.islice(consumer, 1000 + PEER_EVENTS)):
            if count == 1000:
                started = time.process_time()
            event = json.loads(record.value)
            scores.observe(model.score_one(event))
            model.learn_one(event)
            events.inc()
        return (time.process_time() - started) / PEER_EVENTS * 1e6


def measure_stage_cpu(broker):
    """Return the CPU microseconds per event of fetching, decoding and scoring, run in this process."""
    names = ("fetch, check and split record batches", "pack JSON", "Detector.process_many")
    stage_seconds, count = np.zeros(len(names)), 0
    decode = ContentDecoder(create_normalizer())
    detectors = {TopicPartition("backlog", p): streamsns.Detector() for p in range(PARTITIONS)}
    clients = ClientFactory({"bootstrap_servers": [broker.address]})
    raise_mmap_threshold()
    with closing(clients.create_consumer(auto_offset_reset="earliest")) as consumer:
        consumer.assign(list(detectors))
        while count < EVENTS / 2:
            before = time.process_time()
            fetched = consumer.poll(200)
            stage_seconds[0] += time.process_time() - before
            for name, records in fetched.items():
                # Use thread time, since the client's thread keeps fetching.
                thread_times, process_start = [time.thread_time()], time.process_time()
                (chunk,) = decode_records(records, decode)
                thread_times.append(time.thread_time())
                detectors[name].process_many(chunk.events)
                thread_times.append(time.thread_time())
                stage_seconds += [
                    time.process_time() - process_start - (thread_times[2] - thread_times[0]),
                    *np.diff(thread_times),
                ]
                count += len(records)
    return dict(zip(names, stage_seconds / count * 1e6, strict=True))


def measure_latency(broker, directory, payloads, rate):
    """Return the achieved event rate, and each alert's delay in ms from its event's send to its append."""
    broker.create_topic("live", PARTITIONS)
    broker.create_topic("live.alerts", message_timestamp_type="LogAppendTime")
    sent = {partition: [] for partition in range(PARTITIONS)}
    count = int(rate * LATENCY_SECONDS / BATCH)
    with WorkerProcess(broker, "live", directory / "live.log", SNAPSHOTS) as worker:
        worker.wait_until_ready()
        started = time.time()
        for index, (partition, batch) in enumerate(itertools.islice(cycle_batches(payloads), count)):
            time.sleep(max(0, started + index * BATCH / rate - time.time()))
            sent[partition].append(int(time.time() * 1000))
            send_batch(broker, "live", partition, batch)
        reached = count * BATCH / (time.time() - started)
        worker.wait_for_events(count * BATCH)
        worker.terminate()
    appended = [record.timestamp for record in broker.read_records("live.alerts")]
    alerts = zip(appended, read_json_records(broker, "live.alerts"), strict=True)
    return reached, [
        append_time - sent[alert["partition"]][alert["offset"] // BATCH] for append_time, alert in alerts
    ]


if __name__ == "__main__":
    main(sys.argv[1])
