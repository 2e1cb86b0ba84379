"""Brings a model into the form that is narrowed: simplified, and in an opset that has the type."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.trace import Rewrite
from opscope.engine.dialects.onnx.narrow_forms import (
    BFLOAT16_OPSETS,
    CHANNEL_SCALES_OPSET,
    NarrowPorts,
    narrow_ports,
)
from opscope.engine.editing.opsets import SetOpset, require_onnx
from opscope.engine.editing.scopes import Scope, free_name, node_names
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Constant, Op
from opscope.engine.precision.types import FLOAT32, FLOATS, INT8
from opscope.engine.simplify.edits import Simplify

_OLDEST = 7  # runtimes load nothing older


class Prepared:
    """`source` is the model as it was given, and `rewrites` lead from it to `model`."""

    def __init__(self, source: Model, to: str) -> None:
        require_onnx(source, "can be given a narrower type")
        self.source, self.to = source, to
        model, rewrites = Simplify().explained(source)
        self.rewrites: list[Rewrite] = [each for each in rewrites if not each.declined]
        self._adopt(model)
        if (opset := self._opset_needed()) > self.opset:
            reason = f"{to} needs opset {opset}, and the model had {self.opset}"
            model, rewrites = SetOpset(opset).explained(self.model)
            self.rewrites += [Rewrite("opset", reason), *rewrites]
            self._adopt(model)

    @property
    def opset(self) -> int:
        return self.model.opsets.get("", 1)

    def op(self, node: Node) -> Op:
        """One that cannot be bound has no traits."""
        binding = self.analysis.binder.try_bind(node)
        return binding.op if binding else Op()

    def dtype(self, node: Node, name: str) -> Any:
        """Of a tensor that the node reads or writes. None if it is unknown or no plain tensor."""
        scope = self._scopes.get(node.id)
        layout = scope.layout(name) if scope and name else None
        return None if layout is None or layout.container else layout.dtype

    def ports(self, node: Node, opset: int = 0) -> NarrowPorts | None:
        """For a float type: where the node would take and give it, if it can."""
        sides = [
            [self.dtype(node, name) if name else False for name in names]
            for names in (node.inputs, node.outputs)
        ]
        if node.subgraphs or any(dtype is None for side in sides for dtype in side):
            return None
        inputs, outputs = ([dtype == FLOAT32 for dtype in side] for side in sides)
        key = node.op._replace(version=opset or node.op.version)
        return narrow_ports(key, inputs, outputs, FLOATS[self.to])

    def labels(self, given: Iterable[str]) -> frozenset[str]:
        """What nodes of the source are called in `model`. One that was merged names its heir."""
        found = set(given)
        for label in sorted(found - self._known):
            raise self.source.no_node(label)
        return frozenset().union(*map(self.heirs, found))

    def heirs(self, label: str) -> frozenset[str]:
        return self._heirs.get(label, frozenset())

    @cached_property
    def _heirs(self) -> dict[str, frozenset[str]]:
        left = {node.label: frozenset([node.label]) for _, node in self.model.walk()}
        found = dict(left)
        for rewrite in reversed(self.rewrites):
            heirs = frozenset[str]().union(*(found.get(label, ()) for label in rewrite.added))
            found |= {label: heirs for label in rewrite.removed if label not in left}
        return found

    def names(self) -> Names:
        return Names(self._taken)

    @cached_property
    def _known(self) -> set[str]:
        return node_names(self.source) | node_names(self.model)

    @cached_property
    def _taken(self) -> set[str]:
        return self._known | Scope(self.model, self.model.graph).tensor_names()

    def _adopt(self, model: Model) -> None:
        analysis = Analysis(model)
        self.model = replace(model, graph=_without_constant_nodes(model.graph, analysis))
        self.analysis = Analysis(self.model, analysis.binder)
        self.analysis.settle_in_place()
        self._scopes = {i: scope for scope in self.analysis.nested() for i in scope.graph.nodes}

    def _opset_needed(self) -> int:
        if self.to == INT8:
            return CHANNEL_SCALES_OPSET
        if self.to == "float16":
            return _OLDEST
        most, rest = BFLOAT16_OPSETS
        nodes = (node for _, node in self.model.graph.walk())
        return rest if any(self.ports(n, rest) and not self.ports(n, most) for n in nodes) else most


class Names:
    """Hands out names that no node or tensor has."""

    def __init__(self, taken: set[str]) -> None:
        self._taken = set(taken)

    def __call__(self, wanted: str) -> str:
        return free_name(wanted, self._taken)


def _without_constant_nodes(graph: Graph, analysis: Analysis) -> Graph:
    nodes, constants = {}, dict(graph.constants)
    for node in graph.nodes.values():
        binding = analysis.binder.try_bind(node)
        if binding and isinstance(binding.op, Constant) and node.outputs[0] not in graph.outputs:
            constants[node.outputs[0]] = binding.op.tensor
        elif node.subgraphs:
            inner = {k: _without_constant_nodes(g, analysis) for k, g in node.subgraphs.items()}
            nodes[node.id] = replace(node, subgraphs=inner)
        else:
            nodes[node.id] = node
    return graph.with_fields(nodes=nodes, constants=constants)


def fixed_constant(graphs: Sequence[Graph], name: str) -> Any:
    """The tensor, looked for from the innermost graph out, unless it is an input's default."""
    graph = next((each for each in graphs if each.defines(name)), None)
    return None if graph is None or name in graph.inputs else graph.constants.get(name)
