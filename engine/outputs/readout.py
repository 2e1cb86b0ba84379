"""What a model made of its input, as text, JSON and a picture, for the command line and scripts."""

from __future__ import annotations

import io
import math
import warnings
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from opscope.engine.errors import NotFoundError, OpscopeError
from opscope.engine.feeds.audio import wav_bytes
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.values import real_numbers
from opscope.engine.outputs import drawing, sound
from opscope.engine.outputs.boxes import THRESHOLD, Box, Detections, check_threshold
from opscope.engine.outputs.findings import Findings, real_outputs
from opscope.engine.outputs.framing import FedPicture, fed_picture
from opscope.engine.outputs.labels import (
    Labels,
    fitting,
    labels_beside,
    labels_within,
    read_labels,
    token_caption,
)
from opscope.engine.outputs.maps import map_axes, merged_channels, patch_grid
from opscope.engine.outputs.places import part_at, split_place
from opscope.engine.outputs.ranking import Ranked, top

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis
    from opscope.engine.feeds.loading import Feeding
    from opscope.engine.feeds.sources import FeedPlan

TOP_COUNT = 5
_MOST_LISTED, _MOST_IN_A_LINE = 20, 3


@dataclass(frozen=True, eq=False, repr=False)
class Readout:
    """One run. `outputs` has real values in place of quantised codes.

    `top` has the best entries of each output that evidently scores classes or tokens. Where a
    method takes a `tensor`, that is an array, or an output's name with perhaps a place in it.
    """

    outputs: Mapping[str, Array]
    top: dict[str, list[Ranked]]
    notes: list[str]
    _feeding: Feeding
    _findings: Findings
    _detections: Detections | None
    _rate: int

    def __repr__(self) -> str:
        sizes = (f"{name}  {format_shape(x.shape)} {x.dtype}" for name, x in self.outputs.items())
        return "\n".join([*self.notes, *(list(self.lines()) or sizes)])

    def _repr_png_(self) -> bytes | None:
        if self._detections is None:
            return None
        self.draw().save(data := io.BytesIO(), "PNG")
        return data.getvalue()

    @property
    def boxes(self) -> list[Box] | None:
        """The best first. None if the model is not known to be a detector."""
        return self._detections and self._detections.boxes

    @property
    def feeds(self) -> dict[str, Any]:
        return self._feeding.feeds

    @property
    def tokens(self) -> tuple[str, ...]:
        """The fed text, piece by piece."""
        return self._feeding.tokens

    def rank(self, tensor: str | Array, count: int = TOP_COUNT) -> list[Ranked]:
        """The highest along the one axis that is longer than 1."""
        scores = self._part(tensor)
        if scores.size != max(scores.shape, default=1):
            raise OpscopeError(
                f"scores of {format_shape(scores.shape)} can be ranked in several ways: give a "
                f"place on every axis but one, such as [{','.join('0' * (scores.ndim - 1))},:]"
            )
        text = Labels("the text", len(self.tokens), self.tokens.__getitem__, are_tokens=True)
        labels = text if scores.size == text.count else fitting(self._findings.labels, scores.size)
        return top(scores, count, labels)

    def draw(self, tensor: str | Array | None = None, merge: str = "mean") -> Image.Image:
        """The input picture with the boxes on it, or a tensor in the terms of what was fed.

        Attention has its tokens, a map lies over the picture, and sound is a spectrogram.
        A map's channels are merged by their "mean", largest "magnitude" or winning "class".
        """
        picture = self._findings.picture
        if tensor is None:
            if self._detections is None or picture is None:
                raise OpscopeError(
                    "no boxes are evident: name the kind of detector, or a tensor to draw"
                )
            return drawing.with_boxes(picture, self._detections.boxes)
        part = self._part(tensor)
        array = real_numbers(part)
        if self.tokens and (image := self._with_tokens(array)):
            return image
        if picture and (plane := _as_map(array, picture, merge)) is not None:
            return drawing.overlaid(picture, plane)
        if sound.is_sound(part.shape, part.dtype) and part.size >= sound.LEAST_SAMPLES:
            levels, hop = sound.spectrogram(sound.channels_of(part)[0])
            return drawing.chart(levels[::-1], *sound.rulers(levels, hop, self._known_rate()), True)
        raise OpscopeError(
            f"a tensor of {format_shape(part.shape)} is neither a map of a fed picture, nor "
            "attention over a fed text, nor sound"
        )

    def wav(self, tensor: str | Array | None = None) -> bytes:
        """A 16-bit WAV file of it; by default, of the longest output that could be sound."""
        parts = self.outputs.values() if tensor is None else [self._part(tensor)]
        sounds = [part for part in parts if sound.is_sound(part.shape, part.dtype)]
        if not sounds:
            sizes = ", ".join(f"{format_shape(part.shape)} {part.dtype}" for part in parts)
            raise OpscopeError(f"nothing here looks like audio: {sizes}")
        samples = sound.channels_of(max(sounds, key=np.size))
        for flaw in sound.flaws(samples):
            warnings.warn(flaw, stacklevel=2)
        return wav_bytes(samples, self._known_rate())

    def _known_rate(self) -> int:
        if not self._rate:
            guess = f"the sample rate is taken to be {sound.USUAL_RATE:,} Hz; give the model's own"
            warnings.warn(guess, stacklevel=3)
        return self._rate or sound.USUAL_RATE

    def _part(self, tensor: str | Array) -> Array:
        if not isinstance(tensor, str):
            return part_at("the array", np.asarray(tensor), [])
        name, place = split_place(tensor, self.outputs.__contains__)
        if name not in self.outputs:
            raise NotFoundError(
                f"'{name}' is not one of the outputs, {', '.join(self.outputs)}; for another "
                "tensor, give its array"
            )
        return part_at(name, self.outputs[name], place)

    def _with_tokens(self, array: Array) -> Image.Image | None:
        """The rows are the queries or, of a single query, the heads."""
        keys = list(map(token_caption, self.tokens))
        if array.ndim < 2 or array.shape[-1] != len(keys):
            return None
        rows, queries = array.reshape(-1, len(keys)), keys[self._feeding.past :]
        if array.shape[-2] == 1:
            names = [f"head {head}" for head in range(len(rows))] if len(rows) > 1 else []
            return drawing.chart(rows, names, keys, False)
        if array.shape[-2] == len(queries) < len(rows):
            raise OpscopeError(
                f"attention of {format_shape(array.shape)} has several heads: choose one, with a "
                f"place such as [{','.join('0' * (array.ndim - 2))}]"
            )
        return drawing.chart(rows, queries, keys, False) if len(rows) == len(queries) else None

    def gist(self, count: int = 0) -> str:
        """One line, with that many of the top. With none, it is empty unless they have labels."""
        if found := self._detections:
            titles = ", ".join(box.title for box in found.boxes[:_MOST_IN_A_LINE])
            return f"{found.summary} ({titles})".removesuffix(" ()")
        return "; ".join(
            ", ".join(f"{x.label or f'class {x.index}'} {x.probability:.1%}" for x in shown)
            for best in self.top.values()
            if (shown := best[:count] or [x for x in best[:1] if x.label])
        )

    def to_json(self) -> dict[str, Any]:
        return {
            "top": {name: list(map(_finite, best)) for name, best in self.top.items()},
            "boxes": None if self.boxes is None else [box._asdict() for box in self.boxes],
        }

    def lines(self) -> Iterator[str]:
        for name, best in self.top.items():
            yield f"top of '{name}':" + " every score is NaN" * (not best)
            yield from map(str, best)
        if found := self._detections:
            yield found.report
            if not found.boxes and (picture := self._findings.picture) and picture.doubt:
                yield picture.doubt
            yield from (f"  {box}" for box in found.boxes[:_MOST_LISTED])
            if (more := len(found.boxes) - _MOST_LISTED) > 0:
                yield f"  and {more} more"


