"""The canvas widget."""

from __future__ import annotations

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from opscope.app.document import Document


class GraphView(QWidget):
    connect_requested = Signal(str, int, int)  # tensor, reading node's id, slot
    operator_dropped = Signal(str, object)  # palette text; (tensor, reader id, slot) or None
    file_dropped = Signal(object, object)  # path; the input's name if dropped on one, else None
    menu_requested = Signal(object)  # a QMenu for the selection, to which features add actions

    def __init__(self, document: Document) -> None:
        super().__init__()
        self._document = document
