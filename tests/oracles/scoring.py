"""A reference implementation of the detector's p-value, from the stored columns of a snapshot.

It covers the scorers that need no time and no entity, for a record of known fields and values:

    each field -> mixture and subspace scorers -> each scorer's null distribution -> maximum -> p-value
"""

import json
import struct
from compression import zstd

import numpy as np

MIXTURE_ID, SUBSPACE_ID = 2, 3  # scorer ids
MIN_CALIBRATED_SCORE = 2.0  # nats
PSEUDO_MASS = 0.5  # added to the mass of each component
OTHER_CODE, FIRST_VALUE_CODE, BIN_COUNT = 1, 3, 28
DIMENSION_COUNT, COLUMN_NOISE_FRACTION = 6, 0.7
OFFSET, TOTAL_WEIGHT, MEAN_DEVIANCE, DISPERSION, LOADINGS = 3, 5, 6, 7, 8  # in a column of the subspace


def read_columns(snapshot):
    payload = zstd.decompress(snapshot[38:])
    offset = 4 + struct.unpack_from("<I", payload)[0]
    columns = {}
    for name, dtype, shape in json.loads(payload[4:offset])["arrays"]:
        columns[name] = np.frombuffer(payload, dtype, int(np.prod(shape)), offset).reshape(shape)
        offset += columns[name].nbytes
    return columns


def combine_keys(key, other):
    """Return the combined hash of `key` and `other`."""

    def mix_hash(a, b):
        product = (a ^ b) % 2**64 * 0x9E3779B97F4A7C15 % 2**64
        product = (product ^ product >> 32) * 0x9E3779B97F4A7C15 % 2**64
        return product ^ product >> 29

    return (mix_hash(mix_hash(int(key), 1), other) + 2**63) % 2**64 - 2**63


class Observation:
    """An encoded value: its code, and for a number its transformed value `u` and z-score `z`."""

    def __init__(self, columns, name, value):
        table = {k.removeprefix("encoder.fields.table."): v for k, v in columns.items()}
        self.name, self.field_index = (
            name,
            [bytes(text).rstrip(b"\0") for text in columns["encoder.fields.names.text"]].index(name.encode()),
        )
        self._table = table
        self.is_number = not isinstance(value, str)
        if not self.is_number:
            values = {k.removeprefix("encoder.vocabulary.values."): v for k, v in columns.items()}
            (row,) = np.flatnonzero(
                (values["field"] == self.get_field_column("key"))
                & [bytes(label).rstrip(b"\0") == value.encode() for label in values["label"]]
            )
            is_coded = self.get_field_column("code_keys")[values["code"][row]] == values["key"][row]
            self.code = values["code"][row] if is_coded else OTHER_CODE
            return
        floor, self.mean, self.std = (
            self.get_field_column(f"scale.{c}") for c in ("floor", "centre", "spread")
        )
        self.u = np.arcsinh(value / floor) if floor else value
        self.z = (self.u - self.mean) / self.std
        size = 2 * np.arcsinh(abs(self.z) / 2)
        steps = min(size / 0.4, 10 + (size - 4) / 1.5)
        self.code = FIRST_VALUE_CODE + int(
            np.clip(BIN_COUNT / 2 + np.sign(self.z) * steps, 0.5, BIN_COUNT - 0.5)
        )
        resolution = self.get_field_column("grain") / (max(abs(value), floor) if floor else 1)
        self.min_variance = max(0.4 * resolution, 1e-6 * self.std) ** 2

    def get_field_column(self, name):
        return self._table[name][self.field_index]


def score_mixture(columns, observations):
    """Yield (surprisal, is below the mean) for each field, given the responsibilities of the other fields."""
    counts, marginals, likelihoods = columns["scorer.mixture.counts.counts"], [], []
    for observation in observations:
        marginals.append(
            (observation.get_field_column("code_counts")[observation.code] + 0.3)
            / (observation.get_field_column("coded") + 3)
        )
        likelihoods.append(
            (counts[observation.field_index, observation.code] + marginals[-1])
            / (counts[observation.field_index, -1] + 1)
        )
    for i, observation in enumerate(observations):
        responsibilities = (counts[0, 0] + PSEUDO_MASS) * np.delete(likelihoods, i, axis=0).prod(axis=0)
        responsibilities /= responsibilities.sum()
        if not observation.is_number:
            odds = marginals[i] / (responsibilities @ likelihoods[i])
            yield np.log(odds) if odds > 2 else 0.0, False
            continue
        weight, mean, variance = columns["scorer.mixture.moments.moments"][observation.field_index]
        distance = observation.u - np.where(weight > 0.01, mean, observation.mean)
        variance = variance + observation.std**2 / (1 + weight + weight**2 / 64) + observation.min_variance
        yield (
            -np.log(responsibilities @ (1 + distance**2 / (32 * variance)) ** -16),
            responsibilities @ distance < 0,
        )


