"""Shows a study of precision on the canvas and in the Tensor panel."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

from opscope.app.marks import Colouring
from opscope.app.narrowing.narrower import Narrower
from opscope.app.narrowing.report import float_tags, harm_colouring
from opscope.app.shell.colour_chooser import BY_OPERATOR
from opscope.app.shell.window import Window
from opscope.app.viewer.stand_in import StandIn
from opscope.app.viewer.surroundings import Surroundings

if TYPE_CHECKING:
    from opscope.app.comparing.sides_view import SidesView

_COLOURS = "harm"


class Marking(QObject):
    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._window, self._document = window, window.document
        self._narrower, self._stand_in = window.shared(Narrower), window.shared(StandIn)
        self.sides: SidesView | None = None
        self._tags: dict[int, str] = {}
        self._drawn: Any = None
        otherwise = self._stand_in.widget
        self._stand_in.widget = lambda: self._sides() or otherwise()
        window.colours.add(_COLOURS, "Harm", self._colouring)
        self._narrower.changed.connect(self._refresh)
        self._narrower.studied.connect(self._announce)
        window.runner.progressed.connect(self._follow_run)

    def _announce(self) -> None:
        window, runner = self._window, self._window.runner
        if not self._document.is_editable:
            self._document.show(None)
        window.colours.choose(_COLOURS)
        window.show_panel("Precision")
        if not runner.report.started:
            runner.go_to_run(runner.run_index)  # so that each tensor has a histogram

    def _refresh(self) -> None:
        narrower, document, colours = self._narrower, self._document, self._window.colours
        self._window.commands.refresh()
        listing = narrower.listing if narrower.applies and document.is_editable else None
        model = document.snapshot and document.snapshot.model
        if self._drawn == (drawn := (listing, listing and model)):
            return
        self._drawn = drawn
        tags = float_tags(listing.outcome, model) if listing and model else {}
        if tags or document.marks.tags == self._tags:  # a comparison's own tags stay
            document.mark(tags=tags)
        self._tags = tags
        if narrower.listing is None and colours.currentData() == _COLOURS:
            colours.choose(BY_OPERATOR)
        if narrower.listing is None and self.sides:
            self.sides.clear()
        colours.refresh(_COLOURS)
        Surroundings.of(document).change(steps=listing and listing.steps)
        self._stand_in.changed.emit()

    def _colouring(self) -> Colouring | None:
        listing, model = self._drawn or (None, None)
        return harm_colouring(listing.outcome.study, model) if listing and model else None

    def _follow_run(self) -> None:
        if self._narrower.listing:
            self._stand_in.changed.emit()

    def _sides(self) -> QWidget | None:
        """A selected output: narrow, float and their difference, in the run that the user is at."""
        listing, name = self._narrower.listing, self._document.selection.tensor
        if listing is None or self._narrower.is_outdated or not self._document.is_editable:
            return None
        outcome = listing.outcome
        if name is None or name not in outcome.errors.outputs:
            return None
        if self.sides is None:
            # Imported late: it loads pyqtgraph, which would delay the start.
            from opscope.app.comparing.sides_view import SidesView

            self.sides = SidesView(self._document)
        run = min(self._window.runner.run_index, len(outcome.study.cases) - 1)
        self.sides.show_values(
            (outcome, name, run),
            (outcome.to, "float32", "Difference"),
            (name, name, f"{name}: {outcome.to} - float32"),
            lambda: outcome.sides(name, run),
        )
        return self.sides
