"""Shows a comparison on the canvas and in the Tensor panel."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

from opscope.app.comparing.comparer import Comparer
from opscope.app.marks import Colouring, Selection
from opscope.app.shell.colour_chooser import BY_OPERATOR
from opscope.app.shell.window import Window
from opscope.app.viewer.stand_in import StandIn

if TYPE_CHECKING:
    from opscope.app.comparing.sides_view import SidesView
    from opscope.engine.compare.difference import Difference
    from opscope.engine.compare.metrics import Errors

_COLOURINGS: dict[str, tuple[str, Callable[[Difference], Errors | None]]] = {
    "error": ("Error", lambda found: found.accumulated),
    "own_error": ("Own error", lambda found: found.own),
}
_TAGS = {"removed": "removed after", "type": "retyped", "attribute": "attributes"}
_FEW_CHANGES = 30
_DECADES, _LEAST_TOP = 3, 1e-3  # so that rounding noise never looks hot


class Marking(QObject):
    def __init__(self, window: Window, comparer: Comparer) -> None:
        super().__init__(window)
        self._window, self._document, self._comparer = window, window.document, comparer
        self.sides: SidesView | None = None
        stand_in = window.shared(StandIn)
        stand_in.widget = self._sides
        for key, (title, errors_of) in _COLOURINGS.items():
            window.colours.add(key, title, lambda t=title, e=errors_of: self._colouring(t, e))  # type: ignore[misc]
        comparer.changed.connect(stand_in.changed)
        comparer.listing_changed.connect(self._refresh)
        comparer.changed.connect(self._refresh)
        comparer.finished.connect(self._announce)

    def select_first(self) -> None:
        comparison, tolerance = self._comparer.comparison, self._comparer.tolerance
        rows = comparison.differences if comparison else ()
        if tolerance and (first := next((d for d in rows if d.is_over(tolerance)), None)):
            self._document.select(Selection((first.node.id,)), reveal=True)

    def _announce(self) -> None:
        window = self._window
        if not self._document.is_editable:
            self._document.show(None)
        if window.colours.currentData() not in _COLOURINGS:
            window.colours.choose("error")
        window.show_panel("Compare")
        window.make_room("Compare", height=0.32)
        self.select_first()

    def _refresh(self) -> None:
        comparison, colours = self._comparer.comparison, self._window.colours
        changes = comparison.reference.changes if comparison else ()
        if len(changes) > _FEW_CHANGES and not self._comparer.lists_structure:
            changes = ()  # their tags would bury the colours
        tags = {c.node_id: _TAGS.get(c.kind, c.kind) for c in reversed(changes) if c.node_id}
        if tags != self._document.marks.tags:
            self._document.mark(tags=tags)
        if comparison is None and colours.currentData() in _COLOURINGS:
            colours.choose(BY_OPERATOR)
        if comparison is None and self.sides:
            self.sides.clear()
        colours.refresh(*_COLOURINGS)
        self._window.commands.refresh()

    def _colouring(
        self, title: str, errors_of: Callable[[Difference], Errors | None]
    ) -> Colouring | None:
        comparison = self._comparer.comparison
        errors: dict[int, float] = {}
        for found in comparison.differences if comparison else ():
            if (each := errors_of(found)) is not None:
                error = math.inf if each.nonfinite else each.relative
                errors[found.node.id] = max(error, errors.get(found.node.id, 0))
        if not errors:
            return None
        high = max([_LEAST_TOP, *filter(math.isfinite, errors.values())])
        low = high / 10**_DECADES
        values = {i: math.log10(min(max(e, low), high) / low) / _DECADES for i, e in errors.items()}
        return Colouring(title, values, f"{low:.1e}", f"{high:.1e}")

    def _sides(self) -> QWidget | None:
        comparer = self._comparer
        found = comparer.selected() if comparer.shows_both else None
        if found is None or comparer.comparison is None:
            return None
        if self.sides is None:
            # Imported late: it loads pyqtgraph, which would delay the start.
            from opscope.app.comparing.sides_view import SidesView

            self.sides = SidesView(self._document)
        self.sides.show_sides(comparer.comparison, found)
        if not self.sides.isVisible():
            self._window.make_room("Tensor", width=0.46)
        return self.sides
