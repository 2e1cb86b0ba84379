from __future__ import annotations

from typing import Any

from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.graph.dims import Unknown
from opscope.engine.graph.node import Node
from opscope.engine.ops.elementwise.cast import Cast
from opscope.engine.ops.primitives import Power
from opscope.engine.ops.shape.generators import Dropout
from opscope.engine.ops.shape.shaping import Flatten, Identity, Reshape
from opscope.engine.ops.shape.slicing import Concat, Expand


def drop_identities(rewriter: Rewriter) -> None:
    for node, op in rewriter.nodes(
        Identity, Cast, Dropout, Power, Reshape, Flatten, Expand, Concat
    ):
        x, result = rewriter.operands(node)[0], node.outputs[0]
        reason = _why_idle(rewriter, node, op) if result and isinstance(x, str) else ""
        if reason and isinstance(x, str):
            rewriter.bypass("identity", reason, node, x)


def _why_idle(rewriter: Rewriter, node: Node, op: Any) -> str:
    operands = rewriter.operands(node, 3)
    before, after = rewriter.layout(operands[0]), rewriter.layout(node.outputs[0])
    if isinstance(op, Identity) or (isinstance(op, Concat) and not operands[1]):
        return "it passes its input on"
    if isinstance(op, Cast) and before.dtype is not None and before.dtype == op.dtype:
        # A cast to an 8-bit float saturates even from its own type.
        return f"its input is {before.type_name} already" if op.dtype.itemsize > 1 else ""
    if op == Power() and not rewriter.options.batch_limited:
        return "its power and scale are 1 and its shift is 0"
    if isinstance(op, Dropout):
        training = rewriter.array(operands[2]) if operands[2] else False
        masks = any(name in rewriter.pinned or rewriter.readers(name) for name in node.outputs[1:])
        return "" if training is None or training or masks else "it drops nothing outside training"
    known = before.shape is not None and not any(isinstance(n, Unknown) for n in before.shape)
    if isinstance(op, Reshape | Flatten | Expand) and known and before.shape == after.shape:
        return "its input has that shape already"
    return ""


PASS = Pass(
    "identities", "Drop identities", "Drops the nodes that change nothing.", drop_identities
)
