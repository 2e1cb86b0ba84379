"""Adds elements around a tensor, or with negative amounts takes them away."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Shape, format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.channel_blocks import from_blocks, lanes_of
from opscope.engine.ops.core.checks import distinct_axes, integers, one_of, single
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.core.values import plain

MODES = ("constant", "edge", "reflect", "symmetric", "wrap")


@dataclass(frozen=True)
class Pad(Op):
    """Operands: x, all amounts before then all after, and optionally the value and the axes."""

    mode: str = "constant"

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False
    takes_stored: ClassVar[bool] = True
    moves_data: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def __post_init__(self) -> None:
        one_of(self.mode, MODES, "a mode")

    def _amounts(self, shape: Shape, pads: Sequence[Dim], axes: Sequence[int] | None) -> Any:
        chosen = range(len(shape)) if axes is None else distinct_axes(axes, len(shape))
        if len(pads) != 2 * len(chosen):
            raise GraphError(
                f"expected {2 * len(chosen)} amounts for {format_shape(shape)}, found {len(pads)}",
                [(0, None), (1, None)],
            )
        amounts: list[tuple[Dim, Dim]] = [(0, 0)] * len(shape)
        for index, axis in enumerate(chosen):
            before, after = amounts[axis] = pads[index], pads[index + len(chosen)]
            if isinstance(size := shape[axis] + before + after, int) and size < 0:
                raise GraphError(
                    f"cannot take {-before - after} elements from the {shape[axis]} of axis {axis}",
                    [(0, axis), (1, None)],
                )
        return amounts

    def infer(self, x: Fact, pads: Fact, value: Any = None, axes: Fact | None = None) -> Fact:
        amounts = self._amounts(x.shape, pads.sizes(), axes.numbers() if axes else None)
        return Fact.of(x.dtype, _padded_shape(x.shape, amounts))

    def run(self, ctx: Context, x: Any, pads: Any, value: Any = None, axes: Any = None) -> Any:
        chosen = None if axes is None else integers(plain(ctx, axes))
        amounts = self._amounts(x.shape, integers(plain(ctx, pads)), chosen)
        fill = "" if x.dtype == object else 0
        if value is not None and plain(ctx, value).size:
            fill = single(plain(ctx, value).ravel(), "the padding", 2)
        if isinstance(x, Stored) and lanes_of(x) and amounts[1] == (0, 0):
            buffer = self._pad(ctx, x.buffer, amounts + [(0, 0)] * (5 - x.ndim), fill)
            return from_blocks(ctx, buffer, _padded_shape(x.shape, amounts))
        return self._pad(ctx, plain(ctx, x), amounts, fill)

    def _pad(self, ctx: Context, x: Array, amounts: list[tuple[int, int]], fill: Any) -> Array:
        out = ctx.empty(_padded_shape(x.shape, amounts), x.dtype)
        kept: list[Any] = [
            slice(max(-before, 0), max(size + min(after, 0), 0))
            for size, (before, after) in zip(x.shape, amounts, strict=True)
        ]
        x = x[(*kept, ...)]
        if not x.size:
            if out.size and self.mode != "constant":
                raise GraphError(f"an empty axis has nothing to repeat in the mode '{self.mode}'")
            out[...] = fill
            return out
        starts = [max(before, 0) for before, _ in amounts]
        inside: list[Any] = [
            slice(start, start + size) for start, size in zip(starts, x.shape, strict=True)
        ]
        out[(*inside, ...)] = x
        # From the last axis back, so that each margin is copied from rows that are complete.
        for axis in reversed(range(x.ndim)):
            outer, start, size = inside[:axis], starts[axis], x.shape[axis]
            for first, last in ((0, start), (start + size, out.shape[axis])):
                if first == last:
                    continue
                if self.mode == "constant":
                    out[(*outer, slice(first, last))] = fill
                else:
                    sources = start + self._sources(np.arange(first, last) - start, size)
                    out[(*outer, slice(first, last))] = out[(*outer, sources)]
        return out

    def _sources(self, positions: Array, size: int) -> Array:
        """The elements of an axis that positions outside it repeat."""
        if self.mode == "edge" or size == 1:
            return np.clip(positions, 0, size - 1)
        if self.mode == "wrap":
            return positions % size
        repeats_edge = self.mode == "symmetric"
        period = 2 * size if repeats_edge else 2 * size - 2
        positions = positions % period
        return np.where(positions < size, positions, period - repeats_edge - positions)


def _padded_shape(shape: Shape, amounts: Sequence[tuple[Dim, Dim]]) -> Any:
    return tuple(size + a + b for size, (a, b) in zip(shape, amounts, strict=True))
