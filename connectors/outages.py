"""Distinguishes a service outage, which is retried, from an error caused by a record."""

import socket
import ssl
from collections.abc import Iterator

_NETWORK_ERRORS = (ConnectionError, TimeoutError, socket.gaierror, ssl.SSLError)
# The connection errors of httpx, requests, urllib3 and urllib, matched by class name.
_HTTP_CLIENT_ERROR_NAMES = {"TransportError", "ConnectionError", "Timeout", "MaxRetryError", "URLError"}
_RECORD_ERROR_STATUSES = (400, 404, 409, 422)


class UnavailableError(Exception):
    """A service that decoding depends on is unavailable. The record itself may be valid."""


def describe_outage(error: BaseException) -> str | None:
    """Return the outage that caused `error`, without addresses, credentials or data, or None."""
    for cause in iterate_causes(error):
        if status := get_http_status(cause):
            return None if status in _RECORD_ERROR_STATUSES else f"HTTP {status}"
        if isinstance(cause, _NETWORK_ERRORS) or _HTTP_CLIENT_ERROR_NAMES & {
            error_class.__name__ for error_class in type(cause).__mro__
        }:
            return type(cause).__name__
    return None


def get_http_status(error: BaseException) -> int | None:
    """Return the HTTP status of an `error` from Confluent's client, urllib, requests or httpx."""
    attributes = (
        (error, "http_status_code"),
        (error, "status"),
        (getattr(error, "response", None), "status_code"),
    )
    values = (getattr(owner, name, None) for owner, name in attributes)
    return next((status for status in values if isinstance(status, int) and 300 <= status < 600), None)


def iterate_causes(error: BaseException | None) -> Iterator[BaseException]:
    """Yield `error` and each exception in its chain of causes."""
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
