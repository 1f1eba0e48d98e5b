"""Checks that apply to every estimator in `streamsns.__all__`."""

import pickle
import random
from itertools import pairwise

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from river import anomaly, base, checks, compose, datasets, evaluate, linear_model, metrics, preprocessing

import streamsns
from streamsns import GPCA, BernoulliMixture, BitEncoder

PUBLIC = [getattr(streamsns, name) for name in streamsns.__all__]
DEFAULTS = [
    estimator_class()
    for estimator_class in PUBLIC
    if isinstance(estimator_class, type) and issubclass(estimator_class, base.Estimator)
]
VARIANTS = {
    "auto": BernoulliMixture("auto"),
    "paper": GPCA(scoring="paper"),
    "likelihood": GPCA(
        families={"f1": "gamma", "f3": "poisson", "f7": ("binomial", 200)}, scoring="likelihood"
    ),
    "gray": BitEncoder(gray=True, bounds={"f1": (0, 200)}),
}
MODELS = {str(model): model for model in DEFAULTS} | VARIANTS

SHUTTLE = list(datasets.Shuttle().take(3000))
# Some values are missing, and one field first appears at record 151.
RECORDS = [
    {name: value for i, (name, value) in enumerate(x.items()) if (t + i) % 13 and (i != 4 or t > 150)}
    for t, (x, _) in enumerate(SHUTTLE[:1200])
]
NAMES = list(SHUTTLE[0][0])
COLUMNS = {name: [x.get(name) for x in RECORDS] for name in NAMES}
CONTAINERS = {
    "list": lambda: RECORDS,
    "pandas": lambda: pd.DataFrame(COLUMNS),
    "pandas nullable": lambda: pd.DataFrame(COLUMNS).convert_dtypes(),
    "polars": lambda: pl.DataFrame(COLUMNS),
    "arrow": lambda: pa.table(COLUMNS),
    "arrow batch": lambda: pa.record_batch(COLUMNS),
}


def make_model_fixture(base_class):
    @pytest.fixture(params=[name for name, model in MODELS.items() if isinstance(model, base_class)])
    def cloned_model(request):
        return MODELS[request.param].clone()

    return cloned_model


model, detector, transformer = (
    make_model_fixture(base.Estimator),
    make_model_fixture(base.AnomalyDetector),
    make_model_fixture(base.Transformer),
)


def score_or_transform(model, x):
    return model.score_one(x) if isinstance(model, base.AnomalyDetector) else model.transform_one(x)


def run_prequential(model, records):
    results = []
    for x in records:
        results.append(score_or_transform(model, x))
        model.learn_one(x)
    return results


def test_discovery_finds_all_public_estimators():
    assert {"BernoulliMixture", "BitEncoder", "Detector", "GPCA"} <= set(MODELS)


def test_river_checks_pass_without_skips(model, monkeypatch):
    monkeypatch.setattr(datasets, "CreditCard", datasets.Shuttle)  # CreditCard would be downloaded.
    assert not model._unit_test_skips()
    checks.check_estimator(model)


def test_clone_resets_state_and_copy_preserves_it(model):
    initial_results = run_prequential(model, RECORDS[:500])
    assert run_prequential(model.clone(), RECORDS[:500]) == initial_results
    copies = [pickle.loads(pickle.dumps(model)), model.clone(include_attributes=True)]
    expected = run_prequential(model, RECORDS[500:])
    for copy in copies:
        assert run_prequential(copy, RECORDS[500:]) == expected


def test_results_are_independent_of_key_order(model):
    shuffled = [dict(random.Random(t).sample(list(x.items()), len(x))) for t, x in enumerate(RECORDS)]
    assert run_prequential(model.clone(), shuffled) == run_prequential(model, RECORDS)


def test_scores_are_finite_from_first_record(detector):
    assert np.isfinite(run_prequential(detector, RECORDS)).all()


def test_scoring_does_not_change_state(detector):
    unscored = detector.clone()
    for x in RECORDS:
        detector.score_one({"never learned": 1e9, **x})
        detector.score_one(x)
        detector.learn_one(x)
        unscored.learn_one(x)
    detector.score_many([{"another": 1}, *RECORDS])
    assert detector.to_bytes() == unscored.to_bytes()


