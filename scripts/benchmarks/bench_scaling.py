"""What ten times the nodes costs to open, analyse, save and run. Each size has its own process."""

from __future__ import annotations

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from benchmarks.deep_graph import write_deep_graph
from benchmarks.timing import Figure

from opscope.engine import Workspace
from opscope.engine.session import Session

_SIZES, _ROUNDS = (5_000, 50_000), 11
_FEEDS = {"ids": np.ones((1, 4), np.int64), "mask": np.ones((1, 4), np.float32)}


def _costs(path: Path) -> dict[str, float]:
    marks = {"": time.perf_counter()}
    session = Session.open(path)
    marks["open"] = time.perf_counter()
    workspace = Workspace(session)
    assert not workspace.problems
    marks["analyse"] = time.perf_counter()
    workspace.rename_node(workspace.nodes[-1], "renamed")
    workspace.save(path.with_name("saved.onnx"), overwrite=True)
    marks["edit and save"] = time.perf_counter()
    workspace.run(_FEEDS)
    marks["run"] = time.perf_counter()
    return dict(zip(list(marks)[1:], np.diff(list(marks.values())).tolist(), strict=True))


def _kilobytes(field: str) -> int:
    """From Linux's /proc, since `getrusage` starts from the parent's peak."""
    return int(Path("/proc/self/status").read_text().partition(f"{field}:")[2].split()[0])


def _probe(warm_up: Path, path: Path) -> None:
    _costs(warm_up)
    before = _kilobytes("VmRSS")
    costs = _costs(path)
    costs["memory"] = _kilobytes("VmHWM") - before
    print(json.dumps(costs))


def measure() -> Iterator[Figure]:
    found: dict[int, list[dict[str, float]]] = {size: [] for size in _SIZES}
    with tempfile.TemporaryDirectory() as folder:
        for size in (100, *_SIZES):
            write_deep_graph(size, Path(folder, f"{size}.onnx"))
        for size in _SIZES * _ROUNDS:
            command = [
                sys.executable,
                "-m",
                __name__,
                f"{folder}/100.onnx",
                f"{folder}/{size}.onnx",
            ]
            found[size].append(json.loads(subprocess.check_output(command)))
    for what in found[_SIZES[0]][0]:
        small, large = (float(np.median([costs[what] for costs in found[n]])) for n in _SIZES)
        detail = f"{large / 1024:.0f} MB" if what == "memory" else f"{large:.2f} s"
        yield Figure(f"50,000 nodes over 5,000: {what}", large / small, "x", 12, detail=detail)


if __name__ == "__main__":
    _probe(Path(sys.argv[1]), Path(sys.argv[2]))
