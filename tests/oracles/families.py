"""Exponential families as in Levasseur's section II, with log p = (xθ − G(θ)) / φ + log p₀(x)."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from scipy.special import expit, gammaln, logit, xlogy


class Family(NamedTuple):
    G: Callable  # the cumulant; infinite where θ is not allowed
    g: Callable  # G′, the mean
    curvature: Callable  # G″
    F: Callable  # the dual of G
    f: Callable  # F′, the link
    log_base: Callable  # log p₀
    sample: Callable  # (rng, θ)
    dispersion: float = 1.0

    def compute_bregman(self, x, mean):
        return self.F(x) - self.F(mean) - self.f(mean) * (x - mean)

    def compute_log_density(self, x, theta):
        return (x * theta - self.G(theta)) / self.dispersion + self.log_base(x)


def make_gaussian(variance=1.0):
    return Family(
        G=lambda t: t**2 / 2,
        g=lambda t: t,
        curvature=np.ones_like,
        F=lambda x: x**2 / 2,
        f=lambda x: x,
        log_base=lambda x: -(x**2) / (2 * variance) - np.log(2 * np.pi * variance) / 2,
        sample=lambda rng, t: rng.normal(t, variance**0.5),
        dispersion=variance,
    )


def make_binomial(trials):
    return Family(
        G=lambda t: trials * np.logaddexp(0, t),
        g=lambda t: trials * expit(t),
        curvature=lambda t: trials * expit(t) * expit(-t),
        F=lambda x: xlogy(x, x / trials) + xlogy(trials - x, 1 - x / trials),
        f=lambda x: logit(x / trials),
        log_base=lambda x: gammaln(trials + 1) - gammaln(x + 1) - gammaln(trials - x + 1),
        sample=lambda rng, t: rng.binomial(trials, expit(t)),
    )


def make_bernoulli():
    return make_binomial(1)


def make_poisson():
    return Family(
        G=lambda t: np.exp(np.minimum(t, 500)),
        g=np.exp,
        curvature=np.exp,
        F=lambda x: xlogy(x, x) - x,
        f=np.log,
        log_base=lambda x: -gammaln(x + 1),
        sample=lambda rng, t: rng.poisson(np.exp(t)),
    )


def make_gamma(shape):
    return Family(
        G=lambda t: np.where(t < 0, -np.log(np.maximum(-t, 1e-300)), np.inf),
        g=lambda t: -1 / t,
        curvature=lambda t: 1 / t**2,
        F=lambda x: -1 - np.log(x),
        f=lambda x: -1 / x,
        log_base=lambda x: shape * np.log(shape) + xlogy(shape - 1, x) - gammaln(shape),
        sample=lambda rng, t: rng.gamma(shape, -1 / (t * shape)),
        dispersion=1 / shape,
    )


def make_exponential():
    return make_gamma(1.0)


def apply_by_column(families, name, *matrices):
    """Apply each family's function `name` to its own column (the last axis) of `matrices`."""
    columns = [getattr(family, name)(*(m[..., j] for m in matrices)) for j, family in enumerate(families)]
    return np.stack(columns, axis=-1)


def sample_records(families, thetas, rng):
    return np.column_stack([family.sample(rng, thetas[:, j]) for j, family in enumerate(families)]).astype(
        float
    )
