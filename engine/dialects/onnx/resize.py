"""Resize, and Upsample which it replaced."""

from __future__ import annotations

import numpy as np

from opscope.engine.dialects.base import Binding, Operand
from opscope.engine.dialects.onnx.table import binds, required
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.vision.resize import Resize


@binds("Upsample", "Resize")
def upsample(node: Node) -> Binding:
    scales: Operand
    if node.op.version >= 9:
        scales = node.inputs[1]
    elif node.op.version >= 7:
        scales = Tensor.of(required(node, "scales"), np.float32)
    else:
        spatial = required(node, "height_scale"), required(node, "width_scale")
        scales = Tensor.of([1, 1, *spatial], np.float32)
    mode = node.attributes.get("mode", "nearest").replace("bilinear", "linear")
    return Binding(Resize(mode, "asymmetric", "simple"), [node.inputs[0], "", scales])


@binds("Resize", since=11)
def resize(node: Node) -> Resize:
    get = node.attributes.get
    return Resize(
        mode=get("mode", "nearest"),
        coordinates=get("coordinate_transformation_mode", "half_pixel"),
        rounding=get("nearest_mode", "round_prefer_floor"),
        cubic_coefficient=get("cubic_coeff_a", -0.75),
        exclude_outside=bool(get("exclude_outside")),
        extrapolation=get("extrapolation_value", 0.0),
        antialias=bool(get("antialias")),
        axes=get("axes"),
        fit=get("keep_aspect_ratio_policy", "stretch"),
    )
