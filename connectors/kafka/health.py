"""The worker's health state: its phase, the dependencies that it waits for, and stall detection."""

import logging
import threading
import time
from collections.abc import Callable

from .retry import TRANSIENT_ERRORS, retry_call

log = logging.getLogger("streamsns")

STATES = ("starting", "joining", "running", "waiting", "stuck", "stopping")
_LOG_INTERVAL_SECONDS = 30.0
_SHUTDOWN_TIMEOUT_SECONDS = 10.0


class RetryAbortedError(Exception):
    """Shutdown was requested, and a dependency stayed unavailable until the shutdown timeout."""


class Health:
    """State shared by the main loop, the monitor thread and the HTTP server."""

    def __init__(self, stuck_timeout_seconds: float) -> None:
        self.stuck_timeout_seconds = stuck_timeout_seconds
        self.phase = "starting"
        self.stall_cause: str | None = None
        self._last_heartbeat = time.monotonic()
        self._stop_requested_at: float | None = None
        self._next_log_by_dependency: dict[str, float] = {}
        self._lock = threading.Lock()

    def record_heartbeat(self) -> None:
        self._last_heartbeat = time.monotonic()

    def request_stop(self) -> None:
        """Request a graceful shutdown. This takes no lock, so a signal handler may call it."""
        self._stop_requested_at = self._stop_requested_at or time.monotonic()

    @property
    def is_stopping(self) -> bool:
        return self._stop_requested_at is not None

    @property
    def is_waiting(self) -> bool:
        return bool(self._next_log_by_dependency)

    def get_state(self) -> tuple[str, str | None]:
        """Return the state, one of `STATES`, and its cause if the state is "stuck" or "waiting"."""
        idle_seconds = time.monotonic() - self._last_heartbeat
        if self.phase != "starting" and idle_seconds > self.stuck_timeout_seconds:
            return "stuck", f"the main loop has been blocked for {idle_seconds:.0f} s"
        if self.is_stopping:
            return "stopping", None
        with self._lock:
            if self._next_log_by_dependency:
                return "waiting", "waiting for " + ", and for ".join(self._next_log_by_dependency)
        return ("stuck", cause) if (cause := self.stall_cause) else (self.phase, None)

    def mark_unavailable(self, dependency_name: str, cause: object) -> None:
        """Record that `dependency_name` is unavailable, and log `cause` at most every 30 s."""
        with self._lock:
            if time.monotonic() >= self._next_log_by_dependency.get(dependency_name, 0):
                self._next_log_by_dependency[dependency_name] = time.monotonic() + _LOG_INTERVAL_SECONDS
                log.warning("waiting for %s: %s", dependency_name, cause)

    def mark_available(self, dependency_name: str) -> None:
        with self._lock:
            if self._next_log_by_dependency.pop(dependency_name, None):
                log.info("no longer waiting for %s", dependency_name)

    def retry_transient[T](
        self,
        dependency_name: str,
        operation: Callable[[], T],
        retryable_errors: tuple[type[Exception], ...] = TRANSIENT_ERRORS,
    ) -> T:
        """Return `operation()`, retrying while it raises one of `retryable_errors`. This blocks polling.

        Meanwhile `dependency_name` is reported as unavailable. Raises RetryAbortedError once shutdown has
        been pending for `_SHUTDOWN_TIMEOUT_SECONDS`.
        """

        def handle_error(error: Exception) -> None:
            self.record_heartbeat()
            self.mark_unavailable(dependency_name, error)
            if (
                self._stop_requested_at
                and time.monotonic() > self._stop_requested_at + _SHUTDOWN_TIMEOUT_SECONDS
            ):
                with self._lock:
                    del self._next_log_by_dependency[dependency_name]
                raise RetryAbortedError(dependency_name) from None

        self.record_heartbeat()
        try:
            return retry_call(operation, handle_error, retryable_errors=retryable_errors)
        finally:
            self.mark_available(dependency_name)
