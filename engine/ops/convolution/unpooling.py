"""A max pool that notes where each maximum was, and the layer that puts it back there.

Images are (batch, height, width, channels). A place counts row by row within its window.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import UnsupportedError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.convolution.pooling import MaxPool
from opscope.engine.ops.convolution.window import Axis, Window
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.checks import check_fits, checked_shape, expect_rank, expect_shape
from opscope.engine.ops.core.context import Context


def window_views(x: Array, axes: Sequence[Axis], fill: Any) -> Iterator[Array]:
    """For each place in the window, the pixels that it meets."""
    amounts = [(0, 0), *((axis.lower, axis.upper) for axis in axes), (0, 0)]
    if any(map(any, amounts)):
        check_fits(tuple(np.add(x.shape, np.sum(amounts, 1)).tolist()), x.dtype, "its padded input")
        x = np.pad(x, amounts, constant_values=fill)
    rows, columns = axes
    for row in range(rows.kernel):
        band = x[:, row * rows.dilation :: rows.stride][:, : rows.output]
        for column in range(columns.kernel):
            yield band[:, :, column * columns.dilation :: columns.stride][:, :, : columns.output]


@dataclass(frozen=True)
class MaxPoolWithPlaces(Window):
    """The places have the type of the maxima."""

    family: ClassVar[Family] = "pooling"
    kind: ClassVar[str] = MaxPool().kind
    takes_stored: ClassVar[bool] = False

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (facts[0].dtype,) * 2

    def infer(self, x: Fact) -> tuple[Fact, ...]:
        expect_rank(x, 0, "images", 4)
        rows, columns = self.axes(x.shape[1:3], self.kernel)
        return (Fact.of(x.dtype, (x.shape[0], rows.output, columns.output, x.shape[3])),) * 2

    def run(self, ctx: Context, x: Array) -> tuple[Array, Array]:
        places = np.zeros(checked_shape(self, x), x.dtype)
        views = list(window_views(x, self.axes(x.shape[1:3], self.kernel), -np.inf))
        best = views[0].copy()
        # Among equals XNNPACK takes the first, going down each column in turn.
        for place in np.arange(len(views)).reshape(self.kernel).T.ravel()[1:].tolist():
            places += (views[place] > best) * (place - places)
            np.maximum(best, views[place], out=best)
        return best, places


@dataclass(frozen=True)
class MaxUnpool(Window):
    """Operands: the maxima and their places. All other pixels are 0."""

    family: ClassVar[Family] = "pooling"
    takes_stored: ClassVar[bool] = False

    def infer(self, x: Fact, places: Fact) -> Fact:
        expect_rank(x, 0, "images", 4)
        expect_shape(places, 1, "the indices", x.shape)
        if self.kernel != self.strides:
            raise UnsupportedError("windows that overlap or leave gaps are not implemented")
        batch, height, width, channels = x.shape
        return Fact.of(x.dtype, (batch, height * self.kernel[0], width * self.kernel[1], channels))

    def run(self, ctx: Context, x: Array, places: Array) -> Array:
        out = ctx.empty(checked_shape(self, x, places), x.dtype)
        rows, columns = self.kernel
        places, bits = places.astype(np.int32), f"i{x.itemsize}"
        for place in range(rows * columns):
            # Bits are multiplied, and not values, so that an Inf stays in its one place.
            target = out.view(bits)[:, place // columns :: rows, place % columns :: columns]
            np.multiply(x.view(bits), places == place, out=target)
        return out
