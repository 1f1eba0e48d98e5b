"""Generalised PCA, one record at a time: θ = b + W·z, with the prior z ~ N(0, I) in q dimensions.

The paper's orthonormal V and coordinates a follow from W = V·R, a = R·z. Because W is stored unfactored, a
record updates only its own columns.

`table` is the whole model, with one row (a slot) for each column. To grow it, copy it into a longer array.
`work` is scratch space and need not be saved. A record is the first `column_count` elements of `slots`, which
must be distinct, and of `values`.

    table, work = allocate_table(slot_count, q), allocate_workspace(max_column_count, q)
    reset_column(table, slot, family, mean, trials, key)
    project_record(table, work, slots, values, column_count, q, tolerance)   # writes only `work`
    update_columns(table, work, slots, column_count, q, weight, step)        # once per projection

After `project_record`, for the record's i-th column and the k-th coordinate:

    work[MEAN, i], work[DEVIANCE, i]   the fitted mean, and the unscaled deviance of the value from it
    work[MEAN_DEVIANCE, i]             the running mean of that deviance; may be 0
    work[DISPERSION, i]                the same plus the posterior variance term: a Gaussian's noise variance
    work[TOTAL_WEIGHT, i]              the sample weight that the column has learned
    work[COORDINATES, k]               z
    work[SUMMARY, MAHALANOBIS]         |z|², whose mean is at most q
    work[SUMMARY, DISTANCE]            |θ − b|² over the given columns: the paper's |a|² if none is missing
    work[SUMMARY, RESIDUAL]            the sum of deviance / φ

Gaussian columns share one noise variance, as in PCA. Setting work[SUMMARY, COLUMN_NOISE_FRACTION] in (0, 1)
mixes in that fraction of each column's own variance, as in factor analysis.

MEAN_DEVIANCE, DISPERSION and TOTAL_WEIGHT also index the columns of `table`.
"""

from .memory_layout import (
    COLUMN_NOISE_FRACTION,
    CONVERGED,
    COORDINATES,
    CURVATURE,
    DEVIANCE,
    DIRECTION,
    DISPERSION,
    DISTANCE,
    DUAL,
    FAMILY,
    KEY,
    LOADINGS,
    MAHALANOBIS,
    MEAN,
    MEAN_CURVATURE,
    MEAN_DEVIANCE,
    NOISE,
    OFFSET,
    PRECISION,
    RESIDUAL,
    SUMMARY,
    THETA,
    TOTAL_WEIGHT,
    TRIALS,
    VALUE,
    Slots,
    W,
    allocate_table,
    allocate_workspace,
)
from .projection import (
    compute_column_variance,
    compute_leverage,
    compute_likelihood_step,
    evaluate_objective,
    gather_record,
    load_columns,
    load_values,
    minimize_objective,
    project_record,
)
from .update import OUTLIER_THRESHOLD, rescale_column, reset_column, update_columns

__all__ = [
    "COLUMN_NOISE_FRACTION",
    "CONVERGED",
    "COORDINATES",
    "CURVATURE",
    "DEVIANCE",
    "DIRECTION",
    "DISPERSION",
    "DISTANCE",
    "DUAL",
    "FAMILY",
    "KEY",
    "LOADINGS",
    "MAHALANOBIS",
    "MEAN",
    "MEAN_CURVATURE",
    "MEAN_DEVIANCE",
    "NOISE",
    "OFFSET",
    "OUTLIER_THRESHOLD",
    "PRECISION",
    "RESIDUAL",
    "SUMMARY",
    "THETA",
    "TOTAL_WEIGHT",
    "TRIALS",
    "VALUE",
    "Slots",
    "W",
    "allocate_table",
    "allocate_workspace",
    "compute_column_variance",
    "compute_leverage",
    "compute_likelihood_step",
    "evaluate_objective",
    "gather_record",
    "load_columns",
    "load_values",
    "minimize_objective",
    "project_record",
    "rescale_column",
    "reset_column",
    "update_columns",
]  # fmt: skip
