import numpy as np
import pytest

from . import bernoulli_em as em
from . import generators

# Stibor's Table 1: mean AIC and mean log-likelihood for 1 to 20 components.
TABLE_1 = [
    (110884.46, -55426.23), (103963.92, -51948.96), (101697.27, -50798.64), (100740.92, -50303.46),
    (100252.64, -50042.32), (99914.02, -49856.01), (99700.13, -49732.06), (99494.73, -49612.36),
    (99350.07, -49523.04), (99230.21, -49446.11), (99067.84, -49347.92), (98989.64, -49291.82),
    (98910.76, -49235.38), (98936.35, -49231.18), (98867.20, -49179.60), (98829.95, -49143.98),
    (98831.32, -49127.66), (98805.13, -49097.57), (98804.85, -49080.43), (98766.77, -49044.38),
]  # fmt: skip


@pytest.mark.parametrize(
    ("weights", "probabilities"),
    [
        ([1 / 3, 2 / 3], [[1 / 2, 1 / 3], [1 / 4, 1 / 5]]),
        ([16 / 23, 7 / 23], [[13 / 32, 13 / 45], [1 / 6, 1 / 7]]),
    ],
)
def test_example_1_parameter_sets_give_same_distribution(weights, probabilities):
    log_probabilities = em.compute_log_probability(
        em.Mixture(np.array(weights), np.array(probabilities)), em.enumerate_strings(2)
    )
    assert np.exp(log_probabilities) == pytest.approx(np.array([23, 7, 11, 4]) / 45)


def test_aic_matches_table_1():
    for components, (aic, log_likelihood) in enumerate(TABLE_1, 1):
        assert em.compute_aic(log_likelihood, components, bit_count=16) == pytest.approx(aic, abs=0.015)


@pytest.mark.parametrize("components", [1, 3, 12])
def test_em_increases_likelihood_until_tolerance(components):
    rng = np.random.default_rng(components)
    mixture, history = em.fit_mixture(generators.sample_stibor_strings(1000, rng), components, rng)
    gains = np.diff(history)
    assert gains[:-1].min() >= 1e-2 > gains[-1] > -1e-8
    assert np.exp(em.compute_log_probability(mixture, em.enumerate_strings(16))).sum() == pytest.approx(1)


def test_single_component_equals_sample_mean():
    rng = np.random.default_rng(0)
    X = generators.sample_stibor_strings(500, rng)
    assert em.fit_mixture(X, 1, rng)[0].probabilities[0] == pytest.approx(X.mean(axis=0))


def test_aic_selects_true_component_count():
    rng = np.random.default_rng(0)
    true_mixture = em.Mixture(np.array([0.5, 0.5]), np.array([[0.1] * 4, [0.9] * 4]))
    X = generators.sample_strings(true_mixture, 1500, rng)
    # AIC often selects one or two components too many, so the larger candidate is far from the true count.
    assert len(em.select_by_aic(X, (1, 2, 8), rng).weights) == 2


def test_leave_one_out_threshold_gives_false_alert_rate():
    rng = np.random.default_rng(0)
    true_mixture = generators.make_random_mixture(2, 24, rng)
    X = generators.sample_strings(true_mixture, 300, rng)
    mixture = em.fit_mixture(X, 2, rng)[0]
    assert em.compute_leave_one_out(mixture, X).mean() < em.compute_log_probability(mixture, X).mean()
    log_tau = em.compute_leave_one_out_log_tau(mixture, X, 0.1)
    alerts = (
        em.compute_log_probability(mixture, generators.sample_strings(true_mixture, 10_000, rng)) <= log_tau
    )
    assert alerts.mean() == pytest.approx(0.1, abs=0.04)


def test_k_means_matches_em_on_separated_components():
    rng = np.random.default_rng(0)
    true_mixture = generators.make_random_mixture(3, 128, rng)
    X = generators.sample_strings(true_mixture, 600, rng)
    hard, labels = em.fit_k_means(X, true_mixture.probabilities)
    soft = em.run_em(true_mixture, X)[0]
    assert (em.run_e_step(soft, X)[1].argmax(axis=1) == labels).all()
    assert hard.weights == pytest.approx(soft.weights)
    assert hard.probabilities == pytest.approx(soft.probabilities)
