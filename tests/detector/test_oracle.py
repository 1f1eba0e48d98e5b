"""The compiled scoring kernels agree with the reference implementation."""

import numpy as np
import pandas as pd
import pytest

from tests.oracles import scoring

from .helpers import ablate_state, train_detector
from .seeds import make_rng

TRAINING_COUNT, FIELD_COUNT = 10_000, 20


def generate_clustered_table(event_count):
    """Return clustered records with two latent factors and a skewed field, and noisy cluster labels.

    The records have too many fields for the detector to track them as time series.
    """
    rng = make_rng()
    cluster = rng.integers(4, size=event_count)
    numbers = rng.normal(0, 3, (4, FIELD_COUNT))[cluster] + rng.normal(size=(event_count, 2)) @ rng.normal(
        size=(2, FIELD_COUNT)
    )
    events = pd.DataFrame(rng.normal(numbers, 0.3)).add_prefix("x").assign(size=rng.lognormal(cluster, 1))
    return events, np.array(list("abcd"))[
        np.where(rng.random(event_count) < 0.01, rng.integers(4, size=event_count), cluster)
    ]


def disable_all_but_learners(arrays):
    """Disable the entity, time series and record-level scorers in the snapshot `arrays`."""
    arrays["encoder.fields.table.is_ordered"][:] = False
    for name in "context.entities.main", "context.entities.roles.context", "scorer.ranking.seen":
        arrays[name][:] = 0


def disable_all_but_mixture(arrays):
    disable_all_but_learners(arrays)
    arrays["scorer.subspace.editions.edition"][:] = 0


@pytest.mark.parametrize("has_subspace", [True, False])
def test_p_values_match_oracle(has_subspace):
    # A categorical field makes the projection approximate, so it is tested with the mixture only.
    events, labels = generate_clustered_table(TRAINING_COUNT + 150)
    events = events if has_subspace else events.assign(kind=labels)
    detector = train_detector(events[:TRAINING_COUNT])
    detector = ablate_state(detector, disable_all_but_learners if has_subspace else disable_all_but_mixture)
    detector.freeze()
    columns, rng = scoring.read_columns(detector.to_bytes()), make_rng(1)
    records = events[TRAINING_COUNT:].to_dict("records")
    for record in records[50:120]:
        record[f"x{rng.integers(FIELD_COUNT)}"] += rng.choice([-1, 1]) * rng.lognormal(1.5, 1.2)
    for record in records[120:135]:
        record["size"] *= 1000
    for record in () if has_subspace else records[135:]:
        record["kind"] = "b" if record["kind"] == "a" else "a"

    expected, fields, scorers = zip(
        *(scoring.score_record(columns, record, has_subspace) for record in records), strict=True
    )
    assert np.log(detector.process_many(records).p_value) == pytest.approx(
        np.log(expected), rel=1e-4, abs=1e-4
    )
    # The records cover each scorer, and both the empirical and the fitted range of the p-values.
    assert set(scorers) == {scoring.MIXTURE_ID, scoring.SUBSPACE_ID if has_subspace else scoring.MIXTURE_ID}
    assert {"size", "size" if has_subspace else "kind"} <= set(fields)
    assert min(expected) < 1e-5 < 0.5 < max(expected)
