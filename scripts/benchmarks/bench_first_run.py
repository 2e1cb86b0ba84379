"""`opscope run` with an empty kernel cache, as on a new machine, over the same command later."""

from __future__ import annotations

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.timing import Figure, Skipped, model_path

_DIGITS = Path(__file__).parents[2] / "resources" / "samples" / "digits.onnx"
_ROUNDS = 3


def _seconds(model: Path, cache: str) -> float:
    environment = {**os.environ, "XDG_CACHE_HOME": cache}
    for unset in ("OPSCOPE_THREADS", "NUMBA_CACHE_DIR"):
        environment.pop(unset, None)
    command = [sys.executable, "-m", "opscope.app", "run", str(model)]
    start = time.perf_counter()
    subprocess.run(command, env=environment, check=True, capture_output=True)
    return time.perf_counter() - start


def _figure(model: Path, target: float | None) -> Figure:
    first, later = [], []
    for _ in range(_ROUNDS):
        with tempfile.TemporaryDirectory() as cache:
            first.append(_seconds(model, cache))
            later += [_seconds(model, cache) for _ in range(3)]
    cold, warm = statistics.median(first), statistics.median(later)
    detail = f"{cold:.1f} s against {warm:.1f}"
    return Figure(f"{model.stem}: first run", cold / warm, "x a later one", target, None, detail)


def measure() -> Iterator[Figure]:
    if sys.platform != "linux":
        raise Skipped("only Linux lets a variable move the cache folder")
    yield _figure(_DIGITS, None)
    yield _figure(model_path("resnet50"), 4.0)
