"""The custom operators that LiteRT itself and MediaPipe bring."""

from __future__ import annotations

from typing import Any

from opscope.engine.dialects.tflite.layers import window
from opscope.engine.dialects.tflite.table import ACTIVATIONS, Operator, operator
from opscope.engine.dialects.vocabulary import REQUIRED, choice, flag, integer, number
from opscope.engine.errors import UnsupportedError
from opscope.engine.ops.convolution.channels_last import ImageConvTranspose
from opscope.engine.ops.convolution.conv import ConvTranspose
from opscope.engine.ops.convolution.unpooling import MaxPoolWithPlaces, MaxUnpool
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.integer.coded import Coded
from opscope.engine.ops.vision.box_decoding import DecodeDetections

_STRIDES: dict[str, Any] = {
    "padding": choice("SAME", "VALID"),
    "stride_w": integer(2),
    "stride_h": integer(2),
    "fused_activation_function": choice("NONE", *ACTIVATIONS),
}
_WINDOW: dict[str, Any] = {**_STRIDES, "filter_width": integer(2), "filter_height": integer(2)}
_DIVISORS = ("y_scale", "x_scale", "h_scale", "w_scale")


@operator("Convolution2DTransposeBias", "x weights bias", **_STRIDES)
def transposed_conv(layer: Operator) -> Op:
    """Applies MediaPipe's transposed convolution, whose size follows from its padding."""
    return layer.activated(ImageConvTranspose(ConvTranspose(**window(layer))))


@operator("MaxPoolingWithArgmax2D", "x", "y indices", **_WINDOW)
def max_pooling(layer: Operator) -> Op:
    """Applies MediaPipe's max pool, which also gives where in its window each maximum was."""
    if layer.activation:
        raise UnsupportedError("a fused activation is not implemented here")
    return MaxPoolWithPlaces(**window(layer, True))


@operator("MaxUnpooling2D", "x indices", **_WINDOW)
def max_unpooling(layer: Operator) -> Op:
    """Puts each maximum back where MaxPoolingWithArgmax2D found it, among zeros."""
    return MaxUnpool(**window(layer, True))


@operator(
    "TFLite_Detection_PostProcess",
    "box_encodings class_predictions anchors",
    "boxes classes scores count",
    num_classes=integer(REQUIRED),
    max_detections=integer(REQUIRED),
    max_classes_per_detection=integer(1),
    detections_per_class=integer(100),
    use_regular_nms=flag(help="Suppress overlapping boxes within each class, not across them."),
    nms_score_threshold=number(0.0),
    nms_iou_threshold=number(REQUIRED),
    **dict.fromkeys(_DIVISORS, number(REQUIRED)),
)
def detection(layer: Operator) -> Op:
    """Decodes boxes against their anchors, and keeps the best that do not overlap."""
    op = DecodeDetections(
        layer["num_classes"],
        layer["max_detections"],
        layer["max_classes_per_detection"],
        layer["detections_per_class"] * layer["use_regular_nms"],
        layer["nms_score_threshold"],
        layer["nms_iou_threshold"],
        tuple(layer[name] for name in _DIVISORS),
    )
    scalings = tuple(map(layer.scaling, range(3)))
    return Coded(op, scalings, None) if any(scalings) else op
