from __future__ import annotations

from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.compiler.layers import as_layer
from opscope.engine.compiler.operations.convolution import ConvLayer
from opscope.engine.compiler.operations.dense import Dense
from opscope.engine.compiler.operations.epilogue import Epilogue
from opscope.engine.compiler.patterns import (
    affine_of,
    batch_norm_terms,
    bounds_of,
    function_of,
    other_operand,
    per_channel,
    same_sizes,
)
from opscope.engine.compiler.rewriter import Rewriter, settings_of
from opscope.engine.compiler.stages import Pass
from opscope.engine.dialects.base import Operand
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.elementwise.activations import KERNEL_CODES, Activation, Clip
from opscope.engine.ops.norm.normalize import BatchNorm
from opscope.engine.ops.primitives import Power

# The kernel does these in this order, so a node fuses only if it comes no earlier than the last.
_SCALED, _SUMMED, _CLIPPED, _CURVED, _RESCALED = range(5)
_FEWEST_CURVED = 4
_LARGEST = float(np.finfo(np.float32).max)


class _Chain:
    """A layer and the nodes after it that its kernel can do on the way out."""

    def __init__(self, rewriter: Rewriter, node: Node, layer: ConvLayer | Dense) -> None:
        self.rewriter, self.layer, self.nodes = rewriter, layer, [node]
        self.x, self.weights, self.given_bias = rewriter.operands(node, 3)
        shape: Any = rewriter.fact(node.outputs[0]).shape
        self.rank = len(shape)
        self.axis = 1 if isinstance(layer, ConvLayer) else self.rank - 1
        self.channels = shape[self.axis]
        self.reached, self.epilogue = _SCALED, Epilogue()
        self.residual: Operand = ""
        ones, zeros = np.ones(self.channels), np.zeros(self.channels)
        self.scale, self.shift = ones, zeros
        self.slope, self.rescale, self.reshift = zeros, ones, zeros

    @property
    def result(self) -> str:
        return self.nodes[-1].outputs[0]

    def absorb(self, node: Node) -> str:
        """Takes the node in, or says why not."""
        rewriter = self.rewriter
        op, function = rewriter.op(node), function_of(rewriter, node)
        if rewriter.fact(node.outputs[0]).layout.shape is None or any(node.outputs[1:]):
            return "its results are not those of a layer"
        if isinstance(op, BatchNorm):
            found = batch_norm_terms(rewriter, node) if self.axis == 1 else None
            return self._affine(list(found or (None, None)))
        if terms := affine_of(rewriter, node, self.result):
            refusal = self._affine([self._per_channel(term) for term in terms])
            return self._sum(node) if refusal and function == "add" else refusal
        if function == "add":
            return self._sum(node)
        if rewriter.operands(node)[0] != self.result:
            return "the layer's output is not its first input"
        if bounds := bounds_of(rewriter, node):
            return self._advance(_CLIPPED, low=bounds[0], high=bounds[1])
        if function == "prelu":
            slopes = rewriter.array(rewriter.operands(node)[1])
            return self._leak(None if slopes is None else self._per_channel(slopes))
        if function == "leaky_relu":
            return self._leak(np.full(self.channels, op.alpha))
        if isinstance(op, Activation) and function in KERNEL_CODES:
            return self._advance(_CURVED, curve=op)
        if isinstance(op, Power):
            return "its power is not 1, or it must honour the batch limit"
        return "the kernel has no such step"

    def _advance(self, step: int, **settings: Any) -> str:
        if self.reached >= step:
            return "the kernel has done that step, or a later one, already"
        if step == _CURVED and self.channels < _FEWEST_CURVED:
            return "with so few channels, it is faster as a pass of its own"
        self.reached, self.epilogue = step, replace(self.epilogue, **settings)
        return ""

    def _per_channel(self, values: Any) -> Any:
        return per_channel(values, self.rank, self.axis, self.channels)

    def _affine(self, terms: list[Any]) -> str:
        a, b = terms
        if a is None or b is None:
            return "it does not scale and shift each channel by constants"
        early = self.reached == _SCALED and self._bias() is not None
        scale, shift = (self.scale, self.shift) if early else (self.rescale, self.reshift)
        scale, shift = scale * a, shift * a + b
        if not (np.abs([scale, shift, scale * (self._bias() if early else 0)]) < _LARGEST).all():
            return "the combined constants would not be finite"
        if not early and self.channels < _FEWEST_CURVED:
            return "with so few channels, it is faster as a pass of its own"
        if early:
            self.scale, self.shift = scale, shift
        else:
            self.rescale, self.reshift, self.reached = scale, shift, _RESCALED
        return ""

    def _leak(self, slopes: Any) -> str:
        if slopes is None:
            return "its slopes are not a constant for each channel"
        refusal = self._advance(_CURVED, curve=Activation("leaky_relu"))
        self.slope = self.slope if refusal else slopes
        return refusal

    def _sum(self, node: Node) -> str:
        other = other_operand(self.rewriter, node, self.result)
        if not same_sizes(self.rewriter, other, self.result):
            return "the two summands may differ in shape"
        if isinstance(self.layer, ConvLayer):
            channels = self.layer.conv.channels(self.layer.weights)
            if channels.depthwise or not channels.writes_blocks:
                return "only a dense convolution with a blocked output can add a tensor"
        refusal = self._advance(_SUMMED)
        self.residual = self.residual if refusal else other
        return refusal

    def _bias(self) -> Any:
        bias = self.rewriter.array(self.given_bias) if self.given_bias else np.zeros(1)
        return None if bias is None else bias.ravel()

    def fused(self) -> Node:
        def constant(values: Any) -> Tensor:
            return Tensor.of(values, np.float32)

        scales = (self.scale != 1).any()
        bias: Operand = self.given_bias
        if scales or self.shift.any():
            bias = constant(self._bias() * self.scale + self.shift)
        operands = [
            self.x,
            self.weights,
            bias,
            constant(self.scale) if scales else "",
            self.residual,
        ]
        if self.reached >= _CURVED:
            operands.append(constant([self.slope, self.rescale, self.reshift]))
        first, *rest = self.nodes
        shown = {**settings_of(self.rewriter.op(first)), "fused": tuple(n.type for n in rest)}
        op = replace(self.layer, epilogue=self.epilogue)
        node_type = "+".join(dict.fromkeys(node.type for node in self.nodes))
        return self.rewriter.successor(first, op, operands, [self.result], node_type, shown)


