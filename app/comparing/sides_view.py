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

if TYPE_CHECKING:
    from opscope.app.comparing.compared_feeds import ComparedFeeds
    from opscope.app.document import Document

_TITLES = ("Model", "Reference", "Difference")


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

        def show(values: Sequence[Any]) -> None:
            for view, caption, title, name, value in zip(
                self.views, self._titles, titles, names, values, strict=True
            ):
                caption.setText(title)
                caption.setToolTip(tooltip(name))
                side = self.views.index(view)
                view.in_its_run = partial(_context_of, side, {name: value}, fed)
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
        worker.submit(lambda _: read(), show, refuse, key=f"{id(self)} sides")

    def clear(self) -> None:
        self._shown = None
        for view in self.views:
            view.show_hint("")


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
