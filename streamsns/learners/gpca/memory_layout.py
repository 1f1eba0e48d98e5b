"""The row and column indices of `table` and `work`, which step.py describes."""

import numpy as np
from numpy.typing import NDArray

from ...runtime.jit import jit_inline
from ...runtime.schema import FloatArray
from ...runtime.simd import LANE_COUNT, allocate_aligned_zeros, round_up_to_lanes

type Slots = NDArray[np.integer]

# The columns of `table`. The loadings W start at LOADINGS.
FAMILY, TRIALS, KEY, OFFSET, MEAN_CURVATURE, TOTAL_WEIGHT, MEAN_DEVIANCE, DISPERSION, LOADINGS = range(9)
# `work` has a column for each column of the record. Its rows are the eight statistics above, the rows below,
# W, the posterior covariance of z, and the product of W and that covariance.
VALUE, DUAL, PRECISION, THETA, MEAN, CURVATURE, DEVIANCE = range(8, 15)
COORDINATES, ACCEPTED, GRADIENT, DIRECTION, SUMMARY, W = range(15, 21)
MAHALANOBIS, DISTANCE, RESIDUAL, NOISE, COLUMN_NOISE_FRACTION, CONVERGED = range(6)


def allocate_table(slot_count: int, q: int) -> FloatArray:
    return allocate_aligned_zeros(slot_count, LOADINGS + round_up_to_lanes(q))


def allocate_workspace(max_column_count: int, q: int) -> FloatArray:
    # A row stride of an odd number of cache lines avoids cache set conflicts.
    return allocate_aligned_zeros(
        W + round_up_to_lanes(q) + 2 * q, round_up_to_lanes(max(max_column_count, q)) | LANE_COUNT
    )


@jit_inline
def get_covariance_row(q: int) -> int:
    return W + ((q + LANE_COUNT - 1) & -LANE_COUNT)
