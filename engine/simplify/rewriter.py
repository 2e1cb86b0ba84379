"""The compiler's rewriter, made to work on a file's own nodes so that the result can be saved."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable, Iterator, Sequence, Set
from typing import Any

from opscope.engine.analysis.infer import Analysis
from opscope.engine.compiler.rewriter import Options, Rewriter
from opscope.engine.compiler.stages import Stage
from opscope.engine.dialects.base import Operand
from opscope.engine.dialects.onnx.spelling import spelled
from opscope.engine.editing import rewiring
from opscope.engine.editing.scopes import all_scopes, free_name, node_names
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Constant, Op
from opscope.engine.ops.shape.shaping import Identity

_TRIFLE = 512  # bytes, which any new constant may take
_LEAST_ALLOWANCE, _ALLOWED_SHARE = 64 << 10, 0.01


def bytes_of(tensor: Tensor) -> int:
    return tensor.size * tensor.dtype.itemsize


def _with_metadata(node: Node, removed: Sequence[Node]) -> Node:
    """A new node gets that of the one whose name or else result it has, or else of the last."""
    givers = [old for old in removed if old.metadata]
    if not givers or node.metadata:
        return node
    giver = max(
        reversed(givers), key=lambda old: (old.label == node.label, old.outputs == node.outputs)
    )
    return dataclasses.replace(node, metadata=giver.metadata)


class Budget:
    """What the graphs of one model share: the names in use, and how far its constants may grow."""

    def __init__(self, model: Model) -> None:
        scopes = list(all_scopes(model))
        self.names = set[str]().union(*(s.tensor_names() for s in scopes if s.parent is None))
        self.labels = node_names(model)
        held = [x for scope in scopes for x in scope.graph.constants.values()]
        held += [x for _, n in model.walk() for x in n.attributes.values() if isinstance(x, Tensor)]
        self._left = max(_LEAST_ALLOWANCE, _ALLOWED_SHARE * sum(map(bytes_of, held)))

    def allows(self, growth: float) -> bool:
        """If so, it is spent."""
        if growth > max(_TRIFLE, self._left):
            return False
        self._left -= growth * (growth > _TRIFLE)
        return True


class SourceRewriter(Rewriter):
    """Passes add nodes as operations, which it spells in the model's opset.

    The graph's `borrowed` constants belong to a graph around it, and the `shared` ones among them
    are also read elsewhere. Unlike the compiler, it follows a tensor into subgraphs.
    """

    def __init__(
        self, analysis: Analysis, budget: Budget, borrowed: Set[str], shared: Set[str]
    ) -> None:
        sources = {node_id: (node_id,) for node_id in analysis.graph.nodes}
        super().__init__(Stage("", "", "", analysis, sources, {}), Options())
        self.analysis, self.budget, self.borrowed, self.shared = analysis, budget, borrowed, shared
        self.opset = analysis.model.opsets.get("", 0)
        self.pinned = set(self.graph.outputs)
        self._names, self._labels = budget.names, budget.labels
        self.changed = self._is_finished = False

    # The surroundings of a node that is being spelled

    def known(self, name: str) -> Fact:
        return self.facts.get(name) or Fact.unknown("it is new")

    def is_read(self, name: str) -> bool:
        return name in self.pinned or bool(self.readers(name))

    def free_name(self, wanted: str) -> str:
        while (name := free_name(wanted, self._names)) in self._labels:
            pass
        self._labels.add(name)
        return name

    # What passes call

    def nodes(self, *kinds: type) -> Iterator[tuple[Node, Any]]:
        """Passes are not shown those that hold a constant output, which should stay nodes."""
        for node, op in super().nodes(*kinds):
            holds_an_output = isinstance(op, Constant) and not self.pinned.isdisjoint(node.outputs)
            if self._is_finished or not holds_an_output:
                yield node, op

    def replace(
        self,
        rule: str,
        reason: str,
        removed: Sequence[Node],
        added: Sequence[Node] = (),
        beside: Node | None = None,
    ) -> None:
        """Nothing happens if the opset could say it only with as many nodes, or not at all."""
        try:
            standard = [part for node in added for part in self._standard(node)]
        except UnsupportedError:
            return
        if len(standard) <= len(added) or len(standard) < len(removed):
            heirs = [_with_metadata(node, removed) for node in standard]
            super().replace(rule, reason, removed, heirs, beside)
            self.changed = True

    def become(
        self, rule: str, reason: str, removed: Sequence[Node], op: Op, operands: Iterable[Operand]
    ) -> None:
        """The last of these nodes does the work of them all, as this operation."""
        self.replace(rule, reason, removed, [self.successor(removed[-1], op, operands)])

    def bypass(self, rule: str, reason: str, node: Node, source: str) -> None:
        self.hand_over(rule, reason, node, [source])

    def hand_over(self, rule: str, reason: str, node: Node, sources: Sequence[str]) -> None:
        """Drop a node whose outputs equal these tensors. An output of the graph keeps its name."""
        pairs = [(old, new) for old, new in zip(node.outputs, sources, strict=False) if old]
        stuck = [
            new
            for old, new in pairs
            if old in self.pinned and (new in self.pinned or self.producer(new) is None)
        ]
        if stuck:
            if len(pairs) == 1 and not isinstance(self.op(node), Identity):
                outputs = [pairs[0][0]]
                self.replace(
                    rule, reason, [node], [self.successor(node, Identity(), stuck, outputs)]
                )
            return
        self.replace(rule, reason, [node])
        for old, new in pairs:
            if old in self.pinned and (producer := self.producer(new)):
                names = tuple(old if name == new else name for name in producer.outputs)
                self.update(producer, outputs=names)
                old, new = new, old
            self.redirect(old, new)

    def redirect(self, old: str, new: str, readers: Iterable[Node] | None = None) -> None:
        for node_id in dict.fromkeys(node.id for node in readers or self.readers(old)):
            node = rewiring.reading(self._nodes[node_id], {old: new})
            self.update(node, inputs=node.inputs, subgraphs=node.subgraphs)

    def why_keep(self, node: Node) -> str:
        if self.op(node).is_quantised:
            return "folding it would undo the quantisation"
        layouts = [self.layout(name) for name in node.outputs if name]
        counts = [(x.element_count, x.dtype.itemsize) for x in layouts if x.dtype is not None]
        size = sum(count * width for count, width in counts if isinstance(count, int))
        growth = size - sum(map(self._share_of, set(node.inputs)))
        return "" if self.budget.allows(growth) else f"the model would grow by {growth:,.0f} bytes"

    def _share_of(self, name: str) -> float:
        """The bytes that folding one reader of a constant helps to free."""
        tensor, readers = self.tensor(name), set(self.readers(name))
        if tensor is None or name in self.shared or name in self.pinned:
            return 0
        all_go = all(self.is_constant(x) for reader in readers for x in reader.outputs)
        return bytes_of(tensor) / len(readers) if all_go or len(readers) == 1 else 0

    def is_private(self, name: str) -> bool:
        """Whether a constant has a single reader in the whole model."""
        return self.only_reader(name) is not None and name not in self.shared

    def constant(self, wanted: str, tensor: Tensor) -> str:
        """It replaces the constant of that name if only one node reads that."""
        is_free = wanted in self.constants and wanted not in self.borrowed
        if not (is_free and self.is_private(wanted)):
            wanted = self.new_name(wanted)
        self.constants[wanted], self.facts[wanted] = tensor, Fact.of_tensor(tensor)
        return wanted

    def finished(self) -> Graph:
        for name in self.pinned & self.constants.keys() - self.graph.constants.keys():
            label = self.free_name(f"{name}_value")
            holder = self.new_node(Constant(self.constants[name]), "", label, (), [name])
            try:
                (node,) = self._standard(dataclasses.replace(holder, name=label, label=label))
            except UnsupportedError:
                continue  # it stays an initializer, which is as valid
            if not node.inputs:
                del self.constants[name]
                self._link(node, -1)
        self._is_finished = True
        return super().finished()

    def _standard(self, node: Node) -> list[Node]:
        if node.op.dialect != "compiled":
            return [node]
        op, old = node.origin, self._nodes.get(node.id)
        node = dataclasses.replace(node, name=old.name if old else node.name)
        site = spelled(op, dataclasses.replace(node, origin=old and old.origin), self.opset, self)
        for name, tensor in site.constants.items():
            self.constants[name] = tensor
        for name in (*site.constants, *(x for part in site.nodes for x in part.outputs)):
            self.facts.setdefault(name, site.fact(name))
        return site.nodes
