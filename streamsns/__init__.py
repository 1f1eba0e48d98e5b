"""Streaming self/non-self anomaly detection."""

# Lazy, so that `streamsns --help` does not wait for numba.
lazy from .detector.detector import Detector
lazy from .learners.bit_encoder import BitEncoder
lazy from .learners.gpca.estimator import GPCA
lazy from .learners.mixture.estimator import BernoulliMixture
lazy from .results import Contributor, FieldSummary, Notice, Reason, RecordError, Status, Verdict, Verdicts
lazy from .snapshots.restoring import from_bytes

__all__ = [
    "GPCA",
    "BernoulliMixture",
    "BitEncoder",
    "Contributor",
    "Detector",
    "FieldSummary",
    "Notice",
    "Reason",
    "RecordError",
    "Status",
    "Verdict",
    "Verdicts",
    "from_bytes",
]
