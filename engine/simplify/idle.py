"""Nodes that change nothing, beyond those that the compiler's own pass drops."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from opscope.engine.compiler.patterns import bounds_of, function_of, same_sizes
from opscope.engine.dialects.base import Operand
from opscope.engine.graph.fact import SMALL
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.formula import END
from opscope.engine.ops.elementwise.binary import Binary, Variadic, Where
from opscope.engine.ops.elementwise.cast import Cast, CastLike
from opscope.engine.ops.linear.recurrent import Recurrent
from opscope.engine.ops.shape.gather import Gather
from opscope.engine.ops.shape.generators import ConstantOfShape
from opscope.engine.ops.shape.padding import Pad
from opscope.engine.ops.shape.shaping import Squeeze, Transpose, Unsqueeze
from opscope.engine.ops.shape.slicing import Concat, Expand, Slice, Split, Tile
from opscope.engine.simplify.rewriter import SourceRewriter

_INITIAL_STATES = (5, 6)  # among the operands of a recurrence
# The operand that leaves the other as it is, and whether it may also come first.
_NEUTRAL = {
    "add": (0, True),
    "sub": (0, False),
    "mul": (1, True),
    "div": (1, False),
    "pow": (1, False),
    "and": (1, True),
    "or": (0, True),
}


def drop_idle(rewriter: SourceRewriter) -> None:
    for node, op in rewriter.nodes():
        if isinstance(op, Recurrent):
            _drop_zero_states(rewriter, node)
        if op is None or not any(node.outputs[:1]) or any(node.outputs[1:]):
            continue
        source, reason = _passed_on(rewriter, node, op)
        if source and isinstance(source, str):
            rewriter.bypass("identity", reason, node, source)
        elif isinstance(op, Concat):
            _drop_empty_parts(rewriter, node, op)
        elif isinstance(op, Binary | Where) and rewriter.opset >= 9:
            _broadcast_itself(rewriter, node)
        elif isinstance(op, CastLike):
            x, like = rewriter.operands(node)
            if (dtype := rewriter.layout(like).dtype) is not None and dtype.itemsize > 1:
                rewriter.become("cast", "the type is known", [node], Cast(dtype), [x])


def _is_all(rewriter: SourceRewriter, operand: Operand, number: int) -> bool:
    values = rewriter.array(operand) if operand else None
    if values is None or values.dtype.hasobject:
        return False
    return bool((values.flat[:SMALL] == number).all() and (values == number).all())


def _passed_on(rewriter: SourceRewriter, node: Node, op: Any) -> tuple[Operand, str]:
    x, second, third, _, steps = rewriter.operands(node, 5)[:5]
    result, function = node.outputs[0], function_of(rewriter, node)

    def fits(operand: Operand) -> bool:
        return same_sizes(rewriter, operand, result)

    if function in _NEUTRAL and second:
        number, commutes = _NEUTRAL[function]
        for kept, other in ((x, second), (second, x))[: 1 + commutes]:
            is_scalar = rewriter.layout(other).shape == ()
            if _is_all(rewriter, other, number) and (is_scalar or fits(kept)):
                return kept, f"its other input is {number}"
    if isinstance(op, Where):
        for number, chosen in ((1, second), (0, third)):
            if _is_all(rewriter, x, number) and fits(chosen):
                return chosen, "its condition is the same everywhere"
    if isinstance(op, Variadic) and not second:
        return x, "it has a single input"
    if isinstance(op, Transpose) and op.perm and list(op.perm) == sorted(op.perm):
        return x, "it keeps the order of the axes"
    if isinstance(op, Slice) and (not steps or _is_all(rewriter, steps, 1)):
        is_whole = _is_all(rewriter, second, 0) and _is_all(rewriter, third, END)
        if is_whole or fits(x):
            return x, "it takes everything"
    if isinstance(op, Pad) and _is_all(rewriter, second, 0):
        return x, "it pads by nothing"
    if isinstance(op, Tile | Squeeze | Split) and fits(x):
        return x, "its input has that shape already"
    indices = rewriter.array(second) if isinstance(op, Gather) and fits(x) else None
    if indices is not None and indices.tolist() == list(range(indices.size)):
        return x, "it takes everything, in order"
    earlier, outer = rewriter.producer(x), bounds_of(rewriter, node)
    inner = bounds_of(rewriter, earlier) if earlier and outer else None
    if outer and inner and outer[0] <= inner[0] <= inner[1] <= outer[1]:
        return x, "its input is within those bounds already"
    if earlier and function in ("not", "neg") and function_of(rewriter, earlier) == function:
        return rewriter.operands(earlier)[0], "it undoes the node before it"
    return "", ""


def _is_zeros(rewriter: SourceRewriter, name: str) -> bool:
    node = rewriter.producer(name)
    if node and isinstance(op := rewriter.op(node), ConstantOfShape):
        return _is_all(rewriter, rewriter.operands(node)[1], 0)
    if node and isinstance(op, Expand | Tile | Slice | Split | Gather | Squeeze | Unsqueeze):
        return _is_zeros(rewriter, node.inputs[0])
    return _is_all(rewriter, name, 0)


def _drop_zero_states(rewriter: SourceRewriter, node: Node) -> None:
    inputs = [
        "" if slot in _INITIAL_STATES and name and _is_zeros(rewriter, name) else name
        for slot, name in enumerate(node.inputs)
    ]
    if tuple(inputs) != node.inputs and tuple(rewriter.operands(node)) == node.inputs:
        while not inputs[-1]:
            inputs.pop()
        reason = "an initial state of zeros is the default"
        rewriter.replace("state", reason, [node], [replace(node, inputs=tuple(inputs))])


def _broadcast_itself(rewriter: SourceRewriter, node: Node) -> None:
    """An Expand is idle if another input of its reader has the full shape anyway."""
    for name in node.inputs:
        spread = rewriter.producer(name)
        others = (each for each in node.inputs if each != name)
        is_expanded = (
            spread and isinstance(rewriter.op(spread), Expand) and rewriter.only_reader(name)
        )
        if spread and is_expanded and any(same_sizes(rewriter, x, node.outputs[0]) for x in others):
            inputs = tuple(spread.inputs[0] if each == name else each for each in node.inputs)
            reason = "its reader broadcasts by itself"
            rewriter.replace("identity", reason, [spread, node], [replace(node, inputs=inputs)])
            return


def _drop_empty_parts(rewriter: SourceRewriter, node: Node, op: Concat) -> None:
    shapes = {name: rewriter.layout(name).shape for name in node.inputs}
    kept = tuple(name for name in node.inputs if not (s := shapes[name]) or s[op.axis] != 0)
    if 0 < len(kept) < len(node.inputs):
        rewriter.replace("empty", "an input is empty", [node], [replace(node, inputs=kept)])
