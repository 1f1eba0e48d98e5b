import pytest

from streamsns import Detector, from_bytes

from . import scenarios
from .helpers import train_detector
from .streams import generate_traffic


@pytest.fixture(scope="session")
def trained_snapshot():
    detector = Detector()
    detector.learn_many(generate_traffic(10_000))
    return detector.to_bytes()


@pytest.fixture
def trained_detector(trained_snapshot):
    """A default detector trained on 10,000 normal events."""
    return from_bytes(trained_snapshot)


def _train_on_prefix(events, row_count):
    return train_detector(events[:row_count]).to_bytes(), events[row_count:].reset_index(drop=True)


@pytest.fixture(scope="session")
def _request_snapshot_and_events():
    return _train_on_prefix(scenarios.generate_requests(40_000), 25_000)


@pytest.fixture
def request_scenario(_request_snapshot_and_events):
    """A default detector trained on 83 minutes of requests, and the events of the next 50 minutes."""
    return from_bytes(_request_snapshot_and_events[0]), _request_snapshot_and_events[1].copy()


@pytest.fixture(scope="session")
def _fleet_snapshot_and_events():
    return _train_on_prefix(scenarios.generate_node_metrics(30, 1000), 30 * 800)


@pytest.fixture
def fleet_scenario(_fleet_snapshot_and_events):
    """A default detector trained on 800 minutes of metrics from 30 nodes, and the next 200 minutes."""
    return from_bytes(_fleet_snapshot_and_events[0]), _fleet_snapshot_and_events[1].copy()
