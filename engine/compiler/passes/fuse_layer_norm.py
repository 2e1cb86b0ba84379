from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.compiler.patterns import function_of, is_float32, other_operand, scalar
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.dialects.base import Operand
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.norm.normalize import LayerNorm
from opscope.engine.ops.reduction.reduce import Reduce


class _Mismatch(Exception):
    pass


class _Match:
    """Walks up from the division in (x - mean) / sqrt(variance + epsilon), then down from it."""

    def __init__(self, rewriter: Rewriter, division: Node) -> None:
        self.rewriter, self.nodes, self.last = rewriter, [division], division
        centred, deviation = rewriter.operands(division)
        self.x, self.axis = self._centred(centred)
        (total,) = self._made_by(deviation, "sqrt")
        variance, epsilon = self._made_by(total, "add")
        if scalar(rewriter, epsilon) is None:
            variance, epsilon = epsilon, variance
        self.epsilon = scalar(rewriter, epsilon)
        squares, axis = self._mean(variance)
        base, other = self._made_by(squares, "pow", "mul")
        squared = other == base if self._is(squares, "mul") else scalar(rewriter, other) == 2
        self._require(squared and self.epsilon is not None and axis == self.axis)
        self._require(self._centred(base) == (self.x, self.axis))
        self._require(rewriter.fact(division.outputs[0]).ndim == rewriter.fact(self.x).ndim)
        self.shape: Any = rewriter.fact(self.x).shape[self.axis :]
        self._require(all(isinstance(size, int) for size in self.shape))
        self.scale = self._followed_by("mul") or Tensor.of(np.ones(self.shape, np.float32))
        self.bias = self._followed_by("add")

    def _require(self, holds: object) -> None:
        if not holds:
            raise _Mismatch

    def _is(self, operand: Operand, *functions: str) -> bool:
        return function_of(self.rewriter, self.rewriter.producer(operand)) in functions

    def _made_by(self, operand: Operand, *functions: str) -> list[Operand]:
        node = self.rewriter.producer(operand)
        if node is None or not self._is(operand, *functions):
            raise _Mismatch
        self.nodes.append(node)
        return self.rewriter.operands(node)

    def _mean(self, operand: Operand) -> tuple[Operand, int]:
        """What it is the mean of, and the first of the trailing axes that it spans."""
        node = self.rewriter.producer(operand)
        op = self.rewriter.op(node)
        if node is None or not (isinstance(op, Reduce) and op.function == "mean" and op.keep_dims):
            raise _Mismatch
        x, given = self.rewriter.operands(node, 2)
        axes = self.rewriter.array(given) if given else None
        if axes is None or not axes.size or not is_float32(self.rewriter, x):
            raise _Mismatch
        rank = self.rewriter.fact(x).ndim
        chosen = sorted({axis % rank for axis in axes.ravel().tolist()})
        self._require(chosen == list(range(chosen[0], rank)))
        self.nodes.append(node)
        return x, chosen[0]

    def _centred(self, operand: Operand) -> tuple[Operand, int]:
        x, mean = self._made_by(operand, "sub")
        averaged, axis = self._mean(mean)
        self._require(averaged == x)
        return x, axis

    def _followed_by(self, function: str) -> Operand:
        """The constant with which the next node combines each normalised group, if it does."""
        rewriter, name = self.rewriter, self.last.outputs[0]
        node = rewriter.only_reader(name)
        if node is None or function_of(rewriter, node) != function:
            return ""
        operand = other_operand(rewriter, node, name)
        values = rewriter.array(operand)
        if values is None or values.ndim > rewriter.fact(name).ndim:
            return ""
        if values.shape[-len(self.shape) :] != self.shape or values.size != np.prod(self.shape):
            return ""
        self.nodes.append(node)
        self.last = node
        return operand if values.shape == self.shape else Tensor.of(values.reshape(self.shape))


def fuse_layer_norm(rewriter: Rewriter) -> None:
    for node, _ in rewriter.nodes():
        if function_of(rewriter, node) != "div" or not is_float32(rewriter, node.outputs[0]):
            continue
        try:
            match = _Match(rewriter, node)
        except _Mismatch:
            continue
        nodes = list(dict.fromkeys(match.nodes))
        if refusal := rewriter.why_shared(nodes, match.last.outputs[0]):
            rewriter.decline("LayerNorm", refusal, *nodes)
            continue
        op, operands = (
            LayerNorm(match.axis, match.epsilon or 0.0),
            [match.x, match.scale, match.bias],
        )
        fused = rewriter.successor(match.last, op, operands, None, "LayerNorm")
        reason = f"{len(nodes)} nodes spell out a layer normalisation"
        rewriter.replace("LayerNorm", reason, nodes, [fused])


PASS = Pass(
    "fuse_layer_norm",
    "Fuse layer normalisation",
    "Makes one node of the means, differences and roots that spell out a layer normalisation.",
    fuse_layer_norm,
)