class Reader:
    """Reads one run after another in the same way. `head` is as `parse_head` takes it."""

    def __init__(
        self,
        analysis: Analysis,
        plan: FeedPlan,
        labels: Path | None = None,
        top: int = TOP_COUNT,
        head: str = "",
        threshold: float = THRESHOLD,
    ) -> None:
        check_threshold(threshold)
        self._analysis, self._plan, self._top = analysis, plan, top
        self._head, self._threshold = head, threshold
        self._chosen = read_labels(labels) if labels else None
        self._labels = (
            [self._chosen]
            if self._chosen
            else [*labels_within(analysis.model), *labels_beside(plan.model_path, plan.tokenizer)]
        )

    def read(
        self, feeding: Feeding, read: Callable[[str], Any], carried: Collection[str] = ()
    ) -> Readout:
        graph, files = self._analysis.model.graph, feeding.sources(self._plan)
        outputs = real_outputs(self._analysis, read, [n for n in graph.outputs if n not in carried])
        picture, fresh = fed_picture(graph, feeding.feeds, files), feeding.tokens[feeding.past :]
        findings = Findings(self._analysis, outputs, picture, self._labels, fresh)
        boxes = findings.boxes(self._head, self._threshold)
        best = {} if self._head or not self._top else findings.top(self._top)
        notes = []
        is_used = any(x.label for some in best.values() for x in some) or (boxes and boxes.source)
        if (chosen := self._chosen) and not is_used and self._top:
            notes.append(f"the {chosen.count:,} labels of {chosen.source} fit no output")
        rate = self._plan.rate or feeding.rate
        return Readout(outputs, best, notes, feeding, findings, boxes, rate)

    def tensor(self, text: str, read: Callable[[str], Any]) -> Array:
        """Any tensor's real values, at the place that follows its name."""
        name, place = split_place(text, self._analysis.model.graph.defines)
        value = read(name)
        return part_at(name, real_outputs(self._analysis, read, [name]).get(name, value), place)


def _as_map(array: Array, picture: FedPicture, merge: str) -> Array | None:
    """Of the batch's first item."""
    usual = (
        (1, 2)
        if picture.axes.endswith("c") and array.ndim == 4
        else (array.ndim - 2, array.ndim - 1)
    )
    if (axes := map_axes(array.shape, picture.size, usual)) is None:
        return None
    kept = (*axes[0], *axes[1])
    array = array[:1] if array.ndim == 4 and 0 not in kept else array
    sizes = [array.shape[axis] for axis in kept]
    channels = np.moveaxis(array, kept, range(-len(kept), 0)).reshape(-1, *sizes)
    plane = merged_channels(channels, merge)
    grid = None if axes[0] else patch_grid(plane.size, picture.size)
    return plane[-grid[0] * grid[1] :].reshape(grid) if grid else plane


def _finite(entry: Ranked) -> dict[str, Any]:
    """JSON has no NaN or Inf."""
    fields = entry._asdict().items()
    return {k: None if isinstance(x, float) and not math.isfinite(x) else x for k, x in fields}
