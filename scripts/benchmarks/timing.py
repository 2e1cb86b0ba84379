"""What the benchmarks share: models, interleaved timing, the peers and the form of a result."""

from __future__ import annotations

import os
import statistics
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
# That platform warns of every change in a window's least size.
OFF_SCREEN = {"QT_QPA_PLATFORM": "offscreen", "QT_LOGGING_RULES": "default.warning=false"}


class Figure(NamedTuple):
    """One measurement. It misses its target if it is above `at_most` or below `at_least`."""

    name: str
    value: float
    unit: str
    at_most: float | None = None
    at_least: float | None = None
    detail: str = ""


class Skipped(Exception):
    """A benchmark's model is not on this machine."""


def model_path(name: str) -> Path:
    """A large model, or an ONNX model of the corpus."""
    for variable, within in (("OPSCOPE_LARGE_MODELS", ""), ("OPSCOPE_CORPUS", "onnx")):
        path = Path(os.environ.get(variable, ""), within, f"{name}.onnx")
        if variable in os.environ and path.exists():
            return path
    raise Skipped(f"{name}.onnx is in neither OPSCOPE_LARGE_MODELS nor OPSCOPE_CORPUS")


def race(
    contestants: Mapping[str, Callable[[int], object]],
    rounds: int = 15,
    rest: float = 0.0,
    clock: Callable[[], float] = time.perf_counter,
) -> dict[str, float]:
    """Median seconds of each, run in turn. Each gets the round's number, to pick a new input.

    `rest` lets one contestant's threads stop spinning before the next starts.
    """
    warm_up = 3
    times: dict[str, list[float]] = {name: [] for name in contestants}
    for index in range(warm_up + rounds):
        for name, contestant in contestants.items():
            time.sleep(rest)
            start = clock()
            contestant(index)
            times[name].append(clock() - start)
    return {name: statistics.median(found[warm_up:]) for name, found in times.items()}


def onnxruntime_session(model: Path | bytes, threads: int = 1) -> Any:
    """ONNX Runtime at its defaults, but for the number of threads."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 3
    return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"])
