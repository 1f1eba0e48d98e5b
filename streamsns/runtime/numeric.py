"""Scalar numeric functions that all stages share."""

import math

import numpy as np

from .jit import jit_inline

MAX_MAGNITUDE = 1e140  # Values are clipped to this, so that sums of their squares stay finite.
MIN_MAGNITUDE = 1e-290
_LN2, SQRT_HALF_BITS = math.log(2.0), int(np.float64(0.5**0.5).view(np.int64))


@jit_inline
def clip(x: float, low: float, high: float) -> float:
    """Return `x` clipped to [low, high], or `low` if `x` is NaN."""
    return min(x, high) if x > low else low


@jit_inline
def select_branchless(condition: bool, if_true: float, if_false: float) -> float:
    """Return `if_true if condition else if_false` without a branch, for unpredictable conditions."""
    bits = -np.int64(condition)
    selected = np.float64(if_true).view(np.int64) & bits | np.float64(if_false).view(np.int64) & ~bits
    return float(np.int64(selected).view(np.float64))


@jit_inline
def square(x: float) -> float:
    return x * x


@jit_inline
def compute_log(x: float) -> float:
    """Return the natural logarithm of a positive `x` to nine digits, at a third of the cost of libm's."""
    bits = np.float64(x).view(np.int64)
    exponent = (bits - SQRT_HALF_BITS) >> 52
    mantissa = np.int64(bits - (exponent << 52)).view(np.float64)
    r = (mantissa - 1.0) / (mantissa + 1.0)
    s = r * r
    return float(exponent * _LN2 + r * (2.0 + s * (2 / 3 + s * (2 / 5 + s * (2 / 7 + s * (2 / 9))))))


@jit_inline
def update_ewma(mean: float, target: float, rate: float) -> float:
    """Return `mean + rate * (target - mean)`, flushed to 0 below MIN_MAGNITUDE to avoid slow subnormals."""
    mean += rate * (target - mean)
    return mean if abs(mean) > MIN_MAGNITUDE else 0.0


@jit_inline
def compute_t_surprisal(z: float, degrees_of_freedom: float) -> float:
    """Return an approximation of −log P(|T| ≥ |z|) for Student's t with `degrees_of_freedom`."""
    squared = min(z * z, 1e30)
    if squared < 0.02 * degrees_of_freedom:
        return 0.5 * squared
    return 0.5 * (degrees_of_freedom + 1.0) * compute_log(1.0 + squared / degrees_of_freedom)
