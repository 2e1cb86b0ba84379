"""Where an input's pixels lie on the picture that they were cut, padded or stretched from."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from opscope.engine.errors import FeedError, FileError
from opscope.engine.feeds.files import kind_of
from opscope.engine.feeds.pictures import picture_axes, read_pixels
from opscope.engine.feeds.sources import Source
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.values import real_numbers

_LEAST_SIDE, _MOST_SHOWN = 16, 2048


class Frame(NamedTuple):
    """Both sizes are a width and a height."""

    input: tuple[int, int]
    picture: tuple[int, int]
    resize: str = "stretch"

    @property
    def covered(self) -> tuple[float, float, float, float]:
        """The input's left, top, width and height, in the picture's pixels."""
        (width, height), (across, down) = self.picture, self.input
        if self.resize == "stretch":
            return 0, 0, width, height
        scale = (min if self.resize == "crop" else max)(width / across, height / down)
        across_covered, down_covered = across * scale, down * scale
        left, top = (width - across_covered) / 2, (height - down_covered) / 2
        return left, top, across_covered, down_covered

    def on_picture(self, corners: Array) -> Array:
        """Rows of left, top, right and bottom, from fractions of the input to pixels."""
        left, top, width, height = self.covered
        placed = corners * (width, height, width, height) + (left, top, left, top)
        return placed.clip(0, self.picture * 2)


@dataclass(frozen=True, eq=False)
class FedPicture:
    """The picture behind an input: its file if it has one, or else the values that were fed."""

    name: str
    value: Array
    axes: str
    source: Source | None = None

    @property
    def size(self) -> tuple[int, int]:
        return self.value.shape[self.axes.index("w")], self.value.shape[self.axes.index("h")]

    @property
    def frame(self) -> Frame:
        return self._loaded[0]

    @property
    def rgb(self) -> Array:
        """Bytes to draw, which are fewer than its pixels if it is very large."""
        return self._loaded[1]

    @property
    def doubt(self) -> str:
        """For when a model finds nothing: the commonest cause is a scale that nobody chose."""
        if (
            not self.source
            or self.source.images.normalise != "0..1"
            or self.value.dtype.kind in "iu"
        ):
            return ""
        if self.source.images.mean or self.source.images.std:
            return ""
        return "The picture was normalised to 0..1. Many detectors take 0..255, and in bgr."

    @cached_property
    def _loaded(self) -> tuple[Frame, Array]:
        if self.source:
            with suppress(OSError, ValueError, FeedError):  # it has changed since it was fed
                pixels = np.nan_to_num(read_pixels(self.source.path))
                if pixels.shape[-1] == 4:
                    pixels = 255 + (pixels[..., :3] - 255) * (pixels[..., 3:] / 255)
                frame = Frame(self.size, pixels.shape[1::-1], self.source.images.resize)
                return frame, _shown(pixels)
        planes, axes = real_numbers(self.value), self.axes.lstrip("n")
        planes = planes[0] if "n" in self.axes else planes
        planes = np.atleast_3d(np.moveaxis(planes, 0, -1) if axes == "chw" else planes)
        planes = np.nan_to_num(planes[..., :3].astype(np.float64), posinf=0, neginf=0) / 2
        scaled = (planes - planes.min()) / (np.ptp(planes) or 1) * 255
        return Frame(self.size, self.size), _shown(scaled)


def _shown(pixels: Array) -> Array:
    codes = np.broadcast_to(pixels.clip(0, 255).round().astype(np.uint8), (*pixels.shape[:2], 3))
    image = Image.fromarray(np.ascontiguousarray(codes))
    image.thumbnail((_MOST_SHOWN, _MOST_SHOWN))
    return np.asarray(image)


def picture_inputs(graph: Graph, sources: Mapping[str, Source]) -> list[str]:
    """Those that could hold a picture, going by their sizes. Those with a file come first."""

    def could(name: str, layout: Layout) -> bool:
        shape = layout.shape or ()
        return name in sources or (len(shape) == 4 and bool({1, 3} & {shape[1], shape[3]}))

    names = [name for name, layout in graph.required_inputs.items() if could(name, layout)]
    return sorted(names, key=lambda name: name not in sources)


def fed_picture(
    graph: Graph, feeds: Mapping[str, Any], sources: Mapping[str, Source]
) -> FedPicture | None:
    """`sources` has this run's own files."""
    for name in picture_inputs(graph, sources):
        value, source = feeds.get(name), sources.get(name)
        if not isinstance(value, np.ndarray) or value.dtype.kind in "OUSc" or not value.size:
            continue
        with suppress(FeedError, FileError):
            if source and kind_of(source.path) == "image":
                return FedPicture(name, value, picture_axes(name, graph.inputs[name]), source)
            if value.ndim == 4 and not any(word in name for word in ("past", "cache", "mask")):
                picture = FedPicture(name, value, picture_axes(name, Layout(None, value.shape)))
                if min(picture.size) >= _LEAST_SIDE:
                    return picture
    return None
