"""The exponential families: log p(x; θ) = (xθ − G(θ)) / φ + c(x, φ).

    family        G(θ)             mean g(θ)   F(x), the dual of G                     φ
    Gaussian      θ² / 2           θ           x² / 2                                  variance
    binomial      N log(1 + e^θ)   N σ(θ)      x log(x / N) + (N − x) log(1 − x / N)   1
    Poisson       e^θ              e^θ         x log x − x                             1
    gamma, θ < 0  −log(−θ)         −1 / θ      −1 − log x                              1 / shape

Bernoulli is binomial with N = 1 trial, and exponential is gamma with φ = 1. The deviance is twice the
Bregman divergence, 2 (F(x) + G(θ) − xθ). Vector functions take eight columns of any families.
"""

import math

import numpy as np
from numpy.typing import NDArray

from ...runtime.jit import jit_inline
from ...runtime.simd import Vector, broadcast, exp, is_any_set, log, maximum, minimum, sqrt, where

GAUSSIAN, BINOMIAL, POISSON, EXPONENTIAL, GAMMA = range(5)
BERNOULLI = BINOMIAL

# Magnitudes are clipped to this range, so that their squares and ratios of squares stay finite.
MAX_MAGNITUDE = 1e50
MIN_MAGNITUDE = 1e-50
_MAX_GAMMA_SHAPE = 1e6


@jit_inline
def apply_link(family: int, mean: float, trials: float) -> float:
    """Return the natural parameter θ for `mean`, after clipping `mean` to the interior of its range."""
    mean = min(max(mean, -MAX_MAGNITUDE), MAX_MAGNITUDE)
    if family == GAUSSIAN:
        return mean
    if family == BINOMIAL:
        probability = min(max(mean / trials, 1e-6), 1 - 1e-6)
        return math.log(probability / (1 - probability))
    if family == POISSON:
        return math.log(max(mean, 1e-6))
    return -1 / max(mean, MIN_MAGNITUDE)


@jit_inline
def clip_to_support(family: Vector, x: Vector, trials: Vector) -> Vector:
    """Return `x` clipped to the support of `family`."""
    return minimum(
        maximum(x, where(family == GAUSSIAN, -MAX_MAGNITUDE, 0.0)),
        where(family == BINOMIAL, trials, MAX_MAGNITUDE),
    )


@jit_inline
def compute_dual(family: Vector, x: Vector, trials: Vector, baseline_theta: Vector) -> Vector:
    """Return F(x). For gamma, F(0) is infinite, so `x` is at least 1e-9 of the mean at `baseline_theta`."""
    result = broadcast(0.0)
    if is_any_set(where(family == BINOMIAL, x * (trials - x), 0.0) > 0.0):
        result = where(family == BINOMIAL, x * log(x / trials) + (trials - x) * log(1.0 - x / trials), result)
    if is_any_set(family >= POISSON):
        logarithm = log(where(family == POISSON, x, maximum(x, -1e-9 / baseline_theta)))
        result = where(
            family == POISSON, x * logarithm - x, where(family > POISSON, -1.0 - logarithm, result)
        )
    return result


@jit_inline
def compute_fit(
    family: Vector, theta: Vector, x: Vector, trials: Vector, dual_x: Vector
) -> tuple[Vector, Vector, Vector]:
    """Return the mean g(θ), the curvature g′(θ), and the deviance of `x` (infinite for an invalid θ)."""
    is_binomial, is_poisson, is_gamma = family == BINOMIAL, family == POISSON, family >= EXPONENTIAL
    mean, curvature, deviance = theta, broadcast(1.0), (x - theta) * (x - theta)
    if is_any_set(family > GAUSSIAN):
        # The families share one exponential, one reciprocal and one logarithm.
        power = exp(where(is_poisson, minimum(theta, 300.0), -abs(theta)))
        base = where(is_gamma, -theta, 1.0 + power)
        inverse, logarithm = 1.0 / base, log(base)

        mean = where(is_binomial, trials * inverse * where(theta > 0.0, 1.0, power), mean)
        curvature = where(is_binomial, trials * power * inverse * inverse, curvature)
        cumulant = trials * (maximum(theta, 0.0) + logarithm)

        mean = where(is_poisson, power, mean)
        curvature = where(is_poisson, power, curvature)
        cumulant = where(is_poisson, power, cumulant)

        mean = where(is_gamma, inverse, mean)
        curvature = where(is_gamma, inverse * inverse, curvature)
        cumulant = where(is_gamma, where(theta < 0.0, -logarithm, math.inf), cumulant)

        deviance = where(family == GAUSSIAN, deviance, 2.0 * maximum(dual_x + cumulant - x * theta, 0.0))
    return mean, curvature, deviance


@jit_inline
def compute_mean(family: Vector, theta: Vector, trials: Vector) -> Vector:
    return compute_fit(family, theta, broadcast(0.0), trials, broadcast(0.0))[0]


@jit_inline
def compute_precision(family: Vector, dispersion: Vector, variance: Vector | float) -> Vector:
    """Return 1 / φ: from `variance` for a Gaussian, and from the mean deviance `dispersion` for a gamma."""
    result = where(family == GAUSSIAN, 1.0 / variance, 1.0)
    if is_any_set(family == GAMMA):
        # Solves log k − ψ(k) = s to within 1.5 %.
        s = minimum(maximum(0.5 * dispersion, 0.5 / _MAX_GAMMA_SHAPE), 1e3)
        result = where(
            family == GAMMA, (3.0 - s + sqrt((s - 3.0) * (s - 3.0) + 24.0 * s)) / (12.0 * s), result
        )
    return result


@jit_inline
def compute_saturated_log_density(
    family: float, x: float, trials: float, dual_x: float, precision: float
) -> float:
    """Return the log-density of `x` at deviance 0. At any other θ, subtract deviance / 2φ."""
    if family == GAUSSIAN:
        return 0.5 * math.log(precision / (2 * math.pi))
    if family == BINOMIAL:
        return dual_x + math.lgamma(trials + 1) - math.lgamma(x + 1) - math.lgamma(trials - x + 1)
    if family == POISSON:
        return dual_x - math.lgamma(x + 1)
    return dual_x + 1 + precision * (math.log(precision) - 1) - math.lgamma(precision)


@jit_inline
def is_in_support(family: float, x: float, trials: float) -> bool:
    return family == GAUSSIAN or (x >= 0 and (family != BINOMIAL or x <= trials))


def sample_values(
    family: int, mean: NDArray[np.float64], trials: float, precision: float, rng: np.random.Generator
) -> NDArray[np.number]:
    """Return one random value from `family` for each element of `mean`. Kernels cannot call this."""
    if family == GAUSSIAN:
        return rng.normal(mean, precision**-0.5)
    if family == BINOMIAL:
        return rng.binomial(int(trials), np.minimum(mean / trials, 1))
    if family == POISSON:
        return rng.poisson(np.minimum(mean, 1e18))
    return rng.gamma(precision, mean / precision)
