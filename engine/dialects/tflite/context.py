"""What a node's meaning depends on besides the node: its tensors' scales, and the variables."""

from __future__ import annotations

from typing import NamedTuple
from weakref import WeakKeyDictionary

from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.scaling import Scaling


class Surroundings(NamedTuple):
    """The reader gives every tensor of a model its own name, whichever subgraph it is in."""

    scalings: dict[str, Scaling]
    variables: dict[str, str]  # by the tensors that are their handles
    initial: dict[str, tuple[Graph, str]]  # for a variable, the tensor that CALL_ONCE assigns
    layouts: dict[str, Layout]  # for a variable, as the file declares it
    assigned_within: set[str]  # the variables that a loop or a branch assigns


_KNOWN: WeakKeyDictionary[Model, Surroundings] = WeakKeyDictionary()


def variable_named(handle: Node) -> str:
    parts = (handle.attributes.get(name) for name in ("container", "shared_name"))
    return "/".join(map(str, filter(None, parts))) or handle.label


def surroundings_of(model: Model) -> Surroundings:
    if (found := _KNOWN.get(model)) is None:
        found = Surroundings({}, {}, {}, {}, set())
        for graph in (model.graph, *(function.body for function in model.functions.values())):
            _survey(graph, None, found)
        _KNOWN[model] = found
    return found


def _survey(graph: Graph, holder: Node | None, found: Surroundings) -> None:
    found.scalings.update(graph.quantisation)
    variables = found.variables
    for node in graph.nodes.values():
        variable = variables.get(node.inputs[0]) if node.inputs else None
        if node.type == "VAR_HANDLE":
            variables.update(dict.fromkeys(node.outputs, variable_named(node)))
        elif node.type == "READ_VARIABLE" and variable and node.outputs:
            if layout := graph.declared.get(node.outputs[0]):
                found.layouts[variable] = layout
        elif node.type == "ASSIGN_VARIABLE" and variable and holder and len(node.inputs) > 1:
            if holder.type == "CALL_ONCE":
                found.initial.setdefault(variable, (graph, node.inputs[1]))
            else:
                found.assigned_within.add(variable)
        for inner in node.subgraphs.values():
            passed = zip(node.inputs[node.type == "IF" :], inner.inputs, strict=False)
            variables.update({name: variables[x] for x, name in passed if x in variables})
            _survey(inner, node, found)
