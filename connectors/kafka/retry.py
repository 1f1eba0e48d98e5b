"""The retry loop for calls to the broker and to other services."""

import math
import time
from collections.abc import Callable

from kafka import errors

# These errors end once the broker, or a partition's leader, is available again.
TRANSIENT_ERRORS = (errors.RetriableError, errors.UnknownBrokerIdError, errors.BrokerNotAvailableError)
_BACKOFF_SECONDS = 0.2


def retry_call[T](
    operation: Callable[[], T],
    on_error: Callable[[Exception], None] = lambda _: None,
    timeout_seconds: float = math.inf,
    retryable_errors: tuple[type[Exception], ...] = TRANSIENT_ERRORS,
) -> T:
    """Return `operation()`, calling it again every 0.2 s while it raises one of `retryable_errors`.

    `on_error` gets each error that is retried, and may raise to abort. After `timeout_seconds` the error
    propagates.
    """
    deadline = time.monotonic() + timeout_seconds
    while True:
        try:
            return operation()
        except retryable_errors as error:
            if time.monotonic() > deadline:
                raise
            on_error(error)
        time.sleep(_BACKOFF_SECONDS)
