"""The key to the colours that lie outside the ramp."""

from __future__ import annotations

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QLabel

from opscope.app.theme import ELEMENT_COLOURS
from opscope.engine.runtime.statistics import Statistics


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
