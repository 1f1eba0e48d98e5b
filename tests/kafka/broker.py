"""Real Apache Kafka on loopback, in KRaft mode, for tests, chaos runs and benchmarks.

with Broker() as broker:
    broker.create_topic("events")
    broker.produce("events", [b'{"a": 1}'])
"""

import base64
import hashlib
import os
import shutil
import socket
import subprocess
import tempfile
import time
import uuid
from contextlib import closing, suppress
from pathlib import Path

from kafka import KafkaAdminClient, KafkaConsumer, KafkaProducer, OffsetAndMetadata, TopicPartition
from kafka.errors import KafkaError, RetriableError

POM = Path(__file__).with_name("pom.xml")
CACHE = Path(__file__).parents[2] / ".cache"
USER, PASSWORD = "watcher", "pass-7f3a-word"
KEY_PASSWORD = "key-91c2-word"
LISTENERS = {
    "PLAINTEXT": "PLAINTEXT",
    "TLS": "SSL",
    "MTLS": "SSL",
    "SASL": "SASL_PLAINTEXT",
    "SASLTLS": "SASL_SSL",
    "PROXIED": "PLAINTEXT",  # It advertises `proxy_port`, which is closed unless a test serves it.
    "CONTROLLER": "PLAINTEXT",
}


def find_missing_tools():
    return [tool for tool in ("java", "mvn", "openssl") if shutil.which(tool) is None]


def skip_unless_available():
    """Skip the test if the broker's tools are missing, or fail it in CI."""
    import pytest

    if missing := find_missing_tools():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"a real Kafka broker needs Java 25, Maven and OpenSSL; not on PATH: {', '.join(missing)}")


def find_free_ports(count):
    sockets = [socket.create_server(("127.0.0.1", 0)) for _ in range(count)]
    ports = [s.getsockname()[1] for s in sockets]
    for s in sockets:
        s.close()
    return ports


def fetch_jars():
    """Return the directory of the broker's jars, which Maven downloads on first use."""
    directory = CACHE / f"kafka-{hashlib.sha256(POM.read_bytes()).hexdigest()[:8]}"
    if not directory.exists():
        CACHE.mkdir(exist_ok=True)
        staging_directory = tempfile.mkdtemp(dir=CACHE)
        goal = "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies"
        _run_command(
            "mvn", "--batch-mode", "--quiet", "--file", POM, goal, f"-DoutputDirectory={staging_directory}"
        )
        try:
            os.rename(staging_directory, directory)
        except OSError:  # Another process created it first.
            shutil.rmtree(staging_directory)
    return directory


def _run_command(*command, cwd=None):
    process = subprocess.run(command, cwd=cwd, capture_output=True, text=True)
    if process.returncode:
        raise RuntimeError(f"{command[0]} failed:\n{process.stdout}{process.stderr}")


class Node:
    """One broker process, with a listener for each way to connect."""

    def __init__(self, node_id):
        self.node_id, self.process = node_id, None
        *ports, self.proxy_port = find_free_ports(len(LISTENERS) + 1)
        self.addresses = {name: f"127.0.0.1:{port}" for name, port in zip(LISTENERS, ports, strict=True)}

    def is_listening(self):
        with suppress(OSError), socket.create_connection(self.addresses["PLAINTEXT"].split(":"), 1):
            return True
        return False

    def kill(self):
        """Send SIGKILL. Acknowledged records survive in the page cache."""
        if self.process:
            self.process.kill()
            self.process.wait()
            self.process = None


