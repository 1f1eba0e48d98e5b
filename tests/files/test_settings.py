"""Options from flags, environment variables and the TOML file."""

import subprocess
import sys

import pytest
from streamsns.connectors import cli
from streamsns.connectors.errors import UserError
from streamsns.connectors.settings import get_detector_settings

from .samples import write_file


@pytest.fixture
def parse_config(tmp_path):
    def parse_config(toml, *argv, command="scan"):
        return cli.parse_arguments(
            [command, "--config", str(write_file(tmp_path / "settings.toml", toml)), *argv]
        )

    return parse_config


def test_flag_overrides_environment_which_overrides_file(parse_config, monkeypatch):
    toml = "alert_rate = 0.1\nseed = 1\naccept-after = 1\nignore = ['a']\n[scan]\naccept_after = 2"
    monkeypatch.setenv("STREAMSNS_ALERT_RATE", "0.2")
    monkeypatch.setenv("STREAMSNS_SEED", "2")
    settings = get_detector_settings(parse_config(toml, "--seed", "0", "--ignore", "b"))
    assert settings == {"alert_rate": 0.2, "seed": 0, "accept_after": 2, "ignore": ["b"]}


def test_unset_options_are_omitted_from_detector_settings():
    assert get_detector_settings(cli.parse_arguments(["scan", "file"])) == {}


def test_lists_and_tables_are_parsed_from_every_source(parse_config, monkeypatch):
    expected = {"redact": ["a", "b,c"], "types": {"id.port": "category", "n": "number"}}
    flags = ["--redact", 'a,"b,c"', "--type", "id.port=category", "--type", "n=number"]
    assert get_detector_settings(parse_config("", *flags)) == expected
    toml = "redact = ['a', '\"b,c\"']\n[type]\nid.port = 'category'\nn = 'number'"
    assert get_detector_settings(parse_config(toml)) == expected
    monkeypatch.setenv("STREAMSNS_REDACT", 'a, "b,c"')
    monkeypatch.setenv("STREAMSNS_TYPE", "id.port=category,n=number")
    assert get_detector_settings(parse_config("")) == expected


def test_boolean_options_are_parsed_from_environment_and_file(parse_config, monkeypatch):
    monkeypatch.setenv("STREAMSNS_STRICT", "False")
    args = parse_config("strict = true\nfields = true\nfreeze = false")
    assert (args.strict, args.fields, args.freeze, args.scores) == (False, True, False, False)


def test_config_file_is_shared_between_commands(parse_config):
    toml = "\ufeffbrokers = 'localhost:9092'\r\nseed = '3'\r\n[run]\r\ntopic = 'events'\r\nseed = 4\r\n"
    assert (parse_config(toml).seed, parse_config(toml, command="run").seed) == (3, 4)


@pytest.mark.parametrize(
    ("toml", "message"),
    [
        ("alert_rat = 0.1", "did you mean alert_rate"),
        ("[scan]\nbrokers = 's3cret'", r"\[scan\] in .* unknown setting, brokers"),
        ("[run]\nredcat = 's3cret'", "did you mean redact"),
        ("alert_rate = 's3cret'", "alert_rate in .* must be a number"),
        ("redact = ''", "redact in .* is empty"),
        ("seed = 1.5", "an integer"),
        ("seed = [1]", "single value"),
        ("strict = 's3cret'", "true or false"),
        ("format = 's3cret'", "one of jsonl"),
        ("label = s3cret", "not valid TOML.*line 1"),
        ("label = 's3cret'".encode("utf-16"), "UTF-8"),
    ],
)
def test_config_error_names_key_but_not_value(parse_config, toml, message):
    with pytest.raises(UserError, match=message) as raised:
        parse_config(toml)
    assert "s3cret" not in str(raised.value)


@pytest.mark.parametrize("command", ["", *cli.COMMANDS])
def test_help_imports_no_slow_modules(command):
    script = (
        "import sys; from streamsns.connectors.cli import main\ntry: main()\nfinally: print(*sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script, *command.split(), "--help"], capture_output=True, text=True
    )
    assert process.stdout.startswith("usage: streamsns"), process.stderr
    assert not {"numpy", "numba", "pyarrow", "kafka", "river"} & set(process.stdout.splitlines()[-1].split())
