"""Holds a panel in its dock, so that the panel's contents never set the window's size."""

from __future__ import annotations

from PySide6.QtCore import QEvent, QSize, Qt, Signal
from PySide6.QtWidgets import QScrollArea, QWidget

from opscope.app.widgets.basic import Panel

_LEAST = QSize(120, 28)


class Holder(QScrollArea):
    """Its content fills it, and scrolls only in less room than it can shrink to.

    Qt's own `widgetResizable` would give wrapped text, and the tables under it, their preferred
    height, and so scroll nearly always.
    """

    fill_changed = Signal()  # `is_empty` may be new

    def __init__(self, content: QWidget) -> None:
        super().__init__()
        self._content = content
        direct = Qt.FindChildOption.FindDirectChildrenOnly
        self._panel = (
            content if isinstance(content, Panel) else content.findChild(Panel, "", direct)
        )
        self.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.setWidget(content)
        if self._panel:
            self._panel.currentChanged.connect(self._fit)
            self._panel.currentChanged.connect(self.fill_changed)

    @property
    def is_empty(self) -> bool:
        """Whether it shows only the line that says what would fill it."""
        return self._panel is not None and self._panel.currentWidget() is self._panel.hint

    def height_when_empty(self) -> int:
        assert self._panel is not None
        around = self._content.height() - self._panel.height()
        return around + self._panel.hint.heightForWidth(self.width())

    def minimumSizeHint(self) -> QSize:
        return _LEAST

    def viewportEvent(self, event: QEvent) -> bool:
        if event.type() in (QEvent.Type.Resize, QEvent.Type.LayoutRequest, QEvent.Type.Show):
            self._fit()
        return super().viewportEvent(event)

    def _fit(self) -> None:
        room, bar = self.maximumViewportSize(), self.verticalScrollBar().sizeHint().width()
        least = QSize() if self.is_empty else self._content.minimumSizeHint()
        for _ in range(2):  # one scroll bar can call for the other
            is_wide, is_tall = least.width() > room.width(), least.height() > room.height()
            room = self.maximumViewportSize() - QSize(bar * is_tall, bar * is_wide)
        self._content.resize(room.expandedTo(least))
