"""The package as users install it: from a wheel or a git URL, outside the checkout, and read-only."""

import json
import os
import shutil
import subprocess
import sys
import sysconfig
import tomllib
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.files import samples

ROOT = Path(__file__).parents[2]
# Root ignores file permissions unless it drops CAP_DAC_OVERRIDE.
UNPRIVILEGED_PREFIX = (
    ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] if os.geteuid() == 0 else []
)


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process


def collect_dependencies(requirements, distributions):
    """Add the installed distributions for `requirements`, transitively, to `distributions`, and return it."""
    for requirement in map(Requirement, requirements):
        if requirement.marker is None or requirement.marker.evaluate({"extra": ""}):
            installed = distribution(requirement.name)
            if distributions.setdefault(installed.name, installed) is installed:
                collect_dependencies(installed.requires or [], distributions)
    return distributions


class Installation:
    """A new virtual environment with symlinks to only the declared dependencies, to avoid downloads."""

    def __init__(self, directory):
        self.venv, self.working_directory, self._home = (
            directory / "venv",
            directory / "work",
            directory / "home",
        )
        self.working_directory.mkdir()
        run_command(sys.executable, "-m", "venv", "--without-pip", self.venv)
        site = Path(sysconfig.get_path("purelib", vars={"base": self.venv}))
        self.package = site / "streamsns"
        declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
        for installed in collect_dependencies(declared, {}).values():
            for top_level in {file.parts[0] for file in installed.files} - {"..", "__pycache__"}:
                if not (site / top_level).exists():
                    (site / top_level).symlink_to(installed.locate_file(top_level))

    def install(self, requirement):
        self.set_writable(True)
        pip = [
            sys.executable,
            "-m",
            "pip",
            "--disable-pip-version-check",
            "--python",
            self.venv / "bin/python",
        ]
        run_command(*pip, "uninstall", "--yes", "streamsns", cwd=self.working_directory)
        run_command(*pip, "install", "--only-binary", ":all:", requirement, cwd=self.working_directory)
        self.set_writable(False)

    def set_writable(self, is_writable):
        run_command("chmod", "-R", "u+w" if is_writable else "a-w", self.venv)

    def stat_files(self):
        return {path: path.stat() for path in self.package.rglob("*") if path.is_file()}

    def run_cli(self, *argv):
        environment = {"HOME": str(self._home), "PATH": os.environ["PATH"]}
        return run_command(
            *UNPRIVILEGED_PREFIX,
            self.venv / "bin/streamsns",
            *argv,
            cwd=self.working_directory,
            env=environment,
        )

    def check_demo_and_scan(self):
        assert subprocess.run([*UNPRIVILEGED_PREFIX, "test", "-w", self.package]).returncode == 1
        installed_paths = self.stat_files().keys()
        assert "escalated" in self.run_cli("demo").stdout
        report = self.working_directory / "streamsns-demo.html"
        assert 'id="incident-1"' in report.read_text()
        report.unlink()
        samples.write_file(
            self.working_directory / "events.csv", samples.to_table(samples.generate_requests())
        )
        scan = self.run_cli("scan", "events.csv")
        assert {json.loads(line)["offset"] for line in scan.stdout.splitlines()} >= samples.FAULTS.keys()
        assert "compiling" not in scan.stderr
        assert self.stat_files().keys() == installed_paths


@pytest.fixture
def repository(tmp_path):
    """A copy of the working tree as a git repository, so that building does not modify the checkout."""
    copy = tmp_path / "repository"
    for directory in ("streamsns", "connectors"):
        shutil.copytree(ROOT / directory, copy / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for file in ROOT.iterdir():
        if file.is_file() and file.name != ".git":
            shutil.copy(file, copy)
    git = ["git", "-C", copy, "-c", "user.name=Test", "-c", "user.email=test@example.org"]
    for command in (["init"], ["add", "--all"], ["commit", "--no-gpg-sign", "--message", "Copy"]):
        run_command(*git, *command)
    return copy


def test_wheel_and_git_url_installations_run_read_only(tmp_path, repository):
    run_command(sys.executable, "-m", "build", "--wheel", "--outdir", tmp_path / "dist", repository)
    installation = Installation(tmp_path)
    try:
        installation.install(*(tmp_path / "dist").glob("*.whl"))
        assert (installation.package / "py.typed").exists()
        installation.check_demo_and_scan()

        wheel_files = installation.stat_files()
        installation.install(f"git+{repository.as_uri()}")
        assert installation.stat_files().keys() == wheel_files.keys()
        # Restore the wheel's modification times, so that the kernel cache stays valid.
        for path, status in wheel_files.items():
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        installation.check_demo_and_scan()
    finally:
        installation.set_writable(True)
