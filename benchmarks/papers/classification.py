"""The classification rates that Stibor left to future work: the mixture against negative selection."""

import numpy as np

from streamsns import BitEncoder
from tests.oracles import bernoulli_em as em
from tests.oracles import generators
from tests.oracles.negative_selection import convert_to_indices, generate_detectors

from ..learners import load_labeled_matrix
from .output import print_table
from .stibor import AFFINITIES, POINTS, SELF, fit_single_pass

FALSE_ALERT_RATE = 0.05
HEADER = ["Data", "Method", "False alerts", "Detected", "Difference"]


def _compute_rates(is_flagged, self_strings, non_self_strings):
    return is_flagged(self_strings).mean(), is_flagged(non_self_strings).mean()


def _evaluate_online(train, held_out, *test):
    model = fit_single_pass(train, 16, 0)
    log_tau = model.log_tau(FALSE_ALERT_RATE, held_out)
    return _compute_rates(lambda X: -model.score_many(X) <= log_tau, *test)


def _evaluate_batch(train, held_out, *test):
    mixture = em.select_by_aic(train, (4, 8, 12, 16, 20), np.random.default_rng(0), restarts=1)
    log_tau = np.quantile(em.compute_log_probability(mixture, held_out), FALSE_ALERT_RATE, method="lower")
    return _compute_rates(lambda X: em.compute_log_probability(mixture, X) < log_tau, *test)


def _compare_methods(train, held_out, *test):
    """Return {method: (false alert rate, detection rate)}.

    Negative selection trains on `train` and `held_out`, and uses the r that is best on `test`.
    """
    results = {
        "online mixture": _evaluate_online(train, held_out, *test),
        "batch mixture": _evaluate_batch(train, held_out, *test),
    }
    for name, affinity in AFFINITIES.items():
        rates = {}
        for r in range(1, 17):
            non_self = generate_detectors(np.vstack([train, held_out]), affinity, r).non_self
            rates[r] = [non_self[convert_to_indices(X)].mean() for X in test]
        best = max(rates, key=lambda r: rates[r][1] - rates[r][0])
        results[f"{name}, r = {best}"] = rates[best]
    return results


def _format_rows(data, results):
    return [[data, name, *(f"{100 * x:.1f} %" for x in (a, b, b - a))] for name, (a, b) in results.items()]


def evaluate_synthetic_data():
    rng, encoder = np.random.default_rng(1), BitEncoder()
    encoder.learn_many(POINTS)
    new_strings = np.array(
        [list(bits.values()) for bits in encoder.transform_many(generators.sample_stibor_points(20_000, rng))]
    )
    results = _compare_methods(SELF[:4000], SELF[4000:], new_strings, em.enumerate_strings(16))
    print_table(
        "Classification: new self strings against all 65,536", HEADER, _format_rows("synthetic", results)
    )
    false_alerts, detected = np.array(list(results.values())).T
    margins = detected - false_alerts
    return {
        "both mixtures separate self from non-self better than negative selection at any r": (
            margins[:2].min() > margins[2:].max()
        ),
        "τ gives the chosen 5 % of false alerts, within 2 points": (
            np.abs(false_alerts[:2] - FALSE_ALERT_RATE).max() < 0.02
        ),
    }


def evaluate_real_data(data_directory):
    paths, rows, claims = sorted(data_directory.glob("streams/binary_*.jsonl.gz")), [], {}
    if not paths:
        print(f"\nSkipped the real bit strings: {data_directory} has no streams/binary_*.jsonl.gz")
        return claims
    for path in paths:
        X, is_anomaly = load_labeled_matrix(path)
        normal = X[~is_anomaly]
        parts = [*np.split(normal, [len(normal) // 2, len(normal) * 7 // 10]), X[is_anomaly][::2]]
        # A complete detector set is feasible only for short strings. The anomalies excluded from the test
        # select 16 informative bits, which all methods share.
        signal = np.abs(X[is_anomaly][1::2].mean(axis=0) - parts[0].mean(axis=0))
        selected_bits = np.sort(np.argsort(-signal, kind="stable")[:16])
        results = _compare_methods(*(part[:, selected_bits] for part in parts))
        results[f"online mixture, all {X.shape[1]:,} bits"] = _evaluate_online(*parts)
        name = path.name.removeprefix("binary_").removesuffix(".jsonl.gz")
        rows += _format_rows(name, results)
        claims[f"{name}: τ keeps the online mixture's false alerts under 8 %"] = (
            results["online mixture"][0] < 0.08
        )
    print_table("Classification: real bit strings", HEADER, rows)
    return claims
