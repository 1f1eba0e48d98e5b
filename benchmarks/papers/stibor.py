"""Stibor's Table 1 and Figures 3 to 6."""

import numpy as np
from matplotlib.colors import ListedColormap, PowerNorm
from matplotlib.patches import Patch
from scipy.stats import multivariate_normal

from streamsns import BernoulliMixture
from tests.oracles import bernoulli_em as em
from tests.oracles import generators
from tests.oracles.negative_selection import (
    compute_contiguous_affinity,
    compute_hamming_affinity,
    convert_to_indices,
    generate_detectors,
)

from .output import BATCH, ONLINE, create_figure, print_table, save_figure

POINTS = generators.sample_stibor_points(5000, np.random.default_rng(0))
SELF = generators.encode_stibor_bits(POINTS)
UNIVERSE = em.enumerate_strings(16)
AFFINITIES = {"Hamming": compute_hamming_affinity, "r-contiguous": compute_contiguous_affinity}
RUN_COUNT = 20


def fit_single_pass(X, components, seed):
    model = BernoulliMixture(components, seed)
    model.learn_many(np.random.default_rng(seed).permutation(X))
    return model


def reproduce_table_1():
    sizes, rows, batch, online = range(1, 21), [], [], []
    for size in sizes:
        histories = [em.fit_mixture(SELF, size, np.random.default_rng(run))[1] for run in range(RUN_COUNT)]
        models = [fit_single_pass(SELF, size, run) for run in range(RUN_COUNT)]
        batch.append([em.compute_aic(history[-1], size, 16) for history in histories])
        online.append([model.aic(SELF) for model in models])
        columns = (
            batch[-1],
            [history[-1] for history in histories],
            [len(history) - 1 for history in histories],
            online[-1],
            [model.log_likelihood(SELF) for model in models],
        )
        rows.append([size, *(f"{np.mean(column):,.0f} ± {np.std(column):,.0f}" for column in columns)])
    header = ["M", "Batch AIC", "Batch log-likelihood", "Iterations", "Online AIC", "Online log-likelihood"]
    print_table(f"Table 1: mean ± standard deviation of {RUN_COUNT} runs", header, rows)

    figure, axes = create_figure(1, 1, (7, 3.6))
    claims = {}
    for name, aics, color in ("batch EM", batch, BATCH), ("online EM, one pass", online, ONLINE):
        mean = np.mean(aics, axis=1)
        axes.errorbar(sizes, mean, np.std(aics, axis=1), color=color, label=name, marker="o", ms=3, capsize=2)
        decrease_fraction = (mean[0] - mean) / (mean[0] - mean.min())
        claims[f"{name}: AIC has 75 % of its decrease by 5 components"] = decrease_fraction[4] > 0.75
        claims[f"{name}: AIC moves by under 3 % of its decrease from 15 to 20"] = (
            np.ptp(decrease_fraction[14:]) < 0.03
        )
    axes.set(xlabel="components", ylabel="AIC", xticks=sizes)
    axes.legend(frameon=False)
    save_figure(figure, "stibor-aic")
    ratios = np.mean(online, axis=1) / np.mean(batch, axis=1)
    return {
        **claims,
        "one pass over 5,000 strings is within 2 % of batch AIC at every size": ratios.max() < 1.02,
    }


def _draw_grid(axes, values, title, **options):
    image = axes.imshow(values.reshape(256, 256).T, origin="lower", interpolation_stage="rgba", **options)
    axes.set(xticks=[], yticks=[])
    axes.set_title(title, fontsize=10)
    return image


def _compute_true_probabilities():
    cells = np.indices((256, 256)).reshape(2, -1).T / 255 * np.ptp(POINTS, axis=0) + POINTS.min(axis=0)
    shapes = zip(generators.STIBOR_MEANS, generators.STIBOR_COVARIANCES, strict=True)
    density = sum(multivariate_normal(*shape).pdf(cells) for shape in shapes)
    return density / density.sum()


def plot_probability_maps():
    true_probabilities, sizes = _compute_true_probabilities(), (1, 2, 4, 8, 12, 20)
    figure, axes = create_figure(2, 1 + len(sizes), (14, 4.7))
    style = {"norm": PowerNorm(0.5, 0, true_probabilities.max()), "cmap": "viridis"}
    image = _draw_grid(axes[0, 0], true_probabilities, "true distribution", **style)
    _draw_grid(
        axes[1, 0], np.isin(np.arange(2**16), convert_to_indices(SELF)), "5,000 self strings", cmap="binary"
    )
    fits = {
        "batch": lambda size: em.compute_log_probability(
            em.fit_mixture(SELF, size, np.random.default_rng(0))[0], UNIVERSE
        ),
        "online": lambda size: -fit_single_pass(SELF, size, 0).score_many(UNIVERSE),
    }
    claims = {}
    for row, (name, fit) in zip(axes, fits.items(), strict=True):
        distances = []
        for panel, size in zip(row[1:], sizes, strict=True):
            probabilities = np.exp(fit(size))
            distances.append(np.abs(probabilities - true_probabilities).sum() / 2)
            _draw_grid(panel, probabilities, f"{name}, M = {size}", **style)
            panel.set_xlabel(f"distance {distances[-1]:.2f}", fontsize=9)
        claims[f"{name}: 20 components halve the total variation distance of 1 component"] = (
            distances[-1] < distances[0] / 2
        )
    figure.colorbar(
        image, ax=axes, label="P(u)", pad=0.01, extend="max", ticks=[0, 1e-5, 5e-5, 1e-4, 2e-4], format="%.5f"
    )
    save_figure(figure, "stibor-maps")
    return claims


def plot_detector_coverage():
    plotted_thresholds = {"Hamming": range(12, 17), "r-contiguous": (8, 10, 12, 14, 16)}
    colors = {"hole (passes as self)": "white", "covered (non-self)": "#a9c6de", "self string": "black"}
    figure, axes = create_figure(2, 5, (14, 7.2))
    claims = {}
    for row, (name, affinity) in zip(axes, AFFINITIES.items(), strict=True):
        repertoires = {r: generate_detectors(SELF, affinity, r) for r in range(1, 17)}
        for panel, r in zip(row, plotted_thresholds[name], strict=True):
            categories = np.where(repertoires[r].holes, 0, np.where(repertoires[r].non_self, 1, 2))
            detector_count, hole_count = repertoires[r].detectors.sum(), repertoires[r].holes.sum()
            title = f"{name}, r = {r}\n{detector_count:,} detectors, {hole_count:,} holes"
            _draw_grid(panel, categories, title, cmap=ListedColormap(list(colors.values())), vmin=0, vmax=2)
        claims[f"{name}: no detector survives at r ≤ 7, and no hole at r = 16"] = not (
            repertoires[7].detectors.any() or repertoires[16].holes.any()
        )
    patches = [Patch(facecolor=color, edgecolor="grey", label=label) for label, color in colors.items()]
    figure.legend(handles=patches, loc="outside lower center", ncols=3, frameon=False)
    save_figure(figure, "stibor-coverage")
    return claims
