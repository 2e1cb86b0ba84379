"""Scores Compare: false alarms against disguised copies, and planted faults that it misses.

OPSCOPE_SEED chooses other faults.
"""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import onnx
from benchmarks.planted_faults import plant, with_node_names, write_disguises
from benchmarks.timing import Figure, model_path

from opscope.engine import Workspace

MODELS = "ultraface_rfb320", "fastestdet", "ocr_cls", "mobilenetv2_keras_tf2onnx"
MOST_NAMED = 4


class Score(NamedTuple):
    harmless: int
    alarms: list[str]
    planted: int
    misses: list[str]


def score(
    model: onnx.ModelProto, feeds: dict[str, Any], count: int, seed: int, folder: Path
) -> Score:
    model = with_node_names(model)
    original, *disguises = paths = write_disguises(model, folder)
    harmless = [pair for each in disguises for pair in ((original, each), (each, original))]
    alarms, misses, planted = [], [], 0
    for first, second in harmless:
        verdict = Workspace.open(first).compare(second, feeds)
        if verdict.differs() or verdict.cause:
            alarms.append(f"{first.name} against {second.name}: {verdict.cause}")
    for kind, guilty, faulty in plant(model, feeds, count, seed):
        onnx.save(faulty, folder / "faulty.onnx")
        workspace = Workspace.open(folder / "faulty.onnx")
        for path in paths:
            cause, planted = workspace.compare(path, feeds).cause, planted + 1
            if guilty not in cause or len(cause) > MOST_NAMED:
                misses.append(f"{kind} in {guilty} against {path.name}: {cause}")
    return Score(len(harmless), alarms, planted, misses)


def measure() -> Iterator[Figure]:
    for name in MODELS:
        path, seed = model_path(name), int(os.environ.get("OPSCOPE_SEED", 0))
        feeds = dict(np.load(path.with_suffix(".inputs.npz")))
        with tempfile.TemporaryDirectory() as folder:
            harmless, alarms, planted, misses = score(
                onnx.load(path), feeds, 14, seed, Path(folder)
            )
        yield Figure(
            f"{name}: false alarms", len(alarms), f"of {harmless}", 0, None, "; ".join(alarms)
        )
        yield Figure(
            f"{name}: faults missed", len(misses), f"of {planted}", 0, None, "; ".join(misses)
        )
