"""The part of the canvas that gestures work on."""

from __future__ import annotations

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from opscope.app.canvas.interact.camera import Camera
from opscope.app.canvas.interact.live_scene import LiveScene
from opscope.app.document import Document


class Viewport(QWidget):
    """A document's scene, seen through a camera."""

    connect_requested = Signal(str, int, int)  # tensor, reading node's id, slot

    def __init__(self, document: Document) -> None:
        super().__init__()
        self.document = document
        self.live_scene, self.camera = LiveScene(document, self), Camera(self)
