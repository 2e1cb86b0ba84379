"""The steps of Open Image Denoise's U-Net."""

from __future__ import annotations

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.vocabulary import (
    Layer,
    Vocabulary,
    choice,
    flag,
    integer,
)
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.convolution.conv import Conv
from opscope.engine.ops.convolution.pooling import MaxPool
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.formula import FLOAT32
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.shape.masked_slicing import (
    Crop,
)
from opscope.engine.ops.shape.slicing import Concat
from opscope.engine.ops.vision.denoising import (
    CURVES,
    DecodeColour,
    EncodeColour,
    Exposure,
    PadToMultiple,
)
from opscope.engine.ops.vision.resize import Resize

DIALECT = Vocabulary("oidn")
DIALECT.shared_attributes = frozenset(["curve"])
_CURVE = choice(
    *CURVES,
    help="ldr: sRGB. hdr: perceptual, after exposure. log: lightmaps. gamma: 2.2. "
    "none: already encoded. nrm: from -1 to 1. Every node that has a curve follows this one.",
)


@DIALECT.operator("Autoexposure", "color", curve=_CURVE)
def autoexposure(layer: Layer) -> Op:
    """Gives the factor that makes an HDR image middle grey on average. For other curves it is 1."""
    return Exposure(layer["curve"])


@DIALECT.operator("InputCurve OutputCurve", "color exposure?", curve=_CURVE)
def colour_curve(layer: Layer) -> Op:
    """Takes colours to the values that the network was trained on, or back. NaN becomes 0."""
    return (EncodeColour if layer.type == "InputCurve" else DecodeColour)(layer["curve"])


@DIALECT.operator("Albedo", "albedo")
def albedo(layer: Layer) -> Op:
    """Limits albedos to the range from 0 to 1. NaN becomes 0."""
    return EncodeColour("none")


@DIALECT.operator("Normal", "normal", normalize=flag())
def normal(layer: Layer) -> Op:
    """Maps normals from the range -1 to 1 onto 0 to 1. NaN counts as 0."""
    return EncodeColour("nrm", layer["normalize"])


@DIALECT.operator("Pad", "x", multiple=integer(16))
def pad(layer: Layer) -> Op:
    """Adds zeros below and to the right, up to a multiple of that size."""
    return PadToMultiple(layer["multiple"])


@DIALECT.operator("Crop", "x like")
def crop(layer: Layer) -> Op:
    """Keeps the top left corner, as large as the second input."""
    return Crop((2, 3), (0, 0), (), ())


@DIALECT.operator("Conv", "x weight bias")
def conv(layer: Layer) -> Op:
    """Applies a 3x3 convolution that keeps the size."""
    return Conv(pads=(1, 1, 1, 1), kernel=(3, 3))


@DIALECT.operator("ReLU", "x")
def relu(layer: Layer) -> Op:
    """Sets negative elements to 0."""
    return Activation("relu")


@DIALECT.operator("Pool", "x")
def pool(layer: Layer) -> Op:
    """Gives the largest of each 2x2 pixels."""
    return MaxPool(strides=(2, 2), kernel=(2, 2))


@DIALECT.operator("Upsample", "x")
def upsample(layer: Layer) -> Binding:
    """Repeats each pixel 2x2 times."""
    resize = Resize("nearest", "asymmetric", "floor")
    return Binding(resize, [layer.input(0), "", Tensor.of([1, 1, 2, 2], FLOAT32)])


@DIALECT.operator("Concat", "inputs*")
def concat(layer: Layer) -> Op:
    """Joins the channels of its inputs."""
    return Concat(1)
