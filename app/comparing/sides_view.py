"""A tensor, its twin and their difference, side by side with linked zoom."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from PySide6.QtWidgets import QSplitter

from opscope.app.viewer.view import TensorView
from opscope.app.widgets.basic import label, tooltip
from opscope.engine.compare.comparison import Comparison
from opscope.engine.compare.difference import Difference
from opscope.engine.errors import OpscopeError

if TYPE_CHECKING:
    from opscope.app.document import Document

_TITLES = ("Model", "Reference", "Difference")


class SidesView(QSplitter):
    def __init__(self, document: Document) -> None:
        super().__init__(childrenCollapsible=False)
        self._document = document
        self._shown: Difference | None = None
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

    def show_sides(self, comparison: Comparison, found: Difference) -> None:
        if found is self._shown:
            return
        self._shown = found
        names = found.tensor, found.twin.name, f"{found.tensor} - {found.twin.name}"

        def show(values: tuple[Any, Any, Any]) -> None:
            for view, title, name, value in zip(
                self.views, self._titles, names, values, strict=True
            ):
                title.setToolTip(tooltip(name))
                if value is None:
                    view.show_hint(found.accumulated.mismatch or "These cannot be subtracted.")
                else:
                    view.show_value(name, value)

        def refuse(error: Exception) -> None:
            for view in self.views:
                view.show_hint(str(error))
            if not isinstance(error, OpscopeError):
                self._document.report(error)

        worker = self._document.run_worker
        worker.submit(lambda _: comparison.sides(found.tensor), show, refuse, key="sides")

    def clear(self) -> None:
        self._shown = None
        for view in self.views:
            view.show_hint("")
