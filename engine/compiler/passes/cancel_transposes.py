from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.compiler.passes.trim import trim
from opscope.engine.compiler.patterns import is_float32
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.dialects.base import Operand
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.convolution.channels_last import TO_FIRST, TO_LAST
from opscope.engine.ops.core.formula import ints
from opscope.engine.ops.elementwise.activations import Activation, Clip
from opscope.engine.ops.elementwise.binary import Binary, Variadic
from opscope.engine.ops.elementwise.unary import Unary
from opscope.engine.ops.reduction.reduce import Reduce
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.shaping import Transpose
from opscope.engine.ops.shape.slicing import Concat

_ELEMENTWISE = (Activation, Clip, Unary, Binary, Variadic)


def cancel_transposes(rewriter: Rewriter) -> None:
    wanted = _wanted_channels_first(rewriter)
    twins: dict[Operand, str] = {}  # the same image, with its channels first
    before = len(rewriter.rewrites)
    for node, op in rewriter.nodes():
        if order := _order(rewriter, node, op):
            x, y = rewriter.operands(node)[0], node.outputs[0]
            if order == TO_LAST and isinstance(x, str):
                twins[y] = x
            elif order == TO_FIRST and x not in twins:
                twins[x] = y
            elif order == TO_FIRST and y not in rewriter.pinned:
                rewriter.replace("cancel", f"'{twins[x]}' is in that order already", [node])
                rewriter.redirect(y, twins[x])
        elif images := _images(rewriter, node, op):
            found = [x in twins for x in images]
            pays = node.outputs[0] in wanted and (any(found) or isinstance(op, Pad))
            if pays or (all(found) and isinstance(op, _ELEMENTWISE)):
                _move(rewriter, node, op, images, twins)
    if len(rewriter.rewrites) > before:
        trim(rewriter)


def _order(rewriter: Rewriter, node: Node, op: Any) -> tuple[int, ...]:
    if not isinstance(op, Transpose) or not any(node.outputs[:1]):
        return ()
    given = rewriter.array(rewriter.operands(node, 2)[1])
    return op.perm or (() if given is None else tuple(given.ravel().tolist()))


def _wanted_channels_first(rewriter: Rewriter) -> set[Operand]:
    wanted: set[Operand] = set()
    for node, op in reversed(list(rewriter.nodes())):
        if _order(rewriter, node, op) == TO_FIRST:
            wanted.add(rewriter.operands(node)[0])
        elif not wanted.isdisjoint(node.outputs):
            wanted.update(_images(rewriter, node, op))
    return wanted


def _images(rewriter: Rewriter, node: Node, op: Any) -> list[Operand]:
    """Its computed operands, if it could as well work on them with their channels first."""
    if not isinstance(op, (*_ELEMENTWISE, Concat, Pad, Reduce)) or not any(node.outputs[:1]):
        return []
    operands = rewriter.operands(node)
    images: list[Operand] = [x for x in operands if x and rewriter.array(x) is None]
    if isinstance(op, Pad | Reduce | Clip) and (images != operands[:1] or any(operands[3:])):
        return []
    if isinstance(op, Reduce) and not any(operands[1:]):
        return []
    ends = (*images, node.outputs[0])
    return (
        images if all(is_float32(rewriter, x) and rewriter.fact(x).ndim == 4 for x in ends) else []
    )


def _move(
    rewriter: Rewriter, node: Node, op: Any, images: list[Operand], twins: dict[Operand, str]
) -> None:
    def channels_first(name: Any) -> str:
        fact = rewriter.fact(name)
        sizes = [fact.shape[axis] for axis in TO_FIRST]
        twins[name] = rewriter.new_name(f"{name}:nchw", Fact.of(fact.dtype, sizes))
        return twins[name]

    def transpose(order: tuple[int, ...], x: Operand, y: str) -> Node:
        return rewriter.new_node(Transpose(order), "Transpose", f"{node.label}/Transpose", [x], [y])

    added = [transpose(TO_FIRST, x, channels_first(x)) for x in images if x not in twins]
    operands = [
        twins[x] if x in images else _setting(op, slot, x, rewriter.array(x))
        for slot, x in enumerate(rewriter.operands(node))
    ]
    op = replace(op, axis=TO_LAST[op.axis]) if isinstance(op, Concat) else op
    y = node.outputs[0]
    added += [rewriter.successor(node, op, operands, [channels_first(y)])]
    added += [transpose(TO_LAST, twins[y], y)]
    rewriter.replace("channels first", "the layers around it work in that order", [node], added)


def _setting(op: Any, slot: int, operand: Operand, array: Any) -> Operand:
    """A constant operand, for images that have their channels first."""
    if isinstance(op, Reduce):
        return ints([TO_LAST[axis] for axis in array.ravel().tolist()])
    if isinstance(op, Pad):
        return ints(array.reshape(2, 4)[:, TO_FIRST].ravel()) if slot == 1 else operand
    if isinstance(op, Clip) or array.size == 1:
        return operand
    return Tensor.of(np.array(array, ndmin=4).transpose(TO_FIRST))


PASS = Pass(
    "transposes",
    "Cancel transposes",
    "Keeps images with their channels first between layers, where a file has them last.",
    cancel_transposes,
)
