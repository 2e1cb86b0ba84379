from __future__ import annotations

from typing import Any

from opscope.engine.compiler.operations.attention import FusedAttention
from opscope.engine.compiler.patterns import affine_of, function_of, is_float32
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.dialects.base import Operand
from opscope.engine.graph.node import Node
from opscope.engine.ops.linear.matmul import MatMul
from opscope.engine.ops.norm.softmax import Softmax
from opscope.engine.ops.shape.shaping import Reshape, Transpose, Unsqueeze
from opscope.engine.ops.shape.slicing import Expand

_LEAST_RANK = 2


class _Match:
    """Gathers the nodes around one softmax, and the factors that scale its scores."""

    def __init__(self, rewriter: Rewriter, softmax: Node) -> None:
        self.rewriter, self.nodes, self.scale = rewriter, [softmax], 1.0

    def scores(self, operand: Operand) -> tuple[Node, Operand] | None:
        """The product of queries and keys, and the mask that is added to it."""
        node = self.rewriter.producer(operand)
        options: list[tuple[Operand, Operand]] = [(operand, "")]
        if node is not None and function_of(self.rewriter, node) == "add":
            a, b = self.rewriter.operands(node)
            options = [(a, b), (b, a)]
            self.nodes.append(node)
        for scaled, mask in options:
            kept = list(self.nodes)
            while (unscaled := self._unscaled(scaled)) is not None:
                scaled = unscaled
            product = self.rewriter.producer(scaled)
            if product is not None and _is_product(self.rewriter, product):
                self.nodes.append(product)
                return product, mask
            self.nodes, self.scale = kept, 1.0
        return None

    def heads(
        self, operand: Operand, turned: bool, scaled: bool
    ) -> tuple[Operand, tuple[int, ...]]:
        """The tensor before its transposes and factors, and the order that they give its axes."""
        order = list(range(self.rewriter.fact(operand).ndim))
        if turned:
            order[-2:] = order[:-3:-1]
        while isinstance(operand, str) and self.rewriter.only_reader(operand):
            node = self.rewriter.producer(operand)
            if node is not None and (perm := _permutation(self.rewriter, node)):
                self.nodes.append(node)
                operand, order = self.rewriter.operands(node)[0], [perm[axis] for axis in order]
            elif scaled and (unscaled := self._unscaled(operand)) is not None:
                operand = unscaled
            else:
                break
        return operand, tuple(order)

    def repeated(self, operand: Operand, order: tuple[int, ...]) -> tuple[Operand, list[Node], int]:
        """Keys or values before each head is repeated, the nodes that do it, and how many times."""
        rewriter, nodes, source, shapes = self.rewriter, [], operand, []
        for kinds in (Reshape, Expand, (Unsqueeze, Reshape)):
            node = rewriter.producer(source)
            if node is None or not isinstance(rewriter.op(node), kinds):
                return operand, [], 1
            if not rewriter.only_reader(node.outputs[0]):
                return operand, [], 1
            nodes.append(node)
            shapes.append(rewriter.layout(source).shape)
            source = rewriter.operands(node)[0]
        own: Any = rewriter.layout(source).shape
        expanded: Any = shapes[1]
        if own and len(own) == 4 and order[:2] == (0, 1) and len(expanded or ()) == 5:
            (batch, heads, *rest), times = own, expanded[2]
            wanted = [(batch, heads * times), (batch, heads, times), (batch, heads, 1)]
            if isinstance(times, int) and shapes == [(*front, *rest) for front in wanted]:
                return source, nodes, times
        return operand, [], 1

    def _unscaled(self, operand: Operand) -> Operand | None:
        rewriter = self.rewriter
        node = rewriter.producer(operand)
        if node is None or function_of(rewriter, node) not in ("mul", "div"):
            return None
        for x in rewriter.operands(node):
            terms = affine_of(rewriter, node, x)
            if terms and terms[0].size == 1 and terms[0].ndim <= rewriter.fact(x).ndim:
                self.nodes.append(node)
                self.scale *= terms[0].item()
                return x
        return None


def _is_product(rewriter: Rewriter, node: Node) -> bool:
    return isinstance(rewriter.op(node), MatMul) and all(
        is_float32(rewriter, x) and rewriter.fact(x).ndim >= _LEAST_RANK
        for x in rewriter.operands(node)
    )


def _permutation(rewriter: Rewriter, node: Node) -> tuple[int, ...]:
    if not isinstance(op := rewriter.op(node), Transpose):
        return ()
    x, given = rewriter.operands(node, 2)
    listed = rewriter.array(given) if given else None
    if not is_float32(rewriter, x) or (given and listed is None):
        return ()
    rank = rewriter.fact(x).ndim
    perm = op.perm or (listed is not None and listed.tolist()) or range(rank - 1, -1, -1)
    return tuple(axis % rank for axis in perm)


def fuse_attention(rewriter: Rewriter) -> None:
    for node, op in rewriter.nodes(Softmax):
        shares = node.outputs[0]
        if op.function != "softmax" or not is_float32(rewriter, shares):
            continue
        rank, match = rewriter.fact(shares).ndim, _Match(rewriter, node)
        mixes = [
            reader
            for reader in rewriter.readers(shares)
            if _is_product(rewriter, reader) and rewriter.operands(reader).index(shares) == 0
        ]
        found = match.scores(rewriter.operands(node)[0]) if len(mixes) == 1 else None
        if found is None or op.axis % rank != rank - 1 or rewriter.op(mixes[0]).transpose_a:
            continue
        _fuse(rewriter, match, *found, mixes[0])


def _fuse(rewriter: Rewriter, match: _Match, product: Node, mask: Operand, mix: Node) -> None:
    (a, b), first = rewriter.operands(product), rewriter.op(product)
    queries, query_order = match.heads(a, first.transpose_a, True)
    keys, key_order = match.heads(b, first.transpose_b, True)
    values, value_order = match.heads(
        rewriter.operands(mix)[1], rewriter.op(mix).transpose_b, False
    )
    (own_keys, for_keys, repeats), (own_values, for_values, others) = (
        match.repeated(keys, key_order),
        match.repeated(values, value_order),
    )
    if repeats == others:
        keys, values, match.nodes = own_keys, own_values, match.nodes + for_keys + for_values
    else:
        repeats = 1
    nodes, order = [*match.nodes, mix], tuple(range(rewriter.fact(mix.outputs[0]).ndim))
    following = rewriter.only_reader(mix.outputs[0])
    if following and (perm := _permutation(rewriter, following))[-1:] == order[-1:]:
        nodes, order = [*nodes, following], perm
    operands = [queries, keys, values, mask]
    if refusal := rewriter.why_shared(nodes, nodes[-1].outputs[0]):
        rewriter.decline("attention", refusal, *nodes)
    elif not any(rewriter.producer(operand) in nodes for operand in operands):
        op = FusedAttention(match.scale, query_order, key_order, value_order, order, repeats)
        fused = rewriter.successor(match.nodes[0], op, operands, nodes[-1].outputs, "Attention")
        reason = f"{len(nodes)} nodes spell out attention; its heads are read where they lie"
        rewriter.replace("attention", reason, nodes, [fused])


PASS = Pass(
    "fuse_attention",
    "Fuse attention",
    "Makes one node of two products around a softmax, with their transposes, scale and mask.",
    fuse_attention,
)
