"""Merge and split moves, which let a mixture escape local optima of EM.

A move is applied to a copy, the challenger, which learns alongside the mixture for a trial period and
replaces it if its prequential likelihood is higher. This recycles empty components, and selects the component
count for `n_components="auto"`.
"""

from typing import NamedTuple

import numpy as np

from ...runtime.schema import FloatArray

_SPLIT_COUNT_FRACTION = 1 / 128  # of its counts that a split component keeps, so the halves diverge quickly


class Statistics(NamedTuple):
    """A mixture's sufficient statistics, in units of strings."""

    masses: FloatArray  # (components,)
    counts: FloatArray  # (bits, 2, components), of 0 and of 1


def _compute_log_loss(counts: FloatArray) -> FloatArray:
    """Return each component's negative log-likelihood of its own `counts`."""
    probabilities = (counts + 1e-9) / (counts.sum(axis=1, keepdims=True) + 2e-9)
    return np.asarray(-(counts * np.log(probabilities)).sum(axis=(0, 1)))


def find_cheapest_merge(statistics: Statistics) -> tuple[int, int]:
    """Return the indices j < k of the two components with the lowest Ward merge cost."""
    masses, counts = statistics.masses + 1e-9, statistics.counts
    # Ward's criterion, on a scale where a bit's variance does not depend on its probability.
    angles = np.arcsin(np.sqrt((counts[:, 1] + 1e-9) / (counts.sum(axis=1) + 2e-9)))
    products = angles.T @ angles
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    costs = distances * masses[:, None] * masses / (masses[:, None] + masses)
    np.fill_diagonal(costs, np.inf)
    j, k = sorted(divmod(int(costs.argmin()), len(masses)))
    return j, k


def compute_merge_loss(statistics: Statistics, j: int, k: int) -> float:
    """Return the decrease in log-likelihood from merging components `j` and `k`."""
    pair = statistics.counts[..., [j, k]]
    loss = _compute_log_loss(pair.sum(axis=2, keepdims=True)).sum() - _compute_log_loss(pair).sum()
    # Merging saves the cost of coding which of the two components generated a string.
    return float(loss - _compute_log_loss(statistics.masses[None, [j, k], None]).sum())


def merge_components(statistics: Statistics, j: int, k: int) -> Statistics:
    """Return `statistics` with component `k` merged into component `j`, where j < k."""
    masses, counts = np.delete(statistics.masses, k), np.delete(statistics.counts, k, axis=2)
    masses[j] += statistics.masses[k]
    counts[..., j] += statistics.counts[..., k]
    return Statistics(masses, counts)


def split_component(statistics: Statistics, rng: np.random.Generator) -> Statistics:
    """Return `statistics` with one component split in a random direction.

    With probability 1/2 the component is the one with the highest log loss per string. Otherwise it is drawn
    with probability proportional to its total log loss.
    """
    masses, counts = statistics.masses.copy(), statistics.counts.copy()
    losses = _compute_log_loss(counts) + 1e-9
    k = (
        (losses / (masses + 4)).argmax()
        if rng.random() < 0.5
        else rng.choice(len(masses), p=losses / losses.sum())
    )
    parent = counts[..., k] * min(max(_SPLIT_COUNT_FRACTION, 8 / (masses[k] + 1e-9)), 1) / 2
    shift = parent.min(axis=1)[:, None] * rng.uniform(-0.5, 0.5, (len(parent), 1)) * [1, -1]
    masses[k] /= 2
    counts[..., k] = parent + shift
    return Statistics(np.append(masses, masses[k]), np.dstack([counts, parent - shift]))
