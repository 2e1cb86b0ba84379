"""The window's side of the debugger."""

from __future__ import annotations

from PySide6.QtCore import QObject, Signal

from opscope.app.document import Document


class Runner(QObject):
    changed = Signal()

    def __init__(self, document: Document) -> None:
        super().__init__(document)
        self._document = document