def score_subspace(columns, observations):
    """Return (surprisal, is below the mean) for each field, from the residuals of a ridge regression."""
    table = columns["scorer.subspace.columns.values"][
        [observation.field_index for observation in observations]
    ]
    z = np.array([observation.z for observation in observations])
    x = (
        np.where(np.abs(z) < 10, z, np.sign(z) * (10 + np.log(np.maximum(np.abs(z) - 9, 1))))
        - table[:, OFFSET]
    )
    loadings, dispersion = table[:, LOADINGS : LOADINGS + DIMENSION_COUNT], table[:, DISPERSION]
    weighted = loadings.T / (
        COLUMN_NOISE_FRACTION * dispersion + (1 - COLUMN_NOISE_FRACTION) * dispersion.mean()
    )
    residual = x - loadings @ np.linalg.solve(weighted @ loadings + np.eye(DIMENSION_COUNT), weighted @ x)
    expected_deviance = (
        np.maximum(table[:, MEAN_DEVIANCE], 0.2 * dispersion) * (1 + 32 / (table[:, TOTAL_WEIGHT] + 1)) + 1e-4
    )
    surprisal = 0.5 * residual**2 / expected_deviance
    return zip(
        np.where(10 * surprisal < surprisal.max(), np.minimum(surprisal, MIN_CALIBRATED_SCORE), surprisal),
        residual < 0,
        strict=True,
    )


def calibrate_surprisal(columns, key, surprisal):
    """Return `surprisal`, capped by its tail probability in the null distribution stored under `key`."""
    rows = np.flatnonzero(columns["scorer.tails.tails.key"] == key)
    if surprisal <= MIN_CALIBRATED_SCORE or not len(rows):
        return surprisal
    event_count, window_events = columns["scorer.tails.events"][0], columns["scorer.tails.memory"][0] + 1
    last_used, weights = (columns[f"scorer.tails.tails.{name}"][rows[0]] for name in ("last_used", "weights"))
    grid = MIN_CALIBRATED_SCORE * 2 ** (np.arange(len(weights)) / 4)
    exceedance_weight = (
        weights
        @ np.minimum(grid / surprisal, 1) ** 8
        * (last_used + 2)
        / (event_count + 2)
        / (1 + (event_count - last_used) / window_events)
    )
    probability = exceedance_weight * (2 / (event_count + 2) + 1 / window_events)
    return max(
        min(surprisal, -np.log(probability)),
        MIN_CALIBRATED_SCORE + 0.01 * np.log(surprisal / MIN_CALIBRATED_SCORE),
    )


def compute_p_value(columns, surprisal):
    """Return the empirical survival probability of `surprisal`, or that of the fitted tail if larger."""
    survival, start, probability, scale = (
        columns[f"scorer.calibration.{name}"][0]
        for name in ("survival", "tail_start", "tail_chance", "tail_scale")
    )
    compressed = surprisal if surprisal < 9 else 9 + 4 * np.log1p((surprisal - 9) / 4)
    empirical = survival[int(32 * compressed)] if 32 * compressed < len(survival) else 0.0
    fitted = probability * np.exp((start - compressed) / scale) if compressed > start else 0.0
    return min(max(empirical, fitted, np.exp(-surprisal - 2)), 1.0)


def score_record(columns, record, has_subspace=True):
    """Return the p-value of `record`, and the field name and scorer id that determine it."""
    observations = [Observation(columns, name, value) for name, value in record.items()]
    results = {MIXTURE_ID: list(score_mixture(columns, observations))}
    if has_subspace:
        results[SUBSPACE_ID] = list(score_subspace(columns, observations))
    candidates = []
    for i, observation in enumerate(observations):
        for scorer_id, (surprisal, is_below) in (
            (scorer_id, scores[i]) for scorer_id, scores in results.items()
        ):
            if (
                scorer_id == SUBSPACE_ID
                and np.diff(columns["scorer.skills.skills.gains"][observation.field_index, MIXTURE_ID:])[0]
                < -0.1
            ):
                surprisal = min(
                    surprisal, results[MIXTURE_ID][i][0] + 1
                )  # The subspace predicts this field worse, so the mixture's score caps it.
            key = combine_keys(observation.get_field_column("key"), 2 * scorer_id + int(is_below))
            candidates.append((calibrate_surprisal(columns, key, surprisal), observation.name, scorer_id))
    surprisal, name, scorer_id = max(candidates)
    return compute_p_value(columns, surprisal), name, scorer_id
