"""The worker process: start-up checks, HTTP endpoints, signal handling and exit status."""

import argparse
import errno
import gc
import signal
from contextlib import closing

import streamsns

from ...errors import UserError
from ...metrics import WorkerCollector
from ...settings import get_detector_settings, load_model
from ..client import topics
from ..client.factory import ClientFactory, log_to_stderr, translate_kafka_errors
from ..client.record_batches import load_batch_parser
from ..client.settings import build_client_settings
from ..decoding.decoders import load_decoder
from ..health import STATES, Health, RetryAbortedError, log
from .config import WorkerConfig
from .endpoints import serve_endpoints
from .main_loop import Worker

_MMAP_THRESHOLD_BYTES = 12 << 20


def run_service(args: argparse.Namespace) -> int:
    """Run a worker until SIGTERM or SIGINT, and return its exit status."""
    service = Service(args)

    def handle_signal(*_: object) -> None:
        service.health.request_stop()
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A second Ctrl-C exits immediately.
        if service.health.phase == "starting":
            raise SystemExit(0)  # There is nothing to save, and a compilation may take long.

    for signal_number in (signal.SIGTERM, signal.SIGINT):
        signal.signal(signal_number, handle_signal)
    raise_mmap_threshold()
    with log_to_stderr(args.verbose):
        return service.run()


def raise_mmap_threshold() -> None:
    """Free a block to raise glibc's mmap threshold to its size, which saves page faults on each fetch."""
    bytes(_MMAP_THRESHOLD_BYTES)


class Service:
    def __init__(self, args: argparse.Namespace) -> None:
        self._args = args
        self.health = Health(args.stuck_after)
        self.worker = Worker(args, self.health)
        self.metrics_port: int | None = None

    def run(self) -> int:
        args, health, worker = self._args, self.health, self.worker
        outputs = topics.resolve_output_topics(args)
        clients = ClientFactory(build_client_settings(args))
        collector = WorkerCollector(
            args.group,
            lambda: list(worker.get_metrics().values()),
            STATES,
            lambda: health.get_state()[0],
            lambda: worker.alertmanager.is_up if worker.alertmanager else None,
        )
        try:
            with (
                translate_kafka_errors(),
                serve_endpoints(args.metrics_host, args.metrics_port, collector, health) as self.metrics_port,
                closing(clients.connect_admin()) as admin,
            ):
                config = self._build_config(outputs)
                health.retry_transient("the topics", lambda: topics.prepare_topics(admin, outputs))
                # After the quick checks, and before joining: the group would wait for it.
                streamsns.Detector.compile()
                load_batch_parser()
                # Objects loaded so far are permanent, so exclude them from the monitor's collections.
                gc.collect()
                gc.freeze()
                worker.run(clients, admin, config)
        except RetryAbortedError as error:
            log.error("stopped while waiting for %s: the next worker resumes from the last commit", error)
            return 1
        except (MemoryError, OSError) as error:
            if isinstance(error, OSError) and error.errno != errno.ENOMEM:
                raise
            raise UserError(
                "out of memory: raise the worker's limit, or share the partitions among more workers"
            ) from None
        log.info("stopped")
        return 0

    def _build_config(self, outputs: dict[str, topics.OutputTopics]) -> WorkerConfig:
        model = load_model(self._args.model, get_detector_settings(self._args))
        model.close_incidents()  # Their positions refer to the source that the model was trained on.
        decode = load_decoder(self._args, self.health, bool(model.settings["redact"]))
        snapshot = model.to_bytes()
        # Take the settings from a restored snapshot, so that they compare equal to those of saved models.
        return WorkerConfig(
            self._args.group, outputs, decode, dict(streamsns.from_bytes(snapshot).settings), snapshot
        )