class Broker:
    """A cluster of `nodes` brokers. `address` lists each node's plaintext listener."""

    def __init__(self, heap="384m", nodes=1):
        self._heap = heap
        self.nodes = [Node(node_id) for node_id in range(1, nodes + 1)]
        self.addresses = self.nodes[0].addresses
        self.address = ",".join(node.addresses["PLAINTEXT"] for node in self.nodes)

    def __enter__(self):
        self.directory = Path(tempfile.mkdtemp(prefix="streamsns-kafka-"))
        try:
            self._make_certificates()
            cluster = base64.urlsafe_b64encode(uuid.uuid4().bytes).decode().rstrip("=")
            for node in self.nodes:
                self._format_storage(node, cluster)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.directory)

    def start(self):
        """Start the nodes that are not running, with the data and the ports that they had."""
        log = self.directory / "broker.log"
        with log.open("ab") as output:
            for node in self.nodes:
                command = self._build_java_command(
                    "kafka.Kafka", self.directory / f"{node.node_id}.properties"
                )
                node.process = node.process or subprocess.Popen(command, stdout=output, stderr=output)
        deadline = time.monotonic() + 180
        while all(node.process.poll() is None for node in self.nodes) and time.monotonic() < deadline:
            if all(node.is_listening() for node in self.nodes):
                self._close_admin()
                with suppress(KafkaError):
                    self.admin = KafkaAdminClient(
                        bootstrap_servers=self.address, reconnect_backoff_max_ms=200
                    )
                    return
            time.sleep(0.1)
        raise RuntimeError(f"the broker did not start:\n{log.read_text()[-4000:]}")

    def stop(self):
        self._close_admin()
        for node in self.nodes:
            node.kill()

    def _close_admin(self):
        if admin := self.__dict__.pop("admin", None):
            admin.close()

    def create_topic(self, name, partitions=1, **configs):
        """Create the topic `name`. Underscores in `configs` stand for dots: `cleanup_policy="compact"`."""
        configs = {key.replace("_", "."): str(value) for key, value in configs.items()}
        request = {"num_partitions": partitions, "replication_factor": len(self.nodes), "configs": configs}
        self.admin.create_topics({name: request}, wait_for_metadata=True)
        return name

    def add_partitions(self, topic, partition_count):
        self.admin.create_partitions({topic: partition_count})
        while len(self.admin.describe_topics([topic])[0]["partitions"]) < partition_count:
            time.sleep(0.05)

    def get_committed_offsets(self, topic, group=None):
        """Return the committed offsets by partition.

        `group` defaults to the topic's name, as in the harness.
        """
        group = group or topic
        for _ in range(300):
            with suppress(RetriableError):  # The coordinator takes a moment after each start.
                offsets = self.admin.list_group_offsets(group)[group]
                break
            time.sleep(0.1)
        return {
            name.partition: committed.offset
            for name, committed in offsets.items()
            if name.topic == topic and committed.offset >= 0
        }

    def reset_offset(self, topic, offset):
        """Set the group's offset for partition 0, like kafka-consumer-groups.sh --reset-offsets."""
        self.admin.alter_group_offsets(topic, {TopicPartition(topic, 0): OffsetAndMetadata(offset, "", -1)})

    def delete_before(self, topic, offset):
        """Delete the records of partition 0 before `offset`, like retention."""
        self.admin.delete_records({TopicPartition(topic, 0): offset})

    def create_producer(self, **config):
        defaults = {
            "batch_size": 1 << 18,
            "linger_ms": 5,
            "max_request_size": 1 << 23,
            "metrics_enabled": False,
        }
        return KafkaProducer(bootstrap_servers=self.address, **defaults | config)

    def produce(self, topic, values, partition=0, key=None, **config):
        with self.create_producer(**config) as producer:
            sent = [producer.send(topic, value, key, partition=partition) for value in values]
            producer.flush()
            for future in sent:
                future.get()

    def read_records(self, topic):
        """Return every record of `topic`, ordered by partition and offset."""
        config = {"bootstrap_servers": self.address, "fetch_max_wait_ms": 20, "metrics_enabled": False}
        (described,) = self.admin.describe_topics([topic])
        partitions = [TopicPartition(topic, p["partition_index"]) for p in described["partitions"]]
        records = []
        with closing(KafkaConsumer(auto_offset_reset="earliest", **config)) as consumer:
            consumer.assign(partitions)
            ends = consumer.end_offsets(partitions)
            while any(consumer.position(p) < end for p, end in ends.items()):
                for batch in consumer.poll(100, 10_000).values():
                    records += batch
        return sorted(records, key=lambda record: (record.partition, record.offset))

    def _build_java_command(self, *arguments):
        flags = [f"-Xmx{self._heap}", "-XX:+UseSerialGC", "-XX:TieredStopAtLevel=1"]
        quiet = "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn"
        return ["java", *flags, quiet, "-cp", f"{fetch_jars()}/*", *arguments]

    def _make_certificates(self):
        """Create ca.pem, which signs server.pem and client.pem. KEY_PASSWORD encrypts the client's key."""

        def issue_certificate(name, *options):
            request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -days 2"
            files = f"-subj /CN={name} -keyout {name}.key -out {name}.pem"
            _run_command("openssl", *request.split(), *files.split(), *options, cwd=self.directory)

        signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
        issue_certificate("ca", "-nodes", "-addext", "keyUsage=keyCertSign")
        issue_certificate("server", "-nodes", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
        issue_certificate("client", "-passout", f"pass:{KEY_PASSWORD}", *signed)
        keystore = b"".join((self.directory / name).read_bytes() for name in ("server.key", "server.pem"))
        (self.directory / "keystore.pem").write_bytes(keystore)

    def _format_storage(self, node, cluster):
        listeners = [f"{name}://{address}" for name, address in node.addresses.items()]
        replica_count = len(self.nodes)
        settings = {
            "process.roles": "broker,controller",
            "node.id": node.node_id,
            "controller.quorum.voters": ",".join(
                f"{n.node_id}@{n.addresses['CONTROLLER']}" for n in self.nodes
            ),
            "controller.listener.names": "CONTROLLER",
            "listeners": ",".join(listeners),
            "advertised.listeners": ",".join([*listeners[:-2], f"PROXIED://127.0.0.1:{node.proxy_port}"]),
            "listener.security.protocol.map": ",".join(
                f"{name}:{protocol}" for name, protocol in LISTENERS.items()
            ),
            "log.dirs": self.directory / f"data-{node.node_id}",
            "ssl.keystore.type": "PEM",
            "ssl.keystore.location": self.directory / "keystore.pem",
            "ssl.truststore.type": "PEM",
            "ssl.truststore.location": self.directory / "ca.pem",
            "listener.name.mtls.ssl.client.auth": "required",
            "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
            "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
            "allow.everyone.if.no.acl.found": "true",
            "super.users": "User:ANONYMOUS",
            # Small nodes. The default replication factor stays 1, as on many clusters.
            "offsets.topic.replication.factor": replica_count,
            "min.insync.replicas": (replica_count + 1) // 2,
            "offsets.topic.num.partitions": 1,
            "transaction.state.log.replication.factor": replica_count,
            "transaction.state.log.min.isr": 1,
            "transaction.state.log.num.partitions": 1,
            "num.network.threads": 1,
            "num.io.threads": 2,
            "log.cleaner.dedupe.buffer.size": 1 << 22,
            "log.index.size.max.bytes": 1 << 20,
            # Short intervals, so that joins, compaction and restarts finish within test timeouts.
            "group.initial.rebalance.delay.ms": 0,
            "group.min.session.timeout.ms": 1000,
            "log.cleaner.backoff.ms": 500,
            "broker.heartbeat.interval.ms": 500,
            "broker.session.timeout.ms": 4000,
        }
        security_package = "org.apache.kafka.common.security"
        for listener in ("sasl", "sasltls"):
            prefix = f"listener.name.{listener}"
            plain = f'{security_package}.plain.PlainLoginModule required user_{USER}="{PASSWORD}";'
            settings[f"{prefix}.plain.sasl.jaas.config"] = plain
            # Its tokens are unsigned JWTs.
            oauth = f"{security_package}.oauthbearer.OAuthBearerLoginModule required "
            oauth += 'unsecuredLoginStringClaim_sub="b";'
            settings[f"{prefix}.oauthbearer.sasl.jaas.config"] = oauth
            for bits in (256, 512):
                settings[f"{prefix}.scram-sha-{bits}.sasl.jaas.config"] = (
                    f"{security_package}.scram.ScramLoginModule required;"
                )
        path = self.directory / f"{node.node_id}.properties"
        path.write_text("".join(f"{key}={value}\n" for key, value in settings.items()))
        users = [f"--add-scram=SCRAM-SHA-{bits}=[name={USER},password={PASSWORD}]" for bits in (256, 512)]
        _run_command(
            *self._build_java_command(
                "kafka.tools.StorageTool", "format", f"--cluster-id={cluster}", f"--config={path}", *users
            )
        )


if __name__ == "__main__":
    print(fetch_jars())
