"""How one convolution of known sizes is computed: its kernel, its tables and its packed weights."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from opscope.engine import limits
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.memory_format import PLAIN
from opscope.engine.graph.stored import Array, Stored
from opscope.engine.kernels.arrays import aligned_empty, readable
from opscope.engine.kernels.finish import NOTHING, Finish
from opscope.engine.kernels.grid import Grid, outer_sum, table
from opscope.engine.kernels.product import Product, packing, padded_columns
from opscope.engine.kernels.simd import W
from opscope.engine.kernels.windows import WEIGHTED, Windows
from opscope.engine.ops.context import Context
from opscope.engine.ops.images import (
    BLOCKED,
    FLOAT32,
    arranged,
    copy_image,
    new_image,
    new_value,
    suits_blocking,
)
from opscope.engine.ops.window import (
    Stencil,
    as_slice,
    channelwise,
    input_places,
    margins_for,
    output_places,
    shifted_views,
    tap_places,
)


class ConvPlan:
    """A convolution is one stencil. A transposed one has a stencil for each phase of its strides.

    Its methods take weights as (groups, outputs of a group, inputs of a group, *kernel).
    """

    def __init__(
        self,
        source: tuple[int, ...],
        shape: tuple[int, ...],
        groups: int,
        stencils: Sequence[Stencil],
    ) -> None:
        self.shape, self.groups, self.stencils = shape, groups, stencils
        self.inputs, self.outputs = source[1] // groups, shape[1] // groups
        self.around = margins_for(source, stencils)
        self.depthwise = groups > 1 and self.inputs == self.outputs == 1
        # Channels go last where blocks would be mostly empty, or would straddle the groups.
        straddles = groups > 1 and not self.depthwise
        few = source[1] < W // 2 and not self.depthwise
        self.input_lanes = source[1] if few or (straddles and self.inputs % W) else W
        blocked = self.depthwise or (suits_blocking(shape) and not (straddles and self.outputs % W))
        self.output_lanes = W if blocked else shape[1]
        self.layout = Layout(
            FLOAT32, shape, BLOCKED if blocked and suits_blocking(shape) else PLAIN
        )
        self._blocked = blocked
        self._segment = self.inputs if straddles and self.inputs % W else W
        self.packing_key = (groups, tuple(tuple(walk.taps for walk in s) for s in stencils))
        self.kernel = "depthwise" if self.depthwise else "direct"
        self.flops = 2 * shape[0] * shape[1] * self.inputs
        self.flops *= sum(math.prod(len(w.outputs) * len(w.taps) for w in s) for s in stencils)

    def pack(self, weights: Array) -> Array:
        """Flat, in the order in which the kernel reads them, with zeros up to whole vectors."""
        sizes = [self._packed_size(stencil) for stencil in self.stencils]
        packed = aligned_empty((sum(sizes),))
        for stencil, part in zip(self.stencils, np.split(packed, np.cumsum(sizes)), strict=False):
            taps = weights
            for axis, walk in enumerate(stencil, 3):
                if walk.taps != range(weights.shape[axis]):
                    taps = taps.take(np.array(walk.taps, np.intp), axis)
            if part.size:
                self._pack_taps(taps.reshape(*weights.shape[:3], -1), part)
        return readable(packed)

    def _packed_size(self, stencil: Stencil) -> int:
        taps = math.prod(len(walk.taps) for walk in stencil)
        if self.depthwise:
            return padded_columns(self.groups) * taps
        return self.groups * padded_columns(self.outputs) * self.inputs * taps

    def _pack_taps(self, taps: Array, packed: Array) -> None:
        count = taps.shape[3]
        if self.depthwise:
            padded = np.pad(taps[:, 0, 0], ((0, -self.groups % W), (0, 0)))
            packed[:] = padded.reshape(-1, W, count).swapaxes(1, 2).ravel()
            return
        if count > 1:
            pieces = np.split(taps, range(self._segment, self.inputs, self._segment), 2)
            taps = np.concatenate(
                [piece.swapaxes(2, 3).reshape(*taps.shape[:2], -1) for piece in pieces], 2
            )
        depth = self.inputs * count
        starts = np.arange(self.groups) * self.outputs * depth
        packing(starts, depth, self.outputs, 1, depth).bind(readable(taps), packed)()

    def run(
        self,
        ctx: Context,
        x: Array | Stored,
        packed: Array,
        finish: Finish,
        residual: Array | Stored | None = None,
        layout: Layout | None = None,
    ) -> Any:
        """`layout` may add padding to `self.layout`. A residual needs a blocked, dense output."""
        result, final = new_value(ctx, layout or self.layout)
        target = final
        if final.grid.lanes != self.output_lanes:
            target = new_image(ctx, Grid.of(self.shape, self.output_lanes))
        source = arranged(ctx, x, self.input_lanes, self.around)
        added, added_grid = NOTHING, target.grid
        if residual is not None:
            added, added_grid = arranged(ctx, residual, W, ((0, 0),) * len(self.around))
        for tables, start in _tables(self, source.grid, target.grid, added_grid):
            ctx.launch(tables.bind(source.flat, packed[start:], target.flat, finish, added))
        if target is not final:
            copy_image(ctx, target, final)
        ctx.kernel = f"{self.kernel} convolution"
        return result

    def tables(self, stencil: Stencil, source: Grid, target: Grid, added: Grid) -> Any:
        if self.depthwise:
            return channelwise(stencil, source, target, WEIGHTED)
        rows = table(
            outer_sum([source.items(), input_places(stencil, source)]),
            *(outer_sum([g.items(), output_places(stencil, g)]) for g in (target, added)),
        )
        firsts, taps = np.arange(0, self.inputs, self._segment), tap_places(stencil, source)
        lengths = np.repeat(np.minimum(self.inputs - firsts, self._segment), len(taps))
        group = np.arange(self.groups)
        channel = group * self.outputs
        items = table(
            source.channel(group * self.inputs),
            group * (self._packed_size(stencil) // self.groups),
            target.channel(channel),
            added.channel(channel),
            channel,
        )
        runs = outer_sum([source.channel(firsts), taps]), lengths
        steps = (target.steps[1], added.steps[1]) if self._blocked else (W, W)
        return Product(rows, runs, self.outputs, items, steps, self._blocked)

    def run_generic(self, x: Array, weights: Array, bias: Array | None) -> Array:
        """For every type but float32: one matrix product for each tap."""
        limits.TENSOR_BYTES.check(math.prod(self.shape) * x.itemsize, "its output")
        out = np.zeros(self.shape, x.dtype)
        if x.size and out.size:
            padded = np.pad(x, ((0, 0), (0, 0), *self.around))
            for stencil in self.stencils:
                part = out[(..., *(as_slice(walk.outputs) for walk in stencil))]
                for tap, met in shifted_views(padded, self.around, stencil):
                    columns = met.reshape(len(x), self.groups, self.inputs, -1)
                    part += (weights[(..., *tap)] @ columns).reshape(part.shape)
        if bias is not None:
            out += bias.reshape(-1, *[1] * len(self.around))
        return out


@lru_cache(maxsize=512)
def _tables(
    plan: ConvPlan, source: Grid, target: Grid, added: Grid
) -> list[tuple[Product | Windows, int]]:
    """Each stencil's tables, and where its weights start."""
    found, start = [], 0
    for stencil in plan.stencils:
        found.append((plan.tables(stencil, source, target, added), start))
        start += plan._packed_size(stencil)
    return found
