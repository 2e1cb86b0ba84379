from __future__ import annotations

from opscope.engine.analysis.trace import Rewrite
from opscope.engine.compiler.memory import Buffer, KeptApart, plan_memory
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.graph.node import Node


def share_memory(rewriter: Rewriter) -> None:
    """Records on the nodes what they must not share. The plan itself follows from the graph."""
    plan = plan_memory(rewriter, pooled=True)
    written: dict[Node, list[Buffer]] = {}
    for buffer in plan.buffers:
        nodes = [node for node in map(rewriter.producer, buffer.tensors) if node is not None]
        labels = tuple(node.label for node in nodes)
        if buffer.offset is None:
            rewriter.decline("pool", buffer.reason, *nodes)
            continue
        where = f"bytes {buffer.offset:,} to {buffer.offset + buffer.size:,} of the pool"
        reason = f"it has {where} in steps {buffer.first} to {buffer.last}"
        if len(buffer.tensors) > 1:
            reason += f", and {len(buffer.tensors) - 1} more tensors are views of it"
        rewriter.rewrites.append(Rewrite("pool", reason, labels, labels))
        for node in nodes:
            written.setdefault(node, []).append(buffer)
    for node, buffers in written.items():
        apart = KeptApart(node.memory_dependencies, plan, buffers)
        rewriter.update(node, memory_dependencies=apart)
    for name, reason in plan.unplanned.items():
        if (producer := rewriter.producer(name)) is not None:
            rewriter.decline("pool", f"'{name}' is left out: {reason}", producer)


PASS = Pass(
    "memory",
    "Share memory",
    "Finds which tensors are alive together, and lets the others share one pool.",
    share_memory,
)
