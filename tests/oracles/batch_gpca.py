"""Batch subspace models, θ = b + V·a. X is (records, fields), and the families' dispersions are known."""

from typing import NamedTuple

import numpy as np
from scipy.special import logsumexp

from .families import apply_by_column


class Subspace(NamedTuple):
    offset: np.ndarray  # b (fields,)
    basis: np.ndarray  # V (fields, q)
    coordinates: np.ndarray  # a (records or support points, q)

    @property
    def thetas(self):
        return self.offset + self.coordinates @ self.basis.T

    def normalize(self, weights=None):
        """Return the same θ, with V orthonormal and a centred."""
        mean = np.average(self.coordinates, axis=0, weights=weights)
        basis, upper_triangular = np.linalg.qr(self.basis)
        return Subspace(
            self.offset + self.basis @ mean, basis, (self.coordinates - mean) @ upper_triangular.T
        )


def fit_pca(X, q):
    mean = X.mean(axis=0)
    basis = np.linalg.svd(X - mean, full_matrices=False)[2][:q].T
    return Subspace(mean, basis, (X - mean) @ basis)


def compute_principal_angle(first, second):
    """Return the largest principal angle between the column spaces of `first` and `second`, in degrees."""
    cosines = np.linalg.svd(np.linalg.qr(first)[0].T @ np.linalg.qr(second)[0], compute_uv=False)
    return np.degrees(np.arccos(min(cosines.min(), 1)))


def compute_loss(families, X, thetas):
    """Return each value's Bregman divergence / φ, omitting the terms that do not depend on θ."""
    return (apply_by_column(families, "G", thetas) - X * thetas) / [family.dispersion for family in families]


def compute_derivatives(families, X, thetas):
    """Return the first and second derivatives of `compute_loss` with respect to θ."""
    dispersions = np.array([family.dispersion for family in families])
    return (apply_by_column(families, "g", thetas) - X) / dispersions, apply_by_column(
        families, "curvature", thetas
    ) / dispersions


def _take_newton_step(parameters, design, slopes, curvatures, compute_losses):
    """Return each row of `parameters` after one Newton step, halved until the row's convex loss decreases."""
    size = design.shape[1]
    hessians = (curvatures @ (design[:, :, None] * design[:, None]).reshape(len(design), -1)).reshape(
        -1, size, size
    )
    steps = np.linalg.solve(hessians + 1e-12 * np.eye(size), (slopes @ design)[..., None])[..., 0]
    initial_losses = compute_losses(parameters)
    for _ in range(50):
        is_worse = ~(compute_losses(parameters - steps) <= initial_losses + 1e-12 * np.abs(initial_losses))
        if not is_worse.any():
            break
        steps[is_worse] /= 2
    steps[is_worse] = 0
    return parameters - steps


def _update_coordinates(families, X, model):
    def compute_losses(coordinates):
        return compute_loss(families, X, model._replace(coordinates=coordinates).thetas).sum(axis=1)

    slopes, curvatures = compute_derivatives(families, X, model.thetas)
    return model._replace(
        coordinates=_take_newton_step(model.coordinates, model.basis, slopes, curvatures, compute_losses)
    )


def _update_fields(families, X, model, weights):
    design = np.column_stack([np.ones(len(X)), model.coordinates])

    def compute_losses(rows):
        return weights @ compute_loss(families, X, design @ rows.T)

    slopes, curvatures = compute_derivatives(families, X, model.thetas)
    rows = _take_newton_step(
        np.column_stack([model.offset, model.basis]),
        design,
        slopes.T * weights,
        curvatures.T * weights,
        compute_losses,
    )
    return model._replace(offset=rows[:, 0], basis=rows[:, 1:])


class Collins:
    """GPCA by alternating minimisation, with one free a for each record.

    As in Collins, Dasgupta and Schapire, `prior` times the divergence from a fixed mean is added to the loss
    to keep θ finite. This is equivalent to shrinking each value towards that mean.
    """

    def __init__(self, X, families, q, prior=0.01, tolerance=1e-6, iterations=300):
        self.families, self.prior, self.mean = families, prior, X.mean(axis=0)
        X, offset = self._shrink_values(X), apply_by_column(families, "f", self.mean)
        # Start from PCA of the problem's quadratic approximation at the mean.
        slopes, curvatures = compute_derivatives(families, X, offset[None])
        basis = fit_pca(slopes / curvatures**0.5, q).basis / curvatures.T**0.5
        self.model, self.history = Subspace(offset, basis, np.zeros((len(X), q))), []
        while len(self.history) < iterations:
            self.model = _update_coordinates(families, X, self.model)
            self.model = _update_fields(families, X, self.model, np.ones(len(X))).normalize()
            self.history.append(compute_loss(families, X, self.model.thetas).mean())
            if len(self.history) > 1 and self.history[-2] - self.history[-1] < tolerance:
                break

    def _shrink_values(self, X):
        return (X + self.prior * self.mean) / (1 + self.prior)

    def transform(self, X):
        model = self.model._replace(coordinates=np.zeros((len(X), self.model.basis.shape[1])))
        for _ in range(30):
            model = _update_coordinates(self.families, self._shrink_values(X), model)
        return model.coordinates

    def score(self, X):
        """Return the paper's score: the distance from the mean training coordinates, which are 0."""
        return np.linalg.norm(self.transform(X), axis=1)


class SupportMixture:
    """Fits Levasseur's equation 8 by EM: the support points, their masses, V and b."""

    def __init__(self, X, families, q, point_count, rng, iterations=100):
        start = Collins(X, families, q, prior=0.1, iterations=10).model
        self.families, self.masses, self.history = families, np.full(point_count, 1 / point_count), []
        self.model = start._replace(coordinates=rng.choice(start.coordinates, point_count, replace=False))
        for _ in range(iterations):
            joint = self._compute_log_joint(X)
            log_densities = logsumexp(joint, axis=1, keepdims=True)
            self.history.append(log_densities.mean())
            responsibilities = np.exp(joint - log_densities) + 1e-100
            self.masses = responsibilities.mean(axis=0)
            # The log-likelihood is linear in x, so each point need only fit the mean of its records.
            means = responsibilities.T @ X / responsibilities.sum(axis=0)[:, None]
            self.model = _update_coordinates(families, means, self.model)
            self.model = _update_fields(families, means, self.model, self.masses).normalize(self.masses)

    def _compute_log_joint(self, X):
        return np.log(self.masses) + apply_by_column(
            self.families, "compute_log_density", X[:, None], self.model.thetas
        ).sum(axis=2)

    def compute_log_density(self, X):
        return logsumexp(self._compute_log_joint(X), axis=1)
