"""Fourier transforms, windows and mel filters. A complex number is a last axis of size 2."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, differ, format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import axis_index, checked_shape, expect_rank, expect_shape
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import is_float


def _size(operand: Any, slot: int, name: str) -> Any:
    """The one positive number that a fact or an array holds."""
    sizes = (operand if isinstance(operand, Fact) else Fact.of_value(operand)).sizes()
    if len(sizes) != 1 or (isinstance(sizes[0], int) and sizes[0] < 1):
        raise GraphError(
            f"expected {name} to be one positive number, found {sizes}", [(slot, None)]
        )
    return sizes[0]


def _check_parts(x: Any, *allowed: int) -> None:
    if x.dtype is not None and not is_float(x.dtype):
        raise GraphError(f"expected a floating-point signal, found {x.dtype}", [(0, None)])
    if x.ndim < 2 or all(differ(x.shape[-1], parts) for parts in allowed):
        kinds = " or ".join(f"{n} ({'real' if n == 1 else 'complex'})" for n in allowed)
        raise GraphError(
            f"expected a signal with a last axis of {kinds}, found {format_shape(x.shape)}",
            [(0, x.ndim - 1 if x.ndim else None)],
        )


def _as_numbers(x: Array) -> Array:
    parts = np.ascontiguousarray(x)
    return (parts if x.shape[-1] == 1 else parts.view(np.result_type(x, np.complex64)))[..., 0]


def _as_parts(spectrum: Array) -> Array:
    return np.ascontiguousarray(spectrum)[..., None].view(spectrum.real.dtype)


@dataclass(frozen=True)
class DFT(Op):
    """Operands: the signal, and optionally the transform's length and its axis."""

    inverse: bool = False
    onesided: bool = False

    family: ClassVar[Family] = "arithmetic"

    def _geometry(self, x: Any, length: Any, axis: int) -> tuple[int, Any]:
        _check_parts(x, *((2,) if self.inverse else (1,)) if self.onesided else (1, 2))
        axis = axis_index(axis, x.ndim)
        if axis == x.ndim - 1:
            raise GraphError("the last axis holds real and imaginary parts", [(0, axis)])
        if length is not None:
            return axis, _size(length, 1, "the length")
        size = 2 * (x.shape[axis] - 1) if self.onesided and self.inverse else x.shape[axis]
        if isinstance(size, int) and size < 1:
            raise GraphError(f"axis {axis} is too short to transform", [(0, axis)])
        return axis, size

    def infer(self, x: Fact, length: Fact | None = None, axis: Fact | None = None) -> Fact:
        at, size = self._geometry(x, length, -2 if axis is None else axis.numbers()[0])
        shape = [*x.shape[:-1], 1 if self.onesided and self.inverse else 2]
        shape[at] = size // 2 + 1 if self.onesided and not self.inverse else size
        return Fact.of(x.dtype, shape)

    def run(
        self, ctx: Context, x: Array, length: Array | None = None, axis: Array | None = None
    ) -> Array:
        checked_shape(self, x, length, axis)
        at, size = self._geometry(x, length, -2 if axis is None else axis.item())
        if self.onesided:
            transform: Any = np.fft.irfft if self.inverse else np.fft.rfft
        else:
            transform = np.fft.ifft if self.inverse else np.fft.fft
        return _as_parts(transform(_as_numbers(x), size, at))


