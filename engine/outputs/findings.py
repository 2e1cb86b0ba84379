"""One run's outputs in the user's terms, for the window, the command line and scripts alike."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from opscope.engine.analysis.real_values import find_quantisation
from opscope.engine.errors import OpscopeError
from opscope.engine.graph.stored import Array
from opscope.engine.outputs.boxes import THRESHOLD, Detections, detect
from opscope.engine.outputs.framing import FedPicture, Frame
from opscope.engine.outputs.heads import BoxHead, evident_head, parse_head
from opscope.engine.outputs.labels import Labels, fitting
from opscope.engine.outputs.ranking import Ranked, evident_scores, top, vector_at

if TYPE_CHECKING:
    from opscope.engine.analysis.infer import Analysis


def real_outputs(
    analysis: Analysis, read: Callable[[str], Any], names: Sequence[str]
) -> dict[str, Array]:
    """Those that are computed arrays of numbers, with real values in place of quantised codes."""
    graph, outputs = analysis.model.graph, {}
    for name in names:
        with suppress(OpscopeError, KeyError):  # it or its scales were not computed, or not kept
            value = read(name)
            if isinstance(value, np.ndarray) and value.dtype.kind not in "OUSc":
                outputs[name] = value
                if value.dtype.kind in "iu" and (
                    codes := find_quantisation(graph, name, analysis.binder)
                ):
                    outputs[name] = codes.real_values(value, read)
    return outputs


@dataclass(frozen=True, eq=False)
class Findings:
    """`labels` are candidates, the likeliest first. `tokens` are those that this run was fed."""

    analysis: Analysis
    outputs: Mapping[str, Array]
    picture: FedPicture | None = None
    labels: Sequence[Labels] = ()
    tokens: Sequence[str] = ()

    @cached_property
    def head(self) -> BoxHead | None:
        """The detector's, if it is evident."""
        if self.picture is None:
            return None
        return evident_head(self.analysis.model.graph, self.analysis.binder, self.outputs)

    def boxes(
        self, head: str = "", threshold: float = THRESHOLD, frame: Frame | None = None
    ) -> Detections | None:
        """None if there is no evident head, and none is described."""
        if head and self.picture is None:
            raise OpscopeError("no input holds a picture, so there is nothing to put boxes on")
        chosen = parse_head(head, self.outputs, self.head) if head else self.head
        if chosen is None or self.picture is None:
            return None
        return detect(chosen, self.outputs, frame or self.picture.frame, threshold, self.labels)

    def top(self, count: int) -> dict[str, list[Ranked]]:
        """For each output that evidently scores classes or tokens."""
        found, taken = {}, self.head.tensors if self.head else ()
        for name, array in self.outputs.items():
            place = None if name in taken else evident_scores(name, array, self.labels, self.tokens)
            if place:
                scores = vector_at(array, *place)
                found[name] = top(scores, count, fitting(self.labels, len(scores)))
        return found
