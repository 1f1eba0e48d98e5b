import math

import numpy as np
import pytest
from scipy import stats

from streamsns import GPCA, from_bytes
from tests.oracles import batch_gpca as batch
from tests.oracles import families, generators

ORACLES = {
    "gaussian": families.make_gaussian(0.5),
    "bernoulli": families.make_bernoulli(),
    ("binomial", 10): families.make_binomial(10),
    "poisson": families.make_poisson(),
    "exponential": families.make_exponential(),
    "gamma": families.make_gamma(5),
}
FAMILY_NAMES = list(ORACLES)
SCORINGS = ["combined", "residual", "paper", "likelihood"]


def get_oracles(names):
    return [ORACLES[name] for name in names]


def sample_subspace(names, q, n, seed=0):
    return generators.sample_subspace_records(get_oracles(names), q, n, np.random.default_rng(seed))


def fit_gpca(X, q, names=(), **settings):
    model = GPCA(q, dict(enumerate(names)), **settings)
    model.learn_many(X)
    return model


def convert_to_matrix(records):
    return np.array([list(record.values()) for record in records])


@pytest.mark.parametrize("scale", [1e-9, 1, 1e9])
@pytest.mark.parametrize("q", [1, 3, 9])
def test_gaussian_subspace_matches_pca_with_unequal_noise(q, scale):
    rng = np.random.default_rng(q)
    signal = 3 * rng.normal(size=(10_000, q)) @ np.linalg.qr(rng.normal(size=(14, q)))[0].T
    X = scale * (100 + signal + rng.normal(size=signal.shape) * np.linspace(0.2, 1.5, 14))
    model = fit_gpca(X, q)
    assert batch.compute_principal_angle(model.basis, batch.fit_pca(X, q).basis) < 3
    assert model.basis.T @ model.basis == pytest.approx(np.eye(q))
    assert model.offset == pytest.approx(X.mean(axis=0), abs=0.15 * scale)


@pytest.mark.parametrize("seed", range(3))
def test_mixed_family_subspace_matches_collins(seed):
    X, _ = sample_subspace(FAMILY_NAMES * 4, 2, 10_000, seed)
    oracle = batch.Collins(X, get_oracles(FAMILY_NAMES * 4), 2, prior=0.05, tolerance=1e-4)
    assert (
        batch.compute_principal_angle(fit_gpca(X, 2, FAMILY_NAMES * 4, seed=seed).basis, oracle.model.basis)
        < 5
    )


def test_low_dimensional_model_matches_batch_support_mixture():
    # With six fields, a free a per record overfits, so Collins's method is not a valid reference here.
    X, _ = sample_subspace(FAMILY_NAMES, 1, 21_000)
    X, held_out = np.split(X, [20_000])
    oracle = batch.SupportMixture(
        X, get_oracles(FAMILY_NAMES), 1, 12, np.random.default_rng(0), iterations=25
    )
    model = fit_gpca(X, 1, FAMILY_NAMES, scoring="likelihood")
    assert batch.compute_principal_angle(model.basis, oracle.model.basis) < 10
    assert model.score_many(held_out).mean() == pytest.approx(
        -oracle.compute_log_density(held_out).mean(), abs=0.05
    )


@pytest.mark.parametrize("name", FAMILY_NAMES, ids=str)
def test_paper_projection_minimizes_bregman_divergence(name):
    names = [name] * 12
    X, _ = sample_subspace(names, 2, 2000)
    model, X = fit_gpca(X, 2, names, scoring="paper"), X[:50]
    fields = [ORACLES[name]._replace(dispersion=dispersion) for dispersion in model.dispersions]
    shrinkage = 0.05 * (name != "gaussian")
    shrunk = (X + shrinkage * families.apply_by_column(fields, "g", model.offset)) / (1 + shrinkage)
    coordinates = convert_to_matrix(model.transform_many(X))
    slopes, _ = batch.compute_derivatives(
        get_oracles(names) if name == "gaussian" else fields,
        shrunk,
        model.offset + coordinates @ model.basis.T,
    )
    assert np.abs(slopes @ model.basis).max() < 0.01


def test_paper_score_is_distance_from_mean_coordinates():
    X, _ = sample_subspace(FAMILY_NAMES * 2, 2, 20_000)
    model = fit_gpca(X, 2, FAMILY_NAMES * 2, scoring="paper")
    coordinates = convert_to_matrix(model.transform_many(X))
    assert model.score_many(X) == pytest.approx(
        np.linalg.norm(coordinates - coordinates.mean(axis=0), axis=1), abs=0.15
    )