@pytest.mark.parametrize("snapshot_index", [0, 3, 700])
def test_restored_snapshot_gives_identical_scores(detector, snapshot_index):
    run_prequential(detector, RECORDS[:snapshot_index])
    restored = streamsns.from_bytes(detector.to_bytes())
    assert run_prequential(restored, RECORDS[snapshot_index:]) == run_prequential(
        detector, RECORDS[snapshot_index:]
    )
    assert restored.to_bytes() == detector.to_bytes()


def test_corrupted_snapshot_is_rejected(detector):
    data = detector.to_bytes()
    for corrupted in b"", data[:-1], data[:-1] + bytes([data[-1] ^ 1]), pickle.dumps(detector):
        with pytest.raises(ValueError, match="snapshot"):
            streamsns.from_bytes(corrupted)


@pytest.mark.parametrize("container", CONTAINERS)
def test_learn_many_matches_learn_one_for_any_container(model, container):
    reference, X = model.clone(), CONTAINERS[container]()
    for x in RECORDS:
        reference.learn_one(x)
    boundaries = [0, 0, 1, 8, 300, 301, len(RECORDS)]
    for start, stop in pairwise(boundaries):
        model.learn_many(X[start:stop])
    expected = [score_or_transform(reference, x) for x in RECORDS[:200]]
    assert [score_or_transform(model, x) for x in RECORDS[:200]] == expected
    if isinstance(model, base.AnomalyDetector):
        assert model.score_many(X[:200]).tolist() == expected
        assert len(model.score_many(X[:0])) == 0


@pytest.mark.parametrize("order", "CF")
def test_array_columns_are_positional_fields(detector, order):
    array, reference = np.array([list(x.values()) for x, _ in SHUTTLE[:600]], order=order), detector.clone()
    records = [dict(enumerate(row)) for row in array.tolist()]
    detector.learn_many(array)
    run_prequential(reference, records)
    assert detector.score_many(array).tolist() == [reference.score_one(x) for x in records]


@pytest.mark.parametrize("container", CONTAINERS)
def test_transform_many_preserves_container_type(transformer, container):
    X = CONTAINERS[container]()
    transformer.learn_many(X)
    result = transformer.transform_many(X[100:200])
    assert type(result) is (pa.Table if container == "arrow batch" else type(X))
    if container.startswith("pandas"):
        assert result.index.equals(X.index[100:200])
    rows = result if container == "list" else pa.table(result).to_pylist()
    for row, x in zip(rows, RECORDS[100:200], strict=True):
        actual = {str(name): value for name, value in row.items() if value is not None and value == value}
        assert actual == {str(name): value for name, value in transformer.transform_one(x).items()}


def test_memory_usage_is_bounded(detector):
    X = pd.DataFrame(COLUMNS)
    sizes = []
    for _ in range(2):
        for _ in range(10):
            detector.learn_many(X)
        sizes.append(detector._raw_memory_usage)
    assert sizes[1] < 1.05 * sizes[0]


def test_detector_runs_in_pipeline_under_progressive_validation(detector):
    pipeline = compose.Discard("f2") | detector
    assert evaluate.progressive_val_score(SHUTTLE, pipeline, metrics.ROCAUC()).get() > 0.6


@pytest.mark.parametrize("filter_class", [anomaly.QuantileFilter, anomaly.ThresholdFilter])
def test_river_filters_flag_anomalies_more_often_than_inliers(detector, filter_class):
    records, labels = zip(*SHUTTLE, strict=True)
    threshold = np.quantile(run_prequential(detector.clone(), records), 0.9)
    wrapper, flags = filter_class(detector, 0.9 if filter_class is anomaly.QuantileFilter else threshold), []
    for x in records[:300]:
        detector.learn_one(x)
    for x in records:
        flags.append(wrapper.classify(wrapper.score_one(x)))
        wrapper.learn_one(x)
    flags, is_anomaly = np.array(flags), np.array(labels, bool)
    assert flags[is_anomaly].mean() > 2 * flags[~is_anomaly].mean()


def test_transformer_runs_in_classifier_pipeline(transformer):
    pipeline = transformer | preprocessing.StandardScaler() | linear_model.LogisticRegression()
    assert evaluate.progressive_val_score(SHUTTLE, pipeline, metrics.ROCAUC()).get() > 0.9


def test_pipeline_learns_data_frame(transformer):
    pipeline = transformer | BernoulliMixture()
    pipeline.learn_many(pl.DataFrame(COLUMNS))
    assert list(map(str, pipeline[1].fields)) == sorted(map(str, transformer.transform_one(SHUTTLE[0][0])))
    assert pipeline.score_one(RECORDS[0]) > 0
