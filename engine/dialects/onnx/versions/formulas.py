"""Spells out, in older operators, what an older opset lacks.

The standard's own body serves where nothing is registered. Those that are here have none, or one
that is longer or needs recent operators itself.
"""

from __future__ import annotations

import math

import numpy as np

from opscope.engine.dialects.onnx.types import dtype_of
from opscope.engine.dialects.onnx.versions.forms import bounded
from opscope.engine.dialects.onnx.versions.site import DOWN, Outcome, Site, crossing, given, value
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor


def _is_whole(site: Site, name: str) -> bool:
    return (dtype := site.fact(name).dtype) is not None and dtype.kind in "iu"


@crossing(DOWN, 15, "CastLike")
def _cast_like(site: Site, node: Node) -> Outcome:
    return site.cast(node.inputs[0], site.dtype(node.inputs[1]))


@crossing(DOWN, 14, "HardSwish")
def _hard_swish(site: Site, node: Node) -> Outcome:
    x = node.inputs[0]
    return site.add("Mul", x, site.add("HardSigmoid", x, alpha=1 / 6, beta=0.5))


@crossing(DOWN, 24, "Swish")
def _swish(site: Site, node: Node) -> Outcome:
    x, alpha = node.inputs[0], value(node, "alpha", 1)
    return site.add("Mul", x, site.add("Sigmoid", x if alpha == 1 else site.add("Mul", x, alpha)))


@crossing(DOWN, 20, "Gelu")
def _gelu(site: Site, node: Node) -> Outcome:
    x = node.inputs[0]
    if value(node, "approximate") == "tanh":
        cubic = site.add("Add", x, site.add("Mul", site.add("Pow", x, 3), 0.044715))
        gate = site.add("Tanh", site.add("Mul", cubic, math.sqrt(2 / math.pi)))
    else:
        gate = site.add("Erf", site.add("Div", x, math.sqrt(2)))
    return site.add("Mul", site.add("Mul", x, site.add("Add", gate, 1)), 0.5)


@crossing(DOWN, 17, "LayerNormalization")
@crossing(DOWN, 23, "RMSNormalization")
def _layer_norm(site: Site, node: Node) -> Outcome:
    x, scale, bias = given(node, 3)
    axis, dtype = value(node, "axis", -1), site.dtype(x)
    axes = list(range(axis, 0 if axis < 0 else site.rank(x)))
    x, mean = site.cast(x, dtype_of(value(node, "stash_type", 1))), ""
    if node.type == "LayerNormalization":
        x = site.add("Sub", x, mean := site.add("ReduceMean", x, axes))
    variance = site.add("ReduceMean", site.add("Pow", x, 2), axes)
    deviation = site.add("Sqrt", site.add("Add", variance, value(node, "epsilon", 1e-5)))
    inverse = site.add("Reciprocal", deviation) if any(node.outputs[2:]) else ""
    y = site.cast(site.cast(site.add("Div", x, deviation), dtype), site.dtype(scale))
    y = site.add("Mul", y, scale)
    return site.add("Add", y, bias) if bias else y, mean, inverse


@crossing(DOWN, 21, "GroupNormalization")
def _group_norm(site: Site, node: Node) -> Outcome:
    x, scale, bias = node.inputs
    groups, dtype = value(node, "num_groups"), site.dtype(x)
    ones, zeros = (site.constant([each] * groups, dtype) for each in (1, 0))
    rows, epsilon = site.add("Reshape", x, [0, groups, -1]), value(node, "epsilon", 1e-5)
    y = site.add("InstanceNormalization", rows, ones, zeros, epsilon=epsilon)
    y = site.add("Reshape", y, site.add("Shape", x))
    along = [-1] + [1] * (site.rank(x) - 2)
    y = site.add("Mul", y, site.add("Reshape", scale, along))
    return site.add("Add", y, site.add("Reshape", bias, along))


@crossing(DOWN, 14, "Trilu")
def _trilu(site: Site, node: Node) -> Outcome:
    x, offset = given(node, 2)
    sizes = site.add("Shape", x)
    rows, columns = (
        site.add("Range", 0, site.add("Gather", sizes, site.constant(axis)), 1) for axis in (-2, -1)
    )
    diagonal = site.add("Unsqueeze", site.add("Add", rows, offset) if offset else rows, [1])
    outside = site.add("Less" if value(node, "upper", 1) else "Greater", columns, diagonal)
    if site.dtype(x) == np.bool_:
        return site.add("And", x, site.add("Not", outside))
    return site.add("Where", outside, 0, x)


