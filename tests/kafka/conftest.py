import logging

import pytest


@pytest.fixture
def topic(broker, topic_name):
    """Create an empty topic with one partition, and return its name."""
    return broker.create_topic(topic_name)


@pytest.fixture(autouse=True)
def _worker_log(caplog):
    caplog.set_level(logging.INFO, "streamsns")