def _is_candidate(rewriter: Rewriter, node: Node) -> bool:
    arithmetic = function_of(rewriter, node) in ("add", "sub", "mul", "div", "prelu")
    return arithmetic or isinstance(rewriter.op(node), Activation | Clip | BatchNorm | Power)


def fuse_layers(rewriter: Rewriter) -> None:
    for node, _ in rewriter.nodes():
        if (layer := as_layer(rewriter, node)) is None:
            continue
        chain = _Chain(rewriter, node, layer)
        while reader := next(
            (each for each in rewriter.readers(chain.result) if _is_candidate(rewriter, each)), None
        ):
            refusal = rewriter.why_shared([*chain.nodes, reader], reader.outputs[0])
            if not refusal and rewriter.only_reader(chain.result) is None:
                refusal = f"'{chain.result}' is read twice"
            with np.errstate(all="ignore"):
                refusal = refusal or chain.absorb(reader)
            if refusal:
                rewriter.decline(f"fuse {reader.type}", refusal, node, reader)
                break
            chain.nodes.append(reader)
        if len(chain.nodes) > 1:
            size = rewriter.layout(chain.result).element_count
            saved = f" of {4 * size:,} bytes" if isinstance(size, int) else ""
            passes = len(chain.nodes) - 1
            reason = f"done on the way out, it saves {passes} pass{'es' * (passes > 1)}{saved}"
            rule = f"fuse {', '.join(each.type for each in chain.nodes[1:])}"
            rewriter.replace(rule, reason, chain.nodes, [chain.fused()])


PASS = Pass(
    "fuse_layers",
    "Fuse into convolutions and products",
    "Moves scales, shifts, batch normalisations, residual sums and activations into the kernel.",
    fuse_layers,
)
