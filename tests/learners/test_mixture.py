import math

import numpy as np
import pytest
from scipy.special import logsumexp

from streamsns import BernoulliMixture, RecordError
from tests.oracles import bernoulli_em as em
from tests.oracles import generators


def fit_model(X, *args, **settings):
    model = BernoulliMixture(*args, **settings)
    model.learn_many(X)
    return model


def get_parameters(model):
    return em.Mixture(model.weights, model.probabilities)


def compute_excess_loss(model, mixture, X):
    return model.score_many(X).mean() / -em.compute_log_probability(mixture, X).mean() - 1


def sample_mixture(components, bits, n, seed=0):
    rng = np.random.default_rng(seed)
    true_mixture = generators.make_random_mixture(components, bits, rng)
    return (
        true_mixture,
        generators.sample_strings(true_mixture, n, rng),
        generators.sample_strings(true_mixture, min(n, 5000), rng),
    )


@pytest.mark.parametrize(("components", "bits"), [(1, 5), (3, 16), (16, 40), (21, 300)])
def test_scores_match_oracle_for_same_parameters(components, bits):
    _, X, held_out = sample_mixture(4, bits, 1000)
    model = fit_model(X, components)
    log_probabilities, responsibilities = em.run_e_step(get_parameters(model), held_out)
    assert model.score_many(held_out) == pytest.approx(-log_probabilities)
    assert model.responsibilities(held_out[0]) == pytest.approx(responsibilities[0])
    assert model.log_likelihood(held_out) == pytest.approx(log_probabilities.sum())
    assert model.aic(held_out) == pytest.approx(em.compute_aic(log_probabilities.sum(), components, bits))


def test_probabilities_sum_to_one():
    model = fit_model(generators.sample_stibor_strings(3000, np.random.default_rng(0)))
    assert np.exp(-model.score_many(em.enumerate_strings(16))).sum() == pytest.approx(1)
    assert np.exp(-model.score_many(em.enumerate_strings(17))).sum() == pytest.approx(1)


def test_harmonic_step_size_gives_sample_mean():
    X = np.vstack([sample_mixture(1, 12, 2000, seed)[1] for seed in (0, 1)])
    assert fit_model(X, 1, step_decay=1, min_step=0).probabilities[0] == pytest.approx(
        X.mean(axis=0), abs=1e-6
    )


def test_update_matches_cappe_moulines_step():
    _, X, _ = sample_mixture(3, 12, 101)
    model = fit_model(X[:100], 3, step_decay=0.6, step_offset=0, pseudo_count=1e-6)
    before, step = get_parameters(model), 101**-0.6
    responsibilities = em.run_e_step(before, X[100:])[1][0]
    model.learn_one(X[100])
    weights = (1 - step) * before.weights + step * responsibilities
    ones = (1 - step) * before.weights[:, None] * before.probabilities + step * np.outer(
        responsibilities, X[100]
    )
    assert model.weights == pytest.approx(weights, abs=1e-3)
    assert model.probabilities == pytest.approx(ones / weights[:, None], abs=1e-3)


def test_min_step_enables_tracking_of_change():
    (_, old, _), (true_mixture, new, held_out) = (
        sample_mixture(4, 32, 200_000),
        sample_mixture(4, 32, 25_000, seed=1),
    )
    assert compute_excess_loss(fit_model(np.vstack([old, new]), 4), true_mixture, held_out) < 0.02
    assert (
        compute_excess_loss(
            fit_model(np.vstack([old, new]), 4, step_decay=1, min_step=0), true_mixture, held_out
        )
        > 0.05
    )


def test_empty_components_are_recycled():
    true_mixture, X, held_out = sample_mixture(6, 48, 40_000)
    model = fit_model(np.vstack([np.zeros((5000, 48)), X]), 7)
    assert compute_excess_loss(model, true_mixture, held_out) < 0.02


def test_count_rescaling_preserves_scores():
    true_mixture, X, held_out = sample_mixture(2, 16, 100_000)
    model = fit_model(X, 2, min_step=0.01)
    assert compute_excess_loss(model, true_mixture, held_out) < 0.05
    assert model.score_many(held_out) == pytest.approx(
        -em.compute_log_probability(get_parameters(model), held_out)
    )


def test_unseen_bit_value_has_high_finite_score():
    model = fit_model(["0000"] * 20_000)
    assert model.score_one("0000") < 0.01
    assert 8 < model.score_one("0100") < model.score_one("1111") < math.inf


def test_long_strings_do_not_underflow():
    true_mixture, X, held_out = sample_mixture(5, 4096, 1000)
    model = fit_model(X)
    assert compute_excess_loss(model, true_mixture, held_out[:100]) < 0.05
    # The most likely component's partial product would underflow after the first third of this string.
    spliced = (np.where(np.arange(4096) < 1400, *true_mixture.probabilities[:2]) > 0.5)[None] * 1
    assert model.score_many(spliced) == pytest.approx(
        -em.compute_log_probability(get_parameters(model), spliced)
    )


