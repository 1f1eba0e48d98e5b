"""Checks that every module of `streamsns.scorers` with SCORER_IDS keeps the contract of `registry.py`."""

import importlib
import inspect
import pkgutil
import random

import numpy as np
import pytest

from streamsns import Detector, from_bytes, scorers
from streamsns.detector.runner import thread_state
from streamsns.detector.state import Model
from streamsns.features.event_features import EventFeatures
from streamsns.features.fields import MAX_FIELD_COUNT, Field
from streamsns.runtime import table
from streamsns.runtime.jit import jit_kernel
from streamsns.runtime.schema import get_attributes
from streamsns.scorers import registry
from streamsns.scorers.predictions import Prediction, reset_predictions
from streamsns.snapshots import container

MODULES = [
    module
    for info in pkgutil.iter_modules(scorers.__path__, f"{scorers.__name__}.")
    if hasattr(module := importlib.import_module(info.name), "SCORER_IDS")
]
PARAMETERS = {
    "score_event": ["predictions"],
    "learn_event": ["weights"],
    "predict_field": ["field_index", "scorer_id", "expected"],
    "compute_log_densities": ["field_index", "log_densities"],
}
STATE_CLASSES = registry.Scorers.__annotations__

for_each_scorer = pytest.mark.parametrize("name", registry.SCORER_MODULES)


@jit_kernel
def run_scorers(models, workspaces, scorer_id):
    model, event = models[0], workspaces[0].event
    reset_predictions(event.predictions, event.features.encoded, registry.SCORER_COUNT)
    registry.score_event(
        scorer_id, model.scoring.scorers, event.scorers, model.features, event.features, event.predictions
    )


def generate_records(count, seed, anomaly_rate=0.0):
    """Return records with entities, correlated numbers, a counter, a category and text."""
    rng, records = random.Random(seed), []
    for index in range(count):
        host, user, load = rng.randrange(8), rng.randrange(20), rng.gauss(0, 1)
        record = {
            "host": f"h{host}",
            "user": f"u{user}",
            "cpu": 10.0 * host + rng.gauss(0, 1),
            "reads": 50.0 + 5.0 * load + rng.gauss(0, 0.5),
            "writes": 20.0 - 2.0 * load + rng.gauss(0, 0.2),
            "total": 100 * index + rng.randrange(50),
            "region": f"r{host % 2}",
            "message": f"request {rng.getrandbits(32)} done",
        }
        if rng.random() < anomaly_rate:
            record |= {"cpu": 500.0, "reads": 5.0, "region": "other", "message": "disk failure imminent"}
        records.append(record)
    return records


def dump_state(records, state, path=""):
    """Return a copy of each attribute of `records`, transient ones included, keyed by its dotted path."""
    arrays = {}
    for name, column, max_rows in get_attributes(state):
        if isinstance(column.element_type, str):
            arrays[path + name] = records[name].tobytes()
        else:
            children = table.read_rows(records[name], column.element_type) if max_rows else records[name]
            arrays |= dump_state(children, column.element_type, f"{path}{name}.")
    return arrays


def count_state_bytes(detector, name):
    state = dump_state(detector._runner.model["scoring"]["scorers"][name], STATE_CLASSES[name])
    return sum(map(len, state.values()))


def read_predictions():
    """Return the predictions of the last scored record, with shape (scorer ID, field index)."""
    event = thread_state.scratch.workspace["event"]
    stride, active_fields = (
        event["predictions"]["stride"][0],
        event["features"]["encoded"]["active_fields"][0],
    )
    rows = table.read_rows(event["predictions"]["table"], Prediction)[: registry.SCORER_COUNT * stride]
    return rows.reshape(-1, stride)[:, active_fields["indices"][: active_fields["count"]]]


def find_predicting_ids(predictions):
    return set(np.flatnonzero((predictions != np.zeros((), predictions.dtype)).any(axis=1)).tolist())


@pytest.fixture(scope="module")
def stream():
    return generate_records(3000, seed=0), generate_records(3060, seed=1, anomaly_rate=0.3)[3000:]


@pytest.fixture(scope="module")
def snapshot(stream):
    detector = Detector()
    detector.learn_many(stream[0])
    return detector.to_bytes()


def test_registry_lists_every_scorer_module():
    assert set(registry.SCORER_MODULES.values()) == set(MODULES)
    assert registry.ScorerOutputs.__annotations__.keys() == STATE_CLASSES.keys()


def test_scorer_ids_are_unique():
    scorer_ids = [registry.RECORD_SCORER_ID, *(i for module in MODULES for i in module.SCORER_IDS)]
    assert len(set(scorer_ids)) == len(scorer_ids)
    assert max(scorer_ids) < registry.SCORER_COUNT <= 63  # `untrained_mask` has a bit for each.


