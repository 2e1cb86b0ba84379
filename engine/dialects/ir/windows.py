"""Convolutions, pools and matrix products."""

from __future__ import annotations

from typing import Any

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.ir.table import (
    both,
    dtype_in,
    element_type,
    is_legacy,
    legacy,
    modern,
)
from opscope.engine.dialects.vocabulary import (
    REQUIRED,
    Layer,
    choice,
    flag,
    integer,
    integers,
    number,
    text,
)
from opscope.engine.errors import UnsupportedError
from opscope.engine.ops.attention.any_rank import DotProductAttention
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.ops.convolution.pooling import AveragePool, MaxPool
from opscope.engine.ops.convolution.variants import (
    BinaryConv,
    DeclaredConv,
    GroupedConv,
    ImagePatches,
    SizedConvTranspose,
)
from opscope.engine.ops.convolution.window import Window
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.linear.einsum import Einsum
from opscope.engine.ops.linear.fully_connected import BatchedGemm, FullyConnected
from opscope.engine.ops.linear.matmul import MatMul
from opscope.engine.ops.vision.region_pooling import (
    AdaptiveAveragePool,
    MaxPoolFrom,
    WholeWindowMean,
)
from opscope.engine.ops.vision.sampling import DeformConv

_PLACEMENT = {
    "strides": integers((1, 1)),
    "pads_begin": integers((0, 0)),
    "pads_end": integers((0, 0)),
    "auto_pad": choice(
        "explicit",
        "same_upper",
        "same_lower",
        "valid",
        "notset",
        help="Any but explicit overrides the pads.",
    ),
}
_CONV = {**_PLACEMENT, "dilations": integers((1, 1))}
_POOL = {
    **_PLACEMENT,
    "kernel": integers(REQUIRED),
    "rounding_type": choice("floor", "ceil", "ceil_torch"),
}
_LISTS = {
    "kernel": integers(REQUIRED, "Rows, then columns."),
    **{name: integers() for name in ("strides", "dilations", "pads_begin", "pads_end")},
    "auto_pad": _PLACEMENT["auto_pad"],
}
_SIDES = {
    **{f"kernel-{axis}": integer(REQUIRED) for axis in "xy"},
    **{f"{name}-{axis}": integer(1) for name in ("stride", "dilation") for axis in "xy"},
    **{f"pad-{axis}": integer(0) for axis in "xy"},
    "pad-r": integer(help="By default, pad-x."),
    "pad-b": integer(help="By default, pad-y."),
    "auto_pad": _PLACEMENT["auto_pad"],
}
_CHANNELS = {"output": integer(REQUIRED, "The number of output channels."), "group": integer(1)}
_POOLING = {"pool-method": choice("max", "avg"), "exclude-pad": flag()}


def _window(layer: Layer, *names: str) -> dict[str, Any]:
    """A setting that is absent suits any number of axes."""
    mode = layer["auto_pad"]
    settings = {"auto_pad": "" if mode in ("explicit", "notset") else mode}
    if is_legacy(layer) and layer.version <= 2:
        top, left = layer["pad-y"], layer["pad-x"]
        return settings | {
            "kernel": (layer["kernel-y"], layer["kernel-x"]),
            "strides": (layer["stride-y"] or 1, layer["stride-x"] or 1),
            "dilations": (layer["dilation-y"] or 1, layer["dilation-x"] or 1),
            "pads": (top, left, layer.get("pad-b", top), layer.get("pad-r", left)),
        }
    begin, end = (layer.get(side, ()) for side in ("pads_begin", "pads_end"))
    end = end or (begin if is_legacy(layer) else (0,) * len(begin))
    settings["pads"] = () if settings["auto_pad"] else (*(begin or (0,) * len(end)), *end)
    wanted = ("strides", *names)
    return settings | {name: layer[name] for name in wanted if name in layer or name == "kernel"}


@modern("Convolution GroupConvolution", "data weights", **_CONV)
def convolution(layer: Layer) -> Op:
    """Convolves. Weights are (outputs, inputs, *kernel), after an axis of groups in the grouped
    form.
    """
    conv = Conv(**_window(layer, "dilations"))
    return GroupedConv(conv) if layer.type.startswith("Group") else conv


@modern(
    "ConvolutionBackpropData GroupConvolutionBackpropData",
    "data weights output_shape?",
    **_CONV,
    output_padding=integers(),
)
def transposed_convolution(layer: Layer) -> Op:
    """Convolves backwards. Weights are (inputs, outputs, *kernel), after an axis of groups in the
    grouped form.
    """
    window = _window(layer, "dilations")
    mode, is_sized = window.pop("auto_pad"), bool(layer.input(2))
    if is_sized:
        del window["pads"]
    conv = ConvTranspose(**window, output_padding=layer["output_padding"])
    op = GroupedConv(conv) if layer.type.startswith("Group") else conv
    if not is_sized:
        return op
    before = None if mode.startswith("same") else () if mode else layer["pads_begin"]
    return SizedConvTranspose(op, before, odd_cell_first=mode == "same_upper")


@legacy("Convolution Deconvolution", "data weights biases?", since=2, **_CHANNELS, **_SIDES)
@legacy("Convolution Deconvolution", "data weights biases?", since=3, **_CHANNELS, **_LISTS)
def legacy_convolution(layer: Layer) -> Op:
    """Convolves, or does the transpose. Each output channel has a bias."""
    kind = Conv if layer.type == "Convolution" else ConvTranspose
    return DeclaredConv(
        kind(**_window(layer, "kernel", "dilations"), groups=layer["group"]), layer["output"]
    )


