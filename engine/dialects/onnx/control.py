"""If, Loop, Scan and SequenceMap."""

from __future__ import annotations

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.errors import GraphError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node
from opscope.engine.ops.control.subgraphs import BatchedScan, If, Loop, Scan, SequenceMap


def _subgraph(node: Node, name: str, outputs: int, inputs: int | None = None) -> Graph:
    if name not in node.subgraphs:
        raise GraphError(f"the attribute '{name}' is missing")
    graph = node.subgraphs[name]
    if len(graph.outputs) < outputs:
        raise GraphError(f"expected {outputs} outputs of its {name}, found {len(graph.outputs)}")
    if inputs is not None and not len(graph.required_inputs) <= inputs <= len(graph.inputs):
        raise GraphError(f"expected {inputs} inputs of its {name}, found {len(graph.inputs)}")
    return graph


@binds("If")
def if_(node: Node) -> If:
    then_branch = _subgraph(node, "then_branch", len(node.outputs))
    else_branch = _subgraph(node, "else_branch", len(then_branch.outputs))
    _subgraph(node, "then_branch", len(else_branch.outputs))
    return If(then_branch, else_branch)


@binds("Loop")
def loop(node: Node) -> Binding:
    operands = node.inputs + ("",) * (2 - len(node.inputs))
    outputs = 1 + max(len(node.outputs), len(operands) - 2)
    body = _subgraph(node, "body", outputs, len(operands))
    condition = body.outputs[:1]
    if condition and (producer := body.producer(condition[0])) and producer.type == "Identity":
        condition = producer.inputs[:1]
    return Binding(Loop(body, tuple(condition) == tuple(body.inputs)[1:2]), operands)


def _scan(node: Node, operands: int, directions: str) -> Scan:
    scanned = required(node, "num_scan_inputs")
    if not 0 < scanned <= operands:
        raise GraphError(f"expected num_scan_inputs from 1 to {operands}, found {scanned}")
    states = operands - scanned
    body = _subgraph(node, "body", max(len(node.outputs), states), operands)
    collected = len(body.outputs) - states

    def one_each(name: str, count: int) -> tuple[int, ...]:
        values = node.attributes.get(name) or (0,) * count
        if len(values) != count:
            raise GraphError(f"expected {count} values in '{name}', found {len(values)}")
        return values

    return Scan(
        body,
        one_each("scan_input_axes", scanned),
        one_each(directions, scanned),
        one_each("scan_output_axes", collected),
        one_each("scan_output_directions", collected),
    )


@binds("Scan", since=8)
def batched_scan(node: Node) -> BatchedScan:
    return BatchedScan(_scan(node, len(node.inputs) - 1, "directions"))


@binds("Scan", since=9)
def scan(node: Node) -> Scan:
    return _scan(node, len(node.inputs), "scan_input_directions")


@binds("SequenceMap")
def sequence_map(node: Node) -> SequenceMap:
    return SequenceMap(_subgraph(node, "body", len(node.outputs), len(node.inputs)))
