from __future__ import annotations

from opscope.engine.compiler.operations.placed import Rearrange
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.graph.node import Node
from opscope.engine.ops.primitives import Reorder


def remove_reorders(rewriter: Rewriter) -> None:
    for node, _ in rewriter.nodes(Rearrange, Reorder):
        node = _skip_earlier(rewriter, node)
        (x,), (result,) = node.inputs, node.outputs
        before, after = rewriter.layout(x), rewriter.layout(result)
        if before == after or (before.is_plain and after.is_plain):
            _remove(rewriter, node, x, "both its ends have the same layout")
    remove_duplicates(rewriter)


def remove_duplicates(rewriter: Rewriter) -> None:
    first: dict[tuple[str, Rearrange], str] = {}
    for node, op in rewriter.nodes(Rearrange):
        (x,), (result,) = node.inputs, node.outputs
        if (twin := first.setdefault((x, op), result)) != result:
            _remove(rewriter, node, twin, f"'{twin}' is the same reorder of '{x}'")


def _skip_earlier(rewriter: Rewriter, node: Node) -> Node:
    """One reorder does the work of a chain."""
    (x,) = node.inputs
    earlier = rewriter.producer(x)
    if earlier is None or not isinstance(rewriter.op(earlier), Rearrange | Reorder):
        return node
    if rewriter.only_reader(x) is None:
        rewriter.decline("chain", f"'{x}' has other readers", earlier, node)
        return node
    rewriter.replace("chain", f"'{node.label}' reorders its result again", [earlier])
    return rewriter.update(node, inputs=earlier.inputs)


def _remove(rewriter: Rewriter, node: Node, instead: str, reason: str) -> None:
    (result,) = node.outputs
    if result in rewriter.pinned:
        rewriter.decline("redundant", f"{reason}, but '{result}' must keep its name", node)
    else:
        rewriter.replace("redundant", reason, [node])
        rewriter.redirect(result, instead)


PASS = Pass(
    "remove_reorders",
    "Remove redundant reorders",
    "Shortens chains of reorders, and drops those that change nothing or repeat another.",
    remove_reorders,
)
# The file's own reorders stay, as their tensors must.
DUPLICATES = PASS._replace(summary="Drops reorders that repeat another.", apply=remove_duplicates)
