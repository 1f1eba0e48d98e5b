"""A real Alertmanager with the configuration in deploy/, and a receiver that records notifications."""

import json
import subprocess
import urllib.request
from contextlib import ExitStack, suppress
from http.server import BaseHTTPRequestHandler, HTTPServer

import yaml

from tests.kafka.broker import find_free_ports
from tests.kafka.harness import serve_in_background, wait_until

from .tools import DEPLOY, require_tool

CONFIG_FILE = DEPLOY / "alertmanager/alertmanager.yml"


class Alertmanager:
    """An Alertmanager process, run by `start`. Only its intervals and receiver differ from deploy/."""

    def __init__(self, directory, group_wait="2s"):
        self._directory, self._group_wait = directory, group_wait
        self.address = f"127.0.0.1:{find_free_ports(1)[0]}"
        self.url = f"http://{self.address}"
        self.notifications = []

    def __enter__(self):
        notifications = self.notifications

        class Receiver(BaseHTTPRequestHandler):
            def do_POST(self):
                notifications.append(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
                self.send_response(200)
                self.end_headers()

        self._stack = ExitStack()
        port = self._stack.enter_context(
            serve_in_background(HTTPServer(("127.0.0.1", 0), Receiver))
        ).server_port
        config = yaml.safe_load(CONFIG_FILE.read_text())
        config["route"] |= {"group_wait": self._group_wait, "group_interval": "500ms"}
        (receiver_config,) = (receiver for receiver in config["receivers"] if receiver["name"] == "people")
        receiver_config["webhook_configs"] = [{"url": f"http://127.0.0.1:{port}/"}]
        (self._directory / "alertmanager.yml").write_text(yaml.safe_dump(config))
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start(self):
        flags = ["--config.file=alertmanager.yml", "--storage.path=alerts", "--cluster.listen-address="]
        command = [require_tool("prometheus-alertmanager"), *flags, f"--web.listen-address={self.address}"]
        process = self._stack.enter_context(subprocess.Popen(command, cwd=self._directory))
        self._stack.callback(process.kill)
        wait_until(lambda: self.fetch_alerts() is not None)
        return self

    def fetch_alerts(self):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(OSError), opener.open(f"{self.url}/api/v2/alerts", timeout=30) as response:
            return json.load(response)
        return None

    def get_statuses(self):
        return [notification["status"] for notification in self.notifications]
