"""Runs the narrow file in ONNX Runtime at its defaults, beside the float one."""

from __future__ import annotations

import importlib.util
import math
from pathlib import Path
from typing import Any, NamedTuple

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compare.runtimes.process import RuntimeProcess
from opscope.engine.compare.runtimes.registry import Deployment
from opscope.engine.errors import CancelledError, InternalError, OpscopeError
from opscope.engine.graph.model import Model
from opscope.engine.precision.distance import Outputs
from opscope.engine.precision.ranking import Progress
from opscope.engine.precision.study import Errors, Study

DEPLOYMENT = Deployment("onnxruntime")
_TITLE = f"Checking in {DEPLOYMENT.runtime.title}"
_WARM_UP, _TIMED = 2, 7


class Deployed(NamedTuple):
    """One file in the runtime. If it would not run there, `refusal` says why."""

    size: int
    seconds: float | None = None
    errors: Errors | None = None
    refusal: str = ""


class Check(NamedTuple):
    narrow: Deployed
    wide: Deployed

    def to_json(self) -> dict[str, Any]:
        errors = self.narrow.errors
        return {
            "error": errors and errors.error,
            "unseen_error": errors and errors.unseen,
            "bytes": self.narrow.size,
            "float_bytes": self.wide.size,
            "seconds": self.narrow.seconds,
            "float_seconds": self.wide.seconds,
            "refusal": self.narrow.refusal or None,
        }


def is_installed() -> bool:
    return importlib.util.find_spec(DEPLOYMENT.runtime.module) is not None


def error_there(study: Study, model: Model, progress: Progress) -> float:
    """Infinite if the runtime will not run the model."""
    with RuntimeProcess(DEPLOYMENT, lambda: progress(None, "")) as process:
        try:
            return _errors(process, process.write(Analysis(model), "narrow"), study, progress).worst
        except (CancelledError, InternalError):
            raise
        except OpscopeError:
            return math.inf


def check(study: Study, model: Model, progress: Progress) -> Check:
    """The error is against the float model's outputs in Opscope, as all the others are."""
    with RuntimeProcess(DEPLOYMENT, lambda: progress(None, "")) as process:
        progress(0, _TITLE)
        path = process.write(Analysis(model), "narrow")
        try:
            errors = _errors(process, path, study, progress)
            narrow = Deployed(_size(path), _seconds(process, path, study), errors)
        except (CancelledError, InternalError):
            raise
        except OpscopeError as refusal:
            narrow = Deployed(_size(path), refusal=str(refusal))
        path = process.write(Analysis(study.model), "float")
        try:
            return Check(narrow, Deployed(_size(path), _seconds(process, path, study)))
        except (CancelledError, InternalError):
            raise
        except OpscopeError as refusal:
            return Check(narrow, Deployed(_size(path), refusal=str(refusal)))


def _errors(process: RuntimeProcess, path: Path, study: Study, progress: Progress) -> Errors:
    def run(feeds: Any) -> Outputs:
        got = process.run(path, feeds).tensors
        if missing := [name for name in study.model.graph.outputs if name not in got]:
            raise OpscopeError(f"the output '{missing[0]}' is no tensor that can be read back")
        return got

    return study.errors_of(run, progress, _TITLE)


def _seconds(process: RuntimeProcess, path: Path, study: Study) -> float:
    answer = process.profile(path, study.cases[0].feeds, _WARM_UP + _TIMED)
    return min(answer.run_seconds[_WARM_UP:])  # other programs only ever add to a time


def _size(path: Path) -> int:
    """With the weights that lie beside it."""
    return sum(file.stat().st_size for file in path.parent.rglob("*") if file.is_file())
