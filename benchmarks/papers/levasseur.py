"""Levasseur's Figures 3 and 4."""

import numpy as np

from streamsns import GPCA
from streamsns.learners.gpca.kernels import SHRINKAGE
from tests.oracles import batch_gpca, families, generators

from .output import BASELINE, BATCH, ONLINE, create_figure, print_table, save_figure

SEEDS = range(10)
METHODS = {"classical PCA": BASELINE, "batch GPCA": BATCH, "online GPCA": ONLINE}
FALSE_ALARM_RATES = np.geomspace(1e-3, 1, 301)
ONE_PERCENT_INDEX = 100  # the index of 0.01 in FALSE_ALARM_RATES


def _evaluate_methods(q, seed):
    """Return each method's AUC, and its detection rate at each of FALSE_ALARM_RATES."""
    X, is_anomaly = generators.sample_levasseur_records(q, np.random.default_rng(seed))
    (train, test), is_anomaly = np.split(X, 2), is_anomaly[len(X) // 2 :]
    pca = batch_gpca.fit_pca(train, q)
    batch = batch_gpca.Collins(train, [families.make_exponential()] * 3, q, prior=SHRINKAGE)
    online = GPCA(q, "exponential", seed, scoring="paper")
    online.learn_many(train)
    aucs, curves = [], []
    for scores in (
        np.linalg.norm((test - pca.offset) @ pca.basis, axis=1),
        batch.score(test),
        online.score_many(test),
    ):
        # The fraction of normal records flagged by a threshold just below each anomaly's score.
        false_alarm_rates = (scores[~is_anomaly] >= scores[is_anomaly, None]).mean(axis=1)
        aucs.append(1 - false_alarm_rates.mean())
        curves.append((false_alarm_rates <= FALSE_ALARM_RATES[:, None]).mean(axis=1))
    return aucs, curves


def plot_roc_curves():
    figure, axes = create_figure(1, 2, (10, 3.8), sharey=True)
    rows, claims = [], {}
    for q, panel in enumerate(axes, 1):
        aucs, curves = map(np.array, zip(*(_evaluate_methods(q, seed) for seed in SEEDS), strict=True))
        for m, (name, color) in enumerate(METHODS.items()):
            mean = curves[:, m].mean(axis=0)
            panel.plot(FALSE_ALARM_RATES, mean, color=color, label=name, ls="--" if color == ONLINE else "-")
            panel.fill_between(
                FALSE_ALARM_RATES,
                curves[:, m].min(axis=0),
                curves[:, m].max(axis=0),
                color=color,
                alpha=0.12,
                lw=0,
            )
            rows.append(
                [
                    q,
                    name,
                    f"{aucs[:, m].mean():.3f} ± {aucs[:, m].std():.3f}",
                    f"{100 * mean[ONE_PERCENT_INDEX]:.0f} %",
                ]
            )
        panel.set(xscale="log", xlabel="probability of false alarm", title=f"q = {q}", xlim=(1e-3, 1))

        pca, gpcas = curves[:, 0].mean(axis=0), curves[:, 1:].mean(axis=0)
        wins = ((gpcas > pca) | (gpcas == 1)).all(axis=0)
        if q == 1:
            claims["q = 1: batch and online GPCA beat PCA at every false-alarm rate"] = wins.all()
        else:
            claims["q = 2: batch and online GPCA beat PCA at false-alarm rates to 10 %"] = wins[
                FALSE_ALARM_RATES <= 0.1
            ].all()
        gap = np.abs(aucs[:, 2] - aucs[:, 1]).max()
        claims[f"q = {q}: online is within 0.02 AUC of batch for every seed (at most {gap:.3f})"] = gap < 0.02
    axes[0].set(ylabel="probability of detection")
    axes[0].legend(frameon=False, loc="lower left", bbox_to_anchor=(0.05, 0.1))
    save_figure(figure, "levasseur-roc")
    print_table(
        f"Levasseur: {len(SEEDS)} seeds", ["q", "Method", "AUC", "Detected at 1 % false alarms"], rows
    )
    return claims
