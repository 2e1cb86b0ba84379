"""From process start to the first drawn graph, `opscope render`, and the time of a frame.

The unit is the floor: a process that imports numba, networkx, onnx and QtCore and loads the model.
"""

from __future__ import annotations

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.deep_graph import write_deep_graph
from benchmarks.timing import OFF_SCREEN, Figure, Skipped, model_path

_FLOOR = "import sys, numba, networkx, onnx, PySide6.QtCore; onnx.load(sys.argv[1])"
_PROBE = str(Path(__file__).with_name("canvas_probe.py"))
_FLOORS = {
    "resnet50": 2,
    "minilm": 2,
    "kokoro": 3,
    "piper": 3,
    "deep 10,000": 3,
    "deep 100,000": 10,
}
_ROUNDS = 7


def _run(folder: Path, *arguments: object) -> tuple[float, float, str]:
    """When a Python process began and ended, and what it printed."""
    environment = os.environ | {"OPSCOPE_STATE": tempfile.mkdtemp(dir=folder)}
    # Both sides start from compiled bytecode, as an installed program does.
    environment.pop("PYTHONDONTWRITEBYTECODE", None)
    environment["PYTHONPYCACHEPREFIX"] = str(folder / "bytecode")
    if sys.platform == "linux" and "DISPLAY" not in environment:
        environment |= OFF_SCREEN
    command, start = [sys.executable, *map(str, arguments)], time.time()
    done = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE, timeout=600)
    return start, time.time(), done.stdout.decode()


def _start_up(name: str, model: Path, folder: Path) -> Iterator[Figure]:
    rounds = []
    for _ in range(_ROUNDS + 1):  # the first warms the kernels' cache
        start, end, _ = _run(folder, "-c", _FLOOR, model)
        floor = end - start
        start, _, printed = _run(folder, _PROBE, model)
        found = json.loads(printed)
        drawn, shown = found["drawn"] - start, found["shown"] - start
        start, end, _ = _run(folder, "-m", "opscope.app", "render", model, folder / "graph.png")
        rounds.append((floor, drawn, end - start, found["kilobytes"], shown, found["stall"]))
    medians = map(statistics.median, zip(*rounds[1:], strict=True))
    floor, drawn, render, kilobytes, shown, stall = medians
    most = _FLOORS[name]
    detail = (
        f"{drawn:.2f} s; floor {floor:.2f} s, window {shown:.2f} s, longest stall {stall:.2f} s"
    )
    yield Figure(f"{name}: first drawn graph", drawn / floor, "floors", most, detail=detail)
    yield Figure(
        f"{name}: render to PNG", render / floor, "floors", most + 1, detail=f"{render:.2f} s"
    )
    if name == "deep 100,000":
        yield Figure(f"{name}: peak memory by then", kilobytes * 1024 / 1e9, "GB", 1.5)


def _frames(name: str, model: Path, folder: Path) -> Iterator[Figure]:
    medians = json.loads(_run(folder, _PROBE, model, "frames")[2])
    for motion, most in (("pan", 16), ("zoom", 16), ("still", None)):
        value, where = max((ms, key) for key, ms in medians.items() if key.startswith(motion))
        yield Figure(
            f"{name}: median {motion} frame, at its worst zoom", value, "ms", most, detail=where
        )


def measure() -> Iterator[Figure]:
    skipped = []
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for name in _FLOORS:
            if name.startswith("deep"):
                model = folder / "deep.onnx"
                write_deep_graph(int(name.split()[1].replace(",", "")), model)
            else:
                try:
                    model = model_path(name)
                except Skipped as reason:
                    skipped.append(str(reason))
                    continue
            yield from _start_up(name, model, folder)
            yield from _frames(name, model, folder)
    if skipped:
        raise Skipped("; ".join(skipped))
