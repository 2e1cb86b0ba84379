from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from opscope.engine.compiler.layers import is_sized
from opscope.engine.compiler.operations.convolution import ConvLayer
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.graph.node import Node
from opscope.engine.kernels.product import padded_columns
from opscope.engine.ops.convolution.conv import Conv
from opscope.engine.ops.convolution.winograd import TILES
from opscope.engine.ops.core.image_grids import BLOCKED

# Costs in multiply-adds: of transforming one value, and of fetching one weight from memory.
# The second is a server core's, which has the least bandwidth for its arithmetic.
_TRANSFORM, _FETCH = 16, 30
_LEAST_GAIN = 1.15


def choose_winograd(rewriter: Rewriter) -> None:
    for node, op in rewriter.nodes(ConvLayer):
        if type(op.conv) is not Conv or op.weights[2:] != (3, 3) or op.conv.groups > 1:
            continue
        if refusal := _refusal(rewriter, node, op):
            rewriter.decline("Winograd", refusal, node)
            continue
        shape = rewriter.layout(node.outputs[0]).shape
        tile = min(TILES, key=lambda size: _cost(size, op.weights, shape))
        gain = _cost(0, op.weights, shape) / _cost(tile, op.weights, shape)
        if gain < _LEAST_GAIN:
            reason = "its transforms and larger weights would cost what it saves"
            rewriter.decline("Winograd", reason, node)
            continue
        shown = {**node.attributes, "algorithm": f"Winograd F({tile},3)"}
        chosen = rewriter.successor(node, replace(op, tile=tile), attributes=shown)
        reason = f"F({tile},3) has an estimated cost {gain:.1f} times lower"
        rewriter.replace("Winograd", reason, [node], [chosen])


def _refusal(rewriter: Rewriter, node: Node, op: ConvLayer) -> str:
    x, weights = rewriter.operands(node)[:2]
    if any(step != 1 for step in (*op.conv.strides, *op.conv.dilations)):
        return "it has a stride or a dilation"
    if op.format != BLOCKED or rewriter.layout(x).format != BLOCKED:
        return "its input or output is not blocked"
    if not is_sized(rewriter.fact(x).shape[2:]):
        return "the size of its images is not known"
    if (values := rewriter.array(weights)) is None or not np.isfinite(values).all():
        return "its weights are not finite constants"
    return ""


def _cost(tile: int, weights: tuple[int, ...], shape: Any) -> float:
    """A tile of 0 is the direct kernel."""
    outputs, inputs = padded_columns(weights[0]), weights[1]
    batch = shape[0] if isinstance(shape[0], int) else 1
    rows = batch * math.prod(-(-size // (tile or 1)) for size in shape[2:])
    positions = (tile + 2) ** 2 if tile else 9
    transforms = _TRANSFORM * rows * (padded_columns(inputs) + outputs) if tile else 0
    return positions * (max(rows, _FETCH) * inputs * outputs + transforms)


PASS = Pass(
    "winograd",
    "Choose Winograd",
    "Uses fewer multiplications for 3x3 convolutions. A layer that meets NaN or Inf is redone.",
    choose_winograd,
)
