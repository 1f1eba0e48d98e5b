"""`make image-check`: the Dockerfile's steps outside Docker, and then its result in use, read-only.

The Python that runs the tests replaces the base image's. As root it runs as the image's user.
"""

import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pyarrow
import pyarrow.parquet
import pytest

from tests.kafka.harness import WorkerProcess, generate_events, generate_payloads

from . import dockerfile
from .tools import require_tool

SYSTEM_PATH = f"{sys.base_prefix}/bin:/usr/local/bin:/usr/bin:/bin"
EVENTS = 5000
only_x86 = pytest.mark.skipif(dockerfile.ARCHITECTURE != "amd64", reason="it emulates other x86-64 CPUs")


class Image:
    def __init__(self, directory):
        self.directory = directory
        variables = dockerfile.build_image(directory, SYSTEM_PATH)
        variables |= {"STREAMSNS_METRICS_HOST": "127.0.0.1", "NUMBA_DEBUG_CACHE": "1", "HOME": str(directory)}
        self.prefix = ["env", "--ignore-environment", *map("=".join, variables.items())]
        if os.geteuid() == 0:
            user, group = dockerfile.get_last_instruction("USER").split(":")
            self.prefix += [require_tool("setpriv"), f"--reuid={user}", f"--regid={group}", "--clear-groups"]
        self.entrypoint = json.loads(dockerfile.get_last_instruction("ENTRYPOINT"))

    def run_command(self, *command):
        return subprocess.run([*self.prefix, *command], cwd=self.directory, capture_output=True, text=True)

    def scan_file(self, name, cpu=None):
        emulator = [require_tool("qemu-x86_64"), "-cpu", cpu, "streamsns/bin/python"] if cpu else []
        return self.run_command(*emulator, "streamsns/bin/streamsns", "scan", name, "--alert-rate=0.2")


@pytest.fixture(scope="module")
def image():
    # Another user cannot enter pytest's own temporary directories.
    with tempfile.TemporaryDirectory(prefix="streamsns-image-") as name:
        directory = Path(name)
        built = Image(directory)
        (directory / "events.jsonl").write_bytes(b"\n".join(generate_payloads(EVENTS)))
        table = pyarrow.Table.from_pylist(list(generate_events(EVENTS))).flatten()
        pyarrow.parquet.write_table(table, directory / "events.parquet")
        subprocess.run(["chmod", "-R", "a+rX,a-w", directory], check=True)
        yield built


def parse_alerts(process):
    assert process.returncode == 0, process.stderr
    assert "compiling" not in process.stderr and "data saved" not in process.stdout
    parsed = [json.loads(line) for line in process.stdout.splitlines() if line.startswith("{")]
    assert len(parsed) > EVENTS / 20
    return [(alert["offset"], alert["score"], alert["p_value"]) for alert in parsed]


def test_image_user_is_not_root_and_has_no_write_access(image):
    assert int(image.run_command("id", "-u").stdout) > 0
    assert image.run_command("find", ".", "!", "-type", "l", "-writable").stdout == ""


@pytest.mark.parametrize(("name", "kernels"), [("events.jsonl", 2), ("events.parquet", 2)])
def test_the_kernels_load_without_compiling(image, name, kernels):
    process = image.scan_file(name)
    assert parse_alerts(process)
    assert process.stdout.count(f"data loaded from '{image.directory}/streamsns/kernels/") == kernels


def test_a_worker_runs_and_stops_on_sigterm(image, broker, topic_name, tmp_path):
    broker.produce(broker.create_topic(topic_name), generate_payloads(EVENTS))
    command = [*image.prefix, "env", f"--chdir={image.directory}", *image.entrypoint]
    with WorkerProcess(broker, topic_name, tmp_path / "log", command=command) as worker:
        worker.wait_until_ready().wait_for_events(EVENTS)
        assert worker.terminate() == 0
    assert "data loaded" in (log := worker.log.read_text()) and "compiling" not in log and "saved" not in log
    assert broker.get_committed_offsets(topic_name) == {0: EVENTS}


def test_a_kernel_that_was_not_built_compiles_at_its_first_use(image):
    process = image.run_command(
        "python", "-c", "import streamsns; streamsns.BernoulliMixture().learn_one('0101')"
    )
    assert process.returncode == 0, process.stderr


def test_other_numba_code_is_cached_as_usual(image):
    code = "from numba import njit; from colorsys import rgb_to_yiq as f; print(njit(cache=True)(f)(0, 0, 0))"
    with tempfile.TemporaryDirectory() as cache:
        os.chmod(cache, 0o777)
        process = image.run_command("env", f"NUMBA_CACHE_DIR={cache}", "python", "-c", code)
    assert process.returncode == 0 and f"data saved to '{cache}" in process.stdout, process.stderr


@only_x86
@pytest.mark.parametrize("cpu", ["Haswell", "EPYC-Rome"])
def test_other_cpus_load_the_kernels_and_give_equal_scores(image, cpu):
    assert parse_alerts(image.scan_file("events.jsonl", cpu)) == parse_alerts(image.scan_file("events.jsonl"))


@only_x86
def test_unsupported_cpu_gets_an_actionable_error(image):
    process = image.scan_file("events.jsonl", "Nehalem")
    assert process.returncode == 1
    assert "lacks avx2" in process.stderr and "--build-arg CPU=x86-64-v2" in process.stderr
