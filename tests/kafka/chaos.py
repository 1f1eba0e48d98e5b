"""`make chaos`: inject faults into workers on real Kafka, and compare the results with a fault-free run.

The seed fixes the events, and the order and targets of the faults, but not their timing.
"""

import argparse
import io
import json
import random
import re
import signal
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, redirect_stderr, suppress
from pathlib import Path
from typing import NamedTuple
from unittest import mock

from kafka import TopicPartition
from kafka.errors import KafkaError
from streamsns.connectors import cli
from streamsns.connectors.kafka.client.record_batches import Record
from streamsns.connectors.kafka.client.topics import OutputTopics
from streamsns.connectors.kafka.decoding.decoders import load_decoder
from streamsns.connectors.kafka.feedback import publisher
from streamsns.connectors.kafka.feedback.commands import ResolvedCommand
from streamsns.connectors.kafka.state.control_log import ControlLog, ControlRecord
from streamsns.connectors.kafka.state.records import Checkpoint
from streamsns.connectors.kafka.state.recovery import RecoveryPlan
from streamsns.connectors.kafka.worker.config import WorkerConfig
from streamsns.connectors.kafka.worker.partition import PartitionProcessor
from streamsns.connectors.metrics import PartitionMetrics

import streamsns

from . import faulty_worker
from .broker import Broker, find_missing_tools
from .harness import (
    FAST_OPTIONS,
    STREAMSNS,
    WorkerProcess,
    build_run_arguments,
    generate_fleet_events,
    read_json_records,
    read_saved_snapshots,
    run_operator_command,
    wait_until,
)

PARTITIONS, WORKERS = 6, 3
SESSION_SECONDS = 3
OUTPUTS = ("alerts", "incidents", "escalations", "dead-letters")
ALERT_RATE = 0.01
OPTIONS = [
    *FAST_OPTIONS,
    f"--alert-rate={ALERT_RATE}",
    f"--kafka=session_timeout_ms={SESSION_SECONDS * 1000}",
    "--snapshot-interval=3",
    "--silence-after=3600",
]
CONTROL_RECORD_LOG = re.compile(r"\[(\d+)\]: from offset (\d+), has feedback up to (\d+), and 1/(\d+)")
FIRST_KILLS = ("before-snapshot", "before-manifest")
LATER_KILLS = ("before-commit", "before-manifest", None, "before-cleanup", None, "before-alerts")


class Outcome(NamedTuple):
    faults: Counter
    alerts: int
    escalations: int
    command_count: int
    lost_count: int
    repeated_count: int
    problems: list[str]

    def __str__(self):
        faults = ", ".join(f"{count} {name}" for name, count in self.faults.items())
        verdict = "FAILED: " + "; ".join(self.problems) if self.problems else "final models equal"
        alerts = f"alerts: {self.alerts}, lost: {self.lost_count}, repeated: {self.repeated_count}"
        counts = f"commands: {self.command_count}; escalations: {self.escalations}"
        return f"faults: {faults}; {counts}; {alerts}; {verdict}"


