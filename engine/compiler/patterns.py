"""What the fusing passes ask about a node, whichever format spelled it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.dialects.base import Operand
from opscope.engine.graph.dims import Unknown
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.image_grids import FLOAT32
from opscope.engine.ops.elementwise.activations import Activation, Clip
from opscope.engine.ops.elementwise.binary import Binary, Variadic
from opscope.engine.ops.elementwise.unary import Unary
from opscope.engine.ops.primitives import Power


def function_of(rewriter: Rewriter, node: Node | None) -> str:
    """The name of an elementwise function, such as "add" or "erf"; empty for any other node."""
    op = rewriter.op(node) if node and any(node.outputs[:1]) else None
    if node and isinstance(op, Variadic):
        return op.function if len(rewriter.operands(node)) == 2 else ""
    return op.function if isinstance(op, Binary | Unary | Activation) else ""


def is_float32(rewriter: Rewriter, operand: Operand) -> bool:
    """Whether it is a float32 tensor of known rank."""
    if not operand:
        return False
    layout = rewriter.layout(operand)
    return layout.dtype is not None and layout.dtype == FLOAT32 and layout.shape is not None


def same_sizes(rewriter: Rewriter, a: Operand, b: Operand) -> bool:
    """Provably, so an unknown size equals nothing."""
    shape = rewriter.layout(a).shape
    known = shape is not None and not any(isinstance(size, Unknown) for size in shape)
    return known and shape == rewriter.layout(b).shape


def scalar(rewriter: Rewriter, operand: Operand) -> float | None:
    """The value of a constant with one finite element."""
    tensor = rewriter.tensor(operand)
    array = rewriter.array(operand) if tensor is not None and tensor.size == 1 else None
    if array is None or array.dtype.kind not in "fiu" or not math.isfinite(value := array.item()):
        return None
    return float(value)


def other_operand(rewriter: Rewriter, node: Node, known: Operand) -> Operand:
    a, b = rewriter.operands(node)
    return b if a == known else a


def bounds_of(rewriter: Rewriter, node: Node) -> tuple[float, float] | None:
    """The constant limits of a ReLU or any kind of clip."""
    op = rewriter.op(node)
    if isinstance(op, Activation) and op.function in ("relu", "clamp"):
        return (0.0, math.inf) if op.function == "relu" else (op.alpha, op.beta)
    if not isinstance(op, Clip):
        return None
    x, *bounds = rewriter.operands(node, 3)
    if (dtype := rewriter.fact(x).dtype) is None:
        return None
    low, high = (
        scalar(rewriter, operand) if operand else default
        for operand, default in zip(bounds, op.default_bounds(dtype), strict=True)
    )
    return None if low is None or high is None else (low, high)


def affine_of(rewriter: Rewriter, node: Node, x: Operand) -> tuple[Any, Any] | None:
    """(a, b) if the node gives a * x + b for finite constants, which are arrays that broadcast."""
    op, function = rewriter.op(node), function_of(rewriter, node)
    if isinstance(op, Power) and op.power == 1 and not rewriter.options.batch_limited:
        return _finite(op.scale, op.shift)
    if function not in ("add", "sub", "mul", "div"):
        return None
    constant = rewriter.array(other_operand(rewriter, node, x))
    if constant is None or constant.dtype != FLOAT32:
        return None
    first = rewriter.operands(node)[0] == x
    if function == "add":
        return _finite(1, constant)
    if function == "sub":
        return _finite(1, -constant) if first else _finite(-1, constant)
    if function == "mul":
        return _finite(constant, 0)
    return _finite(1 / constant.astype(np.float64), 0) if first and constant.all() else None


def batch_norm_terms(rewriter: Rewriter, node: Node) -> tuple[Any, Any] | None:
    """(a, b), one value for each channel, if the batch normalisation gives a * x + b."""
    op = rewriter.op(node)
    arrays: Any = [rewriter.array(x) for x in rewriter.operands(node)[1:]]
    if op.training or not op.spatial or any(x is None for x in arrays):
        return None
    scale, bias, mean, variance = (x.astype(np.float64).ravel() for x in arrays)
    factor = scale / np.sqrt(variance + op.epsilon)
    return factor, bias - mean * factor


def per_channel(values: Any, rank: int, axis: int, channels: int) -> Any:
    """One value for each channel; None if, as they broadcast, they vary along another axis."""
    sizes = (1,) * (rank - values.ndim) + values.shape
    if values.ndim > rank or values.size not in (1, channels):
        return None
    return np.resize(values, channels) if values.size == sizes[axis] else None


def _finite(*terms: Any) -> Any:
    arrays = tuple(np.asarray(term, np.float64) for term in terms)
    return arrays if all(np.isfinite(array).all() for array in arrays) else None
