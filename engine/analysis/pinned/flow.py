"""Follows the batch axis, to find the faults that break no shape.

Sizes show which axis holds the batch. They do not show where in that axis it lies once it has
been merged with others, and that is what decides whether splitting it out keeps items apart.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.pinned.conditions import Finding
from opscope.engine.graph.dims import Dim, Expr, Shape, format_shape, product, symbols_of
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.linear.recurrent import Recurrent
from opscope.engine.ops.shape.gather import Gather, GatherElements, GatherND

RESHAPING = frozenset(("reshape", "squeeze", "unsqueeze"))
# Indices tell the items apart if they come from the former. The latter count within one item.
_COUNTING = frozenset(("range", "nonzero", "nonmaxsuppression"))
_CHOOSING = frozenset(("topk", "argextreme", "shapeof"))
_MOST_INDEX_NODES = 200


class Place(NamedTuple):
    """Along `axis`, each item has runs of `run` positions; None if they are of mixed lengths.

    `swallowed` is the node that merged the batch while it left an axis of 1 in its place.
    `merger` is the last node that changed how it is merged.
    """

    axis: int
    run: Dim | None = 1
    swallowed: Finding | None = None
    merger: Node | None = None


def divides(a: Dim, b: Dim) -> bool:
    return isinstance(a, int | Expr) and isinstance(b, int | Expr) and a != 0 and b // a * a == b


@lru_cache(maxsize=4096)
def axes_with(shape: Shape, name: str) -> tuple[int, ...]:
    return tuple(axis for axis, size in enumerate(shape) if name in symbols_of(size))


@lru_cache(maxsize=4096)
def holders(shape: Shape, stride: Dim, size: Dim) -> tuple[Place, ...]:
    """The axes that can hold `size` steps of `stride` elements."""
    return tuple(
        Place(axis, stride // inner)
        for axis in range(len(shape))
        if divides(inner := product(shape[axis + 1 :]), stride)
        and divides(stride * size, inner * shape[axis])
    )


@lru_cache(maxsize=4096)
def stride_of(shape: Shape, axis: int, run: Dim) -> Dim:
    return run * product(shape[axis + 1 :])


class Flow:
    """With `strict`, any work across items is a finding. Otherwise only evident mistakes are."""

    def __init__(self, batch: Expr, strict: bool) -> None:
        self.batch, self._strict = batch, strict
        self._merged: dict[tuple[int, str], Place] = {}

    def place(self, scope: Analysis, name: str) -> Place | None:
        if place := self._merged.get((id(scope), name)):
            return place
        shape = _shape(scope, name) or ()
        axes = axes_with(shape, self.batch.text)
        return Place(axes[0]) if len(axes) == 1 and shape[axes[0]] == self.batch else None

    def follow(self, scope: Analysis) -> Iterator[Finding]:
        """A finding may come more than once."""
        graph, key, merged = scope.graph, id(scope), self._merged
        carriers: set[int] = set()  # the readers of tensors whose batch is merged
        for node_id in graph.topology.order:
            node = graph.nodes[node_id]
            if node_id in scope.invalid or (binding := scope.binder.try_bind(node)) is None:
                continue
            op = binding.op
            if not (self._strict or node_id in carriers or op.family == "shape"):
                continue
            if op.reads_sizes_only or node.subgraphs or not node.inputs or not node.outputs:
                continue
            if finding := self._step(scope, node, op):
                yield finding
            for name in node.outputs:
                if (key, name) in merged:
                    carriers.update(graph.topology.readers.get(name, ()))
        for name in graph.outputs:
            if (place := merged.get((key, name))) and place.swallowed:
                yield place.swallowed
            elif place and (finding := self._out_of_order(scope, name, place)):
                yield finding

    def is_in_order(self, place: Place, shape: Shape) -> bool:
        """Whether the items follow one another along the first axis."""
        return place.axis == 0 and place.run is not None and place.run * self.batch == shape[0]

    def _out_of_order(self, scope: Analysis, name: str, place: Place) -> Finding | None:
        """Models of sequences put time first on purpose, but nobody does so with pictures."""
        graph, shape = scope.graph, _shape(scope, name) or ()
        if graph is not scope.model.graph or self.is_in_order(place, shape):
            return None
        inputs = (layout.shape or () for layout in graph.required_inputs.values())
        if not self._strict and not any(len(x) == 4 and x[0] == self.batch for x in inputs):
            return None
        merger = place.merger
        if (node := merger if place.run is None else graph.producer(name)) is None:
            return None
        text = f"leaves the batch's items interleaved in the output '{name}', {format_shape(shape)}"
        causes = (merger.label,) if merger and merger is not node else ()
        return Finding(scope, node, frozenset([self.batch.text]), text, output=name, causes=causes)

    def _found(self, scope: Analysis, node: Node, text: str) -> Finding:
        before, after = (format_shape(_shape(scope, x[0])) for x in (node.inputs, node.outputs))
        text = f"{text}: it turns {before} into {after}"
        return Finding(scope, node, frozenset([self.batch.text]), text)

    def _step(self, scope: Analysis, node: Node, op: Op) -> Finding | None:
        kind, batch = op.kind, self.batch
        names = node.inputs[:1] if kind in RESHAPING else node.inputs
        places = {name: place for name in names if name and (place := self.place(scope, name))}
        if not places:
            return None
        name, place = max(places.items(), key=lambda entry: entry[1].swallowed is not None)
        before, after = _shape(scope, name) or (), _shape(scope, node.outputs[0])
        state = scope.states[node.id]
        if after is None:
            return place.swallowed if state.error else None
        axes = axes_with(after, batch.text)
        if not axes and state.assumed:  # its condition tells of this
            return place.swallowed
        if kind in RESHAPING:
            return self._reshape(scope, node, place, before, after)
        size = before[place.axis]
        if self._strict and axes and name == node.inputs[0] and self._picks(scope, node, op, place):
            text = "picks from the whole batch, with indices that are meant for one item"
            return place.swallowed or self._found(scope, node, text)
        if len(axes) == 1 and after[axes[0]] == size:
            if name == node.inputs[0] and _works_along(op, place.axis, len(before)):
                text = "works across the items of the batch"
                return place.swallowed or (self._found(scope, node, text) if self._strict else None)
            if size != batch:
                for output in node.outputs:
                    found = axes_with(_shape(scope, output) or (), batch.text)
                    if len(found) == 1:
                        self._merged[id(scope), output] = place._replace(axis=found[0])
            return None
        if place.swallowed:
            return place.swallowed
        if len(axes) == 1 and divides(batch, after[axes[0]]):
            if kind == "concat":
                is_even = all(other.run == place.run for other in places.values())
                joined = Place(axes[0], place.run if is_even else None, merger=node)
                self._merged[id(scope), node.outputs[0]] = joined
            return None
        if not all(isinstance(x, int | Expr) for x in after):
            return None
        if not self._strict and (size != batch or len(axes) > 1):
            return None
        is_cut = kind == "slice" and bool(axes) and str(after[axes[0]]).startswith("min(1,")
        if (kind == "resize" and not axes) or is_cut:
            is_data = (layout := scope.layout(name)) and "float" in str(layout.type_name)
            if is_data or self._strict:
                return self._found(scope, node, "cuts the batch down to a fixed size")
        if not self._strict or _only_remembered(scope, node):
            return None
        return self._found(scope, node, "mixes or drops items")

    def _picks(self, scope: Analysis, node: Node, op: Op, place: Place) -> bool:
        """Whether it indexes the batch's axis, though nothing counts the items for the indices."""
        if isinstance(op, GatherND):
            depth = (_shape(scope, node.inputs[1]) or (0,))[-1]
            is_indexed = isinstance(depth, int) and 0 <= place.axis - op.batch_dims < depth
        else:
            rank = len(_shape(scope, node.inputs[0]) or ())
            is_indexed = isinstance(op, Gather | GatherElements) and op.axis % rank == place.axis
        names = list(node.inputs[1:2]) if is_indexed else []
        for name in names:
            if (source := scope.graph.producer(name)) is None:
                if self.place(scope, name):  # the indices are fed
                    return False
            elif (kind := scope.binder.kind_of(source)) in _COUNTING:
                if kind != "range" or axes_with(_shape(scope, name) or (), self.batch.text):
                    return False
            elif kind not in _CHOOSING and len(names) < _MOST_INDEX_NODES:
                names += [x for x in source.inputs if x and x not in names]
        return is_indexed

    def _reshape(
        self, scope: Analysis, node: Node, place: Place, before: Shape, after: Shape
    ) -> Finding | None:
        batch, key = self.batch, (id(scope), node.outputs[0])
        axes = axes_with(after, batch.text)
        if len(axes) != 1:
            return place.swallowed
        size = after[axes[0]]
        stride = None if place.run is None else stride_of(before, place.axis, place.run)
        found = () if stride is None else holders(after, stride, batch)
        if stride is None or not found:
            others = (*before[place.axis + 1 :], *after[: axes[0]], *after[axes[0] + 1 :])
            is_certain = all(isinstance(x, int) for x in others) and isinstance(stride, int | None)
            if is_certain and (size == batch or (stride and divides(batch, size))):
                return place.swallowed or self._found(scope, node, "scrambles the batch's items")
            return place.swallowed
        new = found[0]
        if size == batch:
            return None
        swallowed = place.swallowed if new.axis else None
        if not swallowed and new.axis and after[new.axis - 1] == 1 and new.run == size // batch:
            swallowed = self._found(scope, node, "merges the batch into another axis")
        self._merged[key] = new._replace(swallowed=swallowed, merger=node)
        return None


def _shape(scope: Analysis, name: str) -> Shape | None:
    fact = scope.fact(name)
    return None if fact is None else fact.layout.shape


def _only_remembered(scope: Analysis, node: Node) -> bool:
    """A statistic of the whole batch that goes into a buffer is meant to be one."""
    readers = [scope.binder.try_bind(x) for x in scope.graph.readers(node.outputs[0])]
    return bool(readers) and all(binding and binding.op.writes_state for binding in readers)


def _works_along(op: Op, axis: int, rank: int) -> bool:
    """For an operation that keeps the axis' size, such as a softmax or an LSTM."""
    if isinstance(op, Recurrent):
        return axis != (0 if op.batch_first else 1)
    own = getattr(op.wrapped or op, "axis", None)
    is_mixing = op.family in ("activation", "normalisation", "reduction")
    if not is_mixing or not isinstance(own, int):
        return False
    return own % rank == axis or (getattr(op, "flatten", False) and own % rank < axis)