def test_dispersions_converge_to_true_values():
    expected = [family.dispersion for family in get_oracles(FAMILY_NAMES * 3)]
    assert fit_gpca(
        sample_subspace(FAMILY_NAMES * 3, 2, 30_000)[0], 2, FAMILY_NAMES * 3
    ).dispersions == pytest.approx(expected, rel=0.1)


@pytest.mark.parametrize("record_count", [5000, 50_000])
def test_basis_tracks_rotating_subspace(record_count):
    rng = np.random.default_rng(0)
    start, end = np.split(np.linalg.qr(rng.normal(size=(12, 4)))[0], 2, axis=1)
    rotation, a = np.linspace(0, math.pi / 2, record_count)[:, None], 3 * rng.normal(size=(record_count, 2))
    names = ["gaussian", ("binomial", 10)] * 6
    X = families.sample_records(
        get_oracles(names), a * np.cos(rotation) @ start.T + a * np.sin(rotation) @ end.T, rng
    )
    assert batch.compute_principal_angle(fit_gpca(X, 2, names).basis, end) < 10


def test_scorings_detect_in_subspace_and_off_subspace_outliers():
    X, basis = sample_subspace(["gaussian"] * 10, 1, 5000)
    in_subspace, off_subspace = (
        X.mean(axis=0) + 8 * basis[:, 0],
        X.mean(axis=0) + 6 * np.linalg.svd(basis)[0][:, -1],
    )
    for scoring, expected in (
        ("combined", [True, True]),
        ("paper", [True, False]),
        ("residual", [False, True]),
    ):
        model = fit_gpca(X, 1, scoring=scoring)
        assert (
            model.score_many([in_subspace, off_subspace]) > np.quantile(model.score_many(X), 0.999)
        ).tolist() == expected


def test_missing_fields_are_omitted_from_likelihood():
    X, basis = sample_subspace(FAMILY_NAMES * 3, 2, 30_000)
    model = fit_gpca(np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X), 2, FAMILY_NAMES * 3)
    assert batch.compute_principal_angle(model.basis, basis) < 5
    other_fields = dict(enumerate(X[0, 1:].tolist(), 1))
    assert (
        len(
            {
                model.score_one({**extra, **other_fields})
                for extra in ({}, {0: None}, {0: math.nan}, {0: ""}, {"new": 1})
            }
        )
        == 1
    )
    assert model.score_one({}) == 0


def test_late_field_is_added_to_subspace():
    X, basis = sample_subspace(["gaussian"] * 8, 2, 12_000)
    X[:10_000, 0] = np.nan
    assert batch.compute_principal_angle(fit_gpca(X, 2).basis, basis) < 5


EXTREME_VALUES = [0, -1, 1e-300, 1e4, 1e9, 1e300, -1e300, math.inf, -math.inf, math.nan]


@pytest.mark.parametrize("scoring", SCORINGS)
def test_extreme_values_do_not_bias_subspace(scoring):
    rng = np.random.default_rng(0)
    X, basis = sample_subspace(FAMILY_NAMES * 3, 2, 20_000)
    is_extreme = rng.random(X.shape) < 0.001
    X[is_extreme], X[0] = rng.choice(EXTREME_VALUES, is_extreme.sum()), 1e300
    model = fit_gpca(X, 2, FAMILY_NAMES * 3, scoring=scoring)
    assert np.isfinite(model.score_many(X)).all()
    assert batch.compute_principal_angle(model.basis, basis) < 6


@pytest.mark.parametrize("scoring", SCORINGS)
@pytest.mark.parametrize("seed", range(5))
def test_scores_are_finite_on_only_extreme_values(scoring, seed):
    rng = np.random.default_rng(seed)
    runs = np.repeat(rng.choice(EXTREME_VALUES, (40, 6)), rng.integers(1, 100, 40), axis=0)
    model = GPCA(1 + seed, dict(enumerate(FAMILY_NAMES)), scoring=scoring)
    for chunk in np.array_split(np.vstack([runs, rng.choice(EXTREME_VALUES, (500, 6))]), 100):
        assert np.isfinite(model.score_many(chunk)).all()
        model.learn_many(chunk)
    assert np.isfinite(convert_to_matrix(from_bytes(model.to_bytes()).transform_many(runs))).all()


@pytest.mark.parametrize("name", FAMILY_NAMES, ids=str)
@pytest.mark.parametrize("value", [0, 1])
def test_change_after_constant_stream_is_detected_then_learned(name, value):
    model, (X, _) = (
        fit_gpca(np.full((20_000, 8), value), 1, [name] * 8),
        sample_subspace([name] * 8, 1, 40_000),
    )
    assert model.score_one([value] * 8) < model.score_one([1 - value] * 8) < math.inf
    model.learn_many(X)
    assert model.score_many(X).mean() == pytest.approx(
        fit_gpca(X, 1, [name] * 8).score_many(X).mean(), rel=0.3
    )


