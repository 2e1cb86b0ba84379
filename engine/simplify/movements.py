"""Cancels and merges the nodes that only move elements, or change their type."""

from __future__ import annotations

from dataclasses import replace
from itertools import pairwise
from typing import Any

import numpy as np

from opscope.engine.compiler.passes.absorb_pads import spatial_zeros
from opscope.engine.compiler.patterns import function_of, same_sizes
from opscope.engine.dialects.base import Operand
from opscope.engine.graph.dims import Shape
from opscope.engine.graph.node import Node
from opscope.engine.ops.convolution.pooling import AveragePool
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.formula import END, ints
from opscope.engine.ops.elementwise.activations import Clip
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.linear.matmul import Gemm, MatMul
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.shaping import Flatten, Reshape, Squeeze, Transpose, Unsqueeze
from opscope.engine.ops.shape.slicing import Concat, Slice, Split
from opscope.engine.simplify.rewriter import SourceRewriter
from opscope.engine.simplify.sizes import constant_target


def _private_producer(rewriter: SourceRewriter, operand: Operand) -> Node | None:
    """What makes a tensor that one node alone reads."""
    is_private = isinstance(operand, str) and rewriter.only_reader(operand)
    return rewriter.producer(operand) if is_private else None


def _order(rewriter: SourceRewriter, node: Node | None) -> tuple[int, ...]:
    """Empty unless it is a Transpose whose order is known."""
    if node is None or not isinstance(op := rewriter.op(node), Transpose):
        return ()
    return op.perm or tuple(reversed(range(len(rewriter.layout(node.inputs[0]).shape or ()))))


def merge_transposes(rewriter: SourceRewriter) -> None:
    for node, _ in rewriter.nodes(Transpose) if rewriter.opset >= 7 else ():
        between: list[Node] = []
        x = node.inputs[0]
        while (step := _private_producer(rewriter, x)) and (data := _pointwise(rewriter, step)):
            between.append(step)
            x = data
        earlier = _private_producer(rewriter, x) if between else rewriter.producer(x)
        first, second = _order(rewriter, earlier), _order(rewriter, node)
        if earlier is None or not first or not second:
            continue
        order, source = tuple(first[axis] for axis in second), earlier.inputs[0]
        if between:
            # They now work on the other order, so their results are other tensors.
            for step in reversed(between):
                name = rewriter.new_name(step.outputs[0])
                rewriter.facts[name] = _like(rewriter, source, step.outputs[0])
                inputs = tuple(source if each == x else each for each in step.inputs)
                rewriter.update(step, inputs=inputs, outputs=(name,))
                x, source = step.outputs[0], name
        removed = [earlier, node] if between or _private_producer(rewriter, x) else [node]
        rewriter.become(
            "transposes", "two Transposes make one", removed, Transpose(order), [source]
        )


def _like(rewriter: SourceRewriter, shaped: str, typed: str) -> Any:
    fact = rewriter.fact(shaped)
    return type(fact)(fact.layout._replace(dtype=rewriter.layout(typed).dtype))


def _pointwise(rewriter: SourceRewriter, node: Node) -> str:
    """Its one input of many elements, if it treats each of them alike."""
    if not function_of(rewriter, node) and not isinstance(rewriter.op(node), Cast | Clip):
        return ""
    many = {name for name in node.inputs if name and rewriter.layout(name).shape not in ((), (1,))}
    return many.pop() if len(many) == 1 else ""


def _keeps_order(rewriter: SourceRewriter, node: Node | None) -> bool:
    """Whether it gives the same elements in the same order."""
    if node and (order := _order(rewriter, node)):
        shape = rewriter.layout(node.inputs[0]).shape
        moved = [axis for axis in order if not shape or shape[axis] != 1]
        return moved == sorted(moved)
    return isinstance(rewriter.op(node), Reshape | Flatten | Squeeze | Unsqueeze)


