"""The invalidation wave on large graphs, beside ONNX's own shape inference."""

from __future__ import annotations

import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import onnx
from benchmarks.deep_graph import write_deep_graph
from benchmarks.timing import Figure, race
from onnx import helper

from opscope.engine import Workspace

_CHAIN = 100_000


def measure() -> Iterator[Figure]:
    with tempfile.TemporaryDirectory() as folder:
        yield from _deep_graph(Path(folder, "deep.onnx"))
        yield _chain(Path(folder, "chain.onnx"))


def _deep_graph(path: Path) -> Iterator[Figure]:
    write_deep_graph(10_000, path)
    proto, ws = onnx.load(path), Workspace.open(path)
    last_softmax = [node.name for node in proto.graph.node if node.op_type == "Softmax"][-1]

    def wave(index: int) -> None:
        trace = ws.set_input_shape("ids", ("b", "s") if index % 2 else (1, "s"))
        assert len(trace.invalidated) > 9_000

    seconds = race(
        {
            "onnx": lambda _: onnx.shape_inference.infer_shapes(proto),
            "wave": wave,
            "late": lambda index: ws.set_attribute(last_softmax, "axis", -1 - index % 2),
        },
        rounds=9,
    )
    detail = f"{seconds['wave'] / len(proto.graph.node) * 1e6:.0f} us a node"
    ratio = seconds["wave"] / seconds["onnx"]
    yield Figure("wave from the inputs, 10,000 nodes", ratio, "x infer_shapes", 15, detail=detail)
    detail = f"{seconds['late'] * 1e3:.1f} ms"
    yield Figure(
        "edit near the end", seconds["late"] / seconds["wave"], "x that wave", 0.05, detail=detail
    )


def _chain(path: Path) -> Figure:
    nodes = [helper.make_node("Relu", [f"t{i}"], [f"t{i + 1}"]) for i in range(_CHAIN)]
    first, last = (helper.make_tensor_value_info(f"t{i}", 1, [None]) for i in (0, _CHAIN))
    onnx.save(helper.make_model(helper.make_graph(nodes, "chain", [first], [last])), path)
    ws = Workspace.open(path)
    start = time.perf_counter()
    assert len(ws.set_input_shape("t0", (4,)).changed) == _CHAIN
    return Figure("wave down a chain of 100,000 nodes", time.perf_counter() - start, "s")
