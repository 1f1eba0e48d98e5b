"""The CPU time of BernoulliMixture and GPCA, compared with HalfSpaceTrees and StepMix in the same run."""

import argparse
from pathlib import Path

import numpy as np
from river import anomaly
from stepmix import StepMix

from streamsns import GPCA, BernoulliMixture
from tests.oracles import bernoulli_em as em
from tests.oracles import generators

from . import streams
from .timing import measure_cpu_seconds

ROUNDS = 5


def load_labeled_matrix(path):
    """Return the numeric fields of the stream at `path` as a matrix, and its boolean anomaly labels."""
    records, labels = streams.load_stream(path)
    names = [name for name, value in records[0].items() if not isinstance(value, str)]
    return np.array([[record[name] for name in names] for record in records]), labels.astype(bool)


def run_prequential(model, records):
    for x in records:
        model.score_one(x)
        model.learn_one(x)


def compare_with_half_space_trees(title, learner_class, X):
    names = [f"field_{j}" for j in range(X.shape[1])]
    records = [dict(zip(names, row, strict=True)) for row in X.tolist()]
    factories = learner_class, lambda: anomaly.HalfSpaceTrees(seed=0)
    # The minimum over alternating rounds excludes compilation and interference from other processes.
    rounds = [
        [measure_cpu_seconds(run_prequential, factory(), records) for factory in factories]
        for _ in range(ROUNDS)
    ]
    learner_time, peer_time = np.min(rounds, axis=0) / len(records) * 1e6
    print(
        f"{learner_class.__name__} score_one + learn_one, {title}, {len(names)} fields: "
        f"{learner_time:.2f} µs; HalfSpaceTrees {peer_time:.1f} µs; "
        f"{peer_time / learner_time:.1f}× (target 8×)"
    )


def compare_with_stepmix():
    X, held_out = np.split(generators.sample_stibor_strings(70_000, np.random.default_rng(0)), [50_000])
    models = [BernoulliMixture() for _ in range(ROUNDS)]
    learner_time = min(measure_cpu_seconds(model.learn_many, X) for model in models)
    peer = StepMix(n_components=16, measurement="binary", random_state=0, progress_bar=0)
    peer_time = measure_cpu_seconds(peer.fit, X)
    batch_loss = -em.compute_log_probability(
        em.fit_mixture(X, 16, np.random.default_rng(0))[0], held_out
    ).mean()
    loss, peer_loss = models[0].score_many(held_out).mean(), -peer.score(held_out)
    print(
        f"BernoulliMixture learn_many, 50,000 strings: {1e3 * learner_time:.1f} ms; "
        f"StepMix {peer_time:.1f} s; {peer_time / learner_time:.0f}× (target 50×)\n"
        f"  held-out loss {loss:.3f}; StepMix {peer_loss:.3f}; batch EM {batch_loss:.3f}; "
        f"{loss / min(batch_loss, peer_loss) - 1:+.2%} on the better (target under 1 %)"
    )


def main(data_directory):
    compare_with_stepmix()
    compare_with_half_space_trees(
        "Stibor's strings",
        BernoulliMixture,
        generators.sample_stibor_strings(10_000, np.random.default_rng(0)),
    )
    for name in "mixed_nslkdd", "numeric_satimage2", "numeric_shuttle", "binary_apascal":
        X, _ = load_labeled_matrix(Path(data_directory) / "streams" / f"{name}.jsonl.gz")
        # HalfSpaceTrees needs values in [0, 1]. Both sides get the same ready-made records.
        X = (X - X.min(axis=0)) / np.maximum(np.ptp(X, axis=0), 1e-9)
        compare_with_half_space_trees(name, BernoulliMixture, (np.median(X, axis=0) < X) * 1)
        compare_with_half_space_trees(name, GPCA, X)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data_directory", type=Path)
    main(parser.parse_args().data_directory)
