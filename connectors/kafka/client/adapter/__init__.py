"""The only code that uses kafka-python's private API. pyproject.toml pins the compatible releases."""

from .fetching import CorruptBatchError, get_positions, install_bounded_fetcher
from .group import fetch_committed_offsets, request_rejoin, run_in_thread
from .network import (
    close_producer,
    create_network_client,
    get_advertised_brokers,
    invalidate_controller,
    invalidate_coordinators,
    prefetch_topic_metadata,
)

__all__ = [
    "CorruptBatchError",
    "close_producer",
    "create_network_client",
    "fetch_committed_offsets",
    "get_advertised_brokers",
    "get_positions",
    "install_bounded_fetcher",
    "invalidate_controller",
    "invalidate_coordinators",
    "prefetch_topic_metadata",
    "request_rejoin",
    "run_in_thread",
]
