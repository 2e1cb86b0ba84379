"""Experimental operators that left the standard, and that models converted before then hold."""

from __future__ import annotations

import sys

import numpy as np

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.onnx.contrib import Absent, Needed, contrib
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.elementwise.binary import Binary
from opscope.engine.ops.elementwise.stepwise import Stepwise
from opscope.engine.ops.norm.normalize import MeanVarianceNorm
from opscope.engine.ops.shape.slicing import Slice

_TIMES, _PLUS = Binary("mul"), Binary("add")


@contrib("Scale", "x -> y", "y = scale * x", "", scale=1.0)
def scale(node: Node) -> Op:
    return Stepwise(((_TIMES, node.attributes["scale"]),))


@contrib("Affine", "x -> y", "y = alpha * x + beta", "", alpha=1.0, beta=0.0)
def affine(node: Node) -> Op:
    return Stepwise(((_TIMES, node.attributes["alpha"]), (_PLUS, node.attributes["beta"])))


@contrib(
    "ImageScaler", "x -> y", "y = scale * x + bias[channel]", "", scale=1.0, bias=Absent("floats")
)
def image_scaler(node: Node) -> Op:
    bias = tuple(((value,),) for value in node.attributes.get("bias", ()))
    return Stepwise(((_TIMES, node.attributes["scale"]), (_PLUS, bias or 0)))


@contrib("ScaledTanh", "x -> y", "y = alpha * tanh(beta * x)", "", alpha=1.0, beta=1.0)
@contrib("ParametricSoftplus", "x -> y", "y = alpha * softplus(beta * x)", "", alpha=1.0, beta=1.0)
def scaled_activation(node: Node) -> Op:
    curve = Activation("tanh" if node.type == "ScaledTanh" else "softplus")
    alpha, beta = node.attributes["alpha"], node.attributes["beta"]
    return Stepwise(((_TIMES, beta), (curve,), (_TIMES, alpha)))


@contrib(
    "DynamicSlice", "x starts ends axes? -> y", "Slice, before it took its bounds as inputs.", ""
)
def dynamic_slice(node: Node) -> Op:
    return Slice()


@contrib(
    "Crop",
    "x -> y",
    "Cuts off a border of (left, top, right, bottom), or keeps (height, width) given as scale.",
    "",
    border=Needed("ints"),
    scale=Absent("ints"),
)
def crop(node: Node) -> Binding:
    left, top, right, bottom = node.attributes["border"]
    ends = [-bottom or sys.maxsize, -right or sys.maxsize]
    if size := node.attributes.get("scale"):
        ends = [top + size[0], left + size[1]]
    bounds = (Tensor.of(values, np.int64) for values in ([top, left], ends, [2, 3]))
    return Binding(Slice(), [node.inputs[0], *bounds])


@contrib(
    "MeanVarianceNormalization",
    "x -> y",
    "Gives each channel, or all of them together, a mean of 0 and a variance of 1.",
    "",
    across_channels=0,
    normalize_variance=1,
)
def mean_variance_norm(node: Node) -> Binding:
    if not node.attributes["normalize_variance"]:
        raise UnsupportedError("it is not implemented without 'normalize_variance'")
    axes = [0, 1, 2, 3] if node.attributes["across_channels"] else [0, 2, 3]
    return Binding(MeanVarianceNorm(1e-9), [node.inputs[0], Tensor.of(axes, np.int64)])
