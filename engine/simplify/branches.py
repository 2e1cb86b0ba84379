"""Puts the branch that is always taken in the place of its If."""

from __future__ import annotations

from opscope.engine.editing import rewiring
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import Node
from opscope.engine.ops.control.subgraphs import If
from opscope.engine.ops.shape.shaping import Identity
from opscope.engine.simplify.rewriter import SourceRewriter


def take_known_branches(rewriter: SourceRewriter) -> None:
    """It leaves the new tensors without facts, so it comes last before an analysis."""
    for node, op in list(rewriter.nodes(If)):
        condition = rewriter.known(node.inputs[0])
        if condition.is_numeric:
            is_true = bool(condition.numbers()[0])
            _inline(rewriter, node, op.then_branch if is_true else op.else_branch, is_true)


def _inline(rewriter: SourceRewriter, node: Node, branch: Graph, is_true: bool) -> None:
    # Branches may use the same names as each other, and as nodes that come after them.
    elsewhere = {*rewriter.constants, *rewriter.graph.inputs, *rewriter.pinned}
    for other, _ in rewriter.nodes():
        elsewhere.update(other.outputs)
        for graph in other.subgraphs.values() if other.id != node.id else ():
            for inner in {graph, *(holder for holder, _ in graph.walk())}:
                elsewhere.update(inner.inputs, inner.constants, inner.topology.producer)
    own = (*branch.constants, *branch.topology.producer)
    branch = rewiring.rename(branch, {n: rewriter.new_name(n) for n in own if n in elsewhere})
    rewriter.constants.update(branch.constants)
    nodes = branch.sorted_nodes()
    for result, output in zip(branch.outputs, node.outputs, strict=False):
        if output:
            link = rewriter.new_node(Identity(), "", f"{node.label}/result", [result], [output])
            nodes.append(link)
    reason = f"its condition is always {str(is_true).lower()}"
    rewriter.replace("branch", reason, [node], nodes)
