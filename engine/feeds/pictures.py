"""Turns a picture into the tensor that an input expects."""

from __future__ import annotations

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from opscope.engine.errors import FeedError
from opscope.engine.feeds.picture_options import NORMALISATIONS, ImageOptions
from opscope.engine.feeds.samples import accepts
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.checks import check_fits
from opscope.engine.ops.core.values import is_float

_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_STRIDES = (1, 32, 64)  # networks that halve and double their maps need sizes that divide


def read_pixels(path: Path) -> Array:
    """Rows, columns and either grey or RGBA, from 0 to 255, turned the way a viewer shows it."""
    with Image.open(path) as opened:
        image = ImageOps.exif_transpose(opened)
        if image.mode.startswith("I"):
            return np.asarray(image, np.float32)[..., None] / np.float32(257)
        if image.mode == "F":
            return np.asarray(image)[..., None] * np.float32(255)
        return np.asarray(image.convert("RGBA"), np.float32)


def image_feed(pixels: Array, model: Model, name: str, options: ImageOptions) -> Array:
    layout = model.graph.inputs[name]
    axes = _axes(name, layout)
    declared = dict(zip(axes, layout.shape or (), strict=False))
    fixed = {axis: dim for axis, dim in declared.items() if isinstance(dim, int)}
    channels = fixed.get("c", 3 if "c" in axes else 1)
    for shape in (candidates := _candidates(pixels, axes, {**fixed, "c": channels}, options)):
        if len(candidates) == 1 or accepts(model, {name: shape}):
            break
    else:
        shape = candidates[0]
    check_fits(shape, np.float32, f"the input '{name}'")
    size = shape[axes.index("w")], shape[axes.index("h")]
    planes = [_resized(plane, size, options.resize) for plane in _planes(pixels, channels)]
    image = np.stack(planes, axis=-1)
    if layout.dtype is None or is_float(layout.dtype):
        mean, spread = (_per_channel(x, channels) for x in NORMALISATIONS[options.normalise])
        image = (image - mean) / spread
    else:
        image = image.round() - (128 if layout.dtype == np.int8 else 0)
    if options.channels == "bgr" and channels > 1:
        image[..., :3] = image[..., 2::-1].copy()
    if axes.index("c" if "c" in axes else "h") < axes.index("h"):
        image = image.transpose(2, 0, 1)
    return np.broadcast_to(image if "c" in axes else image[..., 0], shape)


def _axes(name: str, layout: Layout) -> str:
    """Which axis is the batch (n), the channels (c), the height (h) and the width (w)."""
    shape = layout.shape
    if shape is None:
        return "nchw"
    for axes in {2: ["hw"], 3: ["chw", "hwc", "nhw"], 4: ["nchw", "nhwc"]}.get(len(shape), []):
        if "c" not in axes or shape[axes.index("c")] in (1, 3, 4):
            return axes
    if len(shape) == 4 and not isinstance(shape[1], int):
        return "nchw"
    raise FeedError(f"the input '{name}' is {format_shape(shape)}, which is not an image's shape")


def _candidates(
    pixels: Array, axes: str, fixed: dict[str, int], options: ImageOptions
) -> list[tuple[int, ...]]:
    """Shapes to try, nearest to the picture's own first."""
    own = dict(zip("hw", pixels.shape, strict=False))
    scale = min(1.0, (options.longest_side or np.inf) / max(own.values()))
    scale = next((fixed[axis] / own[axis] for axis in "hw" if axis in fixed), scale)
    shapes = []
    for stride in _STRIDES:
        sizes = {axis: max(1, round(own[axis] * scale / stride)) * stride for axis in "hw"}
        shapes.append(tuple({"n": 1, **sizes, **fixed}[axis] for axis in axes))
    return list(dict.fromkeys(shapes))


def _planes(pixels: Array, channels: int) -> list[Array]:
    if pixels.shape[-1] == 1:
        colour, alpha = np.repeat(pixels, 3, axis=-1), np.full_like(pixels, 255)
    else:
        colour, alpha = pixels[..., :3], pixels[..., 3:]
    if channels == 4:
        return [*colour.transpose(2, 0, 1), alpha[..., 0]]
    colour = colour + (255 - colour) * (1 - alpha / 255)  # what is transparent lies on white
    if channels == 3:
        return list(colour.transpose(2, 0, 1))
    return [colour[..., 0] if (colour == colour[..., :1]).all() else colour @ _LUMA]


def _resized(plane: Array, size: tuple[int, int], how: str) -> Array:
    image, method = Image.fromarray(np.ascontiguousarray(plane)), Image.Resampling.BILINEAR
    if how == "stretch":
        return np.asarray(image.resize(size, method))
    return np.asarray((ImageOps.fit if how == "crop" else ImageOps.pad)(image, size, method))


def _per_channel(rgb: tuple[float, ...], channels: int) -> Array:
    grey = sum(rgb) / 3
    return np.array([grey] if channels == 1 else [*rgb, grey][:channels], np.float32)
