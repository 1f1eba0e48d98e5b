"""Builds the image's kernels when run as a module. `Locator` lets numba load them."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress

from llvmlite.binding import get_host_cpu_features
from numba.core import config
from numba.core.caching import Cache, InTreeCacheLocator

_REQUIRED_FEATURES = {"x86-64-v3": ("avx2", "bmi2", "fma"), "x86-64-v4": ("avx512bw", "avx512dq", "avx512vl")}

# A kernel that the build did not compile is compiled at its first use, and then cannot be saved.
Cache._guard_against_spurious_io_errors = lambda _: suppress(OSError)


class Locator(InTreeCacheLocator):
    """Finds kernels in a read-only directory, which numba's own locators would skip."""

    def get_cache_path(self) -> str:
        subpath = self.get_suitable_cache_subpath(self._py_file)
        return os.path.join(sys.prefix, "kernels", str(config.CPU_NAME), subpath)

    @classmethod
    def from_function(cls, function: Callable[..., object], path: str) -> Locator | None:
        """Return a locator for a prebuilt kernel, or None to defer to the next locator."""
        _check_cpu_features()
        locator = cls(function, path)
        return locator if config.CPU_FEATURES == "" and os.path.isdir(locator.get_cache_path()) else None


def _check_cpu_features() -> None:
    """Exit with a message if the CPU lacks a required feature, which would otherwise cause SIGILL."""
    features = get_host_cpu_features()
    if missing := [name for name in _REQUIRED_FEATURES.get(config.CPU_NAME, ()) if not features.get(name)]:
        sys.exit(
            f"streamsns: this image is for {config.CPU_NAME}, and this CPU lacks {', '.join(missing)}. "
            "Build it with --build-arg CPU=x86-64-v2"
        )


def build_kernels() -> None:
    import pyarrow
    from streamsns.connectors.kafka.client.record_batches import load_batch_parser
    from streamsns.connectors.transcoding import load_transcoder

    from streamsns import Detector, from_bytes
    from streamsns.records import avro_transcoder

    Detector.compile()
    # Kafka's batches, JSON, Avro, restoring a model, and reading a table each have a kernel of their own.
    load_batch_parser()
    load_transcoder()
    avro_transcoder.compile_kernel()
    from_bytes(Detector().to_bytes())
    Detector().process_many(pyarrow.table({"number": [0.5] * 1000, "text": ["a"] * 1000}))


if __name__ == "__main__":
    build_kernels()
