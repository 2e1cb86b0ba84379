"""Runs the command line in this process."""

import contextlib
import io
import json
from typing import NamedTuple

from opscope.app.cli.parser import run_command_line


class Outcome(NamedTuple):
    status: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


def opscope(*arguments):
    out, err = io.StringIO(), io.StringIO()
    with contextlib.redirect_stdout(out), contextlib.redirect_stderr(err):
        status = run_command_line([str(argument) for argument in arguments])
    return Outcome(status, out.getvalue(), err.getvalue())
