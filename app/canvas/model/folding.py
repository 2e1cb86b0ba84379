"""Finds the nodes that need no card: constants, their casts, shape arithmetic and so on."""

from __future__ import annotations

from collections.abc import Mapping

from opscope.app.canvas.model.operators import Operators
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor

_WEIGHT_DECODERS = ("quantise", "dequantise", "fakequantise", "cast")
_HALF_FLOATS = ("float16", "bfloat16")


class Folding:
    """The outputs of a `hidden` node are rows of their readers, or `bypassed`.

    `constants` are those that the graph can read, its Constant nodes' included.
    """

    def __init__(
        self,
        graph: Graph,
        outer: Mapping[str, Tensor],
        operators: Operators,
        shapes: bool,
        quantisation: bool,
    ) -> None:
        self._graph, self._outputs = graph, set(graph.outputs)
        self._operators = operators
        self.constants = {n: t for n, t in outer.items() if not graph.defines(n)}
        self.constants.update(graph.constants)
        self.hidden: set[int] = set()
        self.bypassed: dict[str, str] = {}  # a dequantised tensor, to the one that was quantised
        self.decoded: dict[str, Tensor] = {}  # a decoded weight, to the one that is stored
        self.widened: dict[str, str] = {}  # a cast of a 16-bit weight, to that weight
        nodes = graph.sorted_nodes()
        for node in nodes:
            if not node.inputs and (tensor := operators.constant_of(node)):
                self.constants[node.outputs[0]] = tensor
                self._hide(node)
        self._fold_widening()
        self.shape_only = self._find_shape_only(nodes, operators)
        if shapes:
            for node in nodes:
                if node.id in self.shape_only:
                    self._hide(node)
        if quantisation:
            self._fold_quantisation(nodes)

    def _can_hide(self, node: Node) -> bool:
        topology = self._graph.topology
        return (
            bool(topology.users[node.id])
            and self._outputs.isdisjoint(node.outputs)
            and not node.subgraphs
            and node.id not in topology.unordered
        )

    def _hide(self, node: Node) -> None:
        if self._can_hide(node):
            self.hidden.add(node.id)

    def _fold_widening(self) -> None:
        """A file with float16 weights casts each one, which says no more than the weight's type."""
        for name, tensor in self.constants.items():
            if tensor.dtype.itemsize == 2 and tensor.dtype.name in _HALF_FLOATS:
                for node in self._graph.readers(name):
                    is_cast = len(node.inputs) == 1 and self._operators.kind_of(node) == "cast"
                    if is_cast and self._can_hide(node):
                        self.widened[node.outputs[0]] = name
                        self.hidden.add(node.id)

    def _find_shape_only(self, nodes: list[Node], operators: Operators) -> set[int]:
        """Those computed from sizes and constants alone, and the constant ones that feed them."""
        constant, no_data = {"", *self.constants}, {"", *self.constants}
        found, from_constants = set(), []
        for node in nodes:
            reads = node.reads
            if reads and constant.issuperset(reads):
                constant.update(node.outputs)
                no_data.update(node.outputs)
                from_constants.append(node.id)
            elif reads and (no_data.issuperset(reads) or operators.of(node).reads_sizes_only):
                no_data.update(node.outputs)
                found.add(node.id)
        for node_id in reversed(from_constants):
            users = self._graph.topology.users[node_id]
            if users and found.issuperset(users):
                found.add(node_id)
        return found

    def _fold_quantisation(self, nodes: list[Node]) -> None:
        graph = self._graph
        for node in nodes:
            kind = self._operators.of(node).kind
            if kind not in _WEIGHT_DECODERS or not node.inputs or not self._can_hide(node):
                continue
            source = node.inputs[0]
            stored = self.constants.get(source) or self.decoded.get(source)
            if stored and self._has_constant_settings(node):
                self.decoded[node.outputs[0]] = stored
                self.hidden.add(node.id)
            elif kind == "quantise" and self._has_constant_settings(node):
                readers = graph.readers(node.outputs[0])
                if all(self._undoes(reader, node) for reader in readers):
                    self.hidden.update(n.id for n in (node, *readers))
                    origin = self.bypassed.get(source, source)
                    self.bypassed.update((reader.outputs[0], origin) for reader in readers)

    def _undoes(self, reader: Node, quantise: Node) -> bool:
        return (
            self._operators.of(reader).kind == "dequantise"
            and reader.inputs[0] == quantise.outputs[0]
            and self._has_constant_settings(reader)
            and self._can_hide(reader)
        )

    def _has_constant_settings(self, node: Node) -> bool:
        return all(not name or name in self.constants for name in node.inputs[1:])
