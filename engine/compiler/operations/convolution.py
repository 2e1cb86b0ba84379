"""A convolution with what was fused into it, and its packed weights."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from opscope.engine.compiler.operations.epilogue import Epilogue
from opscope.engine.compiler.operations.packed import PACKED, Packed
from opscope.engine.compiler.operations.placed import Placed
from opscope.engine.graph.dims import Dim
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.product import padded_columns
from opscope.engine.kernels.simd import W
from opscope.engine.ops.convolution import winograd
from opscope.engine.ops.convolution.conv import Conv, plan_of
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import expect_shape
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import FLOAT32, Around
from opscope.engine.ops.core.traits import Role
from opscope.engine.ops.core.values import in_layout, plain


@dataclass(frozen=True)
class ConvLayer(Placed):
    """Operands: x, the weights, and optionally the bias, scale, residual and `Finish.after`.

    `weights` is their shape before any padding. A `tile` above 0 selects Winograd's algorithm.
    """

    conv: Conv
    weights: tuple[int, ...]
    epilogue: Epilogue = Epilogue()
    tile: int = 0

    family: ClassVar[Family] = "convolution"
    roles: ClassVar[tuple[Role, ...]] = ("data", "weights", "bias", "scale", "data", "setting")

    def infer(self, x: Fact, *others: Any) -> Fact:
        return Fact(self.layout(FLOAT32, self.conv.geometry(x.shape, self.weights)[0]))

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return (FLOAT32,)

    def margins(self, shape: Any) -> tuple[Around, float]:
        return () if self.tile else plan_of(self.conv, shape, self.weights).around, 0.0

    def replays(self, ctx: Context, *values: Any) -> bool:
        return ctx.is_constant(values[1])

    @property
    def wrapped(self) -> Op:
        return self.conv

    def multiply_adds(self, x: Fact, *others: Any) -> Dim:
        """Neither padded filters nor Winograd's savings count, so it can seem to beat the peak."""
        return self.conv.multiply_adds(x, Fact.of(FLOAT32, self.weights))

    @cached_property
    def _epilogue(self) -> Epilogue:
        return replace(self.epilogue, bias_first=self.conv.bias_first)

    def run(
        self, ctx: Context, x: Any, weights: Any, bias: Any = None, scale: Any = None,
        residual: Any = None, after: Any = None,
    ) -> Any:  # fmt: skip
        plan = plan_of(self.conv, x.shape, self.weights)
        layout = self.layout(FLOAT32, plan.shape)
        if not math.prod(plan.shape):
            return in_layout(ctx, np.zeros(plan.shape, FLOAT32), layout)
        finish = self._epilogue.finish(scale, plain(ctx, bias), after)
        original = weights.original if isinstance(weights, Packed) else plain(ctx, weights)
        expect_shape(original, 1, "the weights", self.weights)

        def direct(ctx: Context, packed: Array | None = None) -> Any:
            packed = self.conv.packed(ctx, original, plan.taps) if packed is None else packed
            return plan.run(ctx, x, packed, finish, residual, layout)

        def redo(out: Array) -> None:
            direct(ctx.writing_to(out))
            ctx.kernel = "direct convolution, as a value is not finite"

        packed = weights.buffer if isinstance(weights, Packed) else None
        if not self.tile:
            return direct(ctx, packed)
        if packed is None:
            packed = PackFilters(self.conv, self.tile).run(ctx, original).buffer
        top, left = (-walk.offsets[0] for walk in plan.stencils[0])
        return winograd.convolve(
            ctx, self.tile, (top, left), x, packed, finish, residual, layout, redo
        )


@dataclass(frozen=True)
class PackFilters(Op):
    """Pads each group's filters with zeros to whole vectors, and puts them in the kernel's order.

    With a `tile`, the filters are those of Winograd's algorithm, and so larger.
    """

    conv: Conv
    tile: int = 0

    family: ClassVar[Family] = "convolution"
    widens: ClassVar[bool] = False
    kind: ClassVar[str] = "pack"

    def infer(self, weights: Any) -> Fact:
        blocks = self._blocks(weights.shape)
        count = blocks * padded_columns(weights.shape[0] // blocks)
        kernel = (self.tile + 2,) * 2 if self.tile else weights.shape[2:]
        return Fact(Layout(FLOAT32, (count, weights.shape[1], *kernel), PACKED))

    def run(self, ctx: Context, weights: Array) -> Packed:
        if self.tile:
            key = "winograd", self.tile
            buffer = ctx.derived(weights, key, lambda: winograd.pack_weights(weights, self.tile))
        else:
            buffer = self.conv.packed(ctx, weights, (tuple(map(range, weights.shape[2:])),))
        ctx.kernel = "pack weights"
        return Packed(buffer, self.infer(weights).layout, weights, self._padded)

    def _blocks(self, shape: tuple[int, ...]) -> int:
        """How many sets of filters are padded separately."""
        return 1 if self.conv.channels(shape).depthwise else self.conv.groups

    def _padded(self, weights: Array) -> Array:
        blocks = self._blocks(weights.shape)
        if self.tile:
            weights = winograd.transformed_weights(weights, self.tile).T
        sets = weights.reshape(blocks, len(weights) // blocks, -1)
        return np.pad(sets, ((0, 0), (0, -sets.shape[1] % W), (0, 0)))
