"""Every ONNX model of the corpus that has inputs, against ONNX Runtime, with new values each round.

`python -m benchmarks.bench_corpus MODEL...` measures only those, by name or by path.
"""

from __future__ import annotations

import os
import statistics
import sys
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from benchmarks.timing import Figure, Skipped, model_path, onnxruntime_session, race

from opscope.engine import Workspace
from opscope.engine.kernels.threads import MOST_THREADS, set_thread_count

_SECONDS = 1.0  # for each model
_LONG = 3e-3  # from here on, a model's time in ONNX Runtime is more than overhead
_TARGETS = {"kept": (1.8, 3.0), "optimised": (1.0, 1.5)}  # the mean, and the worst long model


def varied_feeds(path: Path) -> list[dict[str, Any]]:
    """Floats are scaled a little. A model that takes none has its integers rotated."""
    with np.load(path.with_suffix(".inputs.npz")) as stored:
        feeds = dict(stored)
    takes_floats = any(x.dtype.kind == "f" and x.size for x in feeds.values())

    def varied(x: Any, index: int) -> Any:
        if x.dtype.kind == "f":
            return (x * (1 - index / 64) + index / 1024).astype(x.dtype)
        return x if takes_floats or not x.ndim else np.roll(x, index)

    return [{name: varied(x, index) for name, x in feeds.items()} for index in range(3)]


def _check(contestants: dict[str, Any], tolerance: float) -> None:
    expected = contestants["peer"](1)
    for mode in _TARGETS:
        for got, want in zip(contestants[mode](1).values(), expected, strict=True):
            error, scale = (np.abs(np.float64(x)).max(initial=0) for x in (got - want, want))
            assert error <= tolerance * scale, f"{mode}: off by {error:.3g} of {scale:.3g}"


def model_times(path: Path, threads: int) -> dict[str, float]:
    set_thread_count(threads)
    workspace, peer = Workspace.open(path), onnxruntime_session(path, threads)
    feeds = varied_feeds(path)
    contestants = {
        "kept": lambda i: workspace.run(feeds[i % 3]),
        "peer": lambda i: peer.run(None, feeds[i % 3]),
        "optimised": lambda i: workspace.run(feeds[i % 3], optimize=True),
    }
    race(contestants, 1)
    _check(contestants, 5e-2 if "qdq" in path.stem else 2e-2 if "fp16" in path.stem else 1e-3)
    start = time.perf_counter()
    race(contestants, 1)
    rounds = int(np.clip(4 * _SECONDS / (time.perf_counter() - start), 9, 301))
    return race(contestants, rounds) if threads == 1 else race(contestants, 9, rest=0.1)


def _figures(paths: list[Path], threads: int) -> Iterator[Figure]:
    times, unit = {path.stem: model_times(path, threads) for path in paths}, "x ONNX Runtime"
    suffix = "" if threads == 1 else f", {threads} threads"
    for mode, (mean, worst) in _TARGETS.items():
        ratios = {name: found[mode] / found["peer"] for name, found in times.items()}
        for name, found in times.items() if threads == 1 else ():
            detail = f"{1e3 * found[mode]:.3f} ms against {1e3 * found['peer']:.3f}"
            yield Figure(f"{name}: {mode}", ratios[name], unit, detail=detail)
        value, target = statistics.geometric_mean(ratios.values()), mean if threads == 1 else None
        yield Figure(f"{len(times)} models: {mode}, geometric mean{suffix}", value, unit, target)
        long = [name for name in times if times[name]["peer"] >= _LONG]
        if long and threads == 1:
            name = max(long, key=ratios.__getitem__)
            yield Figure(
                f"the worst of 3 ms or more: {mode}", ratios[name], unit, worst, None, name
            )


def measure() -> Iterator[Figure]:
    if "OPSCOPE_CORPUS" not in os.environ:
        raise Skipped("OPSCOPE_CORPUS is not set")
    models = sorted(Path(os.environ["OPSCOPE_CORPUS"], "onnx").glob("*.onnx"))
    runnable = [path for path in models if path.with_suffix(".expected.npz").exists()]
    for threads in range(1, min(2, MOST_THREADS) + 1):
        yield from _figures(runnable, threads)


if __name__ == "__main__":
    chosen = [Path(x) if x.endswith(".onnx") else model_path(x) for x in sys.argv[1:]]
    for figure in _figures(chosen, 1):
        print(f"{figure.name:52} {figure.value:7.2f} {figure.detail}")
