"""Broker outages, blocked workers, and a short chaos run."""

import gc
import json
import threading

from kafka.protocol.consumer import FetchResponse
from streamsns.connectors.kafka import health
from streamsns.connectors.kafka.worker.main_loop import Worker

from .chaos import Chaos
from .harness import (
    WorkerThread,
    compute_reference_results,
    extract_scores,
    generate_payloads,
    read_json_records,
    wait_until,
)

RELEASE = threading.Semaphore(0)
IS_BLOCKED = threading.Event()


def decode_or_block(payload):
    event = json.loads(payload)
    if "hold" in event:
        IS_BLOCKED.set()
        RELEASE.acquire(timeout=60)
    return event


BLOCKING_DECODER = f"--decoder={__name__}:decode_or_block"


def test_worker_buffers_one_batch_during_broker_outage(broker, topic, caplog, monkeypatch):
    idle_topic = broker.create_topic(f"{topic}-idle")
    broker.produce(topic, [*generate_payloads(1000), b'{"hold": 1e9}', *generate_payloads(9000, 1)])
    IS_BLOCKED.clear()
    with WorkerThread(broker, topic, BLOCKING_DECODER) as worker:
        stopping_worker = WorkerThread(broker, idle_topic, "--snapshot-interval=600").wait_until_ready()
        broker.produce(idle_topic, generate_payloads(10))
        stopping_worker.wait_for_events(10)
        assert IS_BLOCKED.wait(60)
        broker.stop()
        try:
            RELEASE.release()
            wait_until(lambda: "waiting for the broker to acknowledge messages" in caplog.text)
            assert (worker.fetch_path("/healthz")[0], worker.fetch_path("/readyz")[0]) == (200, 503)
            assert worker.get_state() == "waiting"
            # The events before the blocking one, and one poll of 4,000 rounded up to batches of 3,124.
            assert worker.sum_metric("events_total") <= 1000 + 2 * 3124

            # A worker that is stopped during the outage exits with status 1.
            monkeypatch.setattr(health, "_SHUTDOWN_TIMEOUT_SECONDS", 0.0)
            stopping_worker.service.health.request_stop()
            assert stopping_worker.status.result(60) == 1
        finally:
            broker.start()
        worker.wait_for_events(10_001)
        worker.wait_until_ready()
    assert (
        extract_scores(read_json_records(broker, f"{topic}.alerts"))
        == compute_reference_results(broker, topic)[0]
    )


def test_blocked_worker_fails_health_check_and_reports_lag(broker, topic):
    with WorkerThread(broker, topic, BLOCKING_DECODER, "--stuck-after=1") as worker:
        worker.wait_until_ready()
        broker.produce(topic, [b'{"hold": 1}', *generate_payloads(9)])
        wait_until(lambda: worker.fetch_path("/healthz")[0] == 503 and worker.sum_metric("lag_events") == 10)
        assert worker.get_state() == "stuck"
        RELEASE.release()
        wait_until(lambda: worker.fetch_path("/healthz")[0] == 200)


def test_worker_without_progress_is_stuck_only_with_lag(broker, topic, monkeypatch):
    with WorkerThread(broker, topic, "--stuck-after=1") as worker:
        worker.wait_until_ready()
        monkeypatch.setattr(Worker, "_poll_once", lambda _: threading.Event().wait(0.05))
        threading.Event().wait(2.5)
        assert worker.get_state() == "running"
        broker.produce(topic, generate_payloads(5))
        wait_until(lambda: "has events waiting" in worker.fetch_path("/healthz")[1])
        assert worker.fetch_path("/healthz")[0] == 503


def test_unfinished_group_join_is_reported_as_stuck(broker, topic, monkeypatch):
    monkeypatch.setattr(Worker, "handle_assigned_partitions", lambda _: None)
    with WorkerThread(broker, topic, "--stuck-after=0.5") as worker:
        wait_until(lambda: "joining its group" in worker.fetch_path("/healthz")[1])
        assert worker.fetch_path("/healthz")[0] == 503


def test_short_chaos_run_loses_nothing(broker, topic_name, tmp_path):
    outcome = Chaos(broker, topic_name, tmp_path, seed=1, event_count=30_000).run(kills=4, broker_restarts=1)
    assert not outcome.problems, outcome
    assert outcome.faults.total() == 8


def test_client_reference_cycles_are_collected_with_gc_disabled(broker, topic):
    """A poll that times out leaves a reference cycle that retains the next response."""

    def count_responses():
        return sum(issubclass(type(candidate), FetchResponse) for candidate in gc.get_objects())

    gc.disable()
    try:
        with WorkerThread(broker, topic, "--kafka=fetch_max_wait_ms=450") as worker:
            worker.wait_until_ready()
            counts = [0]
            # The count rises with each idle fetch, and only a collection brings it down by several.
            wait_until(lambda: counts.append(count_responses()) or counts[-1] <= max(counts) - 2)
    finally:
        gc.enable()
