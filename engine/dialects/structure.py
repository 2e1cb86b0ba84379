"""What an edit must know of particular operators to keep a graph well formed."""

from __future__ import annotations

from typing import NamedTuple

from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node, OpKey


class BodyOutputs(NamedTuple):
    """How the outputs of a node's subgraphs become its own."""

    branches: bool = False  # one subgraph runs, so each must give every output
    skipped: int = 0  # leading ones that the node keeps to itself, such as a loop's condition
    carried: int = 0  # the next ones, which the following iteration reads


def body_outputs(node: Node) -> BodyOutputs | None:
    """None unless they correspond by position."""
    match node.op.dialect, node.type:
        case "onnx", "If":
            return BodyOutputs(branches=True)
        case "onnx", "Loop":
            return BodyOutputs(skipped=1, carried=len(node.inputs[2:]))
        case "onnx", "Scan":
            scanned = node.attributes.get("num_scan_inputs", 0)
            return BodyOutputs(carried=len(node.subgraphs["body"].inputs) - scanned)
    return None


def identity_key(model: Model) -> OpKey:
    return OpKey("onnx", "", "Identity", model.opsets.get("", 1))
