"""Drives the window with real mouse and key events."""

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QScrollArea, QWidget

# Long enough for kernels to compile on a busy machine.
PATIENCE_MS = 240_000


class Driver:
    def __init__(self, window, qtbot):
        self.window, self.document, self.qtbot = window, window.document, qtbot
        self.crashes = []
        window.document.crashed.connect(self.crashes.append)

    def wait(self, until=lambda: True):
        """Until the workers are idle and the condition holds."""
        for _ in range(2):  # a reply may start a timer that submits more work
            self.qtbot.wait(20)
            self.qtbot.waitUntil(lambda: self.document.is_idle, timeout=PATIENCE_MS)
        self.qtbot.waitUntil(lambda: bool(self.document.is_idle and until()), timeout=30_000)

    def open(self, path):
        self.window.open_file(path)
        self.wait()

    def press(self, keys):
        QTest.keySequence(QApplication.focusWidget() or self.window, QKeySequence(keys))
        self.wait()

    def click(self, widget, point=None):
        point = widget.rect().center() if point is None else point
        QTest.mouseClick(widget, Qt.MouseButton.LeftButton, pos=point)
        self.wait()

    def type_into(self, field, text):
        self.click(field)
        QTest.keySequence(field, QKeySequence("Ctrl+A"))
        QTest.keyClicks(field, text)
        QTest.keyClick(field, Qt.Key.Key_Return)
        self.wait()

    def click_node(self, label):
        canvas, (_, node) = self.window.canvas, self.document.shown.model.locate(label)
        canvas.reveal(node.id, animate=False)
        self.wait()
        self.click(canvas, canvas.point_of(node.id))

    def find(self, object_name):
        """The one widget of that name on show, scrolled into view."""
        (widget,) = (w for w in self.window.findChildren(QWidget, object_name) if w.isVisible())
        for area in self.window.findChildren(QScrollArea):
            if area.isAncestorOf(widget):
                area.ensureWidgetVisible(widget)
        return widget

    def click_row(self, table, row):
        index = table.model().index(row, 1)
        table.scrollTo(index)
        self.click(table.viewport(), table.visualRect(index).center())
