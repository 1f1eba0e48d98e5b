"""Fixtures for the one broker that all tests of a run share."""

import re
import uuid

import pytest

import streamsns

from .broker import Broker, skip_unless_available


@pytest.fixture(scope="session")
def broker():
    skip_unless_available()
    streamsns.Detector.compile()  # Otherwise compilation would count against the first test's timeout.
    with Broker() as running:
        yield running


@pytest.fixture
def topic_name(request):
    """Return a topic name that is unique to this test."""
    return f"{re.sub(r'[^a-z0-9]+', '-', request.node.name.lower())[5:40]}-{uuid.uuid4().hex[:6]}"
