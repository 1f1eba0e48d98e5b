"""Run the Python and shell examples of the README and the manual.

A page's blocks run in order, in one new directory and one Python namespace. The directory has synthetic web
requests: events.jsonl, events.csv, labelled.jsonl and, without anomalies, good.jsonl. A comment on the
line above a block changes how it is treated:

    <!-- test: broker -->          localhost:9092 stands for the tests' broker, whose topic `events` holds
                                   events.jsonl; `streamsns run` stops at the topic's end
    <!-- test: skip, REASON -->    only its syntax, streamsns options and make targets are checked
    <!-- test: file NAME -->       it is saved under that name
"""

import doctest
import os
import re
import shlex
import subprocess
import textwrap
import time
from pathlib import Path
from typing import NamedTuple

import pytest
from streamsns.connectors import cli

from tests.files import samples
from tests.files.commands import STREAMSNS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]
PYTHON, SHELL = ("python", "pycon"), ("sh", "bash", "shell")
_BLOCK = re.compile(
    r"^(?: *<!-- test: ([^\n]*?) *-->\n+)?( *)```(\w*)\n(.*?)^\2```$", re.MULTILINE | re.DOTALL
)
_NEEDS_NETWORK = re.compile(
    r"(^|[|&;] *|/)(make|pip|git|docker|kubectl|curl|wget|sudo) |https?://", re.MULTILINE
)
_USES_KAFKA = re.compile(r"streamsns (run|replay) (?!--help)|Kafka(Consumer|Producer)\(")


class Block(NamedTuple):
    location: str
    directive: str
    language: str
    code: str


def iter_blocks(page):
    text = page.read_text("utf-8")
    for match in _BLOCK.finditer(text):
        line = text.count("\n", 0, match.start(3)) + 1
        yield Block(f"{page.name}:{line}", match[1] or "", match[3], textwrap.dedent(match[4]))


def get_flags(command):
    options = cli.build_command_parser(command).options.values()
    return {"--help", *(flag for option in options for flag in option.action.option_strings)}


def run_python(block, namespace):
    if ">>>" not in block.code:
        exec(compile(block.code, block.location, "exec"), namespace)
        return
    test = doctest.DocTestParser().get_doctest(block.code, {}, block.location, None, 0)
    test.globs = namespace
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    assert runner.run(test, clear_globs=False).failed == 0, block.location


def run_shell(block, *flags):
    process = subprocess.run(
        ["bash", "-eo", "pipefail", *flags, "-c", block.code],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=120,
    )
    is_broken_pipe = process.returncode == 141 and "| head" in block.code
    assert process.returncode == 0 or is_broken_pipe, f"{block.location}\n{process.stderr}"


def check_without_running(block):
    if block.language in PYTHON:
        examples = doctest.DocTestParser().get_examples(block.code)
        compile("".join(example.source for example in examples) or block.code, block.location, "exec")
        return
    run_shell(block, "-n")
    code = re.sub(r"(^|\s)#.*", "", block.code).replace("\\\n", " ")
    for command, arguments in re.findall(rf"streamsns ({'|'.join(cli.COMMANDS)})\b([^|&;>\n]*)", code):
        valid_flags = get_flags(command)
        flags = {word.split("=")[0] for word in shlex.split(arguments) if word.startswith("--")}
        assert flags <= valid_flags, block.location
    makefiles = "\n".join(path.read_text() for path in [ROOT / "Makefile", *ROOT.glob("make/*.mk")])
    for target in re.findall(r"\bmake ([a-z][\w-]*)", code):
        assert re.search(rf"^{target}:", makefiles, re.MULTILINE), block.location


@pytest.fixture
def working_directory(tmp_path, monkeypatch):
    events = samples.generate_requests()
    samples.write_file(tmp_path / "events.jsonl", samples.to_jsonl(events))
    samples.write_file(tmp_path / "events.csv", samples.to_table(events))
    samples.write_file(tmp_path / "labelled.jsonl", samples.to_jsonl(samples.add_labels(events)))
    samples.write_file(
        tmp_path / "good.jsonl", samples.to_jsonl(samples.generate_requests(seed=1, faults={}))
    )
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(STREAMSNS).parent), prepend=os.pathsep)
    return tmp_path


@pytest.fixture
def broker_address(broker, working_directory, monkeypatch):
    """The broker's address, after recreating the topic `events` and deleting its output topics."""
    if stale := [topic for topic in broker.admin.list_topics() if topic.split(".")[0] == "events"]:
        broker.admin.delete_topics(stale)
        while set(stale) & set(broker.admin.list_topics()):
            time.sleep(0.05)
    broker.create_topic("events")
    broker.produce("events", (working_directory / "events.jsonl").read_bytes().splitlines())
    for name, value in {"BROKERS": broker.address, "STOP_AT_END": "true", "METRICS_PORT": "0"}.items():
        monkeypatch.setenv(f"STREAMSNS_{name}", value)
    return broker.address


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_documentation_examples_run(page, working_directory, request):
    namespace = {"__name__": "__main__"}
    for block in iter_blocks(page):
        directive_name, _, directive_argument = block.directive.replace(",", " ").partition(" ")
        assert directive_name in ("", "broker", "skip", "file"), f"{block.location}: unknown directive"
        assert block.language, (
            f"{block.location}: name the block's language, so that no example goes untested"
        )
        if directive_name == "file":
            samples.write_file(working_directory / directive_argument, block.code)
        elif block.language in PYTHON + SHELL and directive_name == "skip":
            check_without_running(block)
        elif block.language in PYTHON + SHELL:
            assert not _NEEDS_NETWORK.search(block.code), (
                f"{block.location} needs <!-- test: skip, REASON -->"
            )
            if directive_name == "broker":
                hosts = re.findall(
                    r"(?:--brokers[ =]|_BROKERS=|bootstrap_servers=)\W*([\w.:,-]+)", block.code
                )
                assert set(hosts) <= {"localhost:9092"}, (
                    f"{block.location}: the broker must be localhost:9092"
                )
                block = block._replace(
                    code=block.code.replace("localhost:9092", request.getfixturevalue("broker_address"))
                )
            else:
                assert not _USES_KAFKA.search(block.code), f"{block.location} needs <!-- test: broker -->"
            run_python(block, namespace) if block.language in PYTHON else run_shell(block)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_relative_links_resolve(page):
    targets = re.findall(r"]\((?!\w+:)([^)#]+)", _BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_manual_documents_every_option():
    manual = "".join(page.read_text("utf-8") for page in PAGES)
    flags = {flag for name in cli.COMMANDS for flag in get_flags(name)}
    assert [flag for flag in sorted(flags) if not re.search(rf"{flag}(?![\w-])", manual)] == []
