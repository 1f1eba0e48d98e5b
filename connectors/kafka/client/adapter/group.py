"""Consumer-group operations that the consumer's public API lacks."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor

from kafka import KafkaConsumer, OffsetAndMetadata, TopicPartition


def fetch_committed_offsets(
    consumer: KafkaConsumer, partitions: Collection[TopicPartition]
) -> dict[TopicPartition, OffsetAndMetadata]:
    """Return the committed offsets of those `partitions` that have one, in a single request.

    The public `committed` sends a request for each partition: 3 s instead of 11 ms for 1,000 partitions.
    """
    return dict(consumer._coordinator.fetch_committed_offsets(list(partitions), timeout_ms=10_000))


def request_rejoin(consumer: KafkaConsumer) -> None:
    """Make `consumer` rejoin its group.

    Needed for correctness: the client abandons a join that a metadata change began if a poll times out during
    it.
    """
    consumer._coordinator.request_rejoin()


async def run_in_thread(consumer: KafkaConsumer, function: Callable[[], None]) -> None:
    """Run `function` in another thread, and yield to the I/O loop of `consumer` until it returns.

    Needed for correctness: rebalance listeners run on the thread that sends heartbeats, so a slow listener
    would let the session expire.
    """
    with ThreadPoolExecutor(1, "revocation") as executor:
        future = executor.submit(function)
        while not future.done():
            await consumer._net.sleep(0.005)
    future.result()
