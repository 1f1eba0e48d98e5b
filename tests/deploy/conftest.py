import json

import pytest

from .tools import DEPLOY, run_tool


@pytest.fixture(scope="session")
def services():
    """Return the compose file's services, validated and resolved by Compose."""
    config = run_tool("docker-compose", "--file", DEPLOY / "compose.yaml", "config", "--format", "json")
    return json.loads(config)["services"]