@for_each_scorer
def test_scorer_functions_have_documented_parameters(name):
    module = registry.SCORER_MODULES[name]
    assert hasattr(module, "score_event")
    for function_name, parameters in PARAMETERS.items():
        if function := getattr(module, function_name, None):
            actual = list(inspect.signature(function.py_func).parameters)
            assert actual == ["scorer", "output", "features", "event", *parameters]


def test_scorers_change_neither_model_nor_event_features(snapshot, stream):
    detector, workspace = from_bytes(snapshot), thread_state.scratch.workspace
    for record in stream[1][:12]:
        detector.score_one(record)
        model, features = detector._runner.model, workspace["event"]["features"]
        expected = dump_state(model, Model), dump_state(features, EventFeatures), read_predictions().tolist()
        run_scorers(model, workspace, registry.ALL_SCORERS)
        actual = dump_state(model, Model), dump_state(features, EventFeatures), read_predictions().tolist()
        assert actual == expected


def test_score_many_leaves_snapshot_unchanged(snapshot, stream):
    detector = from_bytes(snapshot)
    detector.score_many(stream[1])
    assert detector.to_bytes() == snapshot


@pytest.mark.parametrize(
    "name", [name for name, module in registry.SCORER_MODULES.items() if module.SCORER_IDS]
)
def test_scorer_writes_only_own_predictions(name, snapshot, stream):
    detector, scorer_ids, predicting_ids = (
        from_bytes(snapshot),
        registry.SCORER_MODULES[name].SCORER_IDS,
        set(),
    )
    for record in stream[1]:
        detector.score_one(record)
        expected = read_predictions()[scorer_ids]
        run_scorers(detector._runner.model, thread_state.scratch.workspace, scorer_ids[0])
        predictions = read_predictions()
        assert predictions[scorer_ids].tolist() == expected.tolist()  # No scorer depends on another.
        predicting_ids |= find_predicting_ids(predictions)
    assert predicting_ids == set(scorer_ids)


@pytest.fixture(scope="module")
def state_sizes():
    """Return each scorer's size in bytes after two equal runs of records with ever-new fields and values."""
    rng, detector, sizes = random.Random(0), Detector(), []
    for _ in range(2):
        for _ in range(MAX_FIELD_COUNT // 64 + 8):
            names = [f"x{rng.getrandbits(48)}" for _ in range(64)]
            detector.learn_many(
                [{name: rng.random() for name in names} | {"user": f"u{rng.random()}"} for _ in range(48)]
            )
        sizes.append({name: count_state_bytes(detector, name) for name in registry.SCORER_MODULES})
    assert (
        len(table.read_rows(detector._runner.model["features"]["encoder"]["fields"]["table"], Field))
        == MAX_FIELD_COUNT
    )
    return sizes


@for_each_scorer
def test_scorer_memory_is_bounded(name, state_sizes):
    assert state_sizes[1][name] <= 1.05 * state_sizes[0][name]


@for_each_scorer
def test_scorer_state_survives_snapshot(name, stream):
    original = Detector()
    original.learn_many(stream[0])
    restored, scorer_ids = from_bytes(original.to_bytes()), registry.SCORER_MODULES[name].SCORER_IDS
    for record in stream[1]:
        expected = original.process_one(record), read_predictions()[scorer_ids].tolist()
        assert (restored.process_one(record), read_predictions()[scorer_ids].tolist()) == expected
    assert restored.to_bytes() == original.to_bytes()


def test_older_snapshot_opens_with_missing_scorer_untrained(snapshot, stream, monkeypatch):
    header, arrays = container.unpack_snapshot(snapshot)
    gains = "scorer.skills.skills.gains"
    older = {name: array for name, array in arrays.items() if not name.startswith("scorer.memory.")}
    older_snapshot = container.pack_snapshot(header, older | {gains: arrays[gains][:, :-1]})
    with pytest.raises(ValueError, match="is missing"):
        from_bytes(older_snapshot)
    monkeypatch.setattr(container, "VERSION", container.VERSION + 1)
    _, upgraded = container.unpack_snapshot(from_bytes(older_snapshot).to_bytes())
    assert upgraded["scorer.memory.remembered"] == 0 < arrays["scorer.memory.remembered"]
    np.testing.assert_array_equal(upgraded[gains][:, :-1], arrays[gains][:, :-1])
    np.testing.assert_array_equal(upgraded["scorer.mixture.purities"], arrays["scorer.mixture.purities"])
