from __future__ import annotations

from typing import Any

from opscope.engine.compiler.patterns import function_of
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.dialects.base import Operand
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.values import is_float
from opscope.engine.ops.norm.softmax import Softmax
from opscope.engine.ops.reduction.reduce import Reduce


def _reduced(rewriter: Rewriter, node: Node | None, function: str) -> tuple[Operand, int] | None:
    """What it reduces and along which axis, if that is one axis and is kept."""
    op = rewriter.op(node)
    if node is None or not (isinstance(op, Reduce) and op.function == function and op.keep_dims):
        return None
    x, given = rewriter.operands(node, 2)
    axes, layout = rewriter.array(given) if given else None, rewriter.layout(x)
    if axes is None or axes.size != 1 or not layout.shape:
        return None
    is_real = layout.dtype is not None and is_float(layout.dtype)
    return (x, axes.item() % len(layout.shape)) if is_real else None


def _match(rewriter: Rewriter, last: Node) -> tuple[Operand, int, list[Node]] | None:
    """The x and axis of `shifted - log(sum(exp(shifted)))`, where `shifted` is `x - max(x)`."""

    def made_by(operand: Operand, function: str) -> Any:
        node = rewriter.producer(operand)
        return node if function_of(rewriter, node) == function else None

    shifted, subtracted = rewriter.operands(last)
    shift, log = made_by(shifted, "sub"), made_by(subtracted, "log")
    if shift is None or log is None:
        return None
    x, largest = rewriter.operands(shift)
    peak: Any = rewriter.producer(largest)
    total: Any = rewriter.producer(rewriter.operands(log)[0])
    summed = _reduced(rewriter, total, "sum")
    if summed is None or _reduced(rewriter, peak, "max") != (x, summed[1]):
        return None
    power = made_by(summed[0], "exp")
    if power is None or rewriter.operands(power) != [shifted]:
        return None
    return x, summed[1], [peak, shift, power, total, log, last]


def fuse_log_softmax(rewriter: Rewriter) -> None:
    for node, _ in rewriter.nodes():
        if function_of(rewriter, node) != "sub" or not (found := _match(rewriter, node)):
            continue
        x, axis, nodes = found
        if refusal := rewriter.why_shared(nodes, node.outputs[0]):
            rewriter.decline("LogSoftmax", refusal, *nodes)
            continue
        fused = rewriter.successor(node, Softmax(axis, "log_softmax"), [x], None, "LogSoftmax")
        rewriter.replace("LogSoftmax", "6 nodes spell out a log-softmax", nodes, [fused])


PASS = Pass(
    "fuse_log_softmax",
    "Fuse log-softmax",
    "Makes one node of the steps that spell out a log-softmax, which keeps results close to 0.",
    fuse_log_softmax,
)
