"""Convolution and transposed convolution, over any number of axes."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, ClassVar

from opscope.engine import limits
from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, Shape, differ, format_shape, maximum, product
from opscope.engine.graph.fact import SMALL, Fact
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.finish import Finish, finish_settings
from opscope.engine.ops.convolution.conv_plan import Channels, ConvPlan, Taps
from opscope.engine.ops.convolution.window import (
    Axis,
    Stencil,
    Walk,
    Window,
    expect_images,
    forward_stencil,
)
from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.checks import common_type, expect_shape
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import FLOAT32
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.core.values import plain

_BIAS_FIRST = finish_settings(bias_first=True)


@dataclass(frozen=True)
class Conv(Window):
    """Operands: the input, weights of (outputs, inputs / groups, *kernel), an optional bias.

    With `bias_first` the sums start at the bias, and so round as those of XNNPACK do. That decides
    which of two almost equal elements a later layer picks.
    """

    groups: int = 1
    bias_first: bool = field(default=False, kw_only=True)

    family: ClassVar[Family] = "convolution"
    kind: ClassVar[str] = "conv"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "bias")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.groups < 1:
            raise GraphError(f"expected at least 1 group, found {self.groups}")

    def infer(self, x: Fact, weights: Fact, bias: Fact | None = None) -> Fact:
        dtype = common_type(x, weights, bias)
        shape, _ = self.geometry(x.shape, weights.shape)
        expect_shape(bias, 2, "the bias", shape[1:2], {0: (1, 0)})
        return Fact.of(dtype, shape)

    def multiply_adds(self, x: Fact, weights: Fact, *others: Any) -> Dim:
        return product(self.geometry(x.shape, weights.shape)[0]) * product(weights.shape[1:])

    def run(self, ctx: Context, x: Array | Stored, weights: Any, bias: Any = None) -> Any:
        weights, bias = plain(ctx, weights), plain(ctx, bias)
        common_type(x, weights, bias)
        plan = plan_of(self, x.shape, weights.shape)
        expect_shape(bias, 2, "the bias", plan.shape[1:2])
        if not _suits_kernel(x, weights):
            return plan.run_generic(plain(ctx, x), self.grouped(weights), bias)
        finish = Finish() if bias is None else Finish(bias=readable(bias))
        finish = finish._replace(settings=_BIAS_FIRST) if self.bias_first else finish
        return plan.run(ctx, x, self.packed(ctx, weights, plan.taps), finish)

    def replays(self, ctx: Context, x: Any, weights: Any, bias: Any = None) -> bool:
        return ctx.is_constant(weights) and _suits_kernel(x, weights)

    def channels(self, weights: tuple[int, ...]) -> Channels:
        inputs, _, outputs = self._channels(weights)
        return Channels(self.groups, inputs // self.groups, outputs // self.groups, len(weights))

    def packed(self, ctx: Context, weights: Array, taps: tuple[Taps, ...]) -> Array:
        def pack() -> Array:
            return self.channels(weights.shape).pack(self.grouped(weights), taps)

        key: Any = type(self), self.groups, taps
        return ctx.derived(weights, key, pack)

    def geometry(self, x: Shape, weights: Shape) -> tuple[Shape, list[Axis]]:
        """The output's shape, and the window along each axis."""
        expect_images(x)
        if len(weights) != len(x):
            raise GraphError(
                f"expected weights of rank {len(x)}, like the input {format_shape(x)}, "
                f"found {format_shape(weights)}",
                [(1, None), (0, None)],
            )
        kernel = weights[2:]
        if 0 in kernel:
            raise GraphError(f"the weights {format_shape(weights)} have no taps", [(1, None)])
        if self.kernel and (
            len(self.kernel) != len(kernel) or any(map(differ, self.kernel, kernel))
        ):
            raise GraphError(
                f"its kernel shape is {format_shape(self.kernel)}, "
                f"but that of its weights is {format_shape(kernel)}",
                [(1, None)],
            )
        if isinstance(weights[0], int) and weights[0] % self.groups:
            raise GraphError(
                f"the {weights[0]} filters cannot be split into {self.groups} groups",
                [(1, 0)],
            )
        inputs, input_axis, outputs = self._channels(weights)
        if differ(x[1], inputs):
            grouping = f" in {self.groups} groups" * (self.groups > 1)
            raise GraphError(
                f"expected {inputs} input channels for the weights {format_shape(weights)}"
                f"{grouping}, found {x[1]}",
                [(0, 1), (1, input_axis)],
            )
        axes = self.axes(x[2:], self.kernel or kernel)
        return (x[0], outputs, *(axis.output for axis in axes)), axes

    def _channels(self, weights: Shape) -> tuple[Any, int, Any]:
        """The input channels, the axis of the weights that gives them, and the output channels."""
        return weights[1] * self.groups, 1, weights[0]

    def grouped(self, weights: Array) -> Array:
        return weights.reshape(self.groups, len(weights) // self.groups, *weights.shape[1:])

    def stencils(self, axes: Sequence[Axis]) -> list[Stencil]:
        return [forward_stencil(axes)]


@dataclass(frozen=True)
class ConvTranspose(Conv):
    """Its weights are (inputs, outputs / groups, *kernel). An `output_shape` overrides the pads."""

    output_padding: tuple[int, ...] = ()
    output_shape: tuple[int, ...] = ()

    kind: ClassVar[str] = "deconv"

    def _channels(self, weights: Shape) -> tuple[Any, int, Any]:
        return weights[0], 0, weights[1] * self.groups

    def grouped(self, weights: Array) -> Array:
        return super().grouped(weights).swapaxes(1, 2)

    def axes(self, sizes: Sequence[Dim], kernel: Sequence[Dim]) -> list[Axis]:
        rank, resolved = len(sizes), []
        extras = self.setting("output_padding", rank, 0)
        # Some exporters list the batch and the channels too.
        whole = len(self.output_shape) == rank + 2
        wanted = self.output_shape[2:] if whole else self.setting("output_shape", rank, 0)
        for index, axis in enumerate(self.declared_axes(sizes, kernel)):
            full = (axis.size - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1
            full += extras[index]
            output, lower = full - axis.lower - axis.upper, axis.lower
            if self.output_shape or self.auto_pad.startswith("same"):
                output = wanted[index] if self.output_shape else axis.size * axis.stride
                total = maximum(full - output, 0)
                lower = total // 2 if self.auto_pad == "same_upper" else total - total // 2
            if isinstance(output, int) and output < 1:
                raise GraphError(
                    f"on axis {index + 2}, an input of {axis.size} gives an output of {output}",
                    [(0, index + 2)],
                )
            resolved.append(axis._replace(output=output, lower=lower))
        return resolved

    def stencils(self, axes: Sequence[Axis]) -> list[Stencil]:
        phases = ([_phase(a, start) for start in range(min(a.stride, a.output))] for a in axes)
        return list(itertools.product(*phases))

    def multiply_adds(self, x: Fact, weights: Fact, *others: Any) -> Dim:
        return product(x.shape) * product(weights.shape[1:])


def _suits_kernel(x: Any, weights: Any) -> bool:
    """The analysis folds tiny tensors, and should not wait for a compiler."""
    sizes = math.prod(x.shape), math.prod(weights.shape)
    return x.dtype == FLOAT32 and min(sizes) > 0 and max(sizes) > SMALL


def _phase(axis: Axis, start: int) -> Walk:
    """The outputs one stride apart all meet the same taps, as in a convolution of stride 1."""
    outputs = range(start, axis.output, axis.stride)
    gaps = {tap: start + axis.lower - tap * axis.dilation for tap in reversed(range(axis.kernel))}
    taps = tuple(tap for tap, gap in gaps.items() if gap % axis.stride == 0)
    return Walk(outputs, range(len(outputs)), tuple(gaps[t] // axis.stride for t in taps), taps)


@lru_cache(maxsize=512)
def plan_of(conv: Conv, x: tuple[int, ...], weights: tuple[int, ...]) -> ConvPlan:
    shape: Any
    shape, axes = conv.geometry(x, weights)
    limits.TENSOR_BYTES.check(4 * math.prod(max(size, 1) for size in shape), "its output")
    return ConvPlan(x, shape, conv.channels(weights), conv.stencils(axes))
