"""Everything that a view draws, worked out on a worker from a value and the user's choices."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from opscope.app.viewer.arrangement import PICTURES, Arrangement, Tiling
from opscope.app.viewer.picture import Patch, Picture
from opscope.app.viewer.plots import plotted
from opscope.app.viewer.shading import Shading, shading_for
from opscope.app.viewer.subject import Subject

TOP_COUNT = 20


@dataclass(frozen=True)
class Choices:
    colour_map: str = "auto"
    extent: str = "full"
    raw: bool = False
    real: bool = True
    item: int = 0
    roles: bool = False  # the choosers of rows, columns and tiles are shown


class Composition(NamedTuple):
    """`content` is what the mode's widget takes. An empty tensor has only a subject."""

    subject: Subject
    arrangement: Arrangement
    shading: Shading | None = None
    tiling: Tiling | None = None
    content: Any = None
    whole: Patch | None = None


def compose(
    subject: Subject,
    arrangement: Arrangement,
    choices: Choices,
    pixels: tuple[float, float],
    aspect: float,
) -> Composition:
    if not subject.array.size:
        return Composition(subject, arrangement)
    if not subject.numeric:
        arrangement = replace(arrangement, mode="table")
        return Composition(subject, arrangement, None, Tiling(subject.array, arrangement))
    mode = arrangement.mode
    colour_map = "grey" if mode == "rgb" else choices.colour_map
    shading = shading_for(subject.numbers, subject.statistics, colour_map, choices.extent)
    found = Composition(subject, arrangement, shading)
    if mode == "channels":
        return found._replace(content=subject.channels(arrangement.channel_axis))
    if mode == "top":
        return found._replace(content=subject.top(TOP_COUNT))
    tiling = Tiling(subject.array if mode == "table" else subject.numbers, arrangement, aspect)
    if mode in PICTURES:
        picture = Picture(tiling, shading, subject.padding)
        return found._replace(tiling=tiling, content=picture, whole=picture.whole(*pixels))
    return found._replace(tiling=tiling, content=plotted(tiling) if mode == "line" else None)


def in_mode(arrangement: Arrangement, mode: str, shape: tuple[int, ...]) -> Arrangement:
    """With the axes that the mode needs: a line has columns, and an image three channels."""
    if mode == "line" and not arrangement.columns:
        arrangement = arrangement.giving("columns", arrangement.rows)
    if mode == "rgb" and (axes := colour_axes(shape)) and arrangement.tiles not in axes:
        arrangement = arrangement.giving("tiles", axes[0])
    return replace(arrangement, mode=mode)


def colour_axes(shape: tuple[int, ...]) -> list[tuple[int, ...]]:
    return [(axis,) for axis, size in enumerate(shape) if size in (3, 4) and len(shape) > 2]
