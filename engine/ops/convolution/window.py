"""The geometry of a window that slides over images, shared by convolutions and pools."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np

from opscope.engine import limits
from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Dim, ceil_div, format_shape, maximum
from opscope.engine.graph.stored import Array
from opscope.engine.kernels.grid import Grid, Offsets, outer_sum, table
from opscope.engine.kernels.simd import W
from opscope.engine.kernels.windows import Windows
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.image_grids import Around

AUTO_PADS = ("", "same_upper", "same_lower", "valid")


class Axis(NamedTuple):
    """One axis of a window: the sizes of the input and output, and the resolved settings."""

    size: Any
    output: Any
    kernel: Any
    stride: int
    dilation: int
    lower: Any
    upper: Any


class Walk(NamedTuple):
    """Along one axis, output `outputs[j]` weighs input `inputs[j] + offsets[t]` with `taps[t]`."""

    outputs: range
    inputs: range
    offsets: range | tuple[int, ...]
    taps: range | tuple[int, ...]


Stencil = tuple[Walk, ...]


@dataclass(frozen=True)
class Window(Op):
    """Empty settings mean the defaults. `pads` lists every axis's beginning, then every end."""

    strides: tuple[int, ...] = ()
    pads: tuple[int, ...] = ()
    dilations: tuple[int, ...] = ()
    auto_pad: str = ""
    kernel: tuple[int, ...] = ()

    takes_stored: ClassVar[bool] = True

    def __post_init__(self) -> None:
        if self.auto_pad not in AUTO_PADS:
            choices = ", ".join(AUTO_PADS[1:])
            raise GraphError(f"expected auto_pad to be among {choices}, found '{self.auto_pad}'")
        for name, least in (("strides", 1), ("dilations", 1), ("kernel", 1), ("pads", 0)):
            if min(values := getattr(self, name), default=least) < least:
                raise GraphError(f"expected {name} of at least {least}, found {list(values)}")

    def setting(self, name: str, count: int, default: int) -> tuple[int, ...]:
        values = getattr(self, name) or (default,) * count
        if len(values) != count:
            message = f"expected {count} entries in {name} for this input, found {len(values)}"
            raise GraphError(message, [(0, None)])
        return values

    def declared_axes(self, sizes: Sequence[Dim], kernel: Sequence[Dim]) -> Iterator[Axis]:
        """The settings as given, with no output size yet."""
        rank = len(sizes)
        pads = (0,) * 2 * rank if self.auto_pad else self.setting("pads", 2 * rank, 0)
        strides, dilations = self.setting("strides", rank, 1), self.setting("dilations", rank, 1)
        return map(Axis, sizes, [None] * rank, kernel, strides, dilations, pads[:rank], pads[rank:])

    def axes(self, sizes: Sequence[Dim], kernel: Sequence[Dim]) -> list[Axis]:
        resolved = []
        for index, axis in enumerate(self.declared_axes(sizes, kernel), 2):
            extent = (axis.kernel - 1) * axis.dilation + 1
            if self.auto_pad.startswith("same"):
                output = ceil_div(axis.size, axis.stride)
                total = maximum((output - 1) * axis.stride + extent - axis.size, 0)
                lower = total // 2 if self.auto_pad == "same_upper" else total - total // 2
                resolved.append(axis._replace(output=output, lower=lower, upper=total - lower))
                continue
            output = self.output_size(axis, extent)
            if isinstance(output, int) and output < 1:
                padded = axis.size + axis.lower + axis.upper
                raise GraphError(
                    f"its kernel is larger than its input: on axis {index} it spans {extent}, "
                    f"and the input{' with its padding' * (padded != axis.size)} has {padded}",
                    [(0, index)],
                )
            resolved.append(axis._replace(output=output))
        return resolved

    def output_size(self, axis: Axis, extent: Dim) -> Dim:
        return (axis.size + axis.lower + axis.upper - extent) // axis.stride + 1


def expect_images(x: Any) -> None:
    if len(x) < 3:
        found = format_shape(x)
        message = f"expected an input of rank 3 or more (batch, channels, sizes), found {found}"
        raise GraphError(message, [(0, None)])


def forward_stencil(axes: Sequence[Axis]) -> Stencil:
    return tuple(
        Walk(
            range(a.output),
            range(0, a.output * a.stride, a.stride),
            range(-a.lower, a.kernel * a.dilation - a.lower, a.dilation),
            range(a.kernel),
        )
        for a in axes
    )


def margins_for(shape: tuple[int, ...], stencils: Sequence[Stencil]) -> Around:
    """How far the stencils reach beyond an input of this shape."""
    around = []
    for axis, size in enumerate(shape[2:]):
        walks = [s[axis] for s in stencils if s[axis].inputs and s[axis].offsets]
        lowest = min((walk.offsets[0] for walk in walks), default=0)
        highest = max((walk.inputs[-1] + walk.offsets[-1] for walk in walks), default=0)
        around.append((max(0, -lowest), max(0, highest + 1 - size)))
    count = math.prod(Grid.of(shape, 1, around).extents)
    limits.TENSOR_BYTES.check(4 * count, "its padded input")
    return tuple(around)


def as_slice(indices: range, shift: int = 0) -> slice:
    return slice(indices.start + shift, indices.stop + shift, indices.step)


def shifted_views(
    padded: Array, around: Around, stencil: Stencil
) -> Iterator[tuple[tuple[int, ...], Array]]:
    """Each tap of the kernel, with the elements that it meets. For types that have no kernel."""
    for tap in itertools.product(*(zip(walk.taps, walk.offsets, strict=True) for walk in stencil)):
        where = (
            as_slice(walk.inputs, lower + offset)
            for walk, (lower, _), (_, offset) in zip(stencil, around, tap, strict=True)
        )
        yield tuple(index for index, _ in tap), padded[:, :, *where]


def as_indices(indices: range | tuple[int, ...]) -> Offsets:
    if isinstance(indices, range):
        return np.arange(indices.start, indices.stop, indices.step)
    return np.array(indices, np.int64)


def input_places(stencil: Stencil, grid: Grid) -> Offsets:
    return grid.places(as_indices(walk.inputs) for walk in stencil)


def output_places(stencil: Stencil, grid: Grid) -> Offsets:
    return grid.places(as_indices(walk.outputs) for walk in stencil)


def tap_places(stencil: Stencil, grid: Grid) -> Offsets:
    return grid.places(as_indices(walk.offsets) for walk in stencil)


def channelwise(stencil: Stencil, source: Grid, target: Grid, mode: int) -> Windows:
    """The tables of a depthwise convolution or a pool between two blocked images."""
    batch, channels = source.shape[:2]
    firsts = np.arange(0, channels, W)
    starts = [outer_sum([grid.items(), grid.channel(firsts)]) for grid in (source, target)]
    firsts = np.tile(firsts, batch)
    planes = table(*starts, firsts, np.minimum(channels - firsts, W))
    *outer, line = stencil
    first = (*outer, line._replace(outputs=line.outputs[:1], inputs=line.inputs[:1]))
    lines = table(input_places(first, source), output_places(first, target))
    steps = line.inputs.step * W, line.outputs.step * W
    taps = tap_places(stencil, source).reshape(-1, max(len(line.offsets), 1))
    return Windows(lines, len(line.outputs), steps, taps, planes, mode)
