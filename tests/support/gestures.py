"""Drops, menus and file dialogs, by real events."""

from PySide6.QtCore import QMimeData, QPointF, Qt, QTimer, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog, QLineEdit, QMenu

_LEFT, _NO_KEYS = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


def drop_file(ui, widget, point, path):
    data, copy = QMimeData(), Qt.DropAction.CopyAction
    data.setUrls([QUrl.fromLocalFile(str(path))])
    QApplication.sendEvent(widget, QDragEnterEvent(QPointF(point), copy, data, _LEFT, _NO_KEYS))
    QApplication.sendEvent(widget, QDropEvent(QPointF(point), copy, data, _LEFT, _NO_KEYS))
    ui.wait()


def answer_file_dialog(file):
    """Answers the next one to open."""

    def answer():
        dialog = QApplication.activeModalWidget()
        if not isinstance(dialog, QFileDialog):
            QTimer.singleShot(10, answer)
            return
        field = dialog.findChild(QLineEdit, "fileNameEdit")
        field.setText(str(file))
        QTest.keyClick(field, Qt.Key.Key_Return)

    QTimer.singleShot(0, answer)


def choose(ui, *titles, file=None):
    """Click through the open menu, or else the menu bar. `file` answers the dialog that follows."""
    if file is not None:
        answer_file_dialog(file)
    menu = QApplication.activePopupWidget() or ui.window.menuBar()
    for title in titles:
        (action,) = (a for a in menu.actions() if a.text().replace("&", "") == title)
        assert action.isEnabled(), title
        QTest.mouseClick(menu, _LEFT, pos=menu.actionGeometry(action).center())
        if title != titles[-1]:
            ui.qtbot.waitUntil(lambda m=menu: QApplication.activePopupWidget() not in (None, m))
            menu = QApplication.activePopupWidget()
            assert isinstance(menu, QMenu)
    ui.window.activateWindow()
    ui.wait()


def pick(ui, box, text):
    """An entry of a combo box, by the arrow keys."""
    steps = box.findText(text) - box.currentIndex()
    assert box.findText(text) >= 0, text
    for _ in range(abs(steps)):
        QTest.keyClick(box, Qt.Key.Key_Down if steps > 0 else Qt.Key.Key_Up)
        ui.wait()


def show_tab(ui, title):
    choose(ui, "View", "Panels", title)
    return ui.window.panels[title]


def tensor_view(ui):
    """The Tensor panel's main view, once it has drawn."""
    panel = ui.window.panels["Tensor"]
    ui.wait(lambda: panel.board is not None and panel.board.main.shown is not None)
    assert panel.board.isVisible()
    return panel.board.main


def selected_labels(ui):
    nodes = ui.document.shown.model.graph.nodes
    return [nodes[i].label for i in ui.document.selection.nodes]
