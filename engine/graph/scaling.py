"""What a tensor's integer codes stand for, where a format says so on the tensor itself."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import ml_dtypes
import numpy as np
import numpy.typing as npt

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Shape, ceil_div, differ, format_shape
from opscope.engine.graph.stored import Array


def round_away(x: Any) -> Any:
    """To the nearest whole number, with halves away from zero."""
    whole = np.trunc(x)
    return whole + np.trunc(2 * (x - whole))


@dataclass(frozen=True, eq=False)
class Scaling:
    """real = (code - zero point) * scale, for codes of the type `dtype`.

    There is one scale, or one for each position along `axis`, or one for each `block_size`
    elements along it. `zero_points` is as long as `scales`.
    """

    dtype: np.dtype[Any]
    scales: Array
    zero_points: Array
    axis: int = 0
    block_size: int = 0

    @classmethod
    def of(
        cls, dtype: npt.DTypeLike, scales: Any, zero_points: Any = 0, axis: int = 0, block: int = 0
    ) -> Scaling:
        scales = np.array(scales, np.float32).reshape(-1)
        zeros = np.broadcast_to(np.array(zero_points, np.int64).reshape(-1), scales.shape)
        return cls(np.dtype(dtype), scales, zeros, axis, block)

    @property
    def is_per_tensor(self) -> bool:
        return self.scales.size == 1

    @cached_property
    def scale(self) -> np.float32:
        """The first, which is usually the only one."""
        return self.scales[0]

    @cached_property
    def zero_point(self) -> int:
        return int(self.zero_points[0])

    @cached_property
    def limits(self) -> tuple[int, int]:
        """The lowest and the highest code."""
        info = ml_dtypes.iinfo(self.dtype)
        return int(info.min), int(info.max)

    def shape_for(self, shape: Shape, operand: int = 0) -> tuple[Any, ...]:
        """The shape in which the scales lie against a tensor. Raises `GraphError` if none does."""
        if self.is_per_tensor:
            return ()
        if self.axis < len(shape):
            own: list[Any] = list(shape) if self.block_size else [1] * len(shape)
            own[self.axis] = ceil_div(shape[self.axis], self.block_size or 1)
            if not differ(np.prod(own, dtype=object), self.scales.size):
                return tuple(own)
        raise GraphError(
            f"{self.scales.size} scales along axis {self.axis} do not fit {format_shape(shape)}",
            [(operand, self.axis if self.axis < len(shape) else None)],
        )

    def spread(self, shape: tuple[int, ...]) -> tuple[Array, Array]:
        """The scales and the zero points, such that they broadcast to a tensor of this shape."""
        own = self.shape_for(shape)
        scales, zeros = self.scales.reshape(own), self.zero_points.reshape(own)
        if not (own and self.block_size):
            return scales, zeros
        blocks = np.arange(shape[self.axis]) // self.block_size
        return scales.take(blocks, self.axis), zeros.take(blocks, self.axis)

    def real_values(self, codes: Array) -> Array:
        """As float32."""
        scales, zeros = self.spread(codes.shape)
        exact = np.float32 if codes.itemsize < 4 else np.float64
        return np.asarray((codes.astype(exact) - zeros.astype(exact)) * scales, np.float32)

    def codes(self, real: Array) -> Array:
        """The nearest ones. NaN gives the lowest."""
        scales, zeros = self.spread(real.shape)
        with np.errstate(all="ignore"):
            steps = np.clip(real.astype(np.float32) / scales, -(2.0**62), 2.0**62)
            low, high = self.limits
            whole = np.fmin(np.fmax(round_away(steps) + zeros, low), high)
            return np.asarray(whole.astype(np.int64)).astype(self.dtype)

    def __str__(self) -> str:
        if self.is_per_tensor:
            return f"scale {self.scale:.6g}, zero point {self.zero_point}"
        blocks = f" in blocks of {self.block_size}" if self.block_size else ""
        low, high = self.zero_points.min(), self.zero_points.max()
        return (
            f"{self.scales.size} scales along axis {self.axis}{blocks}, "
            f"{self.scales.min():.6g} to {self.scales.max():.6g}, "
            + (f"zero point {low}" if low == high else f"zero points {low} to {high}")
        )
