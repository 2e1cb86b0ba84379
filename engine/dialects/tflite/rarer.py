"""Builtin operators that few models have, and that work on plain numbers only."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.tflite.layers import window
from opscope.engine.dialects.tflite.table import Operator, operator
from opscope.engine.errors import GraphError
from opscope.engine.graph.scaling import round_away
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.convolution.channels_last import ChannelsLast
from opscope.engine.ops.convolution.conv import Conv
from opscope.engine.ops.convolution.pooling import AveragePool
from opscope.engine.ops.convolution.volumes import OfSquares, VolumeConv
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.formula import FLOAT32, INT32
from opscope.engine.ops.elementwise.arithmetic import Casting
from opscope.engine.ops.quantised.fake_quantize import FakeQuantize
from opscope.engine.ops.reduction.decoding import Bucketize
from opscope.engine.ops.reduction.distinct import Distinct


@operator("CONV_3D", "x weights bias?")
def conv_3d(layer: Operator) -> Op:
    """Convolves volumes of (batch, depth, height, width, channels)."""
    settings: dict[str, Any] = window(layer) | {
        "strides": tuple(layer[f"stride_{axis}"] for axis in "dhw"),
        "dilations": tuple(layer[f"dilation_{axis}_factor"] for axis in "dhw"),
    }
    return layer.activated(VolumeConv(Conv(**settings)))


@operator("L2_POOL_2D", "x")
def l2_pool(layer: Operator) -> Op:
    """Gives the root mean square of each window of each channel."""
    return layer.activated(OfSquares(ChannelsLast(AveragePool(**window(layer, True)))))


@operator("UNIQUE", "x", "values indices")
def unique(layer: Operator) -> Op:
    """Gives the distinct elements, and which of them each element is."""
    return Distinct(layer.dtype("idx_out_type"))


@operator("BUCKETIZE", "x")
def bucketize(layer: Operator) -> Binding:
    """Counts how many of the boundaries each element has reached."""
    bounds = Tensor.of(layer["boundaries"], np.float64)
    op = Casting(Bucketize(False, INT32), (0,), np.float64, (INT32,))
    return Binding(op, [layer.input(0), bounds])


@operator("FAKE_QUANT", "x")
def fake_quant(layer: Operator) -> Binding:
    """Rounds to evenly spaced values from min to max, which are moved so that 0 is among them."""
    low, high, bits = layer["min"], layer["max"], layer["num_bits"]
    if not (low < high and 2 <= bits <= 16):
        raise GraphError("expected min below max, and from 2 to 16 bits")
    steps = 2**bits - 1 - layer["narrow_range"]
    step = (high - low) / steps
    zero = np.clip(round_away(-low / step), 0, steps)
    ends = [Tensor.of(code * step, FLOAT32) for code in (-zero, steps - zero)]
    return Binding(FakeQuantize(steps + 1), [layer.input(0), *ends, *ends])
