"""The programs that check deploy/."""

import os
import shutil
import subprocess

import pytest

from .dockerfile import ROOT

DEPLOY = ROOT / "deploy"


def require_tool(name):
    """Return the path of the program `name`. If it is missing, skip the test, or fail it in CI."""
    search_path = os.pathsep.join([str(ROOT / ".cache/deploy-tools/bin"), os.environ["PATH"]])
    if not (path := shutil.which(name, path=search_path)):
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{name} is not on PATH; `make deploy-tools` installs it")
    return path


def run_tool(name, *arguments, **options):
    process = subprocess.run(
        [require_tool(name), *arguments], capture_output=True, text=True, timeout=120, **options
    )
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout
