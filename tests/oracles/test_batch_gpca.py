import numpy as np
import pytest
from scipy import stats
from sklearn.decomposition import PCA

from . import batch_gpca as batch
from . import families, generators

# Each family, and SciPy's log-density for it at a given mean.
CASES = {
    "gaussian": (families.make_gaussian(0.5), lambda x, mean: stats.norm.logpdf(x, mean, 0.5**0.5)),
    "bernoulli": (families.make_bernoulli(), stats.bernoulli.logpmf),
    "binomial": (families.make_binomial(10), lambda x, mean: stats.binom.logpmf(x, 10, mean / 10)),
    "poisson": (families.make_poisson(), stats.poisson.logpmf),
    "exponential": (families.make_exponential(), lambda x, mean: stats.expon.logpdf(x, scale=mean)),
    "gamma": (families.make_gamma(5), lambda x, mean: stats.gamma.logpdf(x, 5, scale=mean / 5)),
}
MIXED = [family for family, _ in CASES.values()]
THETAS = np.linspace(-3, -0.2, 30)


@pytest.mark.parametrize(("family", "reference"), CASES.values(), ids=CASES)
def test_family_satisfies_bregman_identity(family, reference):
    x, mean = family.sample(np.random.default_rng(0), THETAS), family.g(THETAS)
    assert family.f(mean) == pytest.approx(THETAS)
    assert family.F(mean) + family.G(THETAS) == pytest.approx(mean * THETAS)
    assert family.compute_log_density(x, THETAS) == pytest.approx(reference(x, mean))
    bregman_form = -family.log_base(x) + (family.compute_bregman(x, mean) - family.F(x)) / family.dispersion
    assert bregman_form == pytest.approx(-reference(x, mean))


def test_derivatives_match_finite_differences():
    thetas, h = np.tile(THETAS[:, None], len(MIXED)), 1e-4
    X = families.sample_records(MIXED, thetas, np.random.default_rng(0))
    below, center, above = (batch.compute_loss(MIXED, X, thetas + shift) for shift in (-h, 0, h))
    slopes, curvatures = batch.compute_derivatives(MIXED, X, thetas)
    assert slopes == pytest.approx((above - below) / (2 * h), abs=1e-5)
    assert curvatures == pytest.approx((above - 2 * center + below) / h**2, rel=1e-4)


def test_pca_matches_scikit_learn_and_gaussian_gpca():
    fields = [families.make_gaussian()] * 6
    X, _ = generators.sample_subspace_records(fields, 2, 500, np.random.default_rng(0))
    pca = batch.fit_pca(X, 2)
    assert np.abs(pca.coordinates) == pytest.approx(np.abs(PCA(2).fit_transform(X)))
    assert batch.compute_principal_angle(batch.Collins(X, fields, 2).model.basis, pca.basis) < 1e-3


def test_principal_angle_is_in_degrees():
    assert batch.compute_principal_angle(
        np.eye(3)[:, :2], np.array([[2, 0], [0, 1], [0, 1.0]])
    ) == pytest.approx(45)


def test_collins_decreases_loss_and_recovers_subspace():
    X, basis = generators.sample_subspace_records(MIXED * 4, 2, 3000, np.random.default_rng(0))
    fit = batch.Collins(X, MIXED * 4, 2, prior=0.05)
    assert np.diff(fit.history).max() < 1e-12
    assert fit.model.basis.T @ fit.model.basis == pytest.approx(np.eye(2))
    assert batch.compute_principal_angle(fit.model.basis, basis) < 5
    assert fit.transform(X[:100]) == pytest.approx(fit.model.coordinates[:100], abs=0.02)


def test_support_mixture_increases_likelihood_and_recovers_points():
    rng = np.random.default_rng(0)
    fields, basis = [families.make_binomial(10)] * 3, np.array([[1.0], [-1.0], [0.5]])
    X = families.sample_records(fields, rng.choice([-2.0, 1.0], (2000, 1), p=[0.3, 0.7]) @ basis.T, rng)
    fit = batch.SupportMixture(X, fields, 1, 2, rng, iterations=40)
    assert np.diff(fit.history).min() > -1e-10
    assert np.sort(fit.masses) == pytest.approx([0.3, 0.7], abs=0.03)
    assert batch.compute_principal_angle(fit.model.basis, basis) < 3
    assert np.exp(fit.compute_log_density(np.indices((11, 11, 11)).reshape(3, -1).T)).sum() == pytest.approx(
        1
    )
