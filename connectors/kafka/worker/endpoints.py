"""The HTTP server for /metrics, /healthz and /readyz."""

import json
import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from prometheus_client import CollectorRegistry, ProcessCollector
from prometheus_client.exposition import choose_encoder
from prometheus_client.registry import Collector

from ...errors import UserError
from ..health import Health, log


@contextmanager
def serve_endpoints(host: str, port: int, collector: Collector, health: Health) -> Iterator[int]:
    """Serve on `host` and `port` from a background thread, and yield the bound port."""
    registry = CollectorRegistry()
    registry.register(collector)
    ProcessCollector(registry=registry)

    class Handler(BaseHTTPRequestHandler):
        timeout = 10

        def do_GET(self) -> None:
            path = self.path.partition("?")[0]
            if path == "/metrics":
                encode, content_type = choose_encoder(self.headers.get("Accept", ""))
                self._send_reply(200, content_type, encode(registry))
            elif path in ("/healthz", "/readyz"):
                state, cause = health.get_state()
                is_ok = state != "stuck" if path == "/healthz" else state == "running"
                body = json.dumps({"state": state, "cause": cause}).encode()
                self._send_reply(200 if is_ok else 503, "application/json", body + b"\n")
            else:
                self._send_reply(404, "text/plain", b"The paths are /metrics, /healthz and /readyz.\n")

        def _send_reply(self, status: int, content_type: str, body: bytes) -> None:
            self.send_response(status)
            self.send_header("Content-Type", content_type)
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def handle(self) -> None:
            with suppress(ConnectionError):  # A client's disconnect is not a worker error.
                super().handle()

        def log_message(self, *_: object) -> None:
            pass

    if host == "::" and not socket.has_dualstack_ipv6():
        host = "0.0.0.0"

    class Server(ThreadingHTTPServer):
        address_family = socket.AF_INET6 if ":" in host else socket.AF_INET

        def server_bind(self) -> None:
            if host == "::":  # Accept IPv4 too, whatever the system's default.
                self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, False)
            super().server_bind()

    try:
        server = Server((host, port), Handler)
    except (OSError, OverflowError) as error:
        raise UserError(
            f"cannot serve metrics on {host}:{port}: {error}. Choose another --metrics-port, or 0 for any"
        ) from None
    with server:
        threading.Thread(target=server.serve_forever, args=(0.1,), name="metrics", daemon=True).start()
        log.info("metrics on http://%s:%d/metrics", f"[{host}]" if ":" in host else host, server.server_port)
        try:
            yield server.server_port
        finally:
            server.shutdown()
