"""Puts a reorder on an edge."""

from __future__ import annotations

from collections.abc import Sequence

from opscope.engine.compiler.operations.placed import Rearrange
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.graph.node import Node


def insert_reorder(
    rewriter: Rewriter, name: str, readers: Sequence[Node], op: Rearrange, reason: str
) -> Node:
    suffix = "padded" if op.padding else op.format
    result = rewriter.new_name(f"{name}:{suffix}", op.infer(rewriter.facts[name]), like=name)
    node = rewriter.new_node(op, "Reorder", f"{name}:reorder", [name], [result], {})
    rewriter.redirect(name, result, readers)
    rewriter.replace("reorder", reason, [], [node], beside=readers[0])
    return node
