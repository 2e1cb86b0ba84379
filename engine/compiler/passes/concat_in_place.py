from __future__ import annotations

from dataclasses import replace
from typing import Any

from opscope.engine.compiler.layers import is_sized
from opscope.engine.compiler.operations.joined import Joined
from opscope.engine.compiler.operations.placed import InFormat, Rearrange
from opscope.engine.compiler.passes.merge_padding import why_unpaddable
from opscope.engine.compiler.patterns import is_float32
from opscope.engine.compiler.reorders import insert_reorder
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import Padding
from opscope.engine.graph.node import Node
from opscope.engine.kernels.simd import W
from opscope.engine.ops.core.image_grids import BLOCKED
from opscope.engine.ops.shape.slicing import Concat

_RULE = "in place"


def concat_in_place(rewriter: Rewriter) -> None:
    for node, op in rewriter.nodes(InFormat, Concat):
        if isinstance(op, Concat):
            if is_float32(rewriter, node.outputs[0]):
                rewriter.decline(_RULE, "its tensors are not blocked", node)
        elif isinstance(op.op, Concat):
            if refusal := _refusal(rewriter, node, op.op.axis):
                rewriter.decline(_RULE, refusal, node)
            else:
                _join(rewriter, node)


def _refusal(rewriter: Rewriter, node: Node, axis: int) -> str:
    shape: Any = rewriter.layout(node.outputs[0]).shape
    if axis % len(shape) != 1 or not is_float32(rewriter, node.outputs[0]):
        return "it does not join float32 tensors along their channels"
    if not all(is_sized(rewriter.layout(name).shape[1:]) for name in node.inputs):  # type: ignore[index]
        return "the sizes of its inputs are not known"
    if node.outputs[0] in rewriter.pinned or len(set(node.inputs)) < len(node.inputs):
        return "a subgraph reads it, or it takes one tensor twice"
    for name in node.inputs[:-1]:
        if (channels := rewriter.fact(name).shape[1]) % W:
            return f"the {channels} channels of '{name}' do not fill blocks of {W}"
    if all(_why_copied(rewriter, name, node) for name in node.inputs):
        return _why_copied(rewriter, node.inputs[0], node)
    return ""


def _why_copied(rewriter: Rewriter, name: str, concat: Node) -> str:
    op = rewriter.op(rewriter.producer(name))
    if refusal := why_unpaddable(rewriter, name, but=concat):
        return refusal
    joined = any(isinstance(rewriter.op(reader), Joined) for reader in rewriter.readers(name))
    if joined or isinstance(op, Joined):
        return f"'{name}' lies in another concatenation's buffer"
    return f"'{name}' has a border that is not zero" if op.padding.fill else ""


def _join(rewriter: Rewriter, node: Node) -> None:
    removed, border = [node], Padding()
    reader = rewriter.only_reader(node.outputs[0])
    op = rewriter.op(reader)
    if reader and isinstance(op, Rearrange) and op.format == BLOCKED and not op.padding.fill:
        removed, border = [node, reader], op.padding
    copied = {name: _why_copied(rewriter, name, node) for name in node.inputs}
    for name in (name for name, why in copied.items() if not why):
        border = border.merge(rewriter.op(rewriter.producer(name)).padding)
    readers = rewriter.readers(removed[-1].outputs[0])
    if border and not all(hasattr(rewriter.op(each), "padding") for each in readers):
        rewriter.decline(_RULE, "an input has a border that a reader cannot skip", node)
        return
    shape: Any = rewriter.fact(node.outputs[0]).shape
    lower, upper = map(list, zip(*border.amounts(len(shape)), strict=True))
    upper[1], inputs = shape[1], []
    for name in node.inputs:
        channels = rewriter.fact(name).shape[1]
        upper[1] -= channels
        padding = Padding(tuple(lower), tuple(upper))
        inputs.append(_write_within(rewriter, name, node, padding, copied[name]))
        lower[1] += channels
    op, outputs = Joined(format=BLOCKED, padding=border), removed[-1].outputs
    joined = rewriter.successor(node, op, inputs, outputs, attributes=node.attributes)
    rewriter.facts[outputs[0]] = Fact(op.layout(rewriter.layout(outputs[0]).dtype, shape))
    rewriter.replace(
        _RULE, "its inputs are written side by side into its buffer", removed, [joined]
    )


def _write_within(rewriter: Rewriter, name: str, concat: Node, padding: Padding, why: str) -> str:
    """The tensor that holds an input's channels at their place in the shared buffer."""
    producer = rewriter.producer(name)
    if why or producer is None:
        op = Rearrange(format=BLOCKED, padding=padding)
        return insert_reorder(rewriter, name, [concat], op, why).outputs[0]
    op = replace(rewriter.op(producer), padding=padding)
    moved = rewriter.successor(producer, op, attributes=producer.attributes)
    reason = f"it writes into the buffer of '{concat.label}'"
    rewriter.replace(_RULE, reason, [producer], [moved])
    return name


PASS = Pass(
    "concat",
    "Concatenate in place",
    "Has the inputs of a concatenation write straight into its buffer.",
    concat_in_place,
)
