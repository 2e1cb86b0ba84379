"""How each kind of node is made to follow a symbol. Each keeps its result at the old sizes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.pinned import items
from opscope.engine.analysis.pinned.batch import Batch
from opscope.engine.analysis.pinned.choices import Choices, spots
from opscope.engine.analysis.pinned.conditions import Finding, substituted
from opscope.engine.analysis.pinned.draft import Draft
from opscope.engine.analysis.pinned.flow import RESHAPING, Flow, holders, stride_of
from opscope.engine.dialects.size_nodes import spell, target_attribute
from opscope.engine.errors import OpscopeError, UnsupportedError
from opscope.engine.graph.dims import Dim, Expr, Shape, Unknown, substitute, symbols_of
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.formula import END
from opscope.engine.ops.shape.shaping import Reshape
from opscope.engine.ops.shape.slicing import Slice

_MOST_UPSTREAM = 24
_BY_ITEM = {"gather": items.gather_by_item, "scatternd": items.scatter_by_item}


@dataclass
class Fixer:
    """`values` are the old sizes."""

    batch: Batch | None
    flow: Flow | None
    values: Mapping[str, int]
    taken: set[str]
    choices: Choices = field(default_factory=Choices)

    def fix(self, finding: Finding) -> Draft | None:
        scope, node = finding.scope, finding.node
        values = dict(self.values)
        if (condition := finding.condition) and condition.roots:
            name = min(condition.symbols)
            if values.get(name) not in condition.roots:
                values[name] = condition.roots[0]
        if draft := self._by_item(finding, values) or self._at(scope, node, values, ()):
            return draft
        return self._upstream(scope, node, values) if condition else None

    def _by_item(self, finding: Finding, values: Mapping[str, int]) -> Draft | None:
        scope, node, flow = finding.scope, finding.node, self.flow
        if flow is None or flow.batch.text not in finding.symbols:
            return None
        draft, kind = Draft(scope, node, self.taken), scope.binder.kind_of(node)
        try:
            if finding.output:
                items.put_in_order(draft, flow, finding.output)
            elif kind in _BY_ITEM and values.get(flow.batch.text) == 1:
                _BY_ITEM[kind](draft, flow)
        except (OpscopeError, Undecidable):
            return None
        return draft if draft.following else None

    def _at(
        self, scope: Analysis, node: Node, values: Mapping[str, int], near: Sequence[str]
    ) -> Draft | None:
        draft, kind = Draft(scope, node, self.taken), scope.binder.kind_of(node)
        draft.near = near
        fixes = {"resize": self._resize, "expand": self._expand, "slice": self._slice}
        fix = self._reshape if kind in RESHAPING else fixes.get(kind, self._repeat)
        try:
            fix(draft, scope.operand_facts(scope.binder.bind(node)), values)
        except (OpscopeError, Undecidable):
            return None
        return None if draft.node is node else draft

    def _upstream(self, scope: Analysis, node: Node, values: Mapping[str, int]) -> Draft | None:
        """The size may have been fixed by a node that works for any."""
        graph = scope.graph
        for operand in node.inputs:
            names = [operand]
            for name in names:
                if (source := graph.producer(name)) is None or len(names) > _MOST_UPSTREAM:
                    continue
                kind = scope.binder.kind_of(source)
                if kind in ("reshape", "resize"):
                    behind = graph.topology.descendants([source.id])
                    near = [x for x in node.inputs if graph.topology.producer.get(x) not in behind]
                    if draft := self._at(scope, source, values, near):
                        return draft
                    break
                names += source.inputs[:1]
        return None

    def _reshape(self, draft: Draft, facts: Sequence[Any], values: Mapping[str, int]) -> None:
        scope, node, before = draft.scope, draft.node, facts[0].shape
        binding = scope.binder.bind(node)
        old = _at_values(before, values)
        given = [Fact.of(facts[0].dtype, old), *(x and substituted(x, values) for x in facts[1:])]
        wanted = list(scope.apply_rule(node, binding, given, [])[0].shape)
        fixed = tuple(wanted)
        varying, last_order = self._varying(scope, node, before, values), list[int]()
        for axis, size, run in varying:
            was = substitute(size, values)
            stride = stride_of(old, axis, substitute(run, values))
            is_batch = self.batch is not None and size == self.batch.size
            can_move = is_batch and was == 1 and len(varying) == 1
            found = spots(old, axis, was, fixed, holders(fixed, stride, was), can_move)
            spot = self.choices.pick(node, (old, axis, fixed), found)
            if not spot.is_moved:
                wanted[spot.axis] = wanted[spot.axis] // was * size
                continue
            if before[axis] != size:  # it is merged with other axes
                before, axis = (-1, size, stride), 1
                draft.read(0, draft.add("reshape", node.inputs[0], draft.sizes(before)))
            if axis:
                order = [axis, *(at for at in range(len(before)) if at != axis)]
                draft.read(0, draft.add("transpose", draft.node.inputs[0], order=order))
                before = tuple(before[at] for at in order)
            wanted = [size, *fixed[: spot.axis], *fixed[spot.axis + 1 :]]
            if spot.axis:
                last_order = [*range(1, spot.axis + 1), 0, *range(spot.axis + 1, len(fixed))]
        is_same = tuple(wanted) == scope.facts[node.outputs[0]].layout.shape
        if is_same and draft.node is node and not last_order:
            return
        self._retarget(draft, facts, before, wanted)
        if last_order:
            draft.pass_on(node.outputs[0], "transpose", order=last_order)

    def _retarget(
        self, draft: Draft, facts: Sequence[Any], before: Shape, wanted: Sequence[Dim]
    ) -> None:
        scope, node = draft.scope, draft.node
        binding = scope.binder.bind(node)
        copies = isinstance(binding.op, Reshape) and not binding.op.allow_zero
        target: list[Dim] = [
            0 if not isinstance(size, int) and before[axis : axis + 1] == (size,) else size
            for axis, size in enumerate(wanted)
        ]
        if open_axes := [axis for axis, size in enumerate(target) if not isinstance(size, int)]:
            target[max(open_axes, key=lambda axis: len(str(target[axis])))] = -1
        if len(node.inputs) == 1 and (attribute := target_attribute(node.op)):
            if len(open_axes) < 2:
                attributes = {**node.attributes, attribute: tuple(target)}
                draft.node = replace(node, attributes=attributes)
        elif copies and len(open_axes) < 2:
            draft.read(1, draft.constant(target, facts[1].dtype))
        elif copies:
            draft.read(1, draft.sizes(target))
        else:
            key, attributes = spell("reshape", node.op, scope.model.opsets.get("", 1))
            inputs = node.inputs[0], draft.sizes(target)
            draft.node = replace(node, op=key, inputs=inputs, attributes=attributes)

    def _varying(
        self, scope: Analysis, node: Node, shape: Shape, values: Mapping[str, int]
    ) -> list[tuple[int, Dim, Dim]]:
        """The axis, size and run of each part of the input that the old sizes fixed."""
        found: list[tuple[int, Dim, Dim]] = []
        place = self.flow and self.flow.place(scope, node.inputs[0])
        for axis, size in enumerate(shape):
            if place and self.batch and axis == place.axis and self.batch.size.text in values:
                if place.run is None or place.swallowed:
                    raise UnsupportedError("its items are mixed already")
                found.append((axis, self.batch.size, place.run))
            elif symbols_of(size) & values.keys():
                found.append((axis, size, 1))
        return found

    def _resize(self, draft: Draft, facts: Sequence[Any], values: Mapping[str, int]) -> None:
        scope, node, before = draft.scope, draft.node, facts[0].shape
        after = scope.facts[node.outputs[0]].shape
        shapes = [x.shape for name in draft.near if (x := scope.layout(name)) and x.shape]
        models = [*(shape for shape in shapes if len(shape) == len(after)), before]
        wanted = list(after)
        for axis, size in enumerate(after):
            options = (shape[axis] for shape in models if isinstance(shape[axis], Expr))
            wanted[axis] = next((x for x in options if substitute(x, values) == size), size)
        for slot, name in enumerate(node.inputs[1:], 1):
            fact = scope.fact(name) if name else None
            if fact and fact.content is not None and fact.dtype.kind == "i":
                count = fact.content.size
                listed = getattr(scope.binder.bind(node).op, "axes", None)
                axes = listed or range(len(after) - count, len(after))
                sizes = [wanted[axis] for axis in axes]
                if fact.sizes() == [after[axis] for axis in axes] and sizes != fact.sizes():
                    draft.read(slot, draft.sizes(sizes))

    def _expand(self, draft: Draft, facts: Sequence[Any], values: Mapping[str, int]) -> None:
        before, target = facts[0].shape, facts[1].sizes()
        wanted = list(target)
        for axis in range(-min(len(before), len(target)), 0):
            if before[axis] != target[axis] == substitute(before[axis], values):
                wanted[axis] = before[axis]
        if wanted != target:
            draft.read(1, draft.sizes(wanted))

    def _slice(self, draft: Draft, facts: Sequence[Any], values: Mapping[str, int]) -> None:
        node = draft.node
        op = draft.scope.binder.bind(node).op
        place = self.flow and self.flow.place(draft.scope, node.inputs[0])
        if not place or not isinstance(op, Slice):
            return
        starts, ends = facts[1].numbers(), facts[2].numbers()
        axes = facts[3].numbers() if facts[3:] and facts[3] else range(len(starts))
        whole = substitute(facts[0].shape[place.axis], values)
        end = END if facts[2].dtype.itemsize == 8 else 2**31 - 1
        wanted = [
            end if axis % facts[0].ndim == place.axis and (first, last) == (0, whole) else last
            for axis, first, last in zip(axes, starts, ends, strict=True)
        ]
        if wanted != ends and len(node.inputs) > 2:
            draft.read(2, draft.constant(wanted, facts[2].dtype))
        elif wanted != ends and "ends" in node.attributes:
            draft.node = replace(node, attributes={**node.attributes, "ends": tuple(wanted)})

    def _repeat(self, draft: Draft, facts: Sequence[Any], values: Mapping[str, int]) -> None:
        """Gives every item a copy of an operand that no input decides, such as a class token."""
        scope, node = draft.scope, draft.node
        if self.batch is None or (was := values.get(self.batch.size.text)) is None:
            return
        binding, batch = scope.binder.bind(node), self.batch.size
        gaps = set(scope.states[node.id].assumed)
        for slot, name in enumerate(node.inputs):
            if name not in binding.operands or not name or not _is_fixed(scope, name):
                continue
            index = binding.operands.index(name)
            shape = facts[index].layout.shape
            if not shape or binding.op.role(index) in ("weights", "bias"):
                continue
            for axis, size in enumerate(shape):
                if not isinstance(size, int) or size % was or not _clashes(gaps, size, batch, was):
                    continue
                grown = (*shape[:axis], size // was * batch, *shape[axis + 1 :])
                if not _suits(facts, index, grown, batch):
                    continue
                source = name
                if was > 1:  # the run shows whether the old items were all alike
                    if axis == 0:
                        source = draft.add("take", name, draft.constant(range(size // was)))
                    elif (tensor := scope.graph.constants.get(name)) is not None:
                        part = tensor.array.take(range(size // was), axis)
                        source = draft.constant(part, tensor.dtype)
                    else:
                        continue
                repeats = draft.sizes([batch if at == axis else 1 for at in range(len(shape))])
                can_expand = size == was and scope.model.opsets.get("", 8) >= 8
                draft.read(slot, draft.add("expand" if can_expand else "tile", source, repeats))
                break


def _clashes(gaps: set[Expr], size: int, batch: Expr, was: int) -> bool:
    gap = size // was * batch - size
    return gap in gaps or -gap in gaps


def _suits(
    facts: Sequence[Any],
    index: int,
    grown: Shape,
    batch: Expr,
) -> bool:
    """Whether the axis that has grown is one where another operand has the batch."""
    axis = next(at for at, dim in enumerate(grown) if isinstance(dim, Expr))
    others = [x.layout.shape for at, x in enumerate(facts) if x and at != index and x.layout.shape]
    return any(
        grown[axis] in shape and axis - len(grown) == shape.index(grown[axis]) - len(shape)
        for shape in others
    ) or (len(grown) == 1 and any(batch in shape for shape in others))


def _is_fixed(scope: Analysis, name: str) -> bool:
    """Whether the values of no input reach it."""
    names = {name}
    waiting = [name]
    while waiting:
        current = waiting.pop()
        if (node := scope.graph.producer(current)) is None:
            holder = current in scope.graph.constants or current in scope.model.graph.constants
            if current and not holder:
                return False
        elif not ((binding := scope.binder.try_bind(node)) and binding.op.reads_sizes_only):
            waiting += set(node.reads) - names
            names.update(node.reads)
    return True


def _at_values(shape: Shape, values: Mapping[str, int]) -> Shape:
    if any(isinstance(size, Unknown) for size in shape):
        raise Undecidable("a size is unknown")
    return tuple(substitute(size, values) for size in shape)
