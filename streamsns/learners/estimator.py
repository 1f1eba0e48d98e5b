"""The base class of the anomaly detectors: river's interface, and snapshots."""

import abc
import inspect
from collections.abc import Callable, Mapping

from river import base

import streamsns

from ..snapshots import container


class Estimator(base.AnomalyDetector):
    """An anomaly detector whose whole state is its constructor's arguments and some plain data."""

    @abc.abstractmethod
    def _export(self) -> tuple[container.Values, container.Arrays]:
        """Return the learned state as JSON values and arrays."""

    @abc.abstractmethod
    def _restore(self, values: container.Values, arrays: container.Arrays) -> None:
        """Load the output of `_export`. Kernels do not check bounds, so validate every array's shape."""

    @property
    def settings(self) -> Mapping[str, object]:
        """The constructor's arguments."""
        return {name: getattr(self, name) for name in inspect.signature(type(self)).parameters}

    def to_bytes(self) -> bytes:
        """Return a snapshot from which `streamsns.from_bytes` restores this model exactly."""
        values, arrays = self._export()
        header = {"kind": type(self).__name__, "settings": self.settings, "values": values}
        return container.pack_snapshot(header, arrays)

    def __reduce__(self) -> tuple[Callable[[bytes], object], tuple[bytes]]:
        return streamsns.from_bytes, (self.to_bytes(),)
