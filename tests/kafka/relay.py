"""A TCP proxy at the address that the broker's PROXIED listener advertises."""

import queue
import socket
import socketserver
import threading
import time
from contextlib import suppress

from .harness import serve_in_background


def read_frames(connection):
    """Yield each Kafka request or response on `connection`, with its length prefix."""
    with suppress(OSError), connection.makefile("rb") as stream:
        while size := stream.read(4):
            yield size + stream.read(int.from_bytes(size))


def run_relay(broker, round_trip_seconds=0.0, tls=None, intercept=lambda request: None):
    """Return a context manager that runs the proxy.

    A response from `intercept(request)` bypasses the broker.
    """

    class Handler(socketserver.BaseRequestHandler):
        def handle(self):
            responses = queue.Queue()
            with (
                suppress(OSError),
                socket.create_connection(broker.addresses["PROXIED"].split(":")) as upstream,
            ):
                client = tls.wrap_socket(self.request, server_side=True) if tls else self.request
                for connection in (client, upstream):
                    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
                threading.Thread(target=receive_responses, args=(upstream, responses), daemon=True).start()
                threading.Thread(target=send_responses, args=(client, responses), daemon=True).start()
                for request in read_frames(client):
                    if response := intercept(request):
                        responses.put((0, response))
                    else:
                        upstream.sendall(request)
                upstream.shutdown(socket.SHUT_RDWR)

    def receive_responses(upstream, responses):
        for response in read_frames(upstream):
            responses.put((time.monotonic() + round_trip_seconds, response))
        responses.put(None)

    def send_responses(client, responses):
        with suppress(OSError):
            for send_time, response in iter(responses.get, None):
                time.sleep(max(0, send_time - time.monotonic()))
                client.sendall(response)

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = daemon_threads = True
        block_on_close = False

    return serve_in_background(Server(("127.0.0.1", broker.nodes[0].proxy_port), Handler))
