"""Writes a sample model and its inputs into the package's resources."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

FOLDER = Path(__file__).parents[2] / "resources" / "samples"
Shapes = Mapping[str, Sequence[int | str]]


def node(kind: str, name: str, *inputs: str, output: str = "", **attributes: Any) -> Any:
    """Its output goes by the node's own name, unless `output` gives another."""
    return helper.make_node(kind, inputs, [output or name], name, **attributes)


def write_sample(
    stem: str,
    description: str,
    nodes: Sequence[Any],
    inputs: Shapes,
    outputs: Shapes,
    weights: Mapping[str, Any],
    feeds: Mapping[str, Any],
) -> None:
    types = {name: helper.np_dtype_to_tensor_dtype(x.dtype) for name, x in feeds.items()}

    def declare(shapes: Shapes) -> list[Any]:
        return [helper.make_tensor_value_info(n, types.get(n, 1), x) for n, x in shapes.items()]

    constants = [numpy_helper.from_array(np.asarray(x), name) for name, x in weights.items()]
    domains = sorted({step.domain for step in nodes})
    model = helper.make_model(
        helper.make_graph(nodes, stem, declare(inputs), declare(outputs), constants),
        opset_imports=[helper.make_opsetid(name, 1 if name else 18) for name in domains],
        ir_version=8,
        producer_name="opscope",
        doc_string=description,
    )
    onnx.checker.check_model(model, full_check=True)
    onnx.save(model, FOLDER / f"{stem}.onnx")
    np.savez_compressed(FOLDER / f"{stem}.inputs.npz", allow_pickle=False, **feeds)
