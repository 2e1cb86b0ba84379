"""Convolutions whose weights or sizes come in another form."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np

from opscope.engine import limits
from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import differ
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import expect_rank
from opscope.engine.ops.core.formula import (
    FLOAT32,
    Derived,
    Formula,
    ints,
    known,
)
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.shape.padding import Pad


@dataclass(frozen=True)
class GroupedConv(Derived):
    """The weights have a leading axis of groups."""

    conv: Conv

    family: ClassVar[Family] = "convolution"

    @property
    def wrapped(self) -> Op:
        return self.conv

    def formula(self, f: Formula, x: Any, weights: Any) -> Any:
        expect_rank(weights, 1, "grouped weights", x.ndim + 1)
        merged = f.reshape(weights, -1, [known(size) for size in weights.shape[2:]])
        return f(replace(self.conv, groups=known(weights.shape[0])), x, merged)


@dataclass(frozen=True)
class DeclaredConv(Derived):
    """The weights, of any shape, must suit the kernel and the number of `outputs`."""

    conv: Conv
    outputs: int

    family: ClassVar[Family] = "convolution"

    @property
    def wrapped(self) -> Op:
        return self.conv

    def formula(self, f: Formula, x: Any, weights: Any, bias: Any = None) -> Any:
        conv, is_transposed = self.conv, isinstance(self.conv, ConvTranspose)
        each = self.outputs // conv.groups
        if weights.ndim != len(conv.kernel) + 2:
            weights = f.reshape(
                weights, (-1, each) if is_transposed else (self.outputs, -1), conv.kernel
            )
        found = weights.shape[1] * conv.groups if is_transposed else weights.shape[0]
        if differ(found, self.outputs):
            message = f"expected weights for {self.outputs} outputs, found {found}"
            raise GraphError(message, [(1, int(is_transposed))])
        return f(conv, x, weights, bias if bias is None or bias.ndim == 1 else f.reshape(bias, -1))


@dataclass(frozen=True)
class SizedConvTranspose(Derived):
    """An unpadded transposed convolution, cut or extended to the sizes in the third operand.

    The cut starts at `before`, or if that is None is centred.
    """

    conv: Op
    before: tuple[int, ...] | None
    odd_cell_first: bool

    family: ClassVar[Family] = "convolution"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "setting")

    @property
    def wrapped(self) -> Op:
        return self.conv

    def formula(self, f: Formula, x: Any, weights: Any, sizes: Any) -> Any:
        full = f(self.conv, x, weights)
        excess = f.sub(f.sizes(full, 2), f.cast(sizes))
        if self.before is None:
            first = f.div(f.add(f.binary("max", excess, 0), int(self.odd_cell_first)), 2)
        else:
            first = ints(self.before or [0] * (x.ndim - 2))
        return f(Pad(), full, f.sub(0, f.listed(0, 0, first, 0, 0, f.sub(excess, first))))


@dataclass(frozen=True)
class BinaryConv(Derived):
    """Inputs and weights count as 1 where they are above 0, and otherwise as -1."""

    conv: Conv
    pad_value: float

    family: ClassVar[Family] = "convolution"

    @property
    def wrapped(self) -> Op:
        return self.conv

    def formula(self, f: Formula, x: Any, weights: Any) -> Any:
        x, weights = (
            f.sub(f.mul(f.cast(f.binary("greater", bits, 0), FLOAT32), 2), 1)
            for bits in (x, weights)
        )
        if not self.pad_value:
            return f(self.conv, x, weights)
        # The padding is 0 in a convolution, so the input is shifted to make it so.
        shifted = f(self.conv, f.sub(x, self.pad_value), weights)
        totals = f.reduce("sum", weights, range(1, weights.ndim), keep=False)
        return f.add(shifted, f.per_channel(f.mul(totals, self.pad_value), x))


@dataclass(frozen=True)
class ImagePatches(Derived):
    """Each window's elements as channels: by row, then column, then the input's channel."""

    window: Conv

    family: ClassVar[Family] = "convolution"

    def formula(self, f: Formula, x: Any) -> Any:
        expect_rank(x, 0, "images", 4)
        taps, channels = math.prod(self.window.kernel), known(x.shape[1])
        limits.TENSOR_BYTES.check(4 * channels * taps * taps, "its window")
        picks = np.tile(np.eye(taps, dtype=FLOAT32), (channels, 1))
        weights = Tensor.of(picks.reshape(-1, 1, *self.window.kernel))
        patches = f(replace(self.window, groups=channels), x, weights)
        return f.take(patches, np.arange(channels * taps).reshape(-1, taps).T.ravel().tolist(), 1)
