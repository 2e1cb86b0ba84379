"""The one way in which a pass changes a graph, so that every change is recorded with its reason."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from opscope.engine.analysis.trace import Rewrite
from opscope.engine.compiler.stages import Stage
from opscope.engine.dialects.base import Operand
from opscope.engine.errors import OpscopeError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph, by_id
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node, OpKey
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Constant, ControlOp, Op


@dataclasses.dataclass
class Options:
    """`folded` carries folded constants from one compilation of a model to the next."""

    batch_limited: bool = False
    folded: dict[Hashable, tuple[Tensor, ...]] = dataclasses.field(default_factory=dict)


class Rewriter:
    """A working copy of a stage's graph. Its `facts` are the stage's, and what the pass adds."""

    def __init__(self, stage: Stage, options: Options) -> None:
        self.graph, self.options = stage.model.graph, options
        self.binder, self.facts = stage.analysis.binder, dict(stage.analysis.facts)
        self.constants = dict(self.graph.constants)
        self.sources, self.tensors = dict(stage.sources), dict(stage.tensors)
        self.rewrites: list[Rewrite] = []
        self._nodes: dict[int, Node] = {}
        self._positions: dict[int, float] = {}
        self._producers: dict[str, Node] = {}
        self._readers: dict[str, list[Node]] = {}
        self._names = set(self.facts)
        self._labels: set[str] = set()
        for graph, node in self.graph.walk():
            self._names.update(node.outputs, graph.inputs, graph.constants)
            self._labels.add(node.label)
        # Outputs and what subgraphs capture are found by name, so they must keep it.
        self.pinned = set(self.graph.outputs)
        self._unchanging = {"", *self.constants}
        for position, node in enumerate(self.graph.sorted_nodes()):
            if self._unchanging.issuperset(node.reads) and self._is_plain_function(node):
                self._unchanging.update(node.outputs)
            self._link(node, position)
            self.pinned.update(node.captures if node.subgraphs else ())

    def nodes(self, *kinds: type) -> Iterator[tuple[Node, Any]]:
        """In order, the nodes that are still there when their turn comes; by default, all.

        Asking for kinds of operation leaves out nodes whose first output is not connected.
        """
        for node_id in sorted(self._nodes, key=self._positions.__getitem__):
            if (node := self._nodes.get(node_id)) is not None:
                op = self.op(node)
                if not kinds or (isinstance(op, kinds) and any(node.outputs[:1])):
                    yield node, op

    def op(self, node: Node | None) -> Any:
        """None for no node, or for one that no operation stands for."""
        binding = node and self.binder.try_bind(node)
        return binding and binding.op

    def operands(self, node: Node, at_least: int = 0) -> list[Operand]:
        operands = list(self.binder.bind(node).operands)
        return operands + [""] * (at_least - len(operands))

    def producer(self, operand: Operand) -> Node | None:
        return self._producers.get(operand) if isinstance(operand, str) else None

    def readers(self, name: str) -> list[Node]:
        """Once for each edge."""
        return list(self._readers.get(name, ()))

    def only_reader(self, name: str) -> Node | None:
        readers = self._readers.get(name, ())
        return readers[0] if len(readers) == 1 and name not in self.pinned else None

    def why_shared(self, nodes: Sequence[Node], result: str) -> str:
        """Why these nodes cannot become one that gives only `result`; empty if they can."""
        for name in (name for node in nodes for name in node.outputs if name and name != result):
            if name in self.pinned:
                return f"'{name}' is an output, or is read by a subgraph"
            for reader in self._readers.get(name, ()):
                if reader not in nodes:
                    return f"'{name}' is also read by '{reader.label}'"
        return ""

    def fact(self, operand: Operand) -> Fact:
        return Fact.of_tensor(operand) if isinstance(operand, Tensor) else self.facts[operand]

    def layout(self, operand: Operand) -> Layout:
        return operand.layout if isinstance(operand, Tensor) else self.facts[operand].layout

    def tensor(self, operand: Operand) -> Tensor | None:
        """The constant that an operand is, if it is one."""
        if isinstance(operand, Tensor):
            return operand
        if isinstance(op := self.op(self.producer(operand)), Constant):
            return op.tensor
        return self.constants.get(operand)

    def is_constant(self, operand: Operand) -> bool:
        """Whether it was the same in every run when the pass began, folded or not."""
        return isinstance(operand, Tensor) or operand in self._unchanging

    def array(self, operand: Operand) -> Array | None:
        """Its contents, if it is a constant that can be read."""
        try:
            return None if (tensor := self.tensor(operand)) is None else tensor.array
        except OpscopeError:
            return None

    def new_name(self, wanted: str, fact: Fact | None = None, like: str = "") -> str:
        """A tensor name that is free. The tensor equals the one called `like`, if that is given."""
        name = _unique(wanted, self._names)
        if fact is not None:
            self.facts[name] = fact
        if like in self.tensors:
            self.tensors[name] = self.tensors[like]
        return name

    def new_node(
        self,
        op: Op,
        node_type: str,
        label: str,
        operands: Iterable[Operand],
        outputs: Iterable[str],
        attributes: Mapping[str, Any] | None = None,
    ) -> Node:
        """Literal operands become constants. By default it shows the operation's own settings."""
        label, inputs = _unique(label, self._labels), []
        for slot, operand in enumerate(operands):
            if isinstance(operand, Tensor):
                name = self.new_name(f"{label}:{slot}", Fact.of_tensor(operand))
                self.constants[name], operand = operand, name
            inputs.append(operand)
        while inputs and not inputs[-1]:
            inputs.pop()
        key = OpKey("compiled", "", node_type, 1)
        shown = settings_of(op) if attributes is None else attributes
        return Node(key, label, label, tuple(inputs), tuple(outputs), shown, origin=op)

    def successor(
        self,
        node: Node,
        op: Op,
        operands: Iterable[Operand] | None = None,
        outputs: Iterable[str] | None = None,
        node_type: str = "",
        attributes: Mapping[str, Any] | None = None,
    ) -> Node:
        """A node to take the place, and the name, of `node`."""
        self._labels.discard(node.label)
        operands = self.operands(node) if operands is None else operands
        outputs = node.outputs if outputs is None else outputs
        made = self.new_node(op, node_type or node.type, node.label, operands, outputs, attributes)
        return dataclasses.replace(made, id=node.id, memory_dependencies=node.memory_dependencies)

    def replace(
        self,
        rule: str,
        reason: str,
        removed: Sequence[Node],
        added: Sequence[Node] = (),
        beside: Node | None = None,
    ) -> None:
        """The new nodes go where the last of the removed was, or else just before `beside`."""
        anchors = [beside] if beside else removed
        position = max(self._positions[node.id] for node in anchors) - 0.5 * bool(beside)
        sources = tuple(dict.fromkeys(i for node in anchors for i in self.sources[node.id]))
        for node in removed:
            self._unlink(node)
        for node in added:
            self._link(node, position)
            self.sources[node.id] = sources
        before, after = (tuple(node.label for node in nodes) for nodes in (removed, added))
        self.rewrites.append(Rewrite(rule, reason, before, after))

    def bypass(self, rule: str, reason: str, node: Node, source: str) -> None:
        """Drop a node whose first output equals `source`."""
        if (result := node.outputs[0]) in self.pinned:
            self.decline(rule, f"{reason}, but '{result}' must keep its name", node)
        else:
            self.replace(rule, reason, [node])
            self.redirect(result, source)

    def why_keep(self, node: Node) -> str:
        """Why a node of constant inputs is not to be folded, beyond what the pass itself knows."""
        return ""

    def decline(self, rule: str, reason: str, *nodes: Node) -> None:
        self.rewrites.append(Rewrite(rule, reason, tuple(n.label for n in nodes), declined=True))

    def update(self, node: Node, **changes: Any) -> Node:
        """A detail of another rewrite, such as the name that a reader reads. It is not recorded."""
        node = self._nodes[node.id]
        changed = dataclasses.replace(node, **changes)
        self._unlink(node)
        self._link(changed, self._positions[node.id])
        return changed

    def redirect(self, old: str, new: str, readers: Iterable[Node] | None = None) -> None:
        """Make these readers of `old`, by default all, read `new`."""
        for node_id in dict.fromkeys(node.id for node in readers or self.readers(old)):
            node = self._nodes[node_id]
            self.update(node, inputs=tuple(new if name == old else name for name in node.inputs))

    def finished(self) -> Graph:
        """Sorted, and without the constants that nothing reads any more."""
        graph = Graph(by_id(node for node, _ in self.nodes()))
        constants = {
            name: tensor
            for name, tensor in self.constants.items()
            if self._readers.get(name) or name in self.pinned
        }
        return self.graph.with_fields(nodes=by_id(graph.sorted_nodes()), constants=constants)

    def _is_plain_function(self, node: Node) -> bool:
        binding = self.binder.try_bind(node)
        if binding is None or binding.fallback or isinstance(binding.op, ControlOp):
            return False
        return binding.op.pure and not binding.op.limits_batch

    def _link(self, node: Node, position: float) -> None:
        self._nodes[node.id], self._positions[node.id] = node, position
        self._producers.update((name, node) for name in node.outputs if name)
        for name in filter(None, node.reads):
            self._readers.setdefault(name, []).append(node)

    def _unlink(self, node: Node) -> None:
        node = self._nodes.pop(node.id)
        for name in node.outputs:
            self._producers.pop(name, None)
        for name in filter(None, node.reads):
            self._readers[name].remove(node)


def settings_of(op: Any) -> dict[str, Any]:
    """The fields that differ from their defaults, where an attribute can hold them."""
    shown = {}
    for field in dataclasses.fields(op):
        value = getattr(op, field.name)
        if isinstance(value, Op):
            shown.update(settings_of(value))
        elif isinstance(value, int | float | str | tuple) and value != field.default:
            shown[field.name] = int(value) if isinstance(value, bool) else value
    return shown


def _unique(wanted: str, taken: set[str]) -> str:
    name, number = wanted, 1
    while name in taken:
        number += 1
        name = f"{wanted}~{number}"
    taken.add(name)
    return name