@dataclass(frozen=True)
class STFT(Op):
    """Operands: the signal, the step between frames, and optionally a window and a frame length.

    Exporters write a real signal without its last axis, so that is accepted too.
    """

    onesided: bool = True

    family: ClassVar[Family] = "arithmetic"

    def _geometry(self, x: Any, step: Any, window: Any, length: Any) -> tuple[Any, Any]:
        expect_rank(x, 0, "a signal", 2, 3)
        if x.ndim == 3:
            _check_parts(x, *(1,) if self.onesided else (1, 2))
        size: Dim = x.shape[1]
        if length is not None:
            size = _size(length, 3, "the frame length")
        elif window is not None:
            expect_rank(window, 2, "a window", 1)
            size = window.shape[0]
        expect_shape(window, 2, "the window", (size,))
        if size == 0:
            raise GraphError("its frames are empty")
        if isinstance(spare := x.shape[1] - size, int) and spare < 0:
            raise GraphError(
                f"expected a signal of at least one frame ({size}), found {x.shape[1]}", [(0, 1)]
            )
        return _size(step, 1, "the frame step"), size

    def infer(
        self, x: Fact, step: Fact, window: Fact | None = None, length: Fact | None = None
    ) -> Fact:
        hop, size = self._geometry(x, step, window, length)
        bins = size // 2 + 1 if self.onesided else size
        return Fact.of(x.dtype, (x.shape[0], (x.shape[1] - size) // hop + 1, bins, 2))

    def run(
        self,
        ctx: Context,
        x: Array,
        step: Array,
        window: Array | None = None,
        length: Array | None = None,
    ) -> Array:
        checked_shape(self, x, step, window, length)
        hop, size = self._geometry(x, step, window, length)
        # In float32, the faint bins of a steady signal cancel to exactly 0, and vocoders that take
        # a phase as atan(imaginary / real) then give NaN.
        signal = _as_numbers(np.atleast_3d(x).astype(np.float64))
        frames = sliding_window_view(signal, size, axis=1)[:, ::hop]
        frames = frames if window is None else frames * window
        spectra = np.fft.rfft(frames) if self.onesided else np.fft.fft(frames)
        return _as_parts(spectra).astype(x.dtype)


@dataclass(frozen=True)
class CosineWindow(Op):
    """The sum of `coefficients[k] * cos(k * angle)` over one turn. Its operand is the length."""

    coefficients: tuple[float, ...]
    periodic: bool
    dtype: np.dtype[Any]

    family: ClassVar[Family] = "arithmetic"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (self.dtype,)

    def infer(self, size: Fact) -> Fact:
        return Fact.of(self.dtype, [_size(size, 0, "the size")])

    def run(self, ctx: Context, size: Array) -> Array:
        (count,) = checked_shape(self, size)
        angles = 2 * np.pi * np.arange(count) / (count if self.periodic else count - 1)
        harmonics = np.cos(np.outer(angles, range(len(self.coefficients))))
        return (harmonics * self.coefficients).sum(axis=1).astype(self.dtype)


@dataclass(frozen=True)
class MelWeights(Op):
    """Triangular filters, evenly spaced in mels, whose corners lie on whole frequency bins.

    Operands: the number of filters, the transform's length, the sample rate and the two edges.
    """

    dtype: np.dtype[Any]

    family: ClassVar[Family] = "arithmetic"

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (self.dtype,)

    def infer(self, count: Any, length: Any, *_: Fact) -> Fact:
        bins = _size(length, 1, "the transform's length") // 2 + 1
        return Fact.of(self.dtype, (bins, _size(count, 0, "the number of filters")))

    def run(
        self, ctx: Context, count: Array, length: Array, rate: Array, low: Array, high: Array
    ) -> Array:
        bins, filters = checked_shape(self, count, length)
        lowest, highest = (np.log1p(edge.item() / 700) for edge in (low, high))
        hertz = 700 * np.expm1(np.linspace(lowest, highest, filters + 2, endpoint=False))
        corners = (length.item() + 1) * hertz // _size(rate, 2, "the sample rate")
        if not 0 <= corners[0] <= corners[-1] <= bins:
            raise GraphError(
                "expected rising edges between 0 and half the sample rate", [(3, None), (4, None)]
            )
        start, peak, end, at = corners[:-2], corners[1:-1], corners[2:], np.arange(bins)[:, None]
        rising = 1 - (peak - at) / np.maximum(peak - start, 1)
        falling = 1 - (at - peak) / np.maximum(end - peak, 1)
        return np.maximum(np.minimum(rising, falling), 0).astype(self.dtype)