@modern(
    "BinaryConvolution", "data weights", **_CONV, mode=text("xnor-popcount"), pad_value=number(0.0)
)
@legacy("BinaryConvolution", "data weights", since=3, **_CHANNELS, **_LISTS, pad_value=number(0.0))
def binary_convolution(layer: Layer) -> Op:
    """Applies a convolution in which bits of 0 and 1 stand for -1 and 1."""
    groups = layer["group"] if is_legacy(layer) else 1
    return BinaryConv(Conv(**_window(layer, "dilations"), groups=groups), layer["pad_value"])


@modern(
    "DeformableConvolution",
    "data offsets weights mask?",
    **_CONV,
    group=integer(1),
    deformable_group=integer(1),
    bilinear_interpolation_pad=flag(),
)
def deformable_convolution(layer: Layer) -> Binding:
    """Applies a convolution whose taps are moved by offsets."""
    if not layer["bilinear_interpolation_pad"]:
        raise UnsupportedError("it is implemented only with bilinear_interpolation_pad")
    op = DeformConv(
        Window(**_window(layer, "dilations")), layer["group"], layer["deformable_group"]
    )
    return Binding(op, [layer.input(0), layer.input(2), layer.input(1), "", layer.input(3)])


@both(
    "ExtractImagePatches",
    "data",
    since=3,
    sizes=integers(REQUIRED),
    strides=integers((1, 1)),
    rates=integers((1, 1)),
    auto_pad=choice("valid", "same_upper", "same_lower"),
)
def image_patches(layer: Layer) -> Op:
    """Stacks the elements of each window as channels."""
    return ImagePatches(
        Conv(layer["strides"], (), layer["rates"], layer["auto_pad"], layer["sizes"])
    )


def _pool(layer: Layer) -> dict[str, Any]:
    rounding = layer["rounding_type"]
    return _window(layer, "kernel", "dilations") | {
        "ceil_mode": rounding != "floor",
        "keeps_empty_window": rounding == "ceil",
    }


@modern("MaxPool", "data", **_POOL, dilations=integers())
@modern(
    "MaxPool",
    "data",
    "y indices",
    since=8,
    **_POOL,
    dilations=integers((1, 1)),
    index_element_type=element_type("i64"),
    axis=integer(0),
)
def max_pool(layer: Layer) -> Op:
    """Gives the largest element of each window."""
    if not any(layer.node.outputs[1:]):
        return MaxPool(**_pool(layer))
    pool = MaxPool(**_pool(layer), with_indices=True)
    return MaxPoolFrom(pool, layer["axis"], dtype_in(layer, "index_element_type"))


@modern("AvgPool", "data", **_POOL, dilations=integers(), **{"exclude-pad": flag(True)})
def average_pool(layer: Layer) -> Op:
    """Gives the mean of each window."""
    pool = AveragePool(**_pool(layer), count_padding=not layer["exclude-pad"])
    return (
        WholeWindowMean(pool) if pool.ceil_mode and pool.count_padding and any(pool.pads) else pool
    )


@modern("AdaptiveAvgPool", "data output_shape", since=8)
def adaptive_average_pool(layer: Layer) -> Op:
    """Gives the means of windows that are sized to give the output shape."""
    return AdaptiveAveragePool()


_ROUNDING = dict.fromkeys(("rounding_type", "rounding-type"), choice("ceil", "floor"))


@legacy("Pooling", "data", since=2, **_POOLING, **_SIDES, **_ROUNDING)
@legacy("Pooling", "data", since=3, **_POOLING, **_LISTS, **_ROUNDING)
def legacy_pooling(layer: Layer) -> Op:
    """Gives the largest element or the mean of each window."""
    window = _window(layer, "kernel")
    rounds_up = all(layer[name] == "ceil" for name in _ROUNDING) and not window["auto_pad"]
    if layer["pool-method"] == "max":
        return MaxPool(**window, ceil_mode=rounds_up)
    begin = window["pads"][:2] if layer.version <= 2 else layer["pads_begin"]
    counts_padding = any(begin) and not layer["exclude-pad"]
    return AveragePool(**window, ceil_mode=rounds_up, count_padding=counts_padding)


@modern("MatMul", "a b", transpose_a=flag(), transpose_b=flag())
def matmul(layer: Layer) -> MatMul:
    """Gives the matrix product; leading axes broadcast."""
    return MatMul(layer["transpose_a"], layer["transpose_b"])


@legacy(
    "GEMM", "a b c?", alpha=number(1.0), beta=number(1.0), transpose_a=flag(), transpose_b=flag()
)
def gemm(layer: Layer) -> Op:
    """Multiplies two matrices and adds a third: alpha * a @ b + beta * c."""
    return BatchedGemm(matmul(layer), layer["alpha"], layer["beta"])


@legacy("FullyConnected InnerProduct", "data weights biases?", **{"out-size": integer(REQUIRED)})
def fully_connected(layer: Layer) -> Op:
    """Multiplies by a matrix. Weights are (out-size, elements)."""
    return FullyConnected(layer["out-size"])


@modern("Einsum", "operands*", since=7, equation=text(REQUIRED))
def einsum(layer: Layer) -> Op:
    """Gives a sum of products, in Einstein's notation."""
    return Einsum(layer["equation"])


@modern("ScaledDotProductAttention", "query key value mask? scale?", since=13, causal=flag())
def attention(layer: Layer) -> Op:
    """Weighs the values by attention: softmax(query @ key.T * scale + mask) @ value."""
    return DotProductAttention(layer["causal"])
