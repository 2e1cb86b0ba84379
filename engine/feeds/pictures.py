"""Turns a picture into the tensor that an input expects."""

from __future__ import annotations

from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from opscope.engine.errors import FeedError
from opscope.engine.feeds.picture_options import ImageOptions
from opscope.engine.feeds.samples import accepts
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.checks import check_fits
from opscope.engine.ops.core.values import is_float

_TIFF = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_LUMA = np.array([0.299, 0.587, 0.114], np.float32)
_MOST_ENLARGED = 1 << 24  # pixels; beyond that, the fixed side is rather the length of a sound
_STRIDES = (1, 32, 64)  # networks that halve and double their maps need sizes that divide


def read_pixels(path: Path, notes: list[str] | None = None) -> Array:
    """Rows, columns and either grey or RGBA, from 0 to 255, turned the way a viewer shows it.

    `notes` is told of a scale that had to be judged from the values.
    """
    if (samples := _deep_tiff(path)) is None:
        with Image.open(path) as opened:
            image = ImageOps.exif_transpose(opened)
            if not image.mode.startswith(("I", "F")):
                return np.asarray(image.convert("RGBA"), np.float32)
            # Pillow widens a 16-bit PGM to 32 bits.
            array = np.asarray(
                image, np.uint16 if opened.format == "PPM" and image.mode == "I" else None
            )
            samples = _Samples(array[..., None], 8 * array.itemsize)
    white, note = _white(samples)
    if note and notes is not None:
        notes.append(note)
    pixels = (samples.values * (255 / white)).astype(np.float32)
    pixels = 255 - pixels if samples.inverted else pixels
    if pixels.shape[-1] == 2:
        return pixels[..., [0, 0, 0, 1]]
    return (
        np.dstack([pixels, np.full_like(pixels[..., 0], 255)]) if pixels.shape[-1] == 3 else pixels
    )


class _Samples(NamedTuple):
    values: Array
    bits: int
    inverted: bool = False  # 0 stands for white


def _deep_tiff(path: Path) -> _Samples | None:
    """A TIFF of more than 8 bits, whose signs, depth and colours Pillow would lose."""
    with path.open("rb") as file:
        if file.read(4) not in _TIFF:
            return None
    import tifffile

    with tifffile.TiffFile(path) as tiff:
        if not tiff.pages:
            raise FeedError("the TIFF file holds no picture")
        page = tiff.pages.first
        bits, colours = page.bitspersample, page.photometric
        if page.dtype is None or page.dtype.itemsize == 1 or colours not in (0, 1, 2):
            return None
        check_fits(page.shape, np.float64, "the picture")
        try:
            values = page.asarray()
            values = np.moveaxis(values, page.axes.index("S"), -1) if "S" in page.axes else values
            turn = int(page.tags.valueof("Orientation", 1))
        except (ValueError, ImportError, NotImplementedError):  # only Pillow has its compression
            with Image.open(path) as image:
                if not image.mode.startswith(("I", "F")):
                    return None
                values, turn = np.asarray(ImageOps.exif_transpose(image)).astype(page.dtype), 1
    values = np.atleast_3d(values)
    if values.ndim > 3 or values.shape[-1] > 4:
        raise FeedError(f"it is {format_shape(values.shape)}, not a picture: save it as .npy")
    values = values.swapaxes(0, 1) if turn > 4 else values
    values = values[:: -1 if turn in (3, 4, 7, 8) else 1, :: -1 if turn in (2, 3, 6, 7) else 1]
    return _Samples(values, bits, colours == 0)


def _white(samples: _Samples) -> tuple[float, str]:
    """The value that stands for white. Only types of up to 16 bits have an agreed one."""
    values, floating = samples.values, samples.values.dtype.kind == "f"
    finite = values[np.isfinite(values)]
    low, high = float(finite.min(initial=0)), float(finite.max(initial=0))
    full = 2 ** (samples.bits - (values.dtype.kind == "i")) - 1
    if low >= 0 and not floating and samples.bits <= 16:
        dark = f"a {samples.bits}-bit picture uses little of its range to {full:,}, so it is dark"
        return full, dark if 0 < high <= full / 16 else ""
    for white in (1, 255, 65535) if floating else (255, 65535, full):
        slack = 0.1 * white * floating  # resampling overshoots
        if -slack <= low and high <= white + slack:
            if floating and white > 1 and high < white / 16:
                break
            kind = "floating-point" if floating else f"{samples.bits}-bit"
            return white, f"going by its values, a {kind} picture is read with {white:,} as white"
    raise FeedError(
        f"its values run from {low:g} to {high:g}, so it is unclear which are black and white: "
        "scale it from 0 to 1, or save it as .npy to feed it as it is"
    )


def image_feed(pixels: Array, model: Model, name: str, options: ImageOptions) -> Array:
    layout = model.graph.inputs[name]
    axes = picture_axes(name, layout)
    declared = dict(zip(axes, layout.shape or (), strict=False))
    fixed = {axis: dim for axis, dim in declared.items() if isinstance(dim, int)}
    if not options.longest_side and not fixed.keys() & {"h", "w"}:
        fixed |= dict(zip("hw", options.size, strict=False))
    channels = fixed.get("c", 3 if "c" in axes else 1)
    for shape in (candidates := _candidates(pixels, axes, {**fixed, "c": channels}, options)):
        if len(candidates) == 1 or accepts(model, {name: shape}):
            break
    else:
        shape = candidates[0]
    check_fits(shape, np.float32, f"the input '{name}'")
    size = shape[axes.index("w")], shape[axes.index("h")]
    if len(fixed.keys() & {"h", "w"}) == 1 and size[0] * size[1] > max(pixels.size, _MOST_ENLARGED):
        raise FeedError(
            f"the input '{name}' is {format_shape(layout.shape or ())}, which is not an image's "
            f"shape: the picture would have to grow to {size[0]:,} by {size[1]:,}"
        )
    planes = [_resized(plane, size, options.resize) for plane in _planes(pixels, channels)]
    image = np.stack(planes, axis=-1)
    scaling = model.graph.quantisation.get(name)
    scaling = scaling if scaling and scaling.dtype == layout.dtype else None
    if scaling or layout.dtype is None or is_float(layout.dtype):
        mean, spread = (_per_channel(x, channels) for x in options.mean_and_spread)
        image = (image - mean) / spread
    else:
        image = image.round() - (128 if layout.dtype == np.int8 else 0)
    if options.channels == "bgr" and channels > 1:
        image[..., :3] = image[..., 2::-1].copy()
    if axes.index("c" if "c" in axes else "h") < axes.index("h"):
        image = image.transpose(2, 0, 1)
    image = np.broadcast_to(image if "c" in axes else image[..., 0], shape)
    return scaling.codes(image) if scaling else image


def picture_axes(name: str, layout: Layout) -> str:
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
    rgb = rgb * 3 if len(rgb) == 1 else rgb
    grey = sum(rgb[:3]) / 3
    return np.array([grey] if channels == 1 else [*rgb, grey][:channels], np.float32)
