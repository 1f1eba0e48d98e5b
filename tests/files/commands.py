"""Helpers that run the command line."""

import io
import json
import sys
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from typing import NamedTuple

from streamsns.connectors import cli

STREAMSNS = str(Path(sys.executable).with_name("streamsns"))


class CommandResult(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def lines(self):
        return [json.loads(line) for line in self.out.split("\n")[:-1]]


def run_cli(*argv, status=0):
    out, err = io.TextIOWrapper(io.BytesIO(), "utf-8"), io.StringIO()
    with redirect_stdout(out), redirect_stderr(err):
        actual_status = cli.main([str(argument) for argument in argv])
    out.seek(0)
    assert actual_status == status, err.getvalue()
    return CommandResult(actual_status, out.read(), err.getvalue())
