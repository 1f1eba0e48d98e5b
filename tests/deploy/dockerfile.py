"""Parses the Dockerfile, and runs its steps without Docker."""

import os
import platform
import shlex
import shutil
import subprocess
from pathlib import Path
from string import Template

ROOT = Path(__file__).parents[2]
ARCHITECTURE = {"x86_64": "amd64", "aarch64": "arm64"}.get(platform.machine(), platform.machine())


def parse_instructions(architecture="amd64"):
    """Yield the (instruction, text) pairs of a build for `architecture`."""
    lines = (ROOT / "deploy/Dockerfile").read_text().replace("\\\n", " ").splitlines()
    is_built = True
    for keyword, text in (line.split(None, 1) for line in lines if line and not line.startswith("#")):
        if keyword == "FROM":
            is_built = text.split()[-1] in (architecture, "${TARGETARCH}")
        elif is_built:
            yield keyword, text


def get_last_instruction(instruction):
    return dict(parse_instructions())[instruction]


def parse_assignments(text, variables):
    pairs = (item.split("=", 1) for item in shlex.split(text))
    return {name: Template(value).substitute(variables) for name, value in pairs}


def get_environment():
    arguments, variables = {"PATH": "/usr/bin"}, {}
    for keyword, text in parse_instructions():
        if keyword in ("ARG", "ENV"):
            (arguments if keyword == "ARG" else variables).update(
                parse_assignments(text, arguments | variables)
            )
    return variables


def copy_context(target):
    """Copy the files that .dockerignore allows to the directory `target`."""
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            source, copy = ROOT / line[1:], target / line[1:]
            copy.parent.mkdir(parents=True, exist_ok=True)
            if source.is_dir():
                shutil.copytree(source, copy, ignore=shutil.ignore_patterns("__pycache__"))
            else:
                shutil.copy(source, copy)


def build_image(directory, path):
    """Run the build with `directory` as /opt and `path` as the base PATH. Return the image's environment."""
    arguments, variables = {}, {"PATH": path}
    for keyword, text in parse_instructions(ARCHITECTURE):
        text = text.replace("/opt/", f"{directory}/")
        if keyword in ("ARG", "ENV"):
            (arguments if keyword == "ARG" else variables).update(
                parse_assignments(text, arguments | variables)
            )
        elif keyword == "COPY":
            copy_context(Path(text.removeprefix(". ")))
        elif keyword == "RUN":
            subprocess.run(text, shell=True, check=True, cwd=directory, env=os.environ | variables)
    return variables
