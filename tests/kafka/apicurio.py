"""A real Schema Registry on loopback: Apicurio's Confluent-compatible API, and a reverse proxy for it."""

import http.client
import http.server
import shutil
import ssl
import subprocess
import tarfile
import tempfile
import threading
from contextlib import contextmanager, suppress
from pathlib import Path

from .broker import CACHE, _run_command, find_free_ports
from .harness import wait_until

VERSION = "3.3.3"
API = "/apis/ccompat/v7"


def fetch_runner_jar():
    """Return the path of Apicurio's jar, which Maven downloads on first use."""
    directory = CACHE / f"apicurio-{VERSION}"
    if not directory.exists():
        CACHE.mkdir(exist_ok=True)
        staging_directory = Path(tempfile.mkdtemp(dir=CACHE))
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy"
        artifact = f"-Dartifact=io.apicurio:apicurio-registry-app:{VERSION}:tar.gz:all"
        _run_command(
            "mvn",
            "--batch-mode",
            "--quiet",
            goal,
            artifact,
            f"-DoutputDirectory={staging_directory}",
            cwd=staging_directory,
        )
        (archive,) = staging_directory.glob("*.tar.gz")
        with tarfile.open(archive) as tar_file:
            tar_file.extractall(staging_directory, filter="data")
        archive.unlink()
        try:
            staging_directory.rename(directory)
        except OSError:  # Another process created it first.
            shutil.rmtree(staging_directory)
    return directory / "quarkus-run.jar"


def _send_get_request(port, path):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        return response.status, response.read()
    finally:
        connection.close()


@contextmanager
def run_apicurio():
    """Run Apicurio within the block, and yield its port."""
    port, management_port = find_free_ports(2)
    flags = ["-Xmx256m", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
    address = ["-Dquarkus.http.host=127.0.0.1", f"-Dquarkus.http.port={port}"]
    address += ["-Dquarkus.management.host=127.0.0.1", f"-Dquarkus.management.port={management_port}"]
    command = ["java", *flags, *address, "-jar", fetch_runner_jar()]
    with tempfile.TemporaryDirectory() as directory, Path(directory, "log").open("w+") as log:
        process = subprocess.Popen(command, cwd=directory, stdout=log, stderr=log)

        def is_ready():
            assert process.poll() is None, Path(log.name).read_text()[-4000:]
            with suppress(OSError):
                return _send_get_request(port, f"{API}/subjects")[0] == 200

        try:
            wait_until(is_ready, 180)
            yield port
        finally:
            process.kill()
            process.wait()


class RegistryProxy(http.server.ThreadingHTTPServer):
    """A reverse proxy that adds TLS and authentication. Set `fault` to an HTTP status or "drop"."""

    def __init__(self, port, certificates=None, authorization=None):
        super().__init__(("127.0.0.1", 0), _ProxyHandler)
        self.upstream, self.authorization, self.fault = port, authorization, None
        self.request_count = 0
        self.path_aliases = {}
        self.url = f"{'https' if certificates else 'http'}://127.0.0.1:{self.server_port}{API}"
        if certificates:
            context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificates / "ca.pem")
            context.load_cert_chain(certificates / "server.pem", certificates / "server.key")
            context.verify_mode = ssl.CERT_REQUIRED
            self.socket = context.wrap_socket(self.socket, server_side=True)
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()


class _ProxyHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        proxy = self.server
        proxy.request_count += 1
        if proxy.fault == "drop":
            return
        if proxy.fault or self.headers["Authorization"] != proxy.authorization:
            status, body = proxy.fault or 401, b"<html>no</html>"
        else:
            status, body = _send_get_request(proxy.upstream, proxy.path_aliases.get(self.path, self.path))
        self.send_response(status)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *_):
        pass
