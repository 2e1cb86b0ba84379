"""The Precision panel: what a narrower type does to the model, and what to keep in float."""

from __future__ import annotations

import math
from functools import partial
from typing import TYPE_CHECKING

from PySide6.QtWidgets import QComboBox, QLineEdit, QSizePolicy, QSplitter, QVBoxLayout, QWidget

from opscope.app.document import Message
from opscope.app.narrowing.narrower import TYPES, Narrower
from opscope.app.panels.precision.tables import Tables
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.shell.window import Window
from opscope.app.theme import SPACING, theme
from opscope.app.widgets.basic import Panel, button, icon_button, label, stacked, strip
from opscope.app.widgets.form import paragraph

if TYPE_CHECKING:
    from opscope.app.narrowing.listing import Listing
    from opscope.app.panels.precision.curve import Curve

_HINT = "Measure a type on the current inputs, to see what it would break before you convert."
_OUTDATED = "The model or its inputs have changed since. Measure again."
# Title, what it asks for, its upper end and examples.
_LIMITS = (
    ("Max error", "Take the largest share within this error.", math.inf, "0.02 or 2%"),
    ("Min share", "Take the least error with this share of the work.", 1, "0.7 or 70%"),
)


class PrecisionPanel(QWidget):
    def __init__(self, window: Window) -> None:
        super().__init__()
        self._window, self._narrower = window, window.shared(Narrower)
        self._listing: Listing | None = None
        self.curve: Curve | None = None
        self.types = QComboBox()
        self.types.setAccessibleName("Narrow type")
        self.types.addItems(TYPES)
        self.measure_button = button("Measure", self._measure)
        self.limits = [self._field(title, tip, 84) for title, tip, _, _ in _LIMITS]
        for field in self.limits:
            field.returnPressed.connect(self._set_limits)
        self.convert_button = button("Convert", self._narrower.convert, primary=True)
        self.convert_button.setToolTip("Convert the model as chosen, as one step of the history.")
        tools = (
            icon_button("file-export-outline", "Save a report", partial(self._run, "report")),
            icon_button("close", "Stop measuring", self._narrower.stop),
        )
        self._with_study = *self.limits, self.convert_button, *tools
        top = strip(
            self.types, self.measure_button, *self.limits, label(), self.convert_button, *tools,
            stretch=4,
        )  # fmt: skip
        self.pages = Panel(_HINT)
        self._content = self._build_content()
        self.setProperty("role", "panel")
        column = QVBoxLayout(self)
        column.setContentsMargins(0, 0, 0, 0)
        column.setSpacing(0)
        column.addWidget(top)
        column.addWidget(self.pages, 1)
        self._narrower.changed.connect(self._refresh)
        theme.changed.connect(self._draw)
        self._refresh()

    def _build_content(self) -> QWidget:
        self.warning, self.verdict = paragraph("", "warning"), paragraph("")
        for text in (self.warning, self.verdict):
            text.setContentsMargins(SPACING, 2, SPACING, 2)
        self.tables = Tables(self._window, self._narrower)
        tip = "Keep in float a node, or all that a search finds, such as type:Softmax or layers.3/"
        self.search = self._field("Keep in float…", tip, 130)
        self.search.returnPressed.connect(self._keep_found)
        self.caption = label(role="muted")
        self.caption.setMinimumWidth(1)
        self.caption.setToolTip(
            "The line is a forecast, the dots were measured, and the ring is the choice. "
            "Click the line, or press Left and Right, to pick a point."
        )
        self._plot_side = stacked(strip(self.caption))
        self._halves = QSplitter(childrenCollapsible=False)
        tabs = strip(self.tables.tabs, label(), self.search, stretch=1)
        self._halves.addWidget(stacked(tabs, self.tables))
        self._halves.addWidget(self._plot_side)
        self._halves.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        return stacked(self.warning, self.verdict, self._halves)

    def _field(self, title: str, tip: str, width: int) -> QLineEdit:
        field = QLineEdit(placeholderText=title)
        field.setAccessibleName(title)
        field.setToolTip(tip)
        field.setFixedWidth(width)
        return field

    def _run(self, command: str) -> None:
        self._window.commands.actions[f"precision.{command}"].trigger()

    def _measure(self) -> None:
        self._run(self.types.currentText())

    def _set_limits(self) -> None:
        found: list[float | None] = []
        for field, (title, _, most, examples) in zip(self.limits, _LIMITS, strict=True):
            text = field.text().strip()
            try:
                value = float(text.removesuffix("%") or 0) / (100 if "%" in text else 1)
            except ValueError:
                value = math.nan
            if not (0 <= value <= most and math.isfinite(value)):
                refusal = f"'{text}' is no {title.lower()}. Write one such as {examples}."
                self._window.document.message.emit(Message("error", refusal))
                return
            found.append(value if text else None)
        self._window.document.message.emit(None)
        self._narrower.set_limits((found[0], found[1]))

    def _keep_found(self) -> None:
        if query := self.search.text().strip():
            self._window.document.message.emit(None)
            self._narrower.keep_found(query)
            self.search.selectAll()

    def _refresh(self) -> None:
        narrower, listing = self._narrower, self._narrower.listing
        for widget in self._with_study:
            widget.setVisible(listing is not None)
        self.convert_button.setEnabled(narrower.can_convert)
        self.convert_button.setText("Converted" if narrower.is_converted else "Convert")
        self.tables.show_listing(listing)
        if listing is not self._listing:
            self._listing = listing
            self._draw()
        if listing is None:
            self.pages.show_hint()
            return
        outcome = listing.outcome
        warnings = [_OUTDATED * narrower.is_outdated, listing.shortfall]
        warnings += listing.notes[: bool(outcome.study.sampled)]
        self.warning.setText(text := " ".join(filter(None, warnings)))
        self.warning.setVisible(bool(text))
        self.verdict.setText(" ".join(listing.sentences[bool(listing.shortfall) :]))
        self.verdict.setEnabled(narrower.kept == outcome.kept)  # grey while another is measured
        self.pages.show_content(self._content)

    def _draw(self) -> None:
        if (listing := self._listing) is not None:
            outcome = listing.outcome
            self.types.setCurrentText(outcome.to)
            self.caption.setText(f"Error against the share of the work in {outcome.to}")
            for field, bound in zip(self.limits, outcome.bounds, strict=True):
                field.setText("" if bound is None else f"{bound:g}")
        if listing and self.curve is None:
            # Imported late: it loads pyqtgraph, which would delay the start.
            from opscope.app.panels.precision.curve import Curve

            self.curve = Curve()
            self.curve.picked.connect(self._narrower.pick)
            column = self._plot_side.layout()
            assert column is not None
            column.addWidget(self.curve)
            self._halves.setSizes([6400, 3600])
        if self.curve is not None:
            self.curve.show_listing(listing)


PANEL = PanelRecord("Precision", Place.BOTTOM, 70, PrecisionPanel)
