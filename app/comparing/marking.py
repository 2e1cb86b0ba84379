"""Shows a comparison on the canvas and in the Tensor panel."""

from __future__ import annotations

from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

from opscope.app.comparing.colouring import COLOURINGS, colouring
from opscope.app.comparing.comparer import Comparer
from opscope.app.marks import Colouring, Selection
from opscope.app.shell.colour_chooser import BY_OPERATOR
from opscope.app.shell.window import Window
from opscope.app.viewer.stand_in import StandIn

if TYPE_CHECKING:
    from opscope.app.comparing.sides_view import SidesView

_TAGS = {"removed": "removed after", "type": "retyped", "attribute": "attributes"}
_FEW_CHANGES = 30


class Marking(QObject):
    def __init__(self, window: Window, comparer: Comparer) -> None:
        super().__init__(window)
        self._window, self._document, self._comparer = window, window.document, comparer
        self.sides: SidesView | None = None
        stand_in = window.shared(StandIn)
        stand_in.widget = self._sides
        for key, (title, _) in COLOURINGS.items():
            window.colours.add(key, title, partial(self._colouring, key))
        comparer.changed.connect(stand_in.changed)
        comparer.listing_changed.connect(self._refresh)
        comparer.changed.connect(self._refresh)
        comparer.finished.connect(self._announce)

    def select_first(self) -> None:
        comparison, tolerance = self._comparer.comparison, self._comparer.tolerance
        rows = comparison.differences if comparison else ()
        if tolerance and (first := next((d for d in rows if d.is_over(tolerance)), None)):
            self._document.select(Selection((first.node.id,)), reveal=True)

    def select_cause(self) -> None:
        """Or else the first difference."""
        verdict = self._comparer.verdict
        if verdict and verdict.blamed.nodes:
            ids = tuple(dict.fromkeys(node.id for node in verdict.blamed.nodes))
            self._document.select(Selection(ids), reveal=True)
        else:
            self.select_first()

    def _announce(self) -> None:
        window = self._window
        if not self._document.is_editable:
            self._document.show(None)
        if window.colours.currentData() not in COLOURINGS:
            window.colours.choose("error")
        window.show_panel("Compare")
        self.select_cause()

    def _refresh(self) -> None:
        comparison, colours = self._comparer.comparison, self._window.colours
        changes = comparison.reference.changes if comparison else ()
        if len(changes) > _FEW_CHANGES and not self._comparer.lists_structure:
            changes = ()  # their tags would bury the colours
        tags = {c.node_id: _TAGS.get(c.kind, c.kind) for c in reversed(changes) if c.node_id}
        if verdict := self._comparer.verdict:
            tags = {node.id: "cause" for node in verdict.blamed.nodes} | tags
        if tags != self._document.marks.tags:
            self._document.mark(tags=tags)
        if comparison is None and colours.currentData() in COLOURINGS:
            colours.choose(BY_OPERATOR)
        if comparison is None and self.sides:
            self.sides.clear()
        colours.refresh(*COLOURINGS)
        self._window.commands.refresh()

    def _colouring(self, key: str) -> Colouring | None:
        comparison = self._comparer.comparison
        found = colouring(key, comparison.differences if comparison else ())
        if found and self._comparer.is_outdated:
            return found._replace(title=f"{found.title} (outdated)")
        return found

    def _sides(self) -> QWidget | None:
        comparer = self._comparer
        found = comparer.selected() if comparer.shows_both else None
        if found is None or comparer.comparison is None or comparer.fed is None:
            return None
        if self.sides is None:
            # Imported late: it loads pyqtgraph, which would delay the start.
            from opscope.app.comparing.sides_view import SidesView

            self.sides = SidesView(self._document)
        self.sides.show_sides(comparer.comparison, found, comparer.fed)
        return self.sides
