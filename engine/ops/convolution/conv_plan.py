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
from opscope.engine.kernels.arrays import lasting_empty, readable
from opscope.engine.kernels.finish import NOTHING, Finish
from opscope.engine.kernels.grid import Grid, outer_sum, table
from opscope.engine.kernels.product import Product, packing, padded_columns
from opscope.engine.kernels.simd import W
from opscope.engine.kernels.windows import WEIGHTED, Windows
from opscope.engine.ops.convolution.window import (
    Stencil,
    as_slice,
    channelwise,
    input_places,
    margins_for,
    output_places,
    shifted_views,
    tap_places,
)
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import (
    BLOCKED,
    FLOAT32,
    arranged,
    copy_image,
    new_image,
    new_value,
    suits_blocking,
)

# The taps that one stencil uses along each axis.
Taps = tuple[range | tuple[int, ...], ...]


class Channels:
    """What follows from the weights' shape alone. `inputs` and `outputs` are those of one group."""

    def __init__(self, groups: int, inputs: int, outputs: int, rank: int) -> None:
        self.groups, self.inputs, self.outputs = groups, inputs, outputs
        self.depthwise = groups > 1 and inputs == outputs == 1
        grouped = groups > 1 and not self.depthwise
        # Channels go last where blocks would be mostly empty, or would straddle the groups.
        straddled = grouped and inputs % W > 0
        self.reads_blocks = self.depthwise or not (straddled or groups * inputs < W // 2)
        self.segment = inputs if straddled else W
        suits = suits_blocking((1, groups * outputs, *[1] * (rank - 2)))
        self.writes_blocks = self.depthwise or (suits and not (grouped and outputs % W))
        self.format = BLOCKED if suits and self.writes_blocks else PLAIN

    def pack(self, weights: Array, stencils: Sequence[Taps]) -> Array:
        """Flat, in the order in which the kernel reads them, with zeros up to whole vectors.

        `weights` is (groups, outputs, inputs, *kernel).
        """
        sizes = [self.packed_size(taps) for taps in stencils]
        packed = lasting_empty((sum(sizes),))
        for taps, part in zip(stencils, np.split(packed, np.cumsum(sizes)), strict=False):
            chosen = weights
            for axis, along in enumerate(taps, 3):
                if along != range(weights.shape[axis]):
                    chosen = chosen.take(np.array(along, np.intp), axis)
            if part.size:
                self._pack_taps(chosen.reshape(*weights.shape[:3], -1), part)
        return readable(packed)

    def packed_size(self, taps: Taps) -> int:
        count = math.prod(map(len, taps))
        if self.depthwise:
            return padded_columns(self.groups) * count
        return self.groups * padded_columns(self.outputs) * self.inputs * count

    def _pack_taps(self, taps: Array, packed: Array) -> None:
        count = taps.shape[3]
        if self.depthwise:
            padded = np.pad(taps[:, 0, 0], ((0, -self.groups % W), (0, 0)))
            packed[:] = padded.reshape(-1, W, count).swapaxes(1, 2).ravel()
            return
        if count > 1:
            pieces = np.split(taps, range(self.segment, self.inputs, self.segment), 2)
            taps = np.concatenate(
                [piece.swapaxes(2, 3).reshape(*taps.shape[:2], -1) for piece in pieces], 2
            )
        depth = self.inputs * count
        starts = np.arange(self.groups) * self.outputs * depth
        packing(starts, depth, self.outputs, 1, depth).bind(readable(taps), packed)()


class ConvPlan:
    """A convolution is one stencil. A transposed one has one for each phase of its strides."""

    def __init__(
        self,
        source: tuple[int, ...],
        shape: tuple[int, ...],
        channels: Channels,
        stencils: Sequence[Stencil],
    ) -> None:
        self.shape, self.channels, self.stencils = shape, channels, stencils
        self.around = margins_for(source, stencils)
        self.taps = tuple(tuple(walk.taps for walk in stencil) for stencil in stencils)
        self.layout = Layout(FLOAT32, shape, channels.format)
        self._input_lanes = W if channels.reads_blocks else source[1]
        self._output_lanes = W if channels.writes_blocks else shape[1]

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
        if final.grid.lanes != self._output_lanes:
            target = new_image(ctx, Grid.of(self.shape, self._output_lanes))
        source = arranged(ctx, x, self._input_lanes, self.around)
        added, added_grid = NOTHING, target.grid
        if residual is not None:
            added, added_grid = arranged(ctx, residual, W, ((0, 0),) * len(self.around))
        for tables, start in _tables(self, source.grid, target.grid, added_grid):
            ctx.launch(tables.bind(source.flat, packed[start:], target.flat, finish, added))
        if target is not final:
            copy_image(ctx, target, final)
        ctx.kernel = "depthwise convolution" if self.channels.depthwise else "direct convolution"
        return result

    def tables(self, stencil: Stencil, source: Grid, target: Grid, added: Grid) -> Any:
        channels = self.channels
        if channels.depthwise:
            return channelwise(stencil, source, target, WEIGHTED)
        rows = table(
            outer_sum([source.items(), input_places(stencil, source)]),
            *(outer_sum([g.items(), output_places(stencil, g)]) for g in (target, added)),
        )
        firsts, taps = np.arange(0, channels.inputs, channels.segment), tap_places(stencil, source)
        lengths = np.repeat(np.minimum(channels.inputs - firsts, channels.segment), len(taps))
        group = np.arange(channels.groups)
        channel = group * channels.outputs
        items = table(
            source.channel(group * channels.inputs),
            group * (channels.packed_size(tuple(walk.taps for walk in stencil)) // channels.groups),
            target.channel(channel),
            added.channel(channel),
            channel,
        )
        runs = outer_sum([source.channel(firsts), taps]), lengths
        steps = (target.steps[1], added.steps[1]) if channels.writes_blocks else (W, W)
        return Product(rows, runs, channels.outputs, items, steps, channels.writes_blocks)

    def run_generic(self, x: Array, weights: Array, bias: Array | None) -> Array:
        """For every type but float32: one matrix product for each tap."""
        limits.TENSOR_BYTES.check(math.prod(self.shape) * x.itemsize, "its output")
        out = np.zeros(self.shape, x.dtype)
        if x.size and out.size:
            padded = np.pad(x, ((0, 0), (0, 0), *self.around))
            for stencil in self.stencils:
                part = out[:, :, *(as_slice(walk.outputs) for walk in stencil)]
                for tap, met in shifted_views(padded, self.around, stencil):
                    columns = met.reshape(len(x), len(weights), weights.shape[2], -1)
                    of_tap: Any = (..., *tap)
                    part += (weights[of_tap] @ columns).reshape(part.shape)
        if bias is not None:
            out += bias.reshape(-1, *[1] * len(self.around))
        return out


# Few enough that inputs of changing length soon reuse the memory of older tables.
@lru_cache(maxsize=128)
def _tables(
    plan: ConvPlan, source: Grid, target: Grid, added: Grid
) -> list[tuple[Product | Windows, int]]:
    """Each stencil's tables, and where its weights start."""
    found, start = [], 0
    for stencil, taps in zip(plan.stencils, plan.taps, strict=True):
        found.append((plan.tables(stencil, source, target, added), start))
        start += plan.channels.packed_size(taps)
    return found
