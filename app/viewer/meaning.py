"""What a tensor's axes stand for in the run: tokens, classes, time or places on the picture."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import cached_property

from opscope.app.viewer.arrangement import MODES, Arrangement, Index
from opscope.app.viewer.subject import Subject
from opscope.app.viewer.surroundings import Context
from opscope.engine.errors import OpscopeError
from opscope.engine.graph.stored import Array
from opscope.engine.outputs.heads import BoxHead
from opscope.engine.outputs.labels import Labels, fitting, token_caption, token_text
from opscope.engine.outputs.maps import map_axes
from opscope.engine.outputs.ranking import evident_scores
from opscope.engine.outputs.sound import LEAST_SAMPLES, USUAL_RATE, is_sound


class Meaning:
    def __init__(self, name: str, subject: Subject, context: Context) -> None:
        self.name, self.subject, self.shape = name, subject, subject.array.shape
        # Raw memory has axes of its own.
        self.context = replace(context, findings=None, tokens=()) if subject.is_raw else context
        self.findings = self.context.findings
        self.picture = self.findings.picture if self.findings else None
        self.rate = context.rate or context.fed_rate or USUAL_RATE
        chosen = [context.labels] if context.labels else []
        self.candidates = [*chosen, *(self.findings.labels if self.findings else ())]

    @property
    def modes(self) -> list[str]:
        if not self.subject.numeric:
            return ["table"]
        offered = {
            "rgb": bool(self._colour_axes),
            "overlay": self.picture is not None and self._map_axes is not None,
            "boxes": self.picture is not None and bool(self.shape),
            "spectrogram": self.is_sound,
        }
        return [mode for mode in MODES if offered.get(mode, True)]

    @property
    def is_sound(self) -> bool:
        array = self.subject.array
        return is_sound(array.shape, array.dtype) and array.size >= LEAST_SAMPLES

    @cached_property
    def head(self) -> BoxHead | None:
        """The user's, unless an edit has taken its tensors away; or else the evident one."""
        with suppress(OpscopeError):
            chosen = BoxHead("").changed(self.context.head)
            graph = self.findings and self.findings.analysis.model.graph
            if chosen.boxes and graph and all(map(graph.defines, chosen.tensors)):
                return chosen
        return self.findings.head if self.findings else None

    @property
    def tensors(self) -> dict[str, Array]:
        """Those in which boxes may be found: the outputs, and this one."""
        return {self.name: self.subject.numbers, **(self.findings.outputs if self.findings else {})}

    @cached_property
    def tokens(self) -> dict[int, tuple[str, ...]]:
        """For each axis that goes through the text."""
        text, past, width = self.context.tokens, self.context.past, self.context.width
        if not text or self.findings is None:
            return {}
        analysis, shape = self.findings.analysis, self.shape
        if self.name in analysis.model.graph.constants:
            return {}
        whole = (*text, *[""] * (past + (width or 0) - len(text)))
        layout, fresh = analysis.layout(self.name), whole[past:]
        # A size that stays when the text's length changes matches it only by chance.
        dims = layout.shape if layout and layout.shape and not width else ()
        fixed = [axis for axis, dim in enumerate(dims) if isinstance(dim, int)]
        last = len(shape) - 1
        if last >= 2 and shape[-2:] == (len(fresh), len(whole)) and last not in fixed:
            return {last - 1: fresh, last: whole}
        runs = {len(fresh): fresh, len(whole): whole}
        axes = [a for a, size in enumerate(shape) if size in runs and size > 1 and a not in fixed]
        return {axes[0]: runs[shape[axes[0]]]} if len(axes) == 1 else {}

    @property
    def is_attention(self) -> bool:
        return len(self.tokens) == 2

    @property
    def axis_names(self) -> list[str]:
        names, rank = list(self.subject.axis_names), len(self.shape)
        for axis in self.tokens:
            names[axis] = "token"
        if self.is_attention:
            names[-2:] = "query", "key"
            if rank > 3 or self.shape[0] > 1:
                names[-3] = "head"
        return names

    def ticks(self, axes: Index) -> tuple[str, ...]:
        """A caption for each place along these axes, if they have any."""
        if len(axes) != 1:
            return ()
        if self.axis_names[axes[0]] == "head":
            return tuple(f"head {head}" for head in range(self.shape[axes[0]]))
        texts = self.tokens.get(axes[0], ())
        return tuple(map(token_caption, texts))

    def words(self, index: Index) -> str:
        """The tokens that an element belongs to."""
        return " → ".join(token_text(texts[index[axis]]) for axis, texts in self.tokens.items())

    def labels(self, axes: Index) -> Labels | None:
        if len(axes) != 1:
            return None
        size, chosen = self.shape[axes[0]], self.context.labels
        if texts := self.tokens.get(axes[0]):
            return Labels("the text", size, texts.__getitem__, are_tokens=True)
        if chosen and abs(chosen.count - size) <= max(1, size // 10):
            return chosen.along(size) or chosen
        return fitting(self.candidates, size)

    def suited(self) -> Arrangement:
        """The view that this tensor most likely calls for."""
        usual = self.subject.arrangement()
        if self.findings is None or not self.subject.numeric:
            return usual
        if self.picture and self.head and self.name in self.head.tensors:
            return replace(usual, mode="boxes")
        if self.name in self.findings.analysis.model.graph.outputs and self._scores:
            return self.in_mode(usual, "top")
        if self.is_attention and usual.mode != "table":
            last = len(self.shape) - 1
            rows = last - 2 if self.shape[-2] == 1 < self.shape[-3] else last - 1
            return Arrangement("plane", (rows,), (last,), (), usual.indices)
        return usual

    def in_mode(self, arrangement: Arrangement, mode: str) -> Arrangement:
        """With the axes that the mode needs: a line has columns, and an image three channels."""
        if mode == arrangement.mode:
            return arrangement
        if arrangement.mode in ("top", "overlay", "spectrogram"):
            arrangement = replace(self.subject.arrangement(), indices=arrangement.indices)
        if mode == "line" and not arrangement.columns:
            arrangement = arrangement.giving("columns", arrangement.rows)
        elif mode == "rgb" and arrangement.tiles not in self._colour_axes:
            arrangement = arrangement.giving("tiles", self._colour_axes[0])
        elif mode == "top" and self.shape:
            axis, place = self._scores or (self._ranked_axis(arrangement), arrangement.indices)
            arrangement = Arrangement(mode, (), (axis,), (), place)
        elif mode == "spectrogram":
            longest = self.shape.index(max(self.shape))
            arrangement = Arrangement(mode, (), (longest,), (), arrangement.indices)
        elif mode == "overlay" and self._map_axes:
            rows, columns = self._map_axes
            rest = [a for a, size in enumerate(self.shape) if size > 1 and a not in rows + columns]
            arrangement = Arrangement(mode, rows, columns, tuple(rest[-1:]), arrangement.indices)
        return replace(arrangement, mode=mode)

    @cached_property
    def _scores(self) -> tuple[int, Index] | None:
        fed = self.context.tokens[self.context.past :]
        return evident_scores(self.name, self.subject.array, self.candidates, fed)

    def _ranked_axis(self, arrangement: Arrangement) -> int:
        axes = [a for a in range(len(self.shape)) if self.shape[a] > 1 and self.labels((a,))]
        named = [axis for axis in axes if axis not in self.tokens or self.is_attention]
        return (named or arrangement.tiles or arrangement.columns or arrangement.rows or (0,))[-1]

    @property
    def _colour_axes(self) -> list[Index]:
        return [(a,) for a, size in enumerate(self.shape) if size in (3, 4) and len(self.shape) > 2]

    @cached_property
    def _map_axes(self) -> tuple[Index, Index] | None:
        """The axes that go down and across the picture. Patches have one axis for both."""
        if self.picture is None:
            return None
        usual = self.subject.arrangement()
        return map_axes(self.shape, self.picture.size, (*usual.rows, *usual.columns))