@crossing(DOWN, 11, "Range")
def _range(site: Site, node: Node) -> Outcome:
    start, limit, step = node.inputs
    span = site.cast(site.add("Sub", limit, start), np.float32)
    count = site.add("Relu", site.add("Ceil", site.add("Div", span, site.cast(step, np.float32))))
    length = site.add("Reshape", site.cast(count, np.int64), [1])
    ones = site.add("ConstantOfShape", length, value=Tensor.of([1], np.float32))
    places = site.cast(site.add("Squeeze", site.add("NonZero", ones), [0]), site.dtype(start))
    return site.add("Add", site.add("Mul", places, step), start)


@crossing(DOWN, 9, "ConstantOfShape")
def _constant_of_shape(site: Site, node: Node) -> Outcome:
    fill = value(node, "value") or Tensor.of(0, np.float32)
    return site.add("Expand", site.constant(fill.array.reshape(()), fill.dtype), node.inputs[0])


@crossing(DOWN, 8, "Expand")
def _expand(site: Site, node: Node) -> Outcome:
    x, target = node.inputs
    count, shape = len(site.fact(target).sizes()), site.fact(x).shape
    if not all(isinstance(size, int) for size in shape) or len(shape) > count:
        raise UnsupportedError("Expand came with opset 8, and the sizes of its input are not known")
    sizes = [1] * (count - len(shape)) + list(shape)
    kept = site.add("Mul", target, [int(size == 1) for size in sizes])
    repeats = site.add("Add", kept, [int(size != 1) for size in sizes])
    return site.add("Tile", site.add("Reshape", x, sizes), repeats)


@crossing(DOWN, 8, "Sum", "Mean", "Min", "Max")
def _without_broadcasting(site: Site, node: Node) -> Outcome:
    if len({site.fact(name).shape for name in node.inputs}) == 1:
        return node
    if node.type in ("Min", "Max"):
        raise UnsupportedError("before opset 8, its inputs must have one shape")
    total, *others = node.inputs
    for other in others:
        total = site.add("Add", total, other)
    return total if node.type == "Sum" else site.add("Div", total, len(node.inputs))


@crossing(DOWN, 12, "Min", "Max")
def _extreme_of_integers(site: Site, node: Node) -> Outcome:
    best, *others = node.inputs
    if not _is_whole(site, best):
        return node
    for other in others:
        is_better = site.add("Less" if node.type == "Min" else "Greater", other, best)
        best = site.add("Where", is_better, other, best)
    return best


@crossing(DOWN, 12, "Clip")
def _clip_of_integers(site: Site, node: Node) -> Outcome:
    return bounded(site, *given(node, 3)) if _is_whole(site, node.inputs[0]) else node


@crossing(DOWN, 14, "Relu")
def _relu_of_integers(site: Site, node: Node) -> Outcome:
    return site.add("Max", node.inputs[0], 0) if _is_whole(site, node.inputs[0]) else node


@crossing(DOWN, 12, "Pow")
def _power_of_one_type(site: Site, node: Node) -> Outcome:
    base, exponent = node.inputs
    types = site.fact(base).dtype, site.fact(exponent).dtype
    if any(dtype is None for dtype in types) or types[0] == types[1] or _is_whole(site, base):
        return node
    return site.add("Pow", base, site.cast(exponent, types[0]))


@crossing(DOWN, 11, "Equal")
def _equal_floats(site: Site, node: Node) -> Outcome:
    a, b = node.inputs
    if (dtype := site.fact(a).dtype) is None or dtype.kind != "f":
        return node
    apart = site.add("Or", site.add("Less", a, b), site.add("Greater", a, b))
    undefined = site.add("Or", site.add("IsNaN", a), site.add("IsNaN", b))
    return site.add("Not", site.add("Or", apart, undefined))


@crossing(DOWN, 10, "Mod")
def _remainder(site: Site, node: Node) -> Outcome:
    a, b = node.inputs
    if not _is_whole(site, a):
        raise UnsupportedError("Mod came with opset 10, and has no exact formula for floats")

    def truncated(x: str) -> str:
        return site.add("Sub", x, site.add("Mul", site.add("Div", x, b), b))

    return truncated(a) if value(node, "fmod") else truncated(site.add("Add", truncated(a), b))


@crossing(DOWN, 9, "Sign")
def _sign(site: Site, node: Node) -> Outcome:
    dtype = site.dtype(x := node.inputs[0])
    above, below = (site.cast(site.add(test, x, 0), dtype) for test in ("Greater", "Less"))
    y = site.add("Sub", above, below)
    return site.add("Add", y, site.add("Clip", x, 0, 0))  # which is 0, but keeps a NaN
