import numpy as np
import pytest

from streamsns.learners.gpca import families
from streamsns.runtime.jit import jit_kernel
from streamsns.runtime.simd import LANE_COUNT, approximate_log, exp, load_vector, log, store_vector, sum_rows
from tests.oracles import families as oracles


@jit_kernel
def evaluate_families(rows):
    """Replace the rows (family, θ, x, trials) by (mean, curvature, deviance, exp θ, log x)."""
    for i in range(0, rows.shape[1], LANE_COUNT):
        family, theta, x, trials = (
            load_vector(rows, 0, i),
            load_vector(rows, 1, i),
            load_vector(rows, 2, i),
            load_vector(rows, 3, i),
        )
        mean, curvature, deviance = families.compute_fit(
            family, theta, x, trials, families.compute_dual(family, x, trials, theta)
        )
        for row, result in enumerate((mean, curvature, deviance, exp(theta), log(x))):
            store_vector(rows, row, i, result)


def test_exp_and_log_are_accurate_to_twelve_digits():
    theta, x = np.linspace(-699, 699, 8000), np.geomspace(1e-299, 1e299, 8000)
    evaluate_families(rows := np.array([0 * x, theta, x, x, x]))
    np.testing.assert_allclose(rows[3:], [np.exp(theta), np.log(x)], rtol=1e-12)


@jit_kernel
def compute_log_row_sums(squares, sums):
    for i in range(0, len(sums), LANE_COUNT):
        store_vector(sums, 0, i, approximate_log(sum_rows(squares, i)))


def test_approximate_log_of_row_sums_is_accurate_to_six_decimals():
    rows = np.geomspace(1e-290, 1e290, 8000)[:, None] * np.random.default_rng(0).random((8000, LANE_COUNT))
    compute_log_row_sums(rows, actual := np.zeros(8000))
    np.testing.assert_allclose(actual, np.log(rows.sum(axis=1)), atol=1e-6, rtol=0)


def test_mixed_family_vector_matches_oracle():
    rng = np.random.default_rng(0)
    codes = [
        families.GAUSSIAN,
        families.BERNOULLI,
        families.BINOMIAL,
        families.POISSON,
        families.EXPONENTIAL,
        families.GAMMA,
    ]
    fields = [
        oracles.make_gaussian(),
        oracles.make_bernoulli(),
        oracles.make_binomial(9),
        oracles.make_poisson(),
        oracles.make_exponential(),
        oracles.make_gamma(3),
    ]
    thetas = rng.uniform(-6, [6, 6, 6, 6, 0, 0], (400, 6))
    X, means = oracles.sample_records(fields, thetas, rng), oracles.apply_by_column(fields, "g", thetas)
    evaluate_families(
        rows := np.array(np.broadcast_arrays(codes, thetas, X, [1, 1, 9, 1, 1, 1], 0)).reshape(5, -1)
    )
    assert rows[0] == pytest.approx(means.ravel())
    assert rows[1] == pytest.approx(oracles.apply_by_column(fields, "curvature", thetas).ravel())
    assert rows[2] == pytest.approx(
        2 * oracles.apply_by_column(fields, "compute_bregman", X, means).ravel(), abs=1e-8
    )
