"""Gathers what the views need to know of the run. Only the run worker may touch it."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from opscope.app.running.report import Reading
from opscope.engine.analysis.infer import Analysis
from opscope.engine.errors import OpscopeError
from opscope.engine.feeds.text import token_width
from opscope.engine.graph.stored import Stored
from opscope.engine.outputs.findings import Findings, real_outputs
from opscope.engine.outputs.framing import FedPicture, fed_picture, picture_inputs
from opscope.engine.outputs.labels import labels_beside, labels_within


class RunContext:
    """It gives the same findings for as long as the run is the same, so views are not redrawn."""

    def __init__(self) -> None:
        self._labels = cache(labels_beside)
        self._picture: tuple[Any, FedPicture | None] = None, None
        self._findings: tuple[Any, Findings | None] = None, None

    def gather(
        self, read: Callable[[str], Reading], analysis: Analysis, path: Path | None, finished: bool
    ) -> dict[str, Any]:
        """The fields of a `Context` that the run decides."""
        graph, identities = analysis.model.graph, {}

        def value_of(name: str) -> Any:
            reading = read(name)
            identities[name], value = reading.identity, reading.value
            return value.logical() if isinstance(value, Stored) else value

        with suppress(OpscopeError, StopIteration):  # there is no input, or its feed does not fit
            fed = read(next(iter(graph.required_inputs))).fed
            feeds = {name: value_of(name) for name in picture_inputs(graph, fed.sources)}
            if self._picture[0] != (key := (dict(identities), fed.sources)):
                self._picture = key, fed_picture(graph, feeds, fed.sources)
            picture = self._picture[1]
            outputs = real_outputs(
                analysis, value_of, graph.outputs if picture and finished else ()
            )
            if self._findings[0] != (whole := (analysis, identities, fed)):
                labels = [*labels_within(analysis.model), *self._labels(path, fed.tokenizer)]
                self._findings = whole, Findings(analysis, outputs, picture, labels)
            return {
                "findings": self._findings[1],
                "tokens": fed.tokens,
                "past": fed.past,
                "width": token_width(graph) if fed.tokens else None,
                "fed_rate": fed.rate,
            }
        return {"findings": None, "tokens": (), "fed_rate": 0}
