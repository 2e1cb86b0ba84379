"""A node's flags and description. Inputs and constants count as nodes, named by their tensor."""

from __future__ import annotations

from typing import Any, NamedTuple

from opscope.engine.analysis.infer import Analysis
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Constant
from opscope.engine.ops.primitives import MutableData, WeightsReorder

# Prior boxes are never constants, and only a detector's boxes and scores carry data.
_NEVER_CONSTANT = ("priorboxes",)
_TWO_DATA_INPUTS = ("detectionoutput", "proposal")


class Flags(NamedTuple):
    constant: bool
    data_flow: bool
    output: bool
    can_share_buffer: bool


def locate(analysis: Analysis, name: str) -> tuple[Analysis, Node | None]:
    """The scope that holds a node, and the node; None for an input or a constant."""
    scopes = analysis.nested()
    for scope in scopes:
        for node in scope.graph.nodes.values():
            if node.label == name:
                return scope, node
    for scope in scopes:
        if name in scope.graph.constants or name in scope.graph.inputs:
            return scope, None
    for graph, node in analysis.model.walk():  # in a subgraph that no rule has looked into
        if node.label == name:
            return Analysis(analysis.model, analysis.binder, graph), node
    raise analysis.model.no_node(name)


def dependencies(graph: Graph, node: Node | None) -> list[str]:
    """In slot order, with repeats."""
    reads = node.reads if node else ()
    return [source.label if (source := graph.producer(name)) else name for name in reads if name]


def users(graph: Graph, name: str, node: Node | None) -> list[str]:
    """One entry for each edge."""
    ids = graph.topology.users[node.id] if node else graph.topology.readers.get(name, [])
    return [graph.nodes[node_id].label for node_id in ids]


def flags(scope: Analysis, name: str, node: Node | None) -> Flags:
    graph = scope.graph
    names = node.outputs if node else (name,)
    output = (
        any(n in graph.outputs for n in names) if graph.outputs else not users(graph, name, node)
    )
    if node is None:
        return Flags(name in graph.constants, name not in graph.constants, output, False)
    constant, flowing = set(graph.constants), set(graph.required_inputs)
    for node_id in sorted(graph.topology.ancestors([node.id]), key=graph.topology.rank.__getitem__):
        step = graph.nodes[node_id]
        binding = scope.binder.try_bind(step)
        op, kind = binding and binding.op, scope.binder.kind_of(step)
        reads = [read for read in step.reads if read]
        derived = op and op.pure and kind not in _NEVER_CONSTANT and constant.issuperset(reads)
        if isinstance(op, Constant) or (reads and derived):
            constant.update(step.outputs)
        carriers = reads[:2] if kind in _TWO_DATA_INPUTS else reads
        if isinstance(op, MutableData) or not flowing.isdisjoint(carriers):
            flowing.update(step.outputs)
    binding = scope.binder.try_bind(node)
    shares = not (binding and isinstance(binding.op, Constant | MutableData | WeightsReorder))
    first = names[0] if names else None
    return Flags(first in constant, first in flowing, output, shares)


def describe(analysis: Analysis, name: str, kernel: str = "") -> dict[str, Any]:
    """What is cached, stale or not. It recalculates nothing."""
    scope, node = locate(analysis, name)
    graph, marked = scope.graph, flags(scope, name, node)
    tensor = name if node is None else next(iter(node.outputs), "")
    declared = Layout(None, None, padding=node.output_padding) if node else Layout(None, None)
    layout = (scope.layout(tensor) or declared).to_json()
    source_type = "data" if name in graph.constants else "input_layout"
    return {
        "ptr": name,
        "id": name,
        "original id": node.name if node else name,
        "type": node.type if node else source_type,
        "internal": bool(node and node.op.dialect == "internal"),
        "valid output layout": node is None or node.id not in scope.invalid,
        "output layout": {
            "data type": layout["dtype"],
            "format": layout["format"],
            "size": layout["dims"],
            "padding info": {
                "lower size": layout["padding"]["lower"],
                "upper size": layout["padding"]["upper"],
            },
        },
        "constant": marked.constant,
        "in data flow": marked.data_flow,
        "output": marked.output,
        "can share buffer": marked.can_share_buffer,
        "dependencies": dependencies(graph, node),
        "users": users(graph, name, node),
        "memory dependencies": sorted(node.memory_dependencies) if node else [],
        "implementation": kernel or _implementation(scope, node),
    }


def _implementation(scope: Analysis, node: Node | None) -> str:
    """The operation that will run, until a run has chosen its kernel."""
    binding = node and scope.binder.try_bind(node)
    if not binding:
        return "none"
    return "onnx.reference" if binding.fallback else type(binding.op).__name__
