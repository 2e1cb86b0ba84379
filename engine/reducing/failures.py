"""Failing by a condition of the debugger, or by the user's own command."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import tempfile
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from opscope.engine.errors import OpscopeError
from opscope.engine.graph.tensor import Tensor
from opscope.engine.reducing.case import Case, Failure, Symptom, Wait
from opscope.engine.reducing.parts import UncuttableError, case_of, layout_of
from opscope.engine.runtime.breakpoints import Breakpoints, Stop
from opscope.engine.runtime.debugger import Debugger
from opscope.engine.runtime.machine import Machine

_POLL_SECONDS = 0.05
_SHELL_WORDS = frozenset(("|", "||", "&&", ";", ">", ">>", "<", "2>&1"))
_PYTHON_ERROR = re.compile(r"^Traceback \(most recent call last\):\n(?:\s.*\n)+([\w.]+)", re.M)


class Stopping(Failure):
    """The same failure is a stop at the same node, for the same reason."""

    healthy = "the run meets no such condition"

    def __init__(self, conditions: Mapping[str, Any], ignored: Iterable[str] = ()) -> None:
        self._points = Breakpoints(ignored=frozenset(ignored), **conditions)

    def symptom(self, case: Case, wait: Wait) -> Symptom | None:
        debugger = Debugger(case.machine())
        debugger.breakpoints, debugger.on_step = self._points, wait
        if (stop := debugger.resume()) is None:
            return None
        guess = None
        with suppress(UncuttableError):
            guess = _alone(debugger.machine, stop)
        return Symptom((stop.reason, stop.node), stop.message, guess)


def _alone(machine: Machine, stop: Stop) -> Case:
    """The node with the operands that it had, even in the middle of a loop."""
    assert stop.tensor is not None
    _, node = machine.model.locate(stop.node)
    ran = stop.slots[stop.tensor][0].node
    node = ran if ran is not None and ran.id == node.id else node  # with a caller's attributes
    read = {name: slot for name, slot in stop.slots.items() if name != stop.tensor}
    values = {name: machine.own_copy(slot) for name, slot in read.items()}
    layouts = {name: layout_of(value) for name, value in values.items()}
    constants = {name: Tensor.of(values[name]) for name in read if not read[name][0].roots}
    inputs = {name: layout for name, layout in layouts.items() if name not in constants}
    return case_of(machine.model, [node], [stop.tensor], constants, inputs, values)


class Command(Failure):
    """The same failure is the same exit status and, from Python, the same type of exception."""

    healthy = "the command exits with status 0"
    can_be_broken = True

    def __init__(self, command: str, suffix: str) -> None:
        """`suffix` says which format the command is given."""
        try:
            words = shlex.split(command.replace("\\", "\\\\") if os.name == "nt" else command)
        except ValueError as error:
            raise OpscopeError(f"the command cannot be read: {str(error).lower()}") from error
        if not any("{}" in word for word in words):
            raise OpscopeError("the command needs {} where the model's path goes")
        if words[0] == "!" or not _SHELL_WORDS.isdisjoint(words):
            raise OpscopeError("the command is run without a shell; wrap it in: sh -c '...'")
        self._words, self._suffix = [os.path.expanduser(word) for word in words], suffix

    def symptom(self, case: Case, wait: Wait) -> Symptom | None:
        with tempfile.TemporaryDirectory(prefix="opscope-", ignore_cleanup_errors=True) as folder:
            path, log = Path(folder, f"candidate{self._suffix}"), Path(folder, "log.txt")
            case.save(path)
            status = self._run([word.replace("{}", str(path)) for word in self._words], log, wait)
            printed = log.read_text("utf-8", "replace").replace(f"{folder}{os.sep}", "")
        if not status:
            return None
        how = f"exits with status {status}" if status > 0 else f"is ended by signal {-status}"
        said = "".join(f": {line.strip()[:300]}" for line in printed.strip().splitlines()[-1:])
        return Symptom((status, *_PYTHON_ERROR.findall(printed)[-1:]), f"the command {how}{said}")

    def _run(self, words: list[str], log: Path, wait: Wait) -> int:
        try:
            with log.open("wb") as out:
                child = subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=out, stderr=out)
        except OSError as error:
            cause = f"the program '{words[0]}' cannot be started: {(error.strerror or '').lower()}"
            raise OpscopeError(f"{cause}. A path with spaces needs quotes of its own") from error
        try:
            while True:
                with suppress(subprocess.TimeoutExpired):
                    return child.wait(_POLL_SECONDS)
                wait()
        finally:
            child.kill()
            child.wait()
