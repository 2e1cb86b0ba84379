"""Resamples a tensor, one axis at a time."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache, partial
from typing import Any, ClassVar, NamedTuple

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Expr, Shape, Unknown, format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.resize import blend
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.channel_blocks import from_blocks, lanes_of
from opscope.engine.ops.core.checks import distinct_axes, not_negative, one_of, replaced
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.size_arithmetic import as_ratio
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.core.values import plain
from opscope.engine.ops.core.vectorised import suits_kernel


class _Axis(NamedTuple):
    """How one axis changes. `start` and `end` are the region to crop, from 0 to 1."""

    size: int
    new_size: int
    scale: float
    start: float
    end: float


def _half_pixel(x: Array, a: _Axis) -> Array:
    return (x + 0.5) / a.scale - 0.5


def _symmetric(x: Array, a: _Axis) -> Array:
    """Centres the result, whose size was rounded down, on the input."""
    real = x.dtype.type
    offset = real(a.size / 2) * (1 - real(a.new_size) / (real(a.scale) * a.size))
    return (offset + _half_pixel(x.astype(np.float64), a._replace(scale=real(a.scale)))).astype(
        real
    )


def _crop(x: Array, a: _Axis) -> Array:
    if a.new_size == 1:
        return x + (a.start + a.end) / 2 * (a.size - 1)
    return a.start * (a.size - 1) + x * (a.end - a.start) * (a.size - 1) / (a.new_size - 1)


# From the positions of the result to positions in the input.
_COORDINATES: dict[str, Callable[[Array, _Axis], Array]] = {
    "half_pixel": _half_pixel,
    "half_pixel_symmetric": _symmetric,
    "pytorch_half_pixel": lambda x, a: _half_pixel(x, a) if a.new_size > 1 else x,
    "tf_half_pixel_for_nn": lambda x, a: (x + 0.5) / a.scale,
    "align_corners": lambda x, a: x * (a.size - 1) / max(a.new_size - 1, 1),
    "asymmetric": lambda x, a: x / a.scale,
    "tf_crop_and_resize": _crop,
}
_ROUNDINGS: dict[str, Callable[[Array, _Axis], Array]] = {
    "round_prefer_floor": lambda x, a: np.ceil(x - 0.5),
    "round_prefer_ceil": lambda x, a: np.floor(x + 0.5),
    "floor": lambda x, a: np.floor(x),
    "ceil": lambda x, a: np.ceil(x),
    "simple": lambda x, a: np.ceil(x) if a.scale < 1 else np.floor(x),
}


@dataclass(frozen=True)
class Resize(Op):
    """Operands: x, the region to crop, scales and sizes. One of the last two is given.

    They list `axes`, by default all. `fit` may keep the aspect ratio within or around the sizes.
    `slack` is added to a scale to find the new size. Positions follow the scale as it is given,
    unless `rescales` says that they follow the ratio of the sizes: "always", or on an axis whose
    size is "unchanged".
    """

    mode: str = "nearest"
    coordinates: str = "half_pixel"
    rounding: str = "round_prefer_floor"
    cubic_coefficient: float = -0.75
    exclude_outside: bool = False
    extrapolation: float = 0.0
    antialias: bool = False
    axes: tuple[int, ...] | None = None
    fit: str = "stretch"
    slack: float = 0.0
    rescales: str = "never"

    family: ClassVar[Family] = "shape"
    takes_stored: ClassVar[bool] = True
    keeps_scale: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def __post_init__(self) -> None:
        one_of(self.mode, ("nearest", "linear", "cubic"), "a mode")
        one_of(self.coordinates, _COORDINATES, "a coordinate transformation")
        one_of(self.rounding, _ROUNDINGS, "a rounding")
        one_of(self.fit, ("stretch", "not_larger", "not_smaller"), "an aspect ratio policy")

    def _targets(self, shape: Shape, scales: Sequence[Any], sizes: Sequence[Any]) -> Any:
        """For each axis that is listed, its new size and, if it was given or fitted, its scale."""
        axes = distinct_axes(self.axes or range(len(shape)), len(shape))
        if bool(scales) == bool(sizes):
            found = "both" if scales else "neither"
            raise GraphError(f"expected scales or sizes, found {found}", [(2, None), (3, None)])
        slot, what = (2, "scales") if scales else (3, "sizes")
        if len(scales or sizes) != len(axes):
            raise GraphError(
                f"expected {len(axes)} {what} for {format_shape(shape)}, "
                f"found {len(scales or sizes)}",
                [(0, None), (slot, None)],
            )
        if scales:
            return {a: self._by_scale(shape[a], s) for a, s in zip(axes, scales, strict=True)}
        not_negative(sizes, "sizes", slot)
        old: list[Any] = [shape[axis] for axis in axes]
        if self.fit == "stretch":
            return {axis: (size, None) for axis, size in zip(axes, sizes, strict=True)}
        if not all(isinstance(size, int) for size in (*old, *sizes)):
            return dict.fromkeys(axes, (Unknown("it depends on the aspect ratio"), None))
        pick = min if self.fit == "not_larger" else max
        scale = pick(new / size for new, size in zip(sizes, old, strict=True))
        return {
            axis: (int(size * scale + 0.5), scale) for axis, size in zip(axes, old, strict=True)
        }

    def _by_scale(self, old: Dim, scale: Any) -> tuple[Dim, Any]:
        new = _scaled(old, scale, self.slack)
        follows_sizes = self.rescales == "always" or (self.rescales == "unchanged" and new == old)
        return new, None if follows_sizes else scale

    def infer(self, x: Fact, roi: Any = None, scales: Any = None, sizes: Any = None) -> Fact:
        factors = []
        if scales is not None:
            factors = scales.sizes() if scales.content is None else scales.content.ravel().tolist()
        targets = self._targets(x.shape, factors, sizes.sizes() if sizes else [])
        return Fact.of(x.dtype, [targets.get(a, [size])[0] for a, size in enumerate(x.shape)])

    def replays(self, ctx: Context, x: Any, *settings: Any) -> bool:
        crops = self.coordinates == "tf_crop_and_resize"
        return self.mode == "nearest" and not crops and ctx.all_constant(*settings)

    def run(self, ctx: Context, x: Array | Stored, *operands: Any) -> Array | Stored:
        given = (*operands, None, None)[:3]
        roi, scales, sizes = (
            plain(ctx, v).ravel().tolist() if v is not None else () for v in given
        )
        changes = self._changes(x.shape, roi, self._targets(x.shape, scales, sizes))
        shape = tuple(changes[a].new_size if a in changes else n for a, n in enumerate(x.shape))
        if not changes or (shape == x.shape and self.coordinates != "tf_crop_and_resize"):
            return x
        if 0 in shape:
            return ctx.empty(shape, x.dtype)
        if 0 in x.shape:
            raise GraphError(f"cannot resize {format_shape(x.shape)}, which is empty", [(0, None)])
        if isinstance(x, Stored) and lanes_of(x) and 1 not in changes:
            return from_blocks(ctx, self._resample(ctx, x.buffer, changes), shape)
        return self._resample(ctx, plain(ctx, x), changes)

    def _changes(
        self, shape: tuple[int, ...], roi: Sequence[float], targets: Any
    ) -> dict[int, _Axis]:
        count = len(targets)
        if self.coordinates != "tf_crop_and_resize":
            roi = [0.0] * count + [1.0] * count
        elif len(roi) != 2 * count:
            raise GraphError(f"expected a region of {2 * count} bounds, found {len(roi)}")
        changes = {}
        for index, (axis, (size, scale)) in enumerate(targets.items()):
            old = shape[axis]
            change = _Axis(old, size, scale or (size / old if old else 1), *roi[index::count])
            if change != (old, old, 1, 0, 1):
                changes[axis] = change
        return changes

    def _resample(self, ctx: Context, x: Array, changes: dict[int, _Axis]) -> Array:
        dtype = x.dtype
        if self.mode != "nearest" and dtype.hasobject:
            raise GraphError("text cannot be interpolated", [(0, None)])
        if self.mode != "nearest" and dtype.kind != "f":
            x = x.astype(np.float64)
        # The axes that shrink go first, and inner ones before outer: those cost most an element.
        for axis in sorted(changes, key=lambda a: (changes[a].scale >= 1, -a)):
            out = ctx.empty(replaced(x.shape, axis, changes[axis].new_size), x.dtype)
            sources, weights = _taps(self, changes[axis])
            if self.mode == "nearest":
                ctx.launch(partial(x.take, sources, axis, out, mode="clip"))
                x = out
            else:
                x = _blend(ctx, x, out, axis, sources, weights)
        if self.coordinates == "tf_crop_and_resize":
            for axis, change in changes.items():
                at = _crop(np.arange(change.new_size), change)
                np.moveaxis(x, axis, 0)[(at < 0) | (at > change.size - 1)] = self.extrapolation
        if x.dtype != dtype:
            return np.clip(np.rint(x), np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
        return x


def _scaled(size: Dim, scale: Any, slack: float) -> Dim:
    if isinstance(scale, Expr | Unknown):
        numerator, denominator = as_ratio(scale)
        return size * numerator // denominator
    if not 0 < scale < 2**63:
        raise GraphError(f"expected scales above 0, found {scale:g}", [(2, None)])
    if isinstance(size, int):
        return size if scale == 1 else int(np.float32(size) * (np.float32(scale) + slack))
    ratio = Fraction(scale).limit_denominator(10_000)  # 0.1 means a tenth
    return size * ratio.numerator // ratio.denominator


@lru_cache(maxsize=64)
def _taps(op: Resize, axis: _Axis) -> tuple[Array, Array]:
    """The inputs that each new position reads and, unless it is the nearest, their weights."""
    if op.mode == "nearest":  # in float32, as the runtimes do: the last bit decides a tie
        at = _COORDINATES[op.coordinates](np.arange(axis.new_size, dtype=np.float32), axis)
        return _ROUNDINGS[op.rounding](at, axis).clip(0, axis.size - 1).astype(np.intp), np.empty(0)
    at = _COORDINATES[op.coordinates](np.arange(axis.new_size, dtype=np.float64), axis)[:, None]
    stretch = min(axis.scale, 1) if op.antialias else 1
    reach = math.ceil((1 if op.mode == "linear" else 2) / stretch)
    sources = np.floor(at) + np.arange(1 - reach, reach + 1)
    d, a = np.abs(sources - at) * stretch, op.cubic_coefficient
    if op.mode == "linear":
        weights = np.maximum(1 - d, 0)
    else:
        far = np.where(d < 2, a * (((d - 5) * d + 8) * d - 4), 0)
        weights = np.where(d <= 1, ((a + 2) * d - (a + 3)) * d * d + 1, far)
    if op.exclude_outside:
        weights[(sources < 0) | (sources >= axis.size)] = 0
    total = weights.sum(1, keepdims=True)
    # Clipped as integers, so that a region of NaN cannot lead outside the input.
    return sources.astype(np.intp).clip(0, axis.size - 1), weights / np.where(total == 0, 1, total)


def _blend(ctx: Context, x: Array, out: Array, axis: int, sources: Array, weights: Array) -> Array:
    if suits_kernel(out):
        sizes = x.shape[axis], math.prod(x.shape[axis + 1 :])
        arguments = readable(x), out.reshape(-1), sources, weights.astype(np.float32), *sizes
        ctx.launch(Launch(blend, 4 * out.size, arguments))
        ctx.kernel = "simd resize"
        return out
    rows, results = np.moveaxis(x, axis, -1), np.moveaxis(out, axis, -1)
    results[...] = np.where(weights == 0, 0, rows[..., sources] * weights).sum(-1)
    return out
