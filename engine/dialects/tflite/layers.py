"""Convolutions, products, pools, norms, reductions and recurrent layers."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.tflite.table import Operator, operator
from opscope.engine.dialects.vocabulary import integers, numbers
from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.scaling import Scaling
from opscope.engine.ops.convolution.channels_last import (
    ChannelsLast,
    ImageConv,
    ImageConvTranspose,
    ImageResize,
)
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.ops.convolution.pooling import AveragePool, MaxPool
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.formula import INT32, ints
from opscope.engine.ops.elementwise.activated import Prescaled
from opscope.engine.ops.elementwise.arithmetic import Casting
from opscope.engine.ops.integer import gathering
from opscope.engine.ops.integer.coded import Coded
from opscope.engine.ops.integer.layers import (
    BlockLayer,
    DynamicLayer,
    DynamicMatMul,
    IntegerLayer,
    IntegerMatMul,
)
from opscope.engine.ops.integer.recurrent import SequenceLstm, Svdf
from opscope.engine.ops.linear.complex_spectra import RealSpectrum2D
from opscope.engine.ops.linear.dense import Dense
from opscope.engine.ops.linear.matmul import MatMul
from opscope.engine.ops.norm.composite_norms import NormalizeL2
from opscope.engine.ops.norm.normalize import LRN
from opscope.engine.ops.norm.softmax import Softmax
from opscope.engine.ops.reduction.reduce import ArgExtreme, Cumulative, Reduce
from opscope.engine.ops.reduction.selection import TopK
from opscope.engine.ops.shape.masked_slicing import AlongAxis

_REDUCTIONS = {
    "REDUCE_MAX": "max", "REDUCE_MIN": "min", "REDUCE_ANY": "max", "REDUCE_ALL": "min",
}  # fmt: skip


def window(layer: Operator, is_pool: bool = False) -> dict[str, Any]:
    settings = {
        "strides": (layer["stride_h"], layer["stride_w"]),
        "auto_pad": "same_upper" if layer["padding"] == "SAME" else "valid",
    }
    return settings | (
        {"kernel": (layer["filter_height"], layer["filter_width"])} if is_pool else {}
    )


def _weighted(
    layer: Operator, op: Op, asymmetric: bool, slots: Sequence[int] = (0, 1, 2)
) -> Binding:
    """The form that the scales of its input and its weights call for."""
    real, scalings = layer.activated(op), tuple(map(layer.scaling, slots))
    operands, (x, weights, bias) = [layer.input(slot) for slot in slots], scalings[:3]
    if x:
        wide = layer.get("quantized_bias_type", "") != "INT32"
        if weights and not bias:  # it is on the scale of the sums, whether it says so or not
            dtype = "int64" if wide and x.dtype.itemsize > 1 else "int32"
            scalings = (x, weights, Scaling.of(dtype, x.scale * weights.scales), *scalings[3:])
        return Binding(IntegerLayer(real, scalings, layer.output_scaling, wide), operands)
    if not weights:
        return Binding(real, operands)
    if weights.block_size:
        return Binding(BlockLayer(real, scalings, None), operands)
    return Binding(DynamicLayer(real, scalings, None, asymmetric), operands)


@operator("CONV_2D DEPTHWISE_CONV_2D", "x weights bias?")
def conv(layer: Operator) -> Binding:
    """Convolves. Images are (batch, height, width, channels), and the fused activation follows."""
    dilations = layer["dilation_h_factor"], layer["dilation_w_factor"]
    depthwise, weights = layer.type != "CONV_2D", layer.scaling(1)
    # In a dynamic-range layer, LiteRT gives the input a zero point only for such weights.
    asymmetric = depthwise or bool(weights and (weights.scales != weights.scale).any())
    op = ImageConv(Conv(dilations=dilations, bias_first=True, **window(layer)), depthwise)
    return _weighted(layer, op, asymmetric)


@operator("TRANSPOSE_CONV", "output_shape weights x bias?")
def transpose_conv(layer: Operator) -> Binding:
    """Enlarges images by its strides, with a transposed convolution."""
    return _weighted(layer, ImageConvTranspose(ConvTranspose(**window(layer))), True, (2, 1, 3, 0))


@operator("FULLY_CONNECTED", "x weights bias?")
def fully_connected(layer: Operator) -> Binding:
    """Multiplies each row by weights of (outputs, inputs), and applies the fused activation."""
    if layer["weights_format"] != "DEFAULT":
        raise UnsupportedError(
            f"weights in the format {layer['weights_format']} are not implemented"
        )
    return _weighted(layer, Dense(layer["keep_num_dims"]), layer["asymmetric_quantize_inputs"])


@operator("BATCH_MATMUL", "a b")
def batch_matmul(layer: Operator) -> Op | Binding:
    """Multiplies matrices, whose leading axes broadcast."""
    real = MatMul(layer["adj_x"], layer["adj_y"])
    if layer.scaling(1) and not layer.scaling():
        return DynamicMatMul(
            real, (None, layer.scaling(1)), None, layer["asymmetric_quantize_inputs"]
        )
    # The reference kernel reads a scale for each channel as 0, so those get their real meaning.
    is_uniform = all(scaling is None or scaling.is_per_tensor for scaling in layer.scalings)
    return layer.coded(IntegerMatMul if is_uniform else Coded, real)


@operator("AVERAGE_POOL_2D MAX_POOL_2D", "x")
def pool(layer: Operator) -> Binding:
    """The mean or the largest of each window of each channel. Padding does not count."""
    op = (MaxPool if layer.type == "MAX_POOL_2D" else AveragePool)(**window(layer, True))
    return layer.coded(gathering.Pooled, layer.activated(ChannelsLast(op)))


@operator("RESIZE_BILINEAR RESIZE_NEAREST_NEIGHBOR", "x size")
def resize(layer: Operator) -> Op | Binding:
    """Resizes images to a height and a width."""
    settings = layer["align_corners"], layer["half_pixel_centers"]
    if layer.type == "RESIZE_BILINEAR":
        return layer.coded(gathering.Interpolated, ImageResize("linear", *settings))
    return ImageResize("nearest", *settings)


@operator("SOFTMAX", "x")
def softmax(layer: Operator) -> Binding:
    """Turns beta * x into probabilities along the last axis."""
    return layer.coded(gathering.Softened, Prescaled(Softmax(), layer["beta"]))


@operator("LOG_SOFTMAX", "x")
def log_softmax(layer: Operator) -> Binding:
    """Gives the logarithm of the softmax along the last axis."""
    if layer.scaling():
        raise UnsupportedError("it is not implemented for codes")
    return Binding(Softmax(function="log_softmax"), layer.inputs)


@operator("L2_NORMALIZATION", "x")
def l2_normalization(layer: Operator) -> Binding:
    """Divides by the length along the last axis."""
    op: Op = NormalizeL2(1e-12, "max")
    if scaling := layer.scaling():
        op = gathering.Normalised(op, (scaling, None), layer.output_scaling)
    return Binding(op, [layer.input(0), ints([-1])])


@operator("LOCAL_RESPONSE_NORMALIZATION", "x")
def local_response(layer: Operator) -> Op:
    """Normalises locally: x / (bias + alpha * the sum of squares of the channels within the
    radius) ** beta.
    """
    size = 2 * layer["radius"] + 1
    return ChannelsLast(LRN(size, layer["alpha"] * size, layer["beta"], layer["bias"]))


@operator("MEAN SUM", "x axes")
def total(layer: Operator) -> Binding:
    """The mean or the sum along the axes."""
    return layer.coded(gathering.Totalled, Reduce(layer.type.lower(), layer["keep_dims"], True))


@operator(" ".join(_REDUCTIONS), "x axes")
def extreme(layer: Operator) -> Op:
    """The largest or smallest element along the axes, or whether any or all are true."""
    return Reduce(_REDUCTIONS[layer.type], layer["keep_dims"], True)


@operator("REDUCE_PROD", "x axes")
def reduce_product(layer: Operator) -> Op:
    """Gives the product along the axes."""
    if layer.scaling():
        raise UnsupportedError("it is not implemented for codes")
    return Reduce("prod", layer["keep_dims"], True)


@operator("CUMSUM", "x axis")
def cumsum(layer: Operator) -> Binding:
    """Gives running totals along the axis."""
    return layer.coded(Coded, Cumulative("sum", layer["exclusive"], layer["reverse"]))


@operator("ARG_MAX ARG_MIN", "x axis")
def arg_extreme(layer: Operator) -> Op:
    """The index of the first largest or smallest element along the axis."""
    op = AlongAxis(ArgExtreme(layer.type == "ARG_MAX", keep_dims=False))
    return Casting(op, results=(layer.dtype("output_type"),))


@operator("TOPK_V2", "x k", "values indices")
def top_k(layer: Operator) -> Op:
    """Gives the k largest elements along the last axis, and their indices."""
    return Casting(TopK(), (1,), results=(None, INT32))


@operator("RFFT2D", "x fft_length")
def rfft2d(layer: Operator) -> Op:
    """Gives the Fourier transform of real numbers over the last two axes."""
    return RealSpectrum2D()


def _stateful(layer: Operator, state: int, count: int) -> tuple[Any, ...]:
    """Its buffer goes by the name of the tensor that holds its state."""
    scalings = tuple(map(layer.scaling, range(count)))
    output = layer.output_scaling if scalings[0] else None
    return (
        layer.input(state),
        layer.activation,
        scalings,
        output,
        layer["asymmetric_quantize_inputs"],
    )


@operator("SVDF", "x weights_feature weights_time bias? state")
def svdf(layer: Operator) -> Op:
    """Filters each frame, and weighs the last few results. Its state lasts from run to run."""
    return Svdf(*_stateful(layer, 4, 5), rank=layer["rank"])  # type: ignore[misc]


_LSTM_INPUTS = (
    "x input_to_input? input_to_forget input_to_cell input_to_output "
    "recurrent_to_input? recurrent_to_forget recurrent_to_cell recurrent_to_output "
    "cell_to_input? cell_to_forget? cell_to_output? input_bias? forget_bias cell_bias output_bias "
    "projection? projection_bias? output_state cell_state "
    "input_norm? forget_norm? cell_norm? output_norm?"
)


@operator(
    "UNIDIRECTIONAL_SEQUENCE_LSTM",
    _LSTM_INPUTS,
    intermediate_scales=numbers(
        help="Of the four gates and the hidden value, when it is in codes."
    ),
    intermediate_zero_points=integers(),
)
def lstm(layer: Operator) -> Op:
    """Runs an LSTM over a whole sequence. Its state lasts from run to run."""
    if layer["diagonal_recurrent_tensors"]:
        raise UnsupportedError("diagonal recurrent weights are not implemented")
    inner = zip(layer["intermediate_scales"], layer["intermediate_zero_points"], strict=False)
    settings = layer["time_major"], layer["cell_clip"], layer["proj_clip"], tuple(inner)
    return SequenceLstm(*_stateful(layer, 18, 24), *settings)  # type: ignore[call-arg]
