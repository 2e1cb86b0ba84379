"""Pictures of outputs, drawn without the window."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageColor, ImageDraw, ImageFont

from opscope.engine.graph.stored import Array
from opscope.engine.outputs.boxes import Box
from opscope.engine.outputs.colours import ELEMENT_COLOURS, ON_BOX, SEQUENTIAL_RAMP
from opscope.engine.outputs.framing import FedPicture

_LEAST_SIDE = 400  # pixels along the longer one, so that titles can be read
_OPACITY = 0.55
_TEXT, _LINE, _MOST_LETTERS = 13, 18, 16
_LARGEST_CELL, _LARGEST_CHART, _RULED_CHART = 48, 4096, (900, 320)


def with_boxes(picture: FedPicture, boxes: Sequence[Box]) -> Image.Image:
    image, scale = _backdrop(picture)
    unit = max(1, max(image.size) // _LEAST_SIDE)
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(10 + 3 * unit)
    for box in reversed(boxes):
        corners, title = [scale * at for at in box[:4]], f" {box.title} "
        pen.rectangle(corners, outline=box.colour, width=unit + 1)
        *_, width, height = font.getbbox(title)
        left, top = max(0, min(corners[0], image.width - width)), max(0, corners[1] - height)
        pen.rectangle((left, top, left + width, top + height), box.colour)
        pen.text((left, top), title, ON_BOX, font)
    return image


def overlaid(picture: FedPicture, plane: Array) -> Image.Image:
    """The plane covers the part of the picture that the input did."""
    image, scale = _backdrop(picture)
    left, top, width, height = (round(scale * at) for at in picture.frame.covered)
    layer = image.copy()
    layer.paste(_coloured(plane, (max(width, 1), max(height, 1))), (left, top))
    return Image.blend(image, layer, _OPACITY)


def chart(plane: Array, rows: Sequence[str], columns: Sequence[str], is_ruler: bool) -> Image.Image:
    """A heatmap with a caption for each row and column, or every few where they do not fit."""
    down, across = plane.shape
    cell = max(1, min(_LARGEST_CELL, max(_LINE, 700 // across), _LARGEST_CHART // across))
    width, height = _RULED_CHART if is_ruler else (across * cell, down * cell)
    font = ImageFont.load_default(_TEXT)
    rows, columns = ([text[:_MOST_LETTERS] for text in texts] for texts in (rows, columns))
    left, widest = (
        round(max(map(font.getlength, texts), default=0)) + 10 for texts in (rows, columns)
    )
    is_turned = not is_ruler and widest > cell
    image = Image.new("RGB", (left + width, height + (widest if is_turned else _LINE)), "white")
    image.paste(_coloured(plane, (width, height)), (left, 0))
    pen, spacing = ImageDraw.Draw(image), 2 if is_ruler else 1
    for at in range(0, len(rows), math.ceil(spacing * _LINE * down / height)):
        middle = max((at + 0.5) * height / down, _LINE / 2)
        pen.text((left - 5, middle), rows[at], "black", font, "rm")
    needed = _LINE if is_turned else widest
    for at in range(0, len(columns), math.ceil(spacing * needed * across / width)):
        caption = Image.new("RGB", (widest, _LINE), "white")
        place, anchor = (widest - 5, "rm") if is_turned else (widest / 2, "mm")
        ImageDraw.Draw(caption).text((place, _LINE / 2), columns[at], "black", font, anchor)
        caption = caption.rotate(90, expand=True) if is_turned else caption
        image.paste(caption, (round(left + (at + 0.5) * width / across - needed / 2), height))
    return image


def _backdrop(picture: FedPicture) -> tuple[Image.Image, float]:
    """With the number of its pixels that stand for one of the picture's."""
    image = Image.fromarray(picture.rgb)
    if (factor := _LEAST_SIDE // max(image.size)) > 1:
        image = image.resize((image.width * factor, image.height * factor))
    return image, image.width / picture.frame.picture[0]


def _coloured(plane: Array, size: tuple[int, int]) -> Image.Image:
    """Over the range of its finite values."""
    plane = plane.astype(np.float64) / 2  # halved against overflow
    for axis, pixels in enumerate(size[::-1]):
        if plane.shape[axis] > pixels:  # the maximum, so that no peak or NaN is lost
            starts = np.arange(pixels) * plane.shape[axis] // pixels
            plane = np.maximum.reduceat(plane, starts, axis)
    finite = plane[np.isfinite(plane)]
    low, span = (finite.min(), np.ptp(finite) or 1) if finite.size else (0, 1)
    shares = np.where(np.isfinite(plane), plane - low, 0) / span
    ramp = np.array([ImageColor.getrgb(colour) for colour in SEQUENTIAL_RAMP])
    stops = np.linspace(0, 1, len(ramp))
    rgb = np.stack([np.interp(shares, stops, band) for band in ramp.T], -1)
    for kind, test in (("NaN", np.isnan), ("+Inf", np.isposinf), ("-Inf", np.isneginf)):
        rgb[test(plane)] = ImageColor.getrgb(ELEMENT_COLOURS[kind])
    return Image.fromarray(rgb.round().astype(np.uint8)).resize(size, Image.Resampling.NEAREST)
