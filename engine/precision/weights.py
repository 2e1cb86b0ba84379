"""A layer's weights as codes, with a scale for each channel, and what that does to its mean."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from opscope.engine.graph.stored import Array
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.precision.layers import Layer

# Seven bits. Without VNNI, x86 adds two products of 255 and a weight in 16 bits, which 8 overflow.
LARGEST_CODE = 63
_LARGEST_BIAS = 2.0**24  # in steps. It leaves room in 32 bits for the sum, and for a finer input
_FEW = 64  # weights in a channel, up to which some scales fit much better than others
_WIDENINGS = np.linspace(1, 1.2, 24, dtype=np.float32)


class Coded(NamedTuple):
    """`scales` broadcasts against `codes`."""

    codes: Array
    scales: Array

    @property
    def real(self) -> Array:
        return self.codes * self.scales


def coded_weights(layer: Layer, bias: Array | None, input_step: float) -> Coded:
    assert layer.weights is not None
    moved = np.moveaxis(layer.weights.array, layer.axis, 0)
    rows = moved.reshape(len(moved), -1)
    scales = np.maximum(rows.max(1), -rows.min(1)) / np.float32(LARGEST_CODE)
    if bias is not None:
        needed = np.abs(bias).reshape(-1, len(rows)).max(0) / (input_step * _LARGEST_BIAS)
        scales = np.maximum(scales, needed)
    scales = np.maximum(scales, 1e-18).astype(np.float32)[:, None]
    taps = int(np.prod(moved.shape[2:])) if type(layer.op) is Conv else 1
    if rows.shape[1] <= _FEW:
        tried = scales * _WIDENINGS[:, None, None]
        steps = rows / tried
        errors = ((np.rint(steps) - steps) * tried).reshape(*steps.shape[:2], -1, taps)
        # Neighbouring pixels are alike, so the errors of one window largely add up.
        cost = np.square(errors).sum((2, 3)) + np.square(errors.sum(3)).sum(2)
        scales = scales * _WIDENINGS[cost.argmin(0), None]
    codes = _rounded((rows / scales).reshape(-1, taps)).astype(np.int8).reshape(moved.shape)
    scales = scales.reshape(-1, *[1] * (moved.ndim - 1))
    return Coded(*(np.ascontiguousarray(np.moveaxis(x, 0, layer.axis)) for x in (codes, scales)))


def _rounded(windows: Array) -> Array:
    """To the nearest codes, except that in each window the closest call may go the other way."""
    codes = np.rint(windows)
    if windows.shape[1] > 1:
        errors = codes - windows
        total = errors.sum(1)
        rows = np.flatnonzero(np.abs(total) > 0.6)
        signs = np.sign(total[rows])
        codes[rows, (errors[rows] * signs[:, None]).argmax(1)] -= signs
    return np.clip(codes, -LARGEST_CODE, LARGEST_CODE)


def mean_shift(layer: Layer, coded: Coded, means: Array) -> Array:
    """What rounding the weights adds to each output channel, given each input channel's mean."""
    assert layer.weights is not None
    errors, op = coded.real - layer.weights.array, layer.op
    if not isinstance(op, Conv):
        return (errors @ means if layer.axis == 0 else means @ errors).astype(np.float32)
    sums = errors.reshape(op.groups, len(errors) // op.groups, errors.shape[1], -1).sum(3)
    grouped = means.reshape(op.groups, -1)
    if isinstance(op, ConvTranspose):  # an output gets one tap in each stride
        shift = np.einsum("gio,gi->go", sums, grouped) / np.prod(op.strides or 1)
    else:
        shift = np.einsum("goi,gi->go", sums, grouped)
    return shift.reshape(-1).astype(np.float32)
