"""Record input and snapshots of BernoulliMixture and GPCA."""

import json
import math
import sys
from collections import OrderedDict
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamsns import GPCA, BernoulliMixture, RecordError, from_bytes
from streamsns.learners import learner
from streamsns.snapshots import container

parametrize_learners = pytest.mark.parametrize("learner_class", [BernoulliMixture, GPCA])
SNAPSHOTS = Path(__file__).with_name("snapshots")

values = st.one_of(
    st.floats(),
    st.integers(),
    st.booleans(),
    st.none(),
    st.sampled_from([10**400, "1.5", " ", pd.NA, np.float64(2), np.int8(3)]),
)
records = st.dictionaries(st.sampled_from(["a", "b", 1000]), values)


def make_trained_model(learner_class):
    model = learner_class()
    model.learn_many(
        [dict(zip("abc", row, strict=True)) for row in np.random.default_rng(0).normal(size=(200, 3))]
    )
    return model


@parametrize_learners
@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(steps=st.lists(st.tuples(records, st.none() | records), max_size=20))
def test_fast_path_matches_batch_path(learner_class, steps):
    single_model, batch_model = make_trained_model(learner_class), make_trained_model(learner_class)
    for scored, learned in steps:
        learned = scored if learned is None else learned
        assert (
            single_model.score_one(scored)
            == single_model.score_one(scored)
            == batch_model.score_many([scored])[0]
            < math.inf
        )
        single_model.learn_one(learned)
        batch_model.learn_many([learned])
    assert single_model.to_bytes() == batch_model.to_bytes()


@parametrize_learners
def test_record_mutated_after_scoring_is_read_again(learner_class):
    model, reference, record = (
        make_trained_model(learner_class),
        make_trained_model(learner_class),
        {"a": 1.0, "b": 1.0, "c": 1.0},
    )
    model.score_one(record)
    record["b"] = -1.0
    model.learn_one(record)
    model.learn_one(record)
    reference.learn_many([record] * 2)
    assert model.to_bytes() == reference.to_bytes()


@parametrize_learners
def test_score_is_independent_of_numeric_type(learner_class):
    model = make_trained_model(learner_class)
    ones = [1, 1.0, True, "1", " 1 ", Decimal(1), np.float32(1), np.float64(1), np.int64(1), np.True_]
    variants = [mapping(a=single_model, b=-2) for single_model in ones for mapping in (dict, OrderedDict)]
    assert len({model.score_one(x) for x in variants} | set(model.score_many(variants))) == 1


@parametrize_learners
def test_fast_path_preserves_reference_counts(learner_class):
    model, key, value = learner_class(), "".join(["lo", "ad"]), float("1.5")
    model.learn_one({"load": 0.5})
    model.learn_one({"load": 0.5})
    record = {key: value}
    before = [sys.getrefcount(item) for item in (record, key, value)]
    for _ in range(100):
        model.score_one(record)
        model.learn_one(record)
    assert [sys.getrefcount(item) for item in (record, key, value)] == before


@parametrize_learners
@pytest.mark.parametrize(
    "record",
    [{"a": "secret"}, {"a": [1, 2]}, {"a": {"b": 1}}, {1: 0, "1": 0}, dict.fromkeys(range(20_000), 0)],
)
def test_rejected_record_preserves_state_and_error_omits_value(learner_class, record):
    model = make_trained_model(learner_class)
    before = model.to_bytes()
    for call in model.learn_one, model.score_one, lambda x: model.learn_many([{"a": 1}, x]):
        with pytest.raises(RecordError) as error:
            call(record)
        assert "secret" not in str(error.value)
    with pytest.raises(RecordError, match="list of records"):
        model.learn_many({"a": 1})
    assert model.to_bytes() == before


@parametrize_learners
def test_field_limit_evicts_rare_fields_first(learner_class, monkeypatch):
    monkeypatch.setattr(learner, "MAX_FIELDS", 32)
    stream = [{"regular": t % 2, f"id{t}": 1} for t in range(200)]
    single_model, batch_model = learner_class(), learner_class()
    for record in stream:
        single_model.learn_one(record)
    batch_model.learn_many(pd.DataFrame(stream))
    assert len(single_model.fields) <= 32
    assert {"regular", "id199"} <= set(single_model.fields)
    assert single_model.to_bytes() == batch_model.to_bytes()


@parametrize_learners
def test_snapshot_with_invalid_arrays_is_rejected(learner_class):
    header, arrays = container.unpack_snapshot(make_trained_model(learner_class).to_bytes())
    for table in arrays["table"][:-1], arrays["table"].astype("f4"), arrays["table"] * math.nan:
        with pytest.raises(ValueError, match="array 'table'"):
            from_bytes(container.pack_snapshot(header, {**arrays, "table": table}))
    header["settings"]["n_components"] = 3
    with pytest.raises(ValueError, match="does not match the settings"):
        from_bytes(container.pack_snapshot(header, arrays))


@pytest.mark.parametrize("name", ["mixture", "gpca"])
def test_checked_in_snapshot_reproduces_pinned_scores(name):
    model = from_bytes((SNAPSHOTS / f"{name}.snapshot").read_bytes())
    for line in (SNAPSHOTS / f"{name}.jsonl").read_text().splitlines():
        record, score = json.loads(line)
        assert model.score_one(record) == pytest.approx(score, rel=1e-6)
        model.learn_one(record)
