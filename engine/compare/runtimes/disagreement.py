"""A runtime's failure on a file as it is: other outputs than Opscope's, a refusal or a crash."""

from __future__ import annotations

import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from opscope.engine.compare.outputs import OutputCheck, check_output
from opscope.engine.compare.runtimes.process import RefusalError, RuntimeProcess
from opscope.engine.compare.runtimes.record import Answer
from opscope.engine.compare.sides import Dump, Run, real_values
from opscope.engine.compare.tolerance import EXACT, Tolerance, coarsest
from opscope.engine.reducing.case import Case, Failure, Symptom, Wait
from opscope.engine.runtime.store import Store

# Quoted names and numbers change as a model shrinks. A quoted type, "tensor(int16)", does not.
_INCIDENTAL = re.compile(r"""(?<![\w)])(["'])[^"'()\s]*\1|\d+""")


def real_outputs(run: Run, tensors: Mapping[str, Any]) -> dict[str, Any]:
    """The outputs among a runtime's tensors that can be compared, with codes as real values."""
    index, side = run.graph_index, Dump(tensors, run)
    names = [
        name for name in index.graph.outputs if name in tensors and name not in index.by_chance
    ]
    return {name: real_values(index, side, name, tensors[name]) for name in names}


def check_answer(run: Run, answer: Answer) -> list[OutputCheck]:
    """A runtime that computes in a narrow type is allowed that type's rounding."""
    checks = []
    for name, theirs in real_outputs(run, answer.tensors).items():
        ours = real_values(run.graph_index, run, name, run.stored(name))
        precision = coarsest([run.graph_index.precision[name], answer.precision or EXACT])
        checks.append(check_output(name, ours, theirs, precision))
    return checks


class Disagreement(Failure):
    """The same failure is the same refusal, or a like difference that needs the same level.

    `level` is the lowest at which the whole model fails. With `standard`, the runtime is given an
    export to ONNX.
    """

    def __init__(
        self, process: RuntimeProcess, tolerance: Tolerance, standard: bool = False
    ) -> None:
        self._process, self._tolerance, self._standard = process, tolerance, standard
        self.healthy = f"the outputs agree with {process.deployment.title}"
        self.level, self.below = "", ""

    def symptom(self, case: Case, wait: Wait) -> Symptom | None:
        path, run = self.prepare(case, wait)
        if (found := self.at_level(path, run, None)) is None:
            return None
        if not self.level:
            *lower, self.level = self._process.deployment.levels
            for level in lower:
                if (there := self.at_level(path, run, level)) and there.key == found.key:
                    self.level = level
                    break
                self.below = "" if there else level
        elif self.below and self.at_level(path, run, self.below):
            return None  # it fails even where the whole model was right
        return found._replace(text=found.text + f", from level '{self.level}'" * bool(self.below))

    def prepare(self, case: Case, wait: Wait) -> tuple[Path, Run]:
        run = Run(case.analysis, case.feeds, Store())
        run.on_step = self._process.wait = wait
        return self._process.write(case.analysis, "part", self._standard), run

    def at_level(self, path: Path, run: Run, level: str | None, **more: Any) -> Symptom | None:
        try:
            answer = self._process.run(path, run.feeds, level, **more)
        except RefusalError as error:
            return Symptom(_INCIDENTAL.sub("", str(error)), str(error).rstrip("."))
        wrong = [check for check in check_answer(run, answer) if not check.agrees(self._tolerance)]
        if not wrong:
            return None
        worst = max(wrong, key=lambda check: (check.errors.nonfinite, check.errors.relative))
        narrow = f", computing in {answer.precision}," * bool(answer.precision)
        text = f"in {self._process.runtime.title}{narrow} {worst.describe(self._tolerance)}"
        return Symptom((bool(worst.errors.mismatch), bool(worst.errors.nonfinite)), text)