def merge_reshapes(rewriter: SourceRewriter) -> None:
    for node, _ in rewriter.nodes(Reshape, Flatten, Squeeze, Unsqueeze, Transpose):
        earlier = rewriter.producer(node.inputs[0])
        if earlier is None or not (
            _keeps_order(rewriter, node) and _keeps_order(rewriter, earlier)
        ):
            continue
        x, result = earlier.inputs[0], node.outputs[0]
        if same_sizes(rewriter, x, result):
            rewriter.bypass("reshapes", "it undoes the node before it", node, x)
        elif all(_keeps_order(rewriter, each) for each in rewriter.readers(node.inputs[0])):
            step = _one_step(rewriter.layout(x).shape, rewriter.layout(result).shape)
            target = rewriter.array(node.inputs[1]) if rewriter.op(node) == Reshape() else None
            if step is None and target is not None and target.all():
                step = Reshape(), target.tolist()
            if step and node.inputs[0] not in rewriter.pinned:
                removed = [earlier, node] if rewriter.only_reader(node.inputs[0]) else [node]
                reason = "two changes of shape make one"
                rewriter.become("reshapes", reason, removed, step[0], [x, ints(step[1])])


def _one_step(before: Shape | None, after: Shape | None) -> tuple[Op, list[int]] | None:
    if before is not None and after is not None:
        if axes := _added_ones(before, after):
            return Unsqueeze(), axes
        if axes := _added_ones(after, before):
            return Squeeze(), axes
    target = constant_target(before, after)
    return None if target is None else (Reshape(), target)


def _added_ones(short: Shape, long: Shape) -> list[int]:
    left, axes = list(short), []
    for axis, size in enumerate(long):
        if left and left[0] == size:
            del left[0]
        elif size == 1:
            axes.append(axis)
        else:
            return []
    return [] if left else axes


def _cuts(rewriter: SourceRewriter, node: Node | None) -> dict[int, tuple[int, int, int]]:
    """Start, end and step by axis; empty unless it is a Slice with constant bounds."""
    if node is None or not isinstance(rewriter.op(node), Slice):
        return {}
    x, *bounds = rewriter.operands(node, 5)
    arrays = [rewriter.array(each) if each else () for each in bounds]
    if any(array is None for array in arrays):
        return {}
    starts, ends, axes, steps = (np.ravel(array).tolist() for array in arrays)  # type: ignore[arg-type]
    rank = len(rewriter.layout(x).shape or ())
    if min(axes, default=0) < 0 and not rank:
        return {}
    axes = [axis + rank * (axis < 0) for axis in axes or range(len(starts))]
    return dict(zip(axes, zip(starts, ends, steps or [1] * len(starts), strict=True), strict=True))


def merge_slices(rewriter: SourceRewriter) -> None:
    for node, _ in rewriter.nodes(Slice):
        earlier = _private_producer(rewriter, node.inputs[0])
        cuts, later = _cuts(rewriter, earlier), _cuts(rewriter, node)
        if earlier is None or not cuts or not later:
            continue
        for axis, (start, end, step) in later.items():
            if axis in cuts:
                offset, limit, stride = cuts[axis]
                if min(offset, limit, start, end, stride - 1, step - 1) < 0:
                    break
                start, end = min(offset + start * stride, END), min(limit, offset + end * stride)
                step *= stride
            cuts[axis] = start, end, step
        else:
            starts, ends, steps = map(ints, zip(*cuts.values(), strict=True))
            operands: list[Operand] = [earlier.inputs[0], starts, ends, ints(list(cuts)), steps]
            rewriter.become("slices", "two Slices make one", [earlier, node], Slice(), operands)


def split_for_slices(rewriter: SourceRewriter) -> None:
    for node, _ in rewriter.nodes(Slice):
        x, cuts = node.inputs[0], _cuts(rewriter, node)
        shape = rewriter.layout(x).shape
        if len(cuts) != 1 or not shape or not isinstance(size := shape[axis := min(cuts)], int):
            continue
        pieces = [
            (range(size)[slice(*found[axis])], reader)
            for reader in rewriter.readers(x)
            if (found := _cuts(rewriter, reader)).keys() == {axis} and found[axis][2] == 1
        ]
        pieces.sort(key=lambda piece: piece[0].start)
        spans, nodes = [span for span, _ in pieces], [reader for _, reader in pieces]
        is_tiling = all(spans) and all(a.stop == b.start for a, b in pairwise(spans))
        if len(spans) > 1 and is_tiling and sum(map(len, spans)) == size:
            operands: list[Operand] = [x, ints([len(span) for span in spans])]
            outputs = [each.outputs[0] for each in nodes]
            split = rewriter.successor(nodes[0], Split(axis, len(nodes)), operands, outputs)
            rewriter.replace("slices", "Slices that tile an axis are one Split", nodes, [split])


