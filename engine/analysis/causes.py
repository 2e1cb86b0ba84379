"""Orders the causes of an error: the user's own edits first, and nothing that both sides share."""

from __future__ import annotations

from typing import NamedTuple

from opscope.engine.analysis.blame import trace_blame
from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import GraphError
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node


class Causes(NamedTuple):
    names: tuple[str, ...]
    edited: tuple[str, ...]
    path: tuple[str, ...]  # from the causes towards the failed node


def find_causes(analysis: Analysis, node: Node, error: GraphError, opened: Model) -> Causes:
    blame = trace_blame(analysis, node, error)
    names, path = list(blame.causes), list(blame.path)
    operands = dict.fromkeys(operand for operand, _ in error.blame)
    if len(operands) == 2:
        one, other = (
            trace_blame(analysis, node, GraphError("", [b for b in error.blame if b[0] == side]))
            for side in operands
        )
        shared = one.causes.keys() & other.causes.keys()
        if not shared.issuperset(names):
            names = [name for name in names if name not in shared]
            path = [label for label in path if label not in one.path or label not in other.path]
    before = {old.id: old for _, old in opened.walk()}
    nodes = {x.label: x for x in analysis.graph.nodes.values()}
    constants = {
        n: x for graph in {g for g, _ in opened.walk()} for n, x in graph.constants.items()
    }

    def is_edited(name: str) -> bool:
        if (found := nodes.get(name) or analysis.graph.producer(name)) is not None:
            old = before.get(found.id)
            was = old and (old.op, old.inputs, dict(old.attributes))
            return was != (found.op, found.inputs, dict(found.attributes))
        if name in analysis.graph.constants:
            return constants.get(name) is not analysis.graph.constants[name]
        inputs = analysis.model.graph.inputs
        return name in inputs and opened.graph.inputs.get(name) != inputs[name]

    # An added node that only hands a size on is still how that size got here.
    added = [label for label in path if nodes[label].id not in before]
    own = [node.label] if is_edited(node.label) else []
    edited = list(dict.fromkeys([*filter(is_edited, names), *added, *own]))
    if not opened.graph.nodes:  # in a model built from nothing, all is the user's own
        edited = []
    ordered = tuple(dict.fromkeys([*edited, *names]))
    return Causes(ordered, tuple(edited), tuple(reversed(path)))
