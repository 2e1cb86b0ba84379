"""Operations that put an image together: from blocks, from pooled values or from a file's bytes."""

from __future__ import annotations

import io
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import Unknown, product
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.convolution.window import Window, as_slice, forward_stencil
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import (
    axis_index,
    checked_shape,
    expect_rank,
    expect_shape,
    split_evenly,
)
from opscope.engine.ops.core.context import Context

_FILE_FORMATS = ("BMP", "JPEG", "JPEG2000", "PNG", "PPM", "TIFF", "WEBP")


@dataclass(frozen=True)
class Col2Im(Op):
    """Adds up blocks, given as [batch, channels * taps, positions], where they lie in an image."""

    window: Window

    family: ClassVar[Family] = "shape"

    def infer(self, x: Fact, image: Fact, block: Fact) -> Fact:
        expect_shape(block, 2, "the block's shape", image.shape)
        sizes = image.sizes()
        grid = [axis.output for axis in self.window.axes(sizes, block.sizes())]
        expect_shape(x, 0, "the blocks", [None, None, product(grid)], {2: (1, None)})
        if isinstance(taps := product(block.sizes()), int):
            split_evenly(x.shape[1], taps, "taps", (0, 1))
        return Fact.of(x.dtype, (x.shape[0], x.shape[1] // taps, *sizes))

    def run(self, ctx: Context, x: Array, image: Array, block: Array) -> Array:
        shape = checked_shape(self, x, image, block)
        if x.dtype == object:
            raise GraphError("text cannot be added up", [(0, None)])
        axes = self.window.axes(shape[2:], block.tolist())
        blocks = x.reshape(*shape[:2], *block, *(axis.output for axis in axes))
        padded = np.zeros((*shape[:2], *(a.lower + a.size + a.upper for a in axes)), x.dtype)
        walks = list(zip(forward_stencil(axes), axes, strict=True))
        for tap in np.ndindex(*block):
            where = (
                as_slice(walk.inputs, axis.lower + walk.offsets[k])
                for k, (walk, axis) in zip(tap, walks, strict=True)
            )
            padded[:, :, *where] += blocks[:, :, *tap]
        return padded[:, :, *(slice(a.lower, a.lower + a.size) for a in axes)].copy()


@dataclass(frozen=True)
class MaxUnpool(Op):
    """Puts each value at its index in the flattened output, and zeros elsewhere."""

    window: Window

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False

    def infer(self, x: Fact, indices: Fact, shape: Fact | None = None) -> Fact:
        expect_rank(x, 0, "an input", len(self.window.kernel) + 2)
        expect_shape(indices, 1, "the indices", x.shape, {k: (0, k) for k in range(x.ndim)})
        if shape is not None:
            expect_shape(shape, 2, "the output's shape", [x.ndim])
            return Fact.of(x.dtype, shape.sizes())
        axes = self.window.declared_axes(x.shape[2:], self.window.kernel)
        sizes = ((a.size - 1) * a.stride + a.kernel - a.lower - a.upper for a in axes)
        return Fact.of(x.dtype, (*x.shape[:2], *sizes))

    def run(self, ctx: Context, x: Array, indices: Array, shape: Array | None = None) -> Array:
        out = np.zeros(checked_shape(self, x, indices, shape), x.dtype)
        for index in indices[(indices < 0) | (indices >= out.size)][:1]:
            raise GraphError(f"index {index} is outside an output of {out.size}", [(1, None)])
        out.reshape(-1)[indices.ravel()] = x.ravel()
        return out


@dataclass(frozen=True)
class CenterCropPad(Op):
    axes: tuple[int, ...] | None

    family: ClassVar[Family] = "shape"
    widens: ClassVar[bool] = False

    def infer(self, x: Fact, sizes: Fact) -> Fact:
        axes = range(x.ndim) if self.axes is None else [axis_index(k, x.ndim) for k in self.axes]
        expect_shape(sizes, 1, "the sizes", [len(axes)])
        wanted = dict(zip(axes, sizes.sizes(), strict=True))
        return Fact.of(x.dtype, (wanted.get(axis, size) for axis, size in enumerate(x.shape)))

    def run(self, ctx: Context, x: Array, sizes: Array) -> Array:
        out = np.zeros(checked_shape(self, x, sizes), x.dtype)
        shared = list(map(min, x.shape, out.shape))
        source, target = (
            tuple(slice((n - k) // 2, (n + k) // 2) for n, k in zip(shape, shared, strict=True))
            for shape in (x.shape, out.shape)
        )
        out[target] = x[source]
        return out


@dataclass(frozen=True)
class ImageDecoder(Op):
    """Gives [height, width, channels], which is empty for bytes that cannot be decoded."""

    pixel_format: str  # RGB, BGR or Grayscale

    family: ClassVar[Family] = "shape"

    def infer(self, data: Fact) -> Fact:
        size = Unknown("it depends on the encoded image")
        return Fact.of(np.uint8, (size, size, self._channels))

    def run(self, ctx: Context, data: Array) -> Array:
        from PIL import Image  # few models need it

        ctx.kernel = "Pillow"
        try:
            with Image.open(io.BytesIO(data.tobytes()), formats=_FILE_FORMATS) as image:
                pixels = np.atleast_3d(
                    np.array(image.convert("L" if self._channels == 1 else "RGB"))
                )
        except Image.DecompressionBombError as error:
            raise GraphError(str(error)) from error
        except (OSError, SyntaxError, ValueError):
            return np.empty((0, 0, self._channels), np.uint8)
        return pixels[..., :: -1 if self.pixel_format == "BGR" else 1].copy()

    @property
    def _channels(self) -> int:
        return 1 if self.pixel_format == "Grayscale" else 3
