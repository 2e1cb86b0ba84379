"""A tensor, its twin and their difference, side by side with linked zoom."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
from PySide6.QtWidgets import QSplitter

from opscope.app.viewer.surroundings import Context
from opscope.app.viewer.view import TensorView
from opscope.app.widgets.basic import label, tooltip
from opscope.engine.compare.comparison import Comparison
from opscope.engine.compare.difference import Difference
from opscope.engine.errors import OpscopeError
from opscope.engine.runtime.statistics import statistics_of

if TYPE_CHECKING:
    from opscope.app.comparing.compared_feeds import ComparedFeeds
    from opscope.app.document import Document

_TITLES = ("Model", "Reference", "Difference")
_LEAST_SHARE = 0.25  # of a common range of colours, that each side must use


class SidesView(QSplitter):
    def __init__(self, document: Document) -> None:
        super().__init__(childrenCollapsible=False)
        self._document = document
        self._shown: object = None
        self.views = [TensorView(document) for _ in _TITLES]
        self._titles = [label(title) for title in _TITLES]
        for view, title in zip(self.views, self._titles, strict=True):
            title.setMinimumWidth(1)
            view.figures = ("min", "max")
            view.summary.setWordWrap(False)
            view.header.insertWidget(0, title, 1)
            self.addWidget(view)
        for view in self.views[1:]:
            view.link(self.views[0])
            view.header.removeWidget(view.modes)  # the first chooses for all
            view.modes.setFixedSize(0, 0)
        # So that no difference is the colour of nothing, even if all errors have one sign.
        self.views[-1].choose(colour_map="diverging")
        self.setSizes([1000] * len(self.views))

    def show_sides(self, comparison: Comparison, found: Difference, fed: ComparedFeeds) -> None:
        names = found.tensor, found.twin.name, f"{found.tensor} - {found.twin.name}"
        read, mismatch = partial(comparison.sides, found.tensor), found.accumulated.mismatch
        self.show_values((id(found), found), _TITLES, names, read, mismatch, fed)

    def show_values(
        self,
        key: object,
        titles: Sequence[str],
        names: Sequence[str],
        read: Callable[[], Sequence[Any]],
        mismatch: str = "",
        fed: ComparedFeeds | None = None,
    ) -> None:
        """`read` is called on the run worker, unless the `key` is that of what is on show.

        Without `fed`, the values are of the debugger's run.
        """
        if key == self._shown:
            return
        self._shown = key

        def work(_: object) -> tuple[Sequence[Any], tuple[float, float] | None]:
            values = read()
            return values, _common_span(values[:2])

        def show(outcome: tuple[Sequence[Any], tuple[float, float] | None]) -> None:
            values, span = outcome
            for view, caption, title, name, value in zip(
                self.views, self._titles, titles, names, values, strict=True
            ):
                caption.setText(title)
                caption.setToolTip(tooltip(name))
                side = self.views.index(view)
                view.in_its_run = partial(_context_of, side, {name: value}, fed)
                view.choices = replace(view.choices, span=span if side < 2 else None)
                if value is None:
                    view.show_hint(mismatch or "These cannot be subtracted.")
                else:
                    view.show_value(name, value)

        def refuse(error: Exception) -> None:
            for view in self.views:
                view.show_hint(str(error))
            if not isinstance(error, OpscopeError):
                self._document.report(error)

        worker = self._document.run_worker
        worker.submit(work, show, refuse, key=f"{id(self)} sides")

    def clear(self) -> None:
        self._shown = None
        for view in self.views:
            view.show_hint("")


def _common_span(values: Sequence[Any]) -> tuple[float, float] | None:
    """Equal numbers get equal colours, unless that would leave one side without contrast."""
    ends = []
    for value in values:
        found = statistics_of(value) if isinstance(value, np.ndarray) else None
        if found is None or found.minimum is None or found.maximum is None:
            return None
        ends.append((float(found.minimum), float(found.maximum)))
    low, high = min(low for low, _ in ends), max(high for _, high in ends)
    is_alike = all(top - bottom >= _LEAST_SHARE * (high - low) for bottom, top in ends)
    return (low, high) if is_alike else None


def _context_of(
    side: int, own: dict[str, Any], fed: ComparedFeeds | None, context: Context
) -> Context:
    """Each side has only its own tensor to find boxes in, and the difference has none."""
    if fed and fed.are_two and _TITLES[side] == "Reference":
        return replace(context, findings=None, tokens=())
    context = fed.context(context) if fed else context
    outputs = {n: x for n, x in own.items() if isinstance(x, np.ndarray) and side < 2}
    return replace(
        context, findings=context.findings and replace(context.findings, outputs=outputs)
    )
