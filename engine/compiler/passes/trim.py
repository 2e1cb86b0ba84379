from __future__ import annotations

from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import ControlOp


def trim(rewriter: Rewriter) -> None:
    outputs = set(rewriter.graph.outputs)
    for node, _ in reversed(list(rewriter.nodes())):
        if any(name in outputs or rewriter.readers(name) for name in node.outputs):
            continue
        if _may_write_state(rewriter, node):
            rewriter.decline("unused", "it may write a mutable buffer", node)
        else:
            rewriter.replace("unused", "no output depends on it", [node])


def _may_write_state(rewriter: Rewriter, node: Node) -> bool:
    op = rewriter.op(node)
    if isinstance(op, ControlOp) and not node.subgraphs:  # a function, whose body is elsewhere
        return True
    inner = (rewriter.op(each) for graph in node.subgraphs.values() for _, each in graph.walk())
    return any(each is not None and each.writes_state is not None for each in (op, *inner))


PASS = Pass("trim", "Trim", "Drops the nodes that no output depends on.", trim)
