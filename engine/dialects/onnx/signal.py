"""Fourier transforms, windows and mel filters."""

from __future__ import annotations

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.onnx.table import binds
from opscope.engine.dialects.onnx.types import dtype_of
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.linear.signal import DFT, STFT, CosineWindow, MelWeights

_WINDOWS = {
    "HannWindow": (0.5, -0.5),
    "HammingWindow": (25 / 46, -21 / 46),
    "BlackmanWindow": (0.42, -0.5, 0.08),
}


@binds("DFT", since=20)
def dft(node: Node) -> DFT:
    return DFT(bool(node.attributes.get("inverse", 0)), bool(node.attributes.get("onesided", 0)))


@binds("DFT", since=17)
def dft_with_axis_attribute(node: Node) -> Binding:
    return Binding(dft(node), [*(*node.inputs, "")[:2], Tensor.of(node.attributes.get("axis", 1))])


@binds("STFT", since=17)
def stft(node: Node) -> STFT:
    return STFT(bool(node.attributes.get("onesided", 1)))


@binds(*_WINDOWS, since=17)
def window(node: Node) -> CosineWindow:
    get, coefficients = node.attributes.get, _WINDOWS[node.type]
    if node.type == "HammingWindow" and node.op.version >= 29:
        coefficients = get("alpha", 0.54), -get("beta", 0.46)
    return CosineWindow(coefficients, bool(get("periodic", 1)), dtype_of(get("output_datatype", 1)))


@binds("MelWeightMatrix", since=17)
def mel_weights(node: Node) -> MelWeights:
    return MelWeights(dtype_of(node.attributes.get("output_datatype", 1)))
