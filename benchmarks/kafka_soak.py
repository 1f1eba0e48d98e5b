"""Ten million events through one worker on real Kafka. Exits non-zero unless its memory stays flat.

python -m benchmarks.kafka_soak
"""

import itertools
import sys
import tempfile
from pathlib import Path

from kafka import TopicPartition

from tests.kafka.broker import Broker
from tests.kafka.harness import WorkerProcess, generate_payloads

from .kafka_feed import encode_batch, send_batch

EVENTS, STEP, BATCH, PARTITIONS = 10_000_000, 500_000, 1000, 4
ALLOWED_GROWTH = 1.05


def generate_unbounded_traffic():
    """Yield payloads with unbounded distinct values and field names, alert bursts and malformed JSON."""
    for n, payload in enumerate(itertools.cycle(generate_payloads(50_000))):
        extra = b',"request":"%x","path":"/item/%d"' % (n * 2654435761, n * n % 1_000_003)
        if n % 500 == 0:
            extra += b',"field%d":1' % n
        if n % 400_000 > 398_000:
            extra += b',"seconds":1e9'
        yield payload[:-1] + extra + (b"}" if n % 10_007 else b"")


def main():
    traffic, memory = generate_unbounded_traffic(), []
    print(f"\n## Soak\n{'records':>12}{'alerts':>10}{'dead letters':>14}{'private MB':>13}")
    with Broker() as broker, tempfile.TemporaryDirectory() as directory:
        broker.create_topic("soak", PARTITIONS, segment_bytes=16 << 20, file_delete_delay_ms=0)
        with WorkerProcess(broker, "soak", Path(directory, "log"), "--snapshot-interval=5") as worker:
            worker.wait_until_ready()
            for sent in range(STEP, EVENTS + 1, STEP):
                for index in range(STEP // BATCH):
                    send_batch(
                        broker, "soak", index % PARTITIONS, encode_batch(itertools.islice(traffic, BATCH))
                    )
                malformed_count = len(range(0, sent, 10_007))
                worker.wait_for_events(sent - malformed_count)
                ends = {TopicPartition("soak", p): sent // PARTITIONS for p in range(PARTITIONS)}
                broker.admin.delete_records(ends)  # The broker's disk stays small.
                memory.append(
                    worker.read_memory_megabytes("RssAnon")
                )  # The system may drop pages of files at will.
                alert_count, dead_letter_count = map(
                    worker.sum_metric, ("alerts_total", "dead_letters_total")
                )
                counts = f"{alert_count:>10,.0f}{dead_letter_count:>14,.0f}"
                print(f"{sent:>12,}{counts}{memory[-1]:>13.1f}", flush=True)
    fifth = len(memory) // 5
    early, late = max(memory[:fifth]), max(memory[-fifth:])
    print(f"maximum in the first fifth: {early:.1f} MB; in the last: {late:.1f} MB")
    return 0 if late <= early * ALLOWED_GROWTH else 1


if __name__ == "__main__":
    sys.exit(main())