def merge_concats(rewriter: SourceRewriter) -> None:
    for node, op in rewriter.nodes(Concat):
        rank = len(rewriter.layout(node.outputs[0]).shape or ()) or END

        def is_along(other: Node | None, kind: type, axis: int = op.axis, rank: int = rank) -> bool:
            found = rewriter.op(other)
            return isinstance(found, kind) and (found.axis - axis) % rank == 0  # type: ignore[attr-defined]

        whole = rewriter.producer(node.inputs[0])
        if whole and is_along(whole, Split) and whole.outputs == node.inputs:
            rewriter.bypass("concats", "it joins what a Split cut apart", node, whole.inputs[0])
            continue
        inner = {
            name: part
            for name in node.inputs
            if (part := _private_producer(rewriter, name)) and is_along(part, Concat)
        }
        if inner:
            parts = [inner[name].inputs if name in inner else (name,) for name in node.inputs]
            joined = replace(node, inputs=sum(parts, ()))
            reason = "Concats along one axis make one"
            rewriter.replace("concats", reason, [*inner.values(), node], [joined])


def absorb_pads_in_pools(rewriter: SourceRewriter) -> None:
    for node, op in rewriter.nodes(AveragePool):
        pad = _private_producer(rewriter, node.inputs[0])
        if pad is None or not isinstance(rewriter.op(pad), Pad) or op.auto_pad or op.ceil_mode:
            continue
        if (added := spatial_zeros(rewriter, pad)) and (op.count_padding or not any(op.pads)):
            pads = tuple(map(sum, zip(op.pads or [0] * len(added), added, strict=True)))
            # Runtimes want each pad smaller than the window.
            if all(amount < size for amount, size in zip(pads, op.kernel * 2, strict=True)):
                pool = replace(op, pads=pads, count_padding=True)
                reason = "the pool can add those zeros itself"
                rewriter.become("pad", reason, [pad, node], pool, pad.inputs[:1])


def merge_casts(rewriter: SourceRewriter) -> None:
    for node, op in rewriter.nodes(Cast):
        earlier = rewriter.producer(node.inputs[0])
        if earlier is None or not isinstance(first := rewriter.op(earlier), Cast):
            continue
        given, middle = rewriter.layout(earlier.inputs[0]).dtype, first.dtype
        if given is None or not {given.kind, middle.kind, op.dtype.kind} <= set("biuf"):
            continue
        is_alike = given.kind == "b" or (given.kind == "f") == (middle.kind == "f")
        if is_alike and np.can_cast(given, middle):
            reason = "the Cast before it loses nothing"
            rewriter.replace("casts", reason, [node], [replace(node, inputs=earlier.inputs)])


def transpose_in_products(rewriter: SourceRewriter) -> None:
    for node, op in rewriter.nodes(Gemm, MatMul):
        operands = rewriter.operands(node)
        layouts = [rewriter.layout(each) for each in operands[:2]]
        if any(len(x.shape or ()) != 2 or x.dtype != np.float32 for x in layouts):
            continue
        turned, gone = [op.transpose_a, op.transpose_b], []
        for slot in (0, 1):
            earlier = _private_producer(rewriter, operands[slot])
            if earlier and _order(rewriter, earlier) == (1, 0):
                operands[slot], turned[slot] = earlier.inputs[0], not turned[slot]
                gone.append(earlier)
        if gone:
            gemm = op if isinstance(op, Gemm) else Gemm()
            gemm = replace(gemm, transpose_a=turned[0], transpose_b=turned[1])
            reason = "the product can transpose its input itself"
            rewriter.become("transposes", reason, [*gone, node], gemm, operands)


PASSES = (
    merge_transposes,
    merge_reshapes,
    merge_slices,
    split_for_slices,
    merge_concats,
    absorb_pads_in_pools,
    merge_casts,
    transpose_in_products,
)