class Chaos:
    def __init__(self, broker, topic, directory, seed, event_count):
        self.broker, self.topic, self.directory = broker, topic, Path(directory)
        self.rng = random.Random(seed)
        outages = [range(index, index + 600) for index in range(10_000, event_count, 17_000)]
        self.unsent = [
            json.dumps(event).encode()
            for event in generate_fleet_events(event_count, seed, outages=outages, anomaly_rate=1 / 1000)
        ]
        for index in range(500, event_count, 5000):
            self.unsent[index] = self.unsent[index][:-5]
        self.step_quota = 0  # The number of events that the current step may still send.
        self.end_offsets = Counter()
        self.workers, self.started_count, self.faults = [], 0, Counter()
        self.start_time = time.monotonic()

    def run(self, kills, broker_restarts, broker_hangs=0):
        self.broker.create_topic(self.topic, PARTITIONS)
        steps = [
            (self.kill_worker, LATER_KILLS[i % len(LATER_KILLS)]) for i in range(kills - len(FIRST_KILLS))
        ]
        steps += [(self.pause_worker,), (self.scale_workers,), *[(self.restart_broker,)] * broker_restarts]
        steps += [(self.hang_broker,)] * broker_hangs
        self.rng.shuffle(steps)
        with ExitStack() as self.stack:
            self.producer = self.stack.enter_context(
                self.broker.create_producer(reconnect_backoff_max_ms=200)
            )
            self.feed_events(len(self.unsent) // 20)
            for fault_point in FIRST_KILLS:
                # The only worker dies while it writes the group's first snapshots.
                self.start_worker(faulty_worker.build_command(fault_point)).process.wait(180)
                self.remove_killed_worker(self.workers[0], "kill -9 before the first snapshot")
            while len(self.workers) < WORKERS:
                self.start_worker()
            for remaining_steps, (step, *arguments) in zip(range(len(steps), 0, -1), steps, strict=True):
                self.step_quota = len(self.unsent) // (remaining_steps + 1)
                self.send_operator_command()
                step(*arguments)
                self.feed_events(self.step_quota)
            self.feed_events(len(self.unsent))
            self.feed_until(self.is_finished)
            for worker in list(self.workers):
                self.stop_worker(worker)
        return self.compare_results()

    def send_operator_command(self):
        """Send a random feedback or accept command, without waiting for the workers to apply it."""
        alerts = self.broker.read_records(f"{self.topic}.alerts")
        kind, fraction = self.rng.choice(("normal", "anomaly", "accept")), self.rng.random()
        if kind == "accept":
            arguments = ["accept", f"--topic={self.topic}", f"--group={self.topic}"]
        elif alerts:
            arguments = [
                "feedback",
                alerts[int(fraction * len(alerts))].key.decode(),
                *["--anomaly"] * (kind == "anomaly"),
            ]
        else:
            return
        with (
            mock.patch.object(publisher, "_APPLY_TIMEOUT_SECONDS", 0),
            redirect_stderr(io.StringIO()) as stderr,
        ):
            if run_operator_command(self.broker, *arguments):
                raise RuntimeError(stderr.getvalue())

    def kill_worker(self, fault_point):
        """Kill and replace a worker, at `fault_point` or, if that is None, after a random delay."""
        target = self.rng.choice(self.workers)
        delay = self.rng.uniform(0, 1.5)
        if fault_point is None:
            self.feed_until(target.get_port)
            self.feed_for(delay)
            target.kill()
        else:
            self.stop_worker(target)
            target = self.start_worker(faulty_worker.build_command(fault_point, 1 + int(delay > 0.75)))
            self.feed_until(lambda: target.process.poll() is not None, target)
        in_snapshot = fault_point in ("before-manifest", "before-cleanup")
        self.remove_killed_worker(target, "kill -9 inside a snapshot" if in_snapshot else "kill -9 elsewhere")
        self.start_worker()

    def pause_worker(self):
        """Suspend a worker during a snapshot, and resume it after its partitions are reassigned."""
        self.stop_worker(self.rng.choice(self.workers))
        paused_worker = self.start_worker(faulty_worker.build_command("before-manifest", 1, "SIGSTOP"))
        self.feed_until(lambda: "fault: SIGSTOP" in paused_worker.log.read_text())
        self.feed_for(SESSION_SECONDS)
        self.feed_until(lambda: self.is_balanced([w for w in self.workers if w is not paused_worker]))
        self.feed_for(1)
        paused_worker.process.send_signal(signal.SIGCONT)
        self.record_fault("pause past the session timeout")

    def scale_workers(self):
        self.start_worker()
        self.feed_until(lambda: self.is_balanced(self.workers))
        self.record_fault("scale-up")
        while len(self.workers) >= WORKERS:
            self.stop_worker(self.rng.choice(self.workers))
        self.feed_until(lambda: self.is_balanced(self.workers))
        self.record_fault("scale-down")
        self.start_worker()

    def restart_broker(self):
        self.feed_until(lambda: self.is_balanced(self.workers))
        self.feed_events(self.step_quota // 2)
        self.rng.choice(self.broker.nodes).kill()
        # A single node cannot accept events while it is down.
        self.feed_for(8) if len(self.broker.nodes) > 1 else time.sleep(2)
        self.broker.start()
        self.feed_until(self.is_replicated)
        self.record_fault("kill -9 of a broker")

    def hang_broker(self):
        """Suspend the group coordinator with SIGSTOP, and check that a new worker can still start."""
        (offsets,) = self.broker.admin.describe_topics(["__consumer_offsets"])
        process = self.broker.nodes[offsets["partitions"][0]["leader_id"] - 1].process
        self.stop_worker(self.rng.choice(self.workers))
        process.send_signal(signal.SIGSTOP)
        try:
            new_worker = self.start_worker()
            wait_until(lambda: new_worker.wait_until_ready().sum_metric("partitions"), 180)
        finally:
            process.send_signal(signal.SIGCONT)
        self.feed_until(self.is_replicated)
        self.record_fault("hung broker")

    def is_replicated(self):
        """Return whether all replicas are in sync, so that the next broker fault cannot lose data."""
        with suppress(KafkaError):
            partitions = [p for topic in self.broker.admin.describe_topics() for p in topic["partitions"]]
            return all(len(partition["isr_nodes"]) == len(self.broker.nodes) for partition in partitions)
        return False

    def start_worker(self, command=STREAMSNS):
        self.started_count += 1
        log = self.directory / f"worker-{self.started_count}.log"
        worker = WorkerProcess(self.broker, self.topic, log, *OPTIONS, command=command)
        self.workers.append(self.stack.enter_context(worker))
        return worker

    def stop_worker(self, worker):
        wait_until(worker.get_port)  # Before that, Python has not yet set its signal handlers.
        self.workers.remove(worker)
        if worker.terminate():
            raise RuntimeError(f"a worker did not stop cleanly:\n{worker.log.read_text()}")

    def remove_killed_worker(self, worker, fault):
        if worker.process.returncode != -signal.SIGKILL:
            raise RuntimeError(f"a worker exited unexpectedly:\n{worker.log.read_text()}")
        self.workers.remove(worker)
        self.record_fault(fault)

    def record_fault(self, fault):
        self.faults[fault] += 1
        print(
            f"{time.monotonic() - self.start_time:5.0f} s  {self.end_offsets.total():7,} events  {fault}",
            flush=True,
        )

    def feed_events(self, count):
        batch, self.unsent = self.unsent[:count], self.unsent[count:]
        sent = []
        for index, payload in enumerate(batch, self.end_offsets.total()):
            sent.append(self.producer.send(self.topic, payload, partition=index % PARTITIONS))
            self.end_offsets[index % PARTITIONS] += 1
        for future in sent:
            future.get()
        self.step_quota = max(0, self.step_quota - count)

    def feed_until(self, condition, expected_to_exit=None):
        """Produce events until `condition()` is true, so that faults hit work in progress."""

        def feed_and_check():
            for worker in self.workers:
                if worker is not expected_to_exit and worker.process.poll() is not None:
                    raise RuntimeError(f"a worker exited unexpectedly:\n{worker.log.read_text()}")
            self.feed_events(max(self.step_quota // 40, 2 * PARTITIONS))
            return condition()

        wait_until(feed_and_check, 120)

    def feed_for(self, seconds):
        end = time.monotonic() + seconds
        self.feed_until(lambda: time.monotonic() >= end)

    def is_balanced(self, workers):
        partition_counts = [
            worker.sum_metric("partitions") if worker.get_state() == "running" else 0 for worker in workers
        ]
        return all(partition_counts) and sum(partition_counts) == PARTITIONS

    def is_finished(self):
        return (
            self.is_balanced(self.workers)
            and self.broker.get_committed_offsets(self.topic) == self.end_offsets
        )

    def parse_control_records(self):
        """Return each partition's control records from the workers' logs."""
        records = {partition: set() for partition in range(PARTITIONS)}
        for log in self.directory.glob("worker-*.log"):
            for partition, *numbers in CONTROL_RECORD_LOG.findall(log.read_text()):
                records[int(partition)].add(ControlRecord(*map(int, numbers)))
        return {partition: sorted(control_records) for partition, control_records in records.items()}

    def compute_reference_results(self, commands):
        """Return the messages and models of a run without faults or snapshots."""
        topic, records = self.topic, self.broker.read_records(self.topic)
        decode = load_decoder(cli.parse_arguments(build_run_arguments(self.broker, topic)), None, False)
        outputs = OutputTopics(*(kind.replace("_", "-") for kind in OutputTopics._fields))
        config = WorkerConfig(topic, {topic: outputs}, decode, streamsns.Detector(ALERT_RATE).settings, b"")
        checkpoint = Checkpoint(
            0,
            1,
            self.broker.admin.describe_topics([topic])[0]["topic_id"],
            0,
            PARTITIONS,
            partition_count=PARTITIONS,
        )
        resolved_commands = [
            ResolvedCommand(command["kind"], [entry["event"] for entry in command["examples"]])
            for command in commands
        ]
        messages, models = [], {}
        for index, control_records in self.parse_control_records().items():
            name, model = TopicPartition(topic, index), streamsns.Detector(ALERT_RATE)
            partition = PartitionProcessor(
                *(
                    name,
                    model,
                    RecoveryPlan(checkpoint, 0),
                    config,
                    PartitionMetrics(name, model),
                    ControlLog(control_records),
                ),
                resolve_commands=lambda _, start, end: resolved_commands[start:end],
            )
            messages += partition.advance_to(0)
            partition.must_save = False
            messages += partition.process_records(
                [Record(r.offset, r.timestamp, r.key, r.value) for r in records if r.partition == index]
            )
            models[index] = model.to_bytes()
        return messages, models

    def compare_results(self):
        broker, topic = self.broker, self.topic
        commands = read_json_records(broker, f"{topic}.feedback")
        messages, expected_models = self.compute_reference_results(commands)
        problems, counts = [], {}
        if not commands or any(
            entry[-1].feedback_offset != len(commands) for entry in self.parse_control_records().values()
        ):
            problems.append("some partition has not applied all the feedback")
        for kind in OUTPUTS:
            expected = {message.value for message in messages if message.topic == kind}
            actual = [record.value for record in broker.read_records(f"{topic}.{kind}")]
            lost = {json.loads(value)["id"] for value in expected} - {
                json.loads(value)["id"] for value in actual
            }
            counts[kind] = len(expected), len(lost), len(actual) - len(set(actual))
            if lost or not expected:
                problems.append(f"{len(lost)} of {len(expected)} {kind} lost")
            if unexpected := set(actual) - expected:
                problems.append(f"{len(unexpected)} {kind} differ or are extra")
        models = read_saved_snapshots(broker, topic)
        if differing := [p for p in range(PARTITIONS) if models[p] != expected_models[p]]:
            problems.append(f"the final models of partitions {differing} differ")
        replica_counts = {len(t["partitions"][0]["replica_nodes"]) for t in broker.admin.describe_topics()}
        if replica_counts != {len(broker.nodes)}:
            problems.append("some topic has fewer replicas than the input")
        alerts, *rest = counts["alerts"]
        return Outcome(self.faults, alerts, counts["escalations"][0], len(commands), *rest, problems)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    seed = parser.parse_args().seed
    if missing := find_missing_tools():
        sys.exit(f"a real Kafka broker needs {', '.join(missing)}")
    streamsns.Detector.compile()
    directory = tempfile.mkdtemp(prefix="streamsns-chaos-")
    print(f"seed {seed}; the workers log to {directory}")
    with Broker("256m", nodes=3) as broker:
        outcome = Chaos(broker, "events", directory, seed, 300_000).run(
            kills=20, broker_restarts=3, broker_hangs=1
        )
    print(outcome)
    return 1 if outcome.problems else 0


if __name__ == "__main__":
    sys.exit(main())
