"""Folds normalisations, scales and shifts into weights, and into each other."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.compiler.patterns import (
    affine_of,
    batch_norm_terms,
    function_of,
    other_operand,
    per_channel,
    same_sizes,
)
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.ops.elementwise.binary import Binary
from opscope.engine.ops.linear.matmul import Gemm, MatMul
from opscope.engine.ops.norm.normalize import BatchNorm
from opscope.engine.simplify.rewriter import SourceRewriter, bytes_of

_ARITHMETIC = ("add", "sub", "mul", "div")


class _Layer:
    """A node that gives weights * x + bias, where both are constant."""

    def __init__(self, rewriter: SourceRewriter, node: Node) -> None:
        self.rewriter, self.node, self.op = rewriter, node, rewriter.op(node)
        self.x, self.weights_name, self.bias_name = (*node.inputs, "")[:3]
        self.weights: Any = rewriter.array(self.weights_name)
        self.bias: Any = rewriter.array(self.bias_name) if self.bias_name else np.zeros(1)
        self.rank = len(rewriter.layout(node.outputs[0]).shape or ())
        is_product = isinstance(self.op, Gemm | MatMul)
        self.axis = self.rank - 1 if is_product else 1
        self.is_usable = (
            self.weights is not None
            and self.bias is not None
            and self.weights.dtype.kind == "f"
            and self.rank >= 2
            and not any(node.outputs[1:])
            and (not is_product or (self.weights.ndim == 2 and rewriter.opset >= 7))
            and (not isinstance(self.op, BatchNorm) or (self.op.spatial and not self.op.training))
        )

    @property
    def channels(self) -> int:
        if isinstance(self.op, ConvTranspose):
            return self.weights.shape[1] * self.op.groups
        is_by_column = isinstance(self.op, Gemm | MatMul) and not self.op.transpose_b
        return self.weights.shape[int(is_by_column)]

    def scaled_weights(self, scale: Any) -> Any:
        shape = self.weights.shape
        if isinstance(self.op, ConvTranspose):
            grouped = self.weights.reshape(self.op.groups, shape[0] // self.op.groups, shape[1], -1)
            return (grouped * scale.reshape(self.op.groups, 1, -1, 1)).reshape(shape)
        if isinstance(self.op, Gemm | MatMul) and not self.op.transpose_b:
            return self.weights * scale
        return self.weights * scale.reshape(-1, *[1] * (len(shape) - 1))

    def absorb(self, other: Node, weights: Any, bias: Any, x: str, result: str) -> None:
        """Do the other node's work too. None keeps the weights or the bias as they are."""
        rewriter, node = self.rewriter, self.node
        new = [None if v is None else v.astype(self.weights.dtype) for v in (weights, bias)]
        if not all(values is None or np.isfinite(values).all() for values in new):
            return rewriter.decline("weights", "the new weights would not be finite", node, other)
        if weights is not None and _loses_precision(weights, new[0]):
            return rewriter.decline("weights", "the new weights would be too small", node, other)
        copied = weights is not None and not rewriter.is_private(self.weights_name)
        if copied and not rewriter.budget.allows(bytes_of(Tensor.of(self.weights))):
            return rewriter.decline("weights", "other nodes share the weights", node, other)
        names = [self.weights_name, self.bias_name]
        for slot, values in enumerate(new):
            if values is not None:
                wanted = names[slot] or f"{node.label}/bias"
                names[slot] = rewriter.constant(wanted, Tensor.of(values))
        inputs = (x, *filter(None, names), *node.inputs[3:])
        if isinstance(self.op, Gemm | MatMul) and bias is not None:
            gemm = replace(self.op, beta=1.0) if isinstance(self.op, Gemm) else Gemm()
            fused = rewriter.successor(node, gemm, inputs, [result])
        else:
            fused = replace(node, inputs=inputs, outputs=(result,))
        reason = f"{other.type} folds into the constants of {node.type}"
        return rewriter.replace("weights", reason, [node, other], [fused])

    def absorb_next(self, reader: Node) -> None:
        rewriter, y = self.rewriter, self.node.outputs[0]
        terms: Any = None
        if isinstance(rewriter.op(reader), BatchNorm):
            is_plain = self.axis == 1 and reader.inputs[0] == y and not any(reader.outputs[1:])
            terms = batch_norm_terms(rewriter, reader) if is_plain else None
        elif found := _affine(rewriter, reader, y):
            terms = [per_channel(term, self.rank, self.axis, self.channels) for term in found]
        if terms is None or any(term is None or term.size != self.channels for term in terms):
            return
        scale, shift = terms
        if isinstance(self.op, MatMul) and shift.any() and self.rank != 2:
            return
        bias = self.bias * (self.op.beta if isinstance(self.op, Gemm) else 1) * scale + shift
        weights = self.scaled_weights(scale) if (scale != 1).any() else None
        has_bias = self.bias_name or shift.any()
        self.absorb(reader, weights, bias if has_bias else None, self.x, reader.outputs[0])

    def absorb_previous(self, producer: Node) -> None:
        """For a convolution. A shift would also have to apply to its border of zeros."""
        rewriter, op = self.rewriter, self.op
        x = _variable(rewriter, producer)
        found: Any = x and same_sizes(rewriter, x, self.x) and _affine(rewriter, producer, x)
        count = self.weights.shape[1] * op.groups
        terms = [per_channel(term, self.rank, 1, count) for term in found or ()]
        if not terms or any(term is None for term in terms):
            return
        scale, shift = (term.reshape(op.groups, 1, -1, 1) for term in terms)
        is_padded = any(op.pads) or op.auto_pad.startswith("same")
        if shift.any() and is_padded:
            return
        shape = self.weights.shape
        grouped = self.weights.reshape(op.groups, shape[0] // op.groups, shape[1], -1)
        bias = self.bias + (grouped * shift).sum((2, 3)).ravel() if shift.any() else None
        weights = (grouped * scale).reshape(shape) if (scale != 1).any() else None
        self.absorb(producer, weights, bias, x, self.node.outputs[0])


def _loses_precision(exact: Any, rounded: Any) -> bool:
    """Whether even the largest weight has left the normal numbers of its type."""
    return bool(0 < np.abs(exact).max(initial=0) < np.finfo(rounded.dtype).tiny * 16)


def _affine(rewriter: SourceRewriter, node: Node, x: str) -> tuple[Any, Any] | None:
    return affine_of(rewriter, node, x) if function_of(rewriter, node) in _ARITHMETIC else None


def _variable(rewriter: SourceRewriter, node: Node) -> str:
    """Its one input that is not a constant."""
    names = [name for name in node.inputs if name and rewriter.tensor(name) is None]
    return names[0] if len(names) == 1 else ""


def fold_into_weights(rewriter: SourceRewriter) -> None:
    with np.errstate(all="ignore"):
        for node, _ in rewriter.nodes(Conv, Gemm, MatMul, BatchNorm):
            while (reader := rewriter.only_reader(node.outputs[0])) and any(reader.outputs[:1]):
                if not (layer := _Layer(rewriter, node)).is_usable:
                    break
                layer.absorb_next(reader)
                if (fused := rewriter.producer(reader.outputs[0])) is None or fused is reader:
                    break
                node = fused
        for node, op in rewriter.nodes(Conv):
            producer = rewriter.only_reader(node.inputs[0]) and rewriter.producer(node.inputs[0])
            if producer and type(op) is Conv and (layer := _Layer(rewriter, node)).is_usable:
                layer.absorb_previous(producer)


def merge_arithmetic(rewriter: SourceRewriter) -> None:
    """A run of scales and shifts by constants needs one of each at most."""
    for node, _ in rewriter.nodes(Binary) if rewriter.opset >= 7 else ():
        x = name = _variable(rewriter, node)
        chain: list[Node] = []
        scale: Any = np.ones(())
        shift: Any = np.zeros(())
        step: Node | None = node
        largest = 1
        while x and step and (terms := _affine(rewriter, step, name)):
            scale, shift = scale * terms[0], shift * terms[0] + terms[1]
            largest = max(largest, *(term.size for term in terms))
            chain.append(step)
            step = rewriter.only_reader(name := step.outputs[0])
        steps = [("mul", scale)] * bool((scale != 1).any()) + [("add", shift)] * bool(shift.any())
        if not 0 < len(steps) < len(chain) or shift.size > largest:
            continue
        if not same_sizes(rewriter, x, name) or not _survives(chain, rewriter, scale, shift):
            continue
        added = []
        for (function, values), old in zip(steps, chain[-len(steps) :], strict=True):
            result = name if old is chain[-1] else rewriter.new_name(old.outputs[0])
            rewriter.facts[result] = Fact(rewriter.layout(name))
            operands: list[Any] = [x, Tensor.of(values, np.float32)]
            added.append(rewriter.successor(old, Binary(function), operands, [x := result]))
        rewriter.replace("arithmetic", "constant scales and shifts combine", chain, added)


def _survives(chain: list[Node], rewriter: SourceRewriter, scale: Any, shift: Any) -> bool:
    """Whether the combined constants are ordinary numbers, and no shift is there to round.

    An attention mask's (1 - x) * -1e38 is exact at x = 1 only as it is written.
    """
    terms = [rewriter.array(other_operand(rewriter, n, _variable(rewriter, n))) for n in chain]
    sizes = np.abs(np.concatenate([np.ravel(each) for each in (scale, shift, *terms)]))  # type: ignore[arg-type]
    return bool(sizes.max() < 1e4 and np.abs(scale).min() > 1e-12)


def add_in_products(rewriter: SourceRewriter) -> None:
    """A product of matrices takes its bias, whether or not the weights are constant."""
    for node, op in rewriter.nodes(MatMul, Gemm):
        y = node.outputs[0]
        reader = rewriter.only_reader(y)
        if reader is None or function_of(rewriter, reader) != "add" or any(node.inputs[2:]):
            continue
        layouts = [rewriter.layout(name) for name in node.inputs[:2]]
        makers = (rewriter.op(rewriter.producer(name)) for name in node.inputs[:2])
        if any(len(x.shape or ()) != 2 or x.dtype != np.float32 for x in layouts):
            continue
        # A runtime knows a quantised product by its shape in the graph.
        if same_sizes(rewriter, y, reader.outputs[0]) and not any(
            m and m.is_quantised for m in makers
        ):
            gemm = replace(op, beta=1.0) if isinstance(op, Gemm) else Gemm()
            operands = [*node.inputs[:2], other_operand(rewriter, reader, y)]
            fused = rewriter.successor(node, gemm, operands, reader.outputs)
            rewriter.replace("bias", "the product can add it itself", [node, reader], [fused])


PASSES = (fold_into_weights, merge_arithmetic, add_in_products)
