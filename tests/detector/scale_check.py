"""Tests that need millions of events. `make scale` runs them."""

import pytest

from benchmarks import entities
from streamsns import Detector
from streamsns.snapshots import container

from .streams import generate_gaussians


def test_alert_rate_holds_at_one_in_100_000():
    detector = Detector(1e-5)
    alert_count = sum(
        detector.process_many(generate_gaussians(500_000, 3, seed)).is_alert.sum() for seed in range(8)
    )
    assert 20 <= alert_count <= 80


@pytest.mark.parametrize(
    "make_record", [lambda i: {"v": f"w{i}", "n": i * 0.37 % 1}, lambda i: {f"k{i}": 1, "v": 1}]
)
@pytest.mark.parametrize("repeat_count", [1, 3])
def test_memory_is_bounded_with_a_million_distinct_values_or_names(make_record, repeat_count):
    detector, sizes = Detector(), []
    for start in range(0, 1_000_000, 200_000):
        detector.learn_many(make_record(i // repeat_count) for i in range(start, start + 200_000))
        sizes.append(
            sum(column.nbytes for column in container.unpack_snapshot(detector.to_bytes())[1].values())
        )
    assert sizes[-1] <= 1.1 * sizes[1]
    assert len(detector.to_bytes()) < 1_500_000


def test_million_entities_fit_in_500_mb():
    cost = entities.measure_cost_in_subprocess(1_000_000)
    assert cost.is_entity_detected
    assert cost.megabytes <= 500
