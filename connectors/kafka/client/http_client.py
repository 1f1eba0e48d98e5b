"""A minimal HTTP client for services whose URL is an option."""

import base64
import urllib.request
from http.client import HTTPException
from urllib.parse import unquote, urlsplit

from ...errors import UserError

_TIMEOUT_SECONDS = 5
_MAX_RESPONSE_BYTES = 4 << 20


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    """Disables redirects: urllib would change a POST to a GET, and send credentials to another host."""

    def redirect_request(self, *_: object, **__: object) -> None:
        return None


class Endpoint:
    """An HTTP service. Credentials in `url` are sent as basic authentication, and removed from `self.url`."""

    def __init__(self, url: str, option: str, credentials: tuple[str, str] | None = None) -> None:
        try:
            parts = urlsplit(url)
            is_valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
        except ValueError:
            is_valid = False
        if not is_valid:
            raise UserError(f"{option} takes a URL that starts with http:// or https://")
        self.url = parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
        self.is_confidential = parts.scheme == "https" or parts.hostname in ("localhost", "127.0.0.1", "::1")
        if parts.username:
            credentials = unquote(parts.username), unquote(parts.password or "")
        self._authorization = (
            credentials and "Basic " + base64.b64encode(":".join(credentials).encode()).decode()
        )

    def send_request(
        self, path: str, body: bytes | None = None, content_type: str = "application/json"
    ) -> bytes:
        """Send a GET to `path`, or a POST if `body` is given, and return the response body.

        Raises OSError.
        """
        headers = {"Content-Type": content_type} | (
            {"Authorization": self._authorization} if self._authorization else {}
        )
        request = urllib.request.Request(self.url.rstrip("/") + path if path else self.url, body, headers)
        try:
            with urllib.request.build_opener(_NoRedirects).open(
                request, timeout=_TIMEOUT_SECONDS
            ) as response:
                return bytes(response.read(_MAX_RESPONSE_BYTES))
        except HTTPException as error:
            raise OSError(f"the response is not HTTP ({type(error).__name__})") from None
