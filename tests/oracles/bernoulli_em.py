"""Stibor's batch EM for a Bernoulli mixture. X is (strings, bits) of 0 and 1."""

from typing import NamedTuple

import numpy as np

MIN_PROBABILITY = 1e-12  # keeps the logarithm of a probability finite


class Mixture(NamedTuple):
    weights: np.ndarray  # (components,)
    probabilities: np.ndarray  # (components, bits)


def enumerate_strings(bit_count):
    """Return every string of `bit_count` bits, in numerical order."""
    return (np.arange(2**bit_count)[:, None] >> np.arange(bit_count)[::-1]) & 1


def run_e_step(mixture, X):
    """Return log P(x) and the responsibilities of each row of `X` (equations 6 and 11)."""
    probabilities = np.clip(mixture.probabilities, MIN_PROBABILITY, 1 - MIN_PROBABILITY)
    constant = np.log1p(-probabilities).sum(axis=1) + np.log(np.maximum(mixture.weights, 1e-300))
    joint = np.log(probabilities / (1 - probabilities)) @ X.T + constant[:, None]
    max_joint = joint.max(axis=0)
    responsibilities = np.exp(joint - max_joint)
    totals = responsibilities.sum(axis=0)
    return max_joint + np.log(totals), (responsibilities / totals).T


def compute_log_probability(mixture, X):
    return run_e_step(mixture, X)[0]


def run_m_step(X, responsibilities):
    """Return the maximum-likelihood mixture for `responsibilities` (equations 13 and 14)."""
    masses = responsibilities.sum(axis=0)
    return Mixture(masses / masses.sum(), responsibilities.T @ X / np.maximum(masses, 1e-300)[:, None])


def initialize_mixture(component_count, bit_count, rng):
    return Mixture(
        np.full(component_count, 1 / component_count), rng.uniform(1 / 4, 3 / 4, (component_count, bit_count))
    )


def run_em(mixture, X, tolerance=1e-2, iterations=1000):
    """Run EM until an iteration gains less than `tolerance`. Return the mixture and each log-likelihood."""
    X, repeats = np.unique(X, axis=0, return_counts=True)
    X = X.astype(float)
    history = []
    while True:
        log_probabilities, responsibilities = run_e_step(mixture, X)
        history.append(log_probabilities @ repeats)
        if len(history) > iterations or (len(history) > 1 and history[-1] - history[-2] < tolerance):
            return mixture, history
        mixture = run_m_step(X, responsibilities * repeats[:, None])


def fit_mixture(X, component_count, rng):
    """Run EM with the paper's initialisation and stopping rule. Return the same as `run_em`."""
    return run_em(initialize_mixture(component_count, X.shape[1], rng), X)


def compute_aic(log_likelihood, component_count, bit_count):
    return 2 * (component_count - 1 + bit_count * component_count) - 2 * log_likelihood


def select_by_aic(X, candidates, rng, restarts=3):
    """Return the mixture with the lowest AIC among the component counts in `candidates`."""
    fits = [fit_mixture(X, component_count, rng) for component_count in candidates for _ in range(restarts)]
    return min(fits, key=lambda f: compute_aic(f[1][-1], *f[0].probabilities.shape))[0]


def compute_leave_one_out(mixture, X):
    """Return log P of each row of `X`, under `mixture` refitted without that row."""
    return np.array(
        [
            compute_log_probability(run_em(mixture, np.delete(X, t, axis=0))[0], X[[t]])[0]
            for t in range(len(X))
        ]
    )


def compute_leave_one_out_log_tau(mixture, X, false_alert_rate):
    """Return the largest log τ at which at most `false_alert_rate` of the left-out strings fail P > τ."""
    return np.nextafter(np.sort(compute_leave_one_out(mixture, X))[int(false_alert_rate * len(X))], -np.inf)


def fit_k_means(X, centroids):
    """Run EM with hard assignments (section 4.2). Return the mixture and each string's component."""
    labels = None
    while True:
        nearest = ((X[:, None] - centroids) ** 2).sum(axis=2).argmin(axis=1)
        if labels is not None and (nearest == labels).all():
            return Mixture(np.bincount(labels, minlength=len(centroids)) / len(X), centroids), labels
        labels = nearest
        weights, means = run_m_step(X, np.eye(len(centroids))[labels])
        centroids = np.where(weights[:, None] > 0, means, centroids)
