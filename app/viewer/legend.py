"""The line below a view: what the pointer is on, and the key to colours outside the ramp."""

from __future__ import annotations

import re

from PySide6.QtCore import Qt
from PySide6.QtGui import QPainter, QPaintEvent
from PySide6.QtWidgets import QLabel

from opscope.app.theme import ELEMENT_COLOURS
from opscope.engine.runtime.statistics import Statistics


class Readout(QLabel):
    """Where the line does not fit it leaves out whole parts, so that no number is cut."""

    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setMinimumWidth(1)

    @property
    def drawn(self) -> str:
        first = self.text().partition("   ")[0]
        forms = [self.text(), self.text().partition(" = ")[2], first, first.rpartition(" = ")[2]]
        forms.append(re.sub(r"(?<=\d) [a-z]\w*$", "", first))  # a size without its type
        width_of = self.fontMetrics().horizontalAdvance
        fitting = (form for form in forms if form and width_of(form) <= self.width())
        return next(fitting, "…" * bool(first))

    def paintEvent(self, event: QPaintEvent) -> None:
        with QPainter(self) as painter:
            painter.drawText(self.rect(), Qt.AlignmentFlag.AlignVCenter, self.drawn)


class Legend(QLabel):
    def __init__(self) -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.RichText)

    def show_kinds(self, found: Statistics, has_padding: bool) -> None:
        counts = {"NaN": found.nan, "+Inf": found.positive_inf, "-Inf": found.negative_inf}
        entries = {kind: f"{count:,} {kind}" for kind, count in counts.items() if count}
        if has_padding:
            entries["padding"] = "padding"
        swatch = '<span style="color:{}">■</span> {}'.format
        self.setText(
            " ".join(swatch(ELEMENT_COLOURS[kind], text) for kind, text in entries.items())
        )
