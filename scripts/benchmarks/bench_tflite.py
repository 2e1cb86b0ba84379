"""The corpus's float TFLite models and one int8 model, optimised, against LiteRT's default kernels.

Both run on one thread, in turn. Each time includes handing over the inputs and copying the outputs.
"""

from __future__ import annotations

import os
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from ai_edge_litert.interpreter import Interpreter
from benchmarks.timing import Figure, Skipped, race

from opscope.engine import Workspace
from opscope.engine.kernels.threads import set_thread_count

MODELS = (
    "basic_pitch", "blazeface_fp16", "dilated_conv", "dtln_1", "hair_segmentation",
    "hey_mycroft_while", "lyra_quantizer", "mnist_lstm", "resnet8", "sdpa_composite", "selfie_fp16",
    "toy_llm_kv_cache", "mobilenet_v2_torch_int8",
)  # fmt: skip


def contestants(name: str) -> dict[str, Callable[[int], object]]:
    path = Path(os.environ.get("OPSCOPE_CORPUS", ""), "tflite", f"{name}.tflite")
    if not path.exists():
        raise Skipped(f"{path.name} is not in OPSCOPE_CORPUS")
    feeds = dict(np.load(path.with_suffix(".inputs.npz")))
    workspace, peer = Workspace.open(path), Interpreter(str(path), num_threads=1)
    inputs = {entry["index"]: entry["name"] for entry in peer.get_input_details()}
    outputs = [entry["index"] for entry in peer.get_output_details()]
    for index, key in inputs.items():
        peer.resize_tensor_input(index, feeds[key].shape)
    peer.allocate_tensors()

    # Two inputs take turns, so that no kept result can stand in for the work.
    turns = feeds, {key: np.roll(value, 1) for key, value in feeds.items()}

    def theirs(turn: int) -> list[Any]:
        for index, key in inputs.items():
            peer.set_tensor(index, turns[turn % 2][key])
        peer.invoke()
        return [peer.get_tensor(index) for index in outputs]

    return {"ours": lambda turn: workspace.run(turns[turn % 2], optimize=True), "theirs": theirs}


def measure() -> Iterator[Figure]:
    set_thread_count(1)
    ratios = []
    for name in MODELS:
        times = race(contestants(name), rounds=30)
        ratios.append(times["ours"] / times["theirs"])
        detail = f"{1000 * times['ours']:.3f} ms against {1000 * times['theirs']:.3f} ms"
        yield Figure(name, ratios[-1], "x LiteRT", detail=detail)
    yield Figure("geometric mean", statistics.geometric_mean(ratios), "x LiteRT", at_most=2)
