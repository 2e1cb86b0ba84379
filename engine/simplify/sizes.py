"""Removes the arithmetic on sizes that exporters leave, without fixing any symbolic size."""

from __future__ import annotations

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from opscope.engine.analysis.infer import Analysis, NodeState
from opscope.engine.dialects.registry import Binder
from opscope.engine.graph.dims import Dim, Expr, Shape, Unknown, symbol, symbols_of
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import new_token
from opscope.engine.ops.core.base import ControlOp
from opscope.engine.ops.core.formula import INT64, ints
from opscope.engine.ops.shape.gather import Gather
from opscope.engine.ops.shape.shaping import Reshape, ShapeOf
from opscope.engine.ops.shape.slicing import Expand
from opscope.engine.simplify.rewriter import SourceRewriter

_FED, _FOUND = "fed#", "found#"  # the names that open sizes get: of inputs, and of results


class _Naming(Analysis):
    """Gives each size that cannot be told a symbol of its own, so that it can be followed."""

    def calculate(self, node: Node) -> tuple[Sequence[Fact], NodeState]:
        facts, state = super().calculate(node)
        return [_named(fact, _FOUND) for fact in facts], state


def _named(fact: Fact, prefix: str, also: Sequence[Dim] = ()) -> Fact:
    shape = fact.layout.shape or ()
    is_open = [isinstance(size, Unknown) or size in also for size in shape]
    if not any(is_open) or fact.layout.container:  # the elements of a sequence may differ
        return fact
    sizes = (
        symbol(f"{prefix}{new_token()}") if o else n for n, o in zip(shape, is_open, strict=True)
    )
    return Fact(fact.layout._replace(shape=tuple(sizes)), fact.content, fact.reason)


def analysed(model: Model, binder: Binder, given: Mapping[str, Fact]) -> Analysis:
    """An analysis that a rewrite may rely on: it takes no size from the file's stored shapes."""
    stored = {name: Layout(layout.dtype, None) for name, layout in model.graph.declared.items()}
    analysis = _Naming(replace(model, graph=model.graph.with_fields(declared=stored)), binder)
    analysis.facts.update(given)
    for name in model.graph.inputs:
        fact = analysis.facts[name]
        shape = fact.layout.shape or ()
        # Exporters write one word, such as "None", on unrelated axes.
        repeated = [size for size in shape if isinstance(size, Expr) and shape.count(size) > 1]
        analysis.facts[name] = _named(fact, _FED, repeated)
    analysis.settle_in_place()
    return analysis


def _symbolic(rewriter: SourceRewriter, name: str) -> list[Dim] | None:
    """Its elements, if each is a number or a formula and not all are numbers."""
    fact = rewriter.known(name)
    if fact.content is None or fact.is_numeric:
        return None
    sizes = list(fact.content.flat)
    return None if any(isinstance(size, Unknown) for size in sizes) else sizes


def share_sizes(rewriter: SourceRewriter) -> None:
    first: dict[Hashable, str] = {}
    shapes: dict[str, list[Dim]] = {}
    for node, op in rewriter.nodes():
        if op is None or isinstance(op, ControlOp) or len(node.outputs) != 1:
            continue
        name = node.outputs[0]
        if (sizes := _symbolic(rewriter, name)) is None or name in rewriter.pinned:
            continue
        layout = rewriter.layout(name)
        if (twin := first.setdefault((layout, tuple(sizes)), name)) != name:
            rewriter.bypass("sizes", "an earlier node gives the same sizes", node, twin)
        elif isinstance(op, ShapeOf):
            shapes[name] = sizes
        elif layout.dtype == INT64 and len(layout.shape or ()) <= 1:
            _read_directly(rewriter, node, sizes, shapes)


def _read_directly(
    rewriter: SourceRewriter, node: Node, sizes: list[Any], shapes: Mapping[str, list[Dim]]
) -> None:
    source = next((name for name, held in shapes.items() if set(sizes) <= set(held)), None)
    frees_a_node = any(
        name not in shapes and _symbolic(rewriter, name) and rewriter.only_reader(name)
        for name in node.inputs
    )
    if source and frees_a_node:
        places = [shapes[source].index(size) for size in sizes]
        indices = ints(places if rewriter.layout(node.outputs[0]).shape else places[0])
        reason = "these sizes can be read from one shape"
        rewriter.become("sizes", reason, [node], Gather(), [source, indices])


def constant_target(before: Shape | None, after: Shape | None) -> list[int] | None:
    """What a Reshape needs to turn one into the other, for any sizes; None if nothing does."""
    if after is None or 0 in after:
        return None
    target: list[int] = []
    copied: list[str] = []
    for axis, size in enumerate(after):
        if isinstance(size, int):
            target.append(size)
        elif isinstance(size, Expr) and (before or ())[axis : axis + 1] == (size,):
            target.append(0)
            copied += symbols_of(size)
        else:
            target.append(-1)
    # Beside an empty axis, -1 has no meaning; and a size found in a run, say of boxes, can be 0.
    may_be_empty = any(name.startswith(_FOUND) for name in copied)
    return None if target.count(-1) > (not may_be_empty) else target


def fix_targets(rewriter: SourceRewriter) -> None:
    for node, op in rewriter.nodes(Reshape, Expand):
        x, given = rewriter.operands(node)
        if rewriter.tensor(given) is not None:
            continue
        before, after = rewriter.layout(x).shape, rewriter.layout(node.outputs[0]).shape
        if isinstance(op, Reshape) and (target := constant_target(before, after)) is not None:
            reason = "a constant target gives the same shape, for any sizes"
            rewriter.become("target", reason, [node], Reshape(), [x, ints(target)])
        elif isinstance(op, Expand) and before is not None and after is not None:
            kept = (1,) * (len(after) - len(before)) + before
            spread = [1 if old == new else new for old, new in zip(kept, after, strict=True)]
            if all(isinstance(size, int) for size in spread):
                name = rewriter.constant(f"{node.label}/shape", ints(spread))
                changed = replace(node, inputs=(node.inputs[0], name))
                rewriter.replace("target", "it spreads only by fixed sizes", [node], [changed])