@pytest.mark.parametrize("scoring", ["combined", "paper"])
def test_projections_of_bits_and_zero_counts_are_finite(scoring):
    names = ["bernoulli", "poisson"] * 4
    model = fit_gpca(sample_subspace(names, 2, 5000)[0], 2, names, scoring=scoring)
    assert np.abs(convert_to_matrix(model.transform_many([[0] * 8, [1, 0] * 4]))).max() < 30


def test_out_of_support_value_is_penalized_and_not_learned():
    X, _ = sample_subspace(FAMILY_NAMES, 1, 2000)
    model, reference = fit_gpca(X, 1, FAMILY_NAMES), fit_gpca(X, 1, FAMILY_NAMES)
    assert model.score_one([1, 2, 11, -1, 1, 1]) == pytest.approx(
        300 + model.score_one([1, None, None, None, 1, 1])
    )
    model.learn_one([1, 2, 11, -1, 1, 1])
    reference.learn_one([1, None, None, None, 1, 1])
    assert model.to_bytes() == reference.to_bytes()


def test_likelihood_matches_equation_8():
    names = ["bernoulli", ("binomial", 10), "poisson", "exponential"]
    X, _ = sample_subspace(names, 1, 5000)
    model = fit_gpca(X, 1, names, scoring="likelihood", support_points=6)
    points, masses = model.support
    log_densities = families.apply_by_column(
        get_oracles(names), "compute_log_density", X[:200, None], model.offset + points @ model.basis.T
    )
    assert masses.sum() == pytest.approx(1)
    assert model.score_many(X[:200]) == pytest.approx(-np.log(np.exp(log_densities.sum(axis=2)) @ masses))


@pytest.mark.parametrize("name", ["gaussian", "gamma"])
def test_likelihood_integrates_to_one(name):
    model = fit_gpca(sample_subspace([name] * 3, 1, 3000)[0], 1, [name] * 3, scoring="likelihood")
    grid = np.linspace(-20, 20, 8001) if name == "gaussian" else np.geomspace(1e-4, 1e3, 8001)
    assert np.trapezoid(np.exp(-model.score_many(grid[:, None])), grid) == pytest.approx(1, abs=1e-3)


def test_support_points_detect_gap_between_clusters():
    rng = np.random.default_rng(0)
    X = rng.choice([-3, 3], (5000, 1), p=[0.25, 0.75]) + 0.5 * rng.normal(size=(5000, 4))
    model, default_model = fit_gpca(X, 1, scoring="likelihood"), fit_gpca(X, 1)
    points, masses = model.support
    assert masses[(model.offset + points @ model.basis.T)[:, 0] < 0].sum() == pytest.approx(0.25, abs=0.04)
    assert model.score_one([0] * 4) > np.quantile(model.score_many(X), 0.99)
    assert default_model.score_one([0] * 4) < np.median(default_model.score_many(X))


@pytest.mark.parametrize("support_points", [0, 32])
def test_refit_on_samples_recovers_distribution(support_points):
    X, _ = sample_subspace(FAMILY_NAMES * 3, 2, 20_000)
    model = fit_gpca(X, 2, FAMILY_NAMES * 3, support_points=support_points)
    samples = convert_to_matrix(model.sample(20_000))
    refitted = fit_gpca(samples, 2, FAMILY_NAMES * 3, seed=1, support_points=support_points)
    assert batch.compute_principal_angle(refitted.basis, model.basis) < 5
    assert refitted.dispersions == pytest.approx(model.dispersions, rel=0.2)
    for other in X, convert_to_matrix(refitted.sample(20_000)):
        assert stats.ks_2samp(samples, other, method="asymp").statistic.max() < 0.06
        assert stats.spearmanr(samples).statistic == pytest.approx(stats.spearmanr(other).statistic, abs=0.1)
    assert model.sample(3) == model.sample(3) != model.sample(3, seed=1)


def test_model_handles_fewer_fields_than_components():
    model = fit_gpca(np.random.default_rng(0).normal(size=(500, 2)), 3)
    assert model.transform_one([1, 1])[2] == 0
    assert model.score_one([9, 9]) > 10 * model.score_one([1, 1])


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ({"n_components": 0}, "n_components"),
        ({"families": {"a": "normal"}}, "one of 'gaussian'"),
        ({"families": "binomial"}, "trials"),
        ({"families": ("binomial", 0)}, "trials"),
        ({"scoring": "best"}, "scoring"),
        ({"scoring": "likelihood", "support_points": 0}, "support_points"),
        ({"min_step": 0.1}, "max_step"),
    ],
)
def test_invalid_setting_error_names_parameter(setting, message):
    with pytest.raises(ValueError, match=message):
        GPCA(**setting)