def test_missing_bits_are_marginalized():
    true_mixture, X, held_out = sample_mixture(3, 16, 20_000)
    model = fit_model(np.where(np.random.default_rng(0).random(X.shape) < 0.3, np.nan, X), 3)
    assert compute_excess_loss(model, true_mixture, held_out) < 0.01
    other_bits = dict(enumerate(held_out[0, 1:].tolist(), 1))
    marginal = -logsumexp([-model.score_one({0: bit, **other_bits}) for bit in (0, 1)])
    for record in (
        other_bits,
        {0: None, **other_bits},
        {0: math.nan, **other_bits},
        [None, *other_bits.values()],
    ):
        assert model.score_one(record) == pytest.approx(marginal)
    assert model.score_one({}) == pytest.approx(0, abs=1e-9)


def test_new_bit_starts_uniform_and_is_learned():
    model = fit_model([{"a": 1, "b": 1}, {"a": 0, "b": 0}] * 1000, 2)
    assert model.score_one({"a": 1, "new": 1}) == pytest.approx(model.score_one({"a": 1}) + math.log(2))
    model.learn_many([{"a": 1, "b": 1, "new": 1}, {"a": 0, "b": 0, "new": 0}] * 100)
    assert model.score_one({"a": 1, "new": 0}) > model.score_one({"a": 1, "new": 1}) + 4


@pytest.mark.parametrize(("components", "bits"), [(1, 16), (3, 16), (5, 32), (8, 64), (14, 64)])
def test_auto_finds_true_component_count(components, bits):
    for seed in range(5):
        model = fit_model(sample_mixture(components, bits, 10_000, seed)[1], "auto", seed)
        assert abs(len(model.weights) - components) <= 1


def test_auto_reduces_component_count_and_respects_limit():
    eight_component_strings, two_component_strings = (
        sample_mixture(8, 48, 10_000)[1],
        sample_mixture(2, 48, 150_000, seed=1)[1],
    )
    assert len(fit_model(eight_component_strings, "auto", max_components=5).weights) == 5
    assert len(fit_model(np.vstack([eight_component_strings, two_component_strings]), "auto").weights) <= 3


@pytest.mark.parametrize("rate", [0.01, 0.1])
def test_log_tau_gives_requested_false_alert_rate(rate):
    true_mixture, X, held_out = sample_mixture(4, 40, 20_000)
    model, rng = fit_model(X), np.random.default_rng(1)
    new_strings = generators.sample_strings(true_mixture, 20_000, rng)
    for log_tau in model.log_tau(rate), model.log_tau(rate, held_out):
        assert (-model.score_many(new_strings) <= log_tau).mean() == pytest.approx(rate, rel=0.4)
        assert np.mean([model.is_self(x, log_tau) for x in rng.integers(2, size=(500, 40))]) < 0.02


def test_log_tau_accepts_ties_and_requires_enough_strings():
    model = fit_model(["0101"] * 500)
    assert model.is_self("0101", model.log_tau(0.1, ["0101"] * 50))
    with pytest.raises(ValueError, match="needs 999 held-out strings, and there are 500"):
        model.log_tau(0.001)


def test_refit_on_samples_recovers_distribution():
    model = fit_model(sample_mixture(4, 12, 10_000)[1], 4)
    refitted, universe = fit_model(model.sample(30_000), 4, seed=1), em.enumerate_strings(12)
    scores = model.score_many(universe)
    assert np.exp(-scores) @ (refitted.score_many(universe) - scores) < 0.02
    assert model.sample(5) == model.sample(5) != model.sample(5, seed=1)
    assert fit_model([{"up": 1, "down": 0}] * 2000).sample(1) == [{"up": 1, "down": 0}]


def test_score_is_independent_of_string_representation():
    model = fit_model(sample_mixture(2, 4, 200)[1], threshold=5)
    model.learn_many(["0110", "1000"] * 50)
    variants = [
        "0110",
        [0, 1, 1, 0],
        (False, True, True, False),
        np.array([0, 1, 1, 0]),
        {0: 5, 1: 6, "2": "9", 3: -1},
    ]
    assert len({model.score_one(x) for x in variants * 2} | set(model.score_many(variants))) == 1
    assert model.score_one("0110") != model.score_one("0000")


@pytest.mark.parametrize(
    "record", ["", "01 1", "0121", "01é1", "01\ud8001", [0, 2, 1, 0], b"0110", 5, None, {0: "on"}]
)
def test_malformed_record_is_rejected_without_state_change(record):
    model = fit_model(["0110"] * 10)
    model.score_one("0110")
    before = model.to_bytes()
    for call in model.score_one, model.learn_one, lambda x: model.learn_many(["0110", x]):
        with pytest.raises(RecordError):
            call(record)
    assert model.to_bytes() == before


@pytest.mark.parametrize(
    "setting",
    [{"n_components": 0}, {"n_components": "many"}, {"seed": -1}, {"min_step": 1}, {"pseudo_count": 0}],
)
def test_invalid_setting_error_names_parameter(setting):
    with pytest.raises(ValueError, match=next(iter(setting))):
        BernoulliMixture(**setting)
