"""Layers on images of (batch, height, width, channels), as formulas over the channels-first ones.

The compiler cancels the transposes that stand between two of them.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import differ, format_shape
from opscope.engine.graph.fact import Undecidable
from opscope.engine.graph.scaling import round_away
from opscope.engine.graph.stored import Array
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.ops.convolution.variants import SizedConvTranspose
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.checks import expect_rank, expect_shape
from opscope.engine.ops.core.formula import Derived, Formula, ints, known, values_of
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.elementwise.activated import Adapter
from opscope.engine.ops.vision.resize import Resize

TO_FIRST, TO_LAST = (0, 3, 1, 2), (0, 2, 3, 1)


@contextmanager
def _blaming(*orders: tuple[int, ...]) -> Iterator[None]:
    """Puts a fault in terms of the operands as they were before these transposes."""
    try:
        yield
    except GraphError as error:
        blame = [
            (slot, orders[slot][axis] if axis is not None and slot < len(orders) else axis)
            for slot, axis in error.blame
        ]
        message = str(error).replace("axis 2", "axis 1").replace("axis 3", "axis 2")
        raise GraphError(message, blame) from error


def _wrong_channels(x: Any, weights: Any, expected: str) -> GraphError:
    return GraphError(
        f"expected {expected} input channels for the weights {format_shape(weights.shape)}, "
        f"found {x.shape[3]}",
        [(0, 3), (1, 3)],
    )


def _expect_filters(x: Any, weights: Any, bias: Any, outputs: int) -> None:
    expect_rank(x, 0, "images", 4)
    expect_rank(weights, 1, "weights", 4)
    expect_shape(bias, 2, "the bias", [weights.shape[outputs]], {0: (1, outputs)})


@dataclass(frozen=True)
class ChannelsLast(Adapter):
    """`op`, whose only image is its first operand."""

    def formula(self, f: Formula, x: Any, *others: Any) -> Any:
        expect_rank(x, 0, "images", 4)
        with _blaming(TO_FIRST):
            return f.transpose(f(self.op, f.transpose(x, *TO_FIRST), *others), *TO_LAST)


@dataclass(frozen=True)
class ImageConv(Adapter):
    """Weights are (outputs, height, width, inputs), and the groups follow from the channels.

    If `depthwise` they are (1, height, width, outputs), and each channel is a group.
    """

    op: Conv
    depthwise: bool = False

    def formula(self, f: Formula, x: Any, weights: Any, bias: Any = None) -> Any:
        _expect_filters(x, weights, bias, 3 * self.depthwise)
        conv = replace(self.op, groups=self.groups(x, weights))
        order = (3, 0, 1, 2) if self.depthwise else TO_FIRST
        with _blaming(TO_FIRST, order):
            y = f(conv, f.transpose(x, *TO_FIRST), f.transpose(weights, *order), bias)
        return f.transpose(y, *TO_LAST)

    def groups(self, x: Any, weights: Any) -> int:
        channels, last = x.shape[3], known(weights.shape[3])
        if not isinstance(channels, int):
            return max(last, 1) if self.depthwise else 1
        if self.depthwise:
            expect_shape(weights, 1, "the weights", (1, None, None, None))
            if not channels or last % channels:
                raise _wrong_channels(x, weights, f"{last}, or a divisor of that, as the")
            return channels
        if (
            not (last and channels)
            or channels % last
            or known(weights.shape[0]) % (channels // last)
        ):
            raise _wrong_channels(x, weights, str(last))
        return channels // last


@dataclass(frozen=True)
class ImageConvTranspose(Adapter):
    """Operands: x, weights of (outputs, height, width, inputs), a bias, and the result's shape.

    Without the last, the operation's own padding decides it.
    """

    op: ConvTranspose

    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "bias", "setting")

    def formula(self, f: Formula, x: Any, weights: Any, bias: Any = None, shape: Any = None) -> Any:
        _expect_filters(x, weights, bias, 0)
        expect_shape(shape, 3, "the output's shape", (4,))
        if differ(x.shape[3], weights.shape[3]):
            raise _wrong_channels(x, weights, str(weights.shape[3]))
        x, weights = f.transpose(x, *TO_FIRST), f.transpose(weights, 3, 0, 1, 2)
        sizes = None if shape is None else f.cut(shape, 0, 1, 3)
        try:
            conv = self.op if sizes is None else self.sized(values_of(sizes))
        except Undecidable:
            whole = SizedConvTranspose(replace(self.op, auto_pad=""), None, False)
            y = f(whole, x, weights, sizes)
            y = y if bias is None else f.add(y, f.per_channel(bias, y))
        else:
            with _blaming(TO_FIRST, (3, 0, 1, 2)):
                y = f(conv, x, weights, bias)
        return f.transpose(y, *TO_LAST)

    def sized(self, sizes: list[int]) -> ConvTranspose:
        return replace(self.op, auto_pad="same_upper", output_shape=tuple(sizes))


@dataclass(frozen=True)
class ImageResize(Derived):
    """Operands: x, and the new height and width. `mode` is linear or nearest."""

    mode: str
    align_corners: bool
    half_pixel: bool

    family: ClassVar[Family] = "shape"
    kind: ClassVar[str] = "resize"
    keeps_scale: ClassVar[bool] = True
    roles: ClassVar[tuple[Role, ...]] = ("data", "setting")

    def formula(self, f: Formula, x: Any, sizes: Any) -> Any:
        expect_rank(x, 0, "images", 4)
        expect_shape(sizes, 1, "the new size", (2,))
        centred = "half_pixel" if self.mode == "linear" else "tf_half_pixel_for_nn"
        coordinates = centred if self.half_pixel else "asymmetric"
        resize = Resize(self.mode, coordinates, "floor", axes=(2, 3))
        if self.align_corners:
            resize = replace(resize, coordinates="align_corners", rounding="round_prefer_ceil")
        if self.mode == "nearest" and (picks := self._uneven_picks(x, sizes)):
            return f.take(f.take(x, ints(picks[0]), 1), ints(picks[1]), 2)
        return f(ChannelsLast(resize), x, None, None, f.cast(sizes))

    def step(self, old: int, new: int) -> np.float32:
        """From one pixel of the result to the next, in the input's pixels."""
        ends = self.align_corners and new > 1
        return np.float32(old - ends) / np.float32(new - ends)

    def _uneven_picks(self, x: Any, sizes: Any) -> list[Array]:
        """Where a position is almost whole, the order of the float32 steps decides the pixel."""
        try:
            pairs = list(zip(map(known, x.shape[1:3]), values_of(sizes), strict=True))
        except Undecidable:
            return []
        if not all(old > 0 and 0 < new < 1 << 24 for old, new in pairs):
            return []
        picks, is_even = [], not self.align_corners
        for old, new in pairs:
            places = (np.arange(new, dtype=np.float32) + self.half_pixel / 2) * self.step(old, new)
            nearest = (round_away if self.align_corners else np.floor)(places)
            picks.append(np.minimum(nearest.astype(np.int64), old - 1))
            is_even &= new % old == 0 and (new // old).bit_count() == 1
        return [] if is_even else picks
