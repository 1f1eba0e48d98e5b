"""Synthetic data. Neither paper gives its generator's parameters, so they are chosen here."""

import numpy as np

from . import families
from .bernoulli_em import Mixture

STIBOR_MEANS = [(0.0, 0.0), (4.0, 3.0)]
STIBOR_COVARIANCES = [[(1.0, 0.6), (0.6, 1.0)], [(1.2, -0.5), (-0.5, 0.6)]]

# For each q, the directions that span θ of the normal class, and of the anomalous class.
LEVASSEUR_DIRECTIONS = {
    1: ([(1.0, 2.0, 3.0)], [(3.0, 2.0, 2.0)]),
    2: ([(1.0, 0.1, 0.5), (0.1, 1.0, 0.5)], [(1.0, 0.2, 1.0), (0.5, 1.0, 0.2)]),
}
LEVASSEUR_RANGES = (0.1, 3.0), (20.0, 40.0)


def sample_stibor_points(n, rng):
    """Return `n` points from an equal mixture of two Gaussians in the plane."""
    cluster_samples = [
        rng.multivariate_normal(*shape, n) for shape in zip(STIBOR_MEANS, STIBOR_COVARIANCES, strict=True)
    ]
    return np.where(rng.random((n, 1)) < 0.5, *cluster_samples)


def encode_stibor_bits(points):
    """Return `points` in the paper's encoding: min-max scaling, then eight bits per coordinate."""
    scaled = (points - points.min(axis=0)) / np.ptp(points, axis=0)
    return np.unpackbits((np.ceil(255 * scaled + 0.5) - 1).astype(np.uint8), axis=1)


def sample_stibor_strings(n, rng):
    return encode_stibor_bits(sample_stibor_points(n, rng))


def make_random_mixture(component_count, bit_count, rng, noise=0.1):
    """Return a mixture of random prototypes whose bits flip with probability `noise`."""
    prototypes = rng.random((component_count, bit_count)) < 0.5
    return Mixture(rng.dirichlet(np.full(component_count, 10.0)), np.where(prototypes, 1 - noise, noise))


def sample_strings(mixture, n, rng):
    probabilities = rng.choice(mixture.probabilities, n, p=mixture.weights)
    return (rng.random(probabilities.shape) < probabilities).astype(np.uint8)


def sample_subspace_records(fields, q, n, rng):
    """Return `n` records from a random GPCA model with uniform unit-variance coordinates, and its V."""
    basis = 0.6 * rng.normal(size=(len(fields), q))
    must_be_negative = np.array([np.isinf(family.G(np.array(1.0))) for family in fields])
    offset = np.where(must_be_negative, -0.5 - 3**0.5 * np.abs(basis).sum(axis=1), 0.5)
    return families.sample_records(
        fields, offset + rng.uniform(-(3**0.5), 3**0.5, (n, q)) @ basis.T, rng
    ), basis


def sample_levasseur_records(q, rng, n=10_000):
    """Return `n` records of three exponential fields, θ = −Σ aₖ·directionₖ (a uniform), and labels."""
    is_anomaly = np.arange(n) % 101 == 100
    normal_thetas, anomalous_thetas = (
        -rng.uniform(*bounds, (n, q)) @ np.array(directions)
        for bounds, directions in zip(LEVASSEUR_RANGES, LEVASSEUR_DIRECTIONS[q], strict=True)
    )
    return families.sample_records(
        [families.make_exponential()] * 3, np.where(is_anomaly[:, None], anomalous_thetas, normal_thetas), rng
    ), is_anomaly
