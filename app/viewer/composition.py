"""Everything that a view draws, worked out on a worker from a value and the user's choices."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from opscope.app.viewer.arrangement import Arrangement, Index, Tiling
from opscope.app.viewer.meaning import Meaning
from opscope.app.viewer.picture import Patch, Picture
from opscope.app.viewer.plots import plotted
from opscope.app.viewer.shading import Shading, shading_for
from opscope.app.viewer.subject import Subject
from opscope.engine.errors import OpscopeError
from opscope.engine.graph.stored import Array
from opscope.engine.outputs.boxes import detect
from opscope.engine.outputs.maps import merged_channels, patch_grid
from opscope.engine.outputs.ranking import are_probabilities, top
from opscope.engine.outputs.sound import channels_of, rulers, spectrogram

TOP_COUNT = 20
_PLANE = Arrangement("plane", (0,), (1,), (), (0, 0))


@dataclass(frozen=True)
class Choices:
    colour_map: str = "auto"
    extent: str = "full"
    raw: bool = False
    real: bool = True
    item: int = 0
    roles: bool = False  # the choosers of rows, columns and tiles are shown
    span: tuple[float, float] | None = None  # what the colours cover, if not the tensor's own range


class Composition(NamedTuple):
    """`content` is what the mode's widget takes. An empty tensor has only a subject.

    A picture that is not of the tensor's own elements, such as a spectrogram, is of `derived`.
    """

    subject: Subject
    arrangement: Arrangement
    meaning: Meaning
    shading: Shading | None = None
    tiling: Tiling | None = None
    content: Any = None
    whole: Patch | None = None
    derived: Subject | None = None
    note: str = ""

    def describe(self, index: Index) -> str:
        if self.derived is None:
            return f"{self.subject.describe(index)}   {self.meaning.words(index)}".rstrip()
        value, picture = self.derived.array[index], self.content
        if self.arrangement.mode == "spectrogram":
            return f"{picture.columns[index[1]]}, {picture.rows[index[0]]} = {value:.1f} dB"
        is_class = self.arrangement.merge == "class" and np.isfinite(value)
        labels = self.meaning.labels(self.arrangement.tiles) if is_class else None
        return f"{self.derived.describe(index)}   {labels(int(value)) if labels else ''}".rstrip()


def compose(
    meaning: Meaning,
    arrangement: Arrangement,
    choices: Choices,
    pixels: tuple[float, float],
    aspect: float,
) -> Composition:
    subject, mode = meaning.subject, arrangement.mode
    found = Composition(subject, arrangement, meaning)
    if mode == "boxes":
        return _boxes(found)
    if not subject.array.size:
        return found
    if not subject.numeric:
        arrangement = replace(arrangement, mode="table")
        return found._replace(arrangement=arrangement, tiling=Tiling(subject.array, arrangement))
    if mode == "channels":
        found = found._replace(content=subject.channels(arrangement.channel_axis))
        return found._replace(shading=_shading(subject, choices))
    tiling = Tiling(subject.array if mode == "table" else subject.numbers, arrangement, aspect)
    if mode == "spectrogram":
        return _spectrogram(found, tiling, choices, pixels)
    if mode == "overlay":
        return _overlay(found, tiling, choices, pixels)
    shading = _shading(subject, replace(choices, colour_map="grey") if mode == "rgb" else choices)
    found = found._replace(shading=shading, tiling=tiling)
    if mode == "top":
        return _top(found, tiling)
    if mode in ("line", "table"):
        return found._replace(content=plotted(tiling) if mode == "line" else None)
    picture = Picture(tiling, shading, subject.padding)
    if tiling.count == 1 and meaning.tokens:
        picture.rows, picture.columns = map(meaning.ticks, arrangement.shown[1:])
    return found._replace(content=picture, whole=picture.whole(*pixels))


def _shading(subject: Subject, choices: Choices) -> Shading:
    found = subject.statistics
    if choices.span:
        found = replace(found, minimum=choices.span[0], maximum=choices.span[1])
    return shading_for(subject.numbers, found, choices.colour_map, choices.extent)


def _top(found: Composition, tiling: Tiling) -> Composition:
    meaning, axes, scores = found.meaning, found.arrangement.columns, tiling.block[0, 0]
    labels, chosen = meaning.labels(axes), meaning.context.labels
    has_softmax = scores.dtype.kind == "f" and not are_probabilities(scores)
    rows = []
    for best in top(scores, TOP_COUNT, labels):
        index = tiling.index_of(0, 0, best.index)
        share = f"{best.probability:.1%}" if has_softmax and len(axes) == 1 else ""
        place = best.index if len(axes) == 1 else list(index)
        rows.append((str(place), str(found.subject.array[index]), best.label, share))
    notes = [f"Labels from {labels.source}."] if labels else []
    if chosen and not labels:
        notes = [f"{chosen.source} has {chosen.count:,} labels, for {len(scores):,} scores."]
    if at := [axis for axis in meaning.tokens if axis not in axes]:
        notes.insert(0, f'At "{meaning.ticks((at[0],))[found.arrangement.indices[at[0]]]}".')
    return found._replace(content=rows, note=" ".join(notes))


def _boxes(found: Composition) -> Composition:
    meaning = found.meaning
    assert meaning.picture is not None
    frame, head, context = meaning.picture.frame, meaning.head, meaning.context
    boxes, note = [], "Press Columns to say where this model has its boxes."
    if head is not None:
        try:
            seen = detect(head, meaning.tensors, frame, context.threshold, meaning.candidates)
            boxes, doubt = seen.boxes, "" if seen.boxes else meaning.picture.doubt
            note = f"{seen.report[0].upper()}{seen.report[1:]}. {doubt}"
        except OpscopeError as error:
            note = f"No boxes can be drawn: {error}."
    return found._replace(content=(meaning.picture.rgb, frame.picture, boxes), note=note)


def _derived(found: Composition, plane: Array, choices: Choices) -> tuple[Composition, Picture]:
    derived, choices = Subject(plane), replace(choices, span=None)
    picture = Picture(Tiling(derived.numbers, _PLANE), _shading(derived, choices))
    return found._replace(derived=derived), picture


def _drawn(found: Composition, picture: Picture, pixels: tuple[float, float]) -> Composition:
    return found._replace(
        shading=picture.shading,
        tiling=picture.tiling,
        content=picture,
        whole=picture.whole(*pixels),
    )


def _overlay(
    found: Composition, tiling: Tiling, choices: Choices, pixels: tuple[float, float]
) -> Composition:
    meaning, block, merge = found.meaning, tiling.block, found.arrangement.merge
    assert meaning.picture is not None
    grid = patch_grid(tiling.width, meaning.picture.size) if tiling.height == 1 else None
    if merge or grid:
        plane = merged_channels(block, merge) if merge else block[0]
        plane = plane[0, -grid[0] * grid[1] :].reshape(grid) if grid else plane
        found, picture = _derived(found, plane, choices)
    else:
        picture = Picture(tiling, _shading(found.subject, choices))
    picture.lay_over(meaning.picture.rgb, meaning.picture.frame)
    return _drawn(found, picture, pixels)


def _spectrogram(
    found: Composition, tiling: Tiling, choices: Choices, pixels: tuple[float, float]
) -> Composition:
    levels, hop = spectrogram(channels_of(tiling.block[0, 0])[0])
    if choices.colour_map == "auto":
        choices = replace(choices, colour_map="sequential")
    found, picture = _derived(found, levels[::-1], choices)
    picture.rows, picture.columns = rulers(levels, hop, found.meaning.rate)
    picture.is_ruler = True
    context = found.meaning.context
    note = "" if context.rate or context.fed_rate else "The sample rate is a guess."
    return _drawn(found, picture, pixels)._replace(note=note)
