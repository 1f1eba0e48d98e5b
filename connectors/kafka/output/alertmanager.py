"""A thread that forwards escalations to Alertmanager, with the escalations topic as its durable queue."""

import json
import math
import re
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

import msgspec
from kafka import TopicPartition, errors

from ...formats.values import JSON_ERRORS
from ...json_encoding import to_json
from ..client.factory import ClientFactory
from ..client.http_client import Endpoint
from ..client.range_reader import RangeReader
from ..health import log
from .alert_grouping import AlertGroups, Escalation

PERIOD_SECONDS = 1.0
_RESEND_SECONDS, _LOG_INTERVAL_SECONDS, _CLOSE_TIMEOUT_SECONDS = 15.0, 60.0, 10.0
# When --alertmanager is first given, incidents that closed longer ago than this are not sent.
_RECENT_SECONDS = 600.0
_DEFAULT_WAITS = {"group_wait": 30.0, "group_interval": 300.0}
_SECONDS_PER_UNIT = {"ms": 0.001, "s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "y": 31_536_000}


@dataclass
class _Queue:
    delivered_offset: int | None
    """Alerts closed before this offset have been resolved in Alertmanager. The group commits it."""
    position: int = 0
    is_read: bool = False
    groups: AlertGroups = field(default_factory=AlertGroups)


class AlertmanagerForwarder:
    """Forwards the escalations topics assigned to this worker. Each has one forwarder in a group."""

    def __init__(self, endpoints: Sequence[Endpoint], group: str) -> None:
        self._endpoints, self._group = endpoints, group
        self._queues: dict[TopicPartition, _Queue] = {}
        self._min_firing_seconds = max(_DEFAULT_WAITS.values())
        self._next_send = self._next_log_time = 0.0
        self._reader: RangeReader | None = None
        self._closed = threading.Event()
        self._can_read = self._can_send = True
        self._is_revoked = False

    @property
    def is_up(self) -> bool:
        return self._can_read and self._can_send

    def start(self, clients: ClientFactory) -> None:
        self._thread = threading.Thread(
            target=self._run_loop, args=(clients,), name="alertmanager", daemon=True
        )
        self._thread.start()

    def assign_partitions(self, committed_offsets: Mapping[TopicPartition, int | None]) -> None:
        """Forward the partitions in `committed_offsets` from now on, each from its committed offset."""
        self._queues = {
            partition: self._queues.get(partition) or _Queue(offset)
            for partition, offset in committed_offsets.items()
        }
        self._is_revoked = False

    def revoke_partitions(self) -> dict[TopicPartition, int]:
        """Return the offsets to commit, and resolve no alert until the next assignment.

        The next owner would fire again an alert that was resolved after this commit.
        """
        self._is_revoked = True
        return self.get_delivered_offsets()

    def get_delivered_offsets(self) -> dict[TopicPartition, int]:
        return {
            partition: queue.delivered_offset
            for partition, queue in self._queues.items()
            if queue.delivered_offset is not None
        }

    def close(self) -> None:
        """Stop the thread after a last send. Unsent escalations remain in the topic."""
        if not self._closed.is_set():
            self._closed.set()
            self._thread.join(_CLOSE_TIMEOUT_SECONDS)

    def _run_loop(self, clients: ClientFactory) -> None:
        is_closing = False
        while not is_closing:
            is_closing = self._closed.wait(PERIOD_SECONDS)
            queues = self._queues
            try:
                for partition, queue in queues.items():
                    self._reader = self._reader or RangeReader(clients)
                    self._read_notices(self._reader, partition, queue)
                self._can_read = True
            except (errors.KafkaError, RuntimeError) as error:
                self._can_read = False
                self._log_failure("Kafka cannot be read", error)
            # A partly read topic would fire alerts that its remaining notices close.
            self._send_alerts([queue for queue in queues.values() if queue.is_read])
        if self._reader:
            self._reader.close()

    def _read_notices(self, reader: RangeReader, partition: TopicPartition, queue: _Queue) -> None:
        cutoff_ms = (time.time() - _RECENT_SECONDS) * 1000
        for record in reader.read(partition, queue.position):
            if record.offset < queue.position:  # The topic was recreated.
                queue.delivered_offset = 0
            queue.position = record.offset + 1
            with suppress(*JSON_ERRORS):
                notice = msgspec.json.decode(record.value or b"", type=Escalation)
                if notice.group == self._group:
                    is_old = (
                        record.timestamp < cutoff_ms
                        if queue.delivered_offset is None
                        else record.offset < queue.delivered_offset
                    )
                    queue.groups.add_notice(record.offset, notice, is_old)
        queue.position, queue.is_read = reader.position, True
        queue.delivered_offset = queue.groups.find_first_undelivered_offset(queue.position)

    def _send_alerts(self, queues: list[_Queue]) -> None:
        now = time.time()
        if time.monotonic() < self._next_send and not any(
            q.groups.has_unsent_changes(now, self._min_firing_seconds) for q in queues
        ):
            return
        self._next_send = time.monotonic() + _RESEND_SECONDS
        if any(queue.groups for queue in queues):
            self._update_min_firing_seconds()
        now, min_firing_seconds = time.time(), math.inf if self._is_revoked else self._min_firing_seconds
        body = to_json(
            [alert for queue in queues for alert in queue.groups.build_alerts(now, min_firing_seconds)]
        )
        # Post to every member: an Alertmanager cluster replicates silences but not alerts.
        results = [self._post_alerts(endpoint, body) for endpoint in self._endpoints]
        self._can_send = any(results)
        for queue in queues:
            queue.groups.mark_sent(
                now, min_firing_seconds
            ) if self._can_send else queue.groups.mark_send_failed()
            queue.delivered_offset = queue.groups.find_first_undelivered_offset(queue.position)

    def _post_alerts(self, endpoint: Endpoint, body: bytes) -> bool:
        try:
            endpoint.send_request("/api/v2/alerts", body)
        except OSError as error:
            self._log_failure(f"Alertmanager at {endpoint.url} does not accept alerts", error)
            return False
        return True

    def _update_min_firing_seconds(self) -> None:
        for endpoint in self._endpoints:
            with suppress(OSError, ValueError, LookupError, TypeError):
                self._min_firing_seconds = compute_max_group_wait(
                    json.loads(endpoint.send_request("/api/v2/status"))["config"]["original"]
                )
                return

    def _log_failure(self, problem: str, cause: Exception) -> None:
        if time.monotonic() >= self._next_log_time:
            self._next_log_time = time.monotonic() + _LOG_INTERVAL_SECONDS
            log.warning("%s, so escalations wait in their topic: %s", problem, cause)


def compute_max_group_wait(config: str) -> float:
    """Return the longest group_wait or group_interval in the YAML `config`, in seconds, plus a margin.

    >>> compute_max_group_wait("route:\\n  group_wait: 10s\\n  group_interval: 1m30s\\n")
    101.0
    """
    waits = []
    for name, default in _DEFAULT_WAITS.items():
        if not re.search(rf"(?m)^  {name}:", config):  # The root route has none.
            waits.append(default)
        for duration in re.findall(rf"\b{name}: (\w+)", config):
            waits.append(
                sum(int(n) * _SECONDS_PER_UNIT[unit] for n, unit in re.findall(r"(\d+)([a-z]+)", duration))
            )
    return round(1.1 * max(waits) + 2, 3)
