"""Drags, drops, menus and dialogs, for the `ui` fixture's driver."""

import contextlib

from PySide6.QtCore import QPointF, Qt
from PySide6.QtGui import QContextMenuEvent, QDragEnterEvent, QDragMoveEvent, QDropEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog, QLineEdit, QMenu, QMessageBox

from opscope.app.assembly import build_window
from tests.support.window import Driver

LEFT, PLAIN = Qt.MouseButton.LeftButton, Qt.KeyboardModifier.NoModifier


def rest(ui):
    """Until nothing glides."""
    canvas = ui.window.canvas
    ui.wait(lambda: not canvas.camera.glide.is_running and not canvas.navigator.glide.is_running)


def node(ui, label):
    return ui.document.shown.model.locate(label)[1]


def labels(ui):
    return [node.label for _, node in ui.document.shown.model.walk()]


def selected(ui):
    names = {node.id: node.label for _, node in ui.document.shown.model.walk()}
    return [names[node_id] for node_id in ui.document.selection.nodes]


def errors(ui):
    return [p.message for p in ui.document.snapshot.problems if p.severity == "error"]


def click_tensor(ui, name):
    canvas = ui.window.canvas
    canvas.reveal(name, animate=False)
    rest(ui)
    ui.click(canvas, canvas.point_of(name))


def add_to_selection(ui, label):
    canvas, node_id = ui.window.canvas, node(ui, label).id
    canvas.reveal(node_id, animate=False)
    rest(ui)
    QTest.mouseClick(canvas, LEFT, Qt.KeyboardModifier.ShiftModifier, canvas.point_of(node_id))
    ui.wait()


def type_text(ui, text, enter=True):
    QTest.keyClicks(QApplication.focusWidget(), text)
    ui.wait()
    if enter:
        if popup := QApplication.activePopupWidget():  # a completer's
            QTest.keyClick(popup, Qt.Key.Key_Escape)
        ui.press("Return")


def drag(ui, start, end, modifier=PLAIN):
    canvas = ui.window.canvas
    QTest.mousePress(canvas, LEFT, modifier, start)
    for point in ((start + end) / 2, end):
        QTest.mouseMove(canvas, point)
    QTest.mouseRelease(canvas, LEFT, modifier, end)
    rest(ui)


def drop_operator(ui, point):
    """The palette's current row. Qt's own drag loop needs a display, so its events are sent."""
    operators, canvas = ui.window.panels["Palette"].operators, ui.window.canvas
    data, copy = operators.mimeData([operators.currentItem()]), Qt.DropAction.CopyAction
    for kind in (QDragEnterEvent, QDragMoveEvent, QDropEvent):
        QApplication.sendEvent(canvas, kind(QPointF(point), copy, data, LEFT, PLAIN))
    rest(ui)


def from_context_menu(ui, title):
    canvas = ui.window.canvas
    event = QContextMenuEvent(
        QContextMenuEvent.Reason.Keyboard, canvas.rect().center(), canvas.pos()
    )
    QApplication.sendEvent(canvas, event)
    _pick(_shown(canvas, QMenu), title)
    _reactivate(ui)
    rest(ui)


def from_menu(ui, top, *titles):
    bar = ui.window.menuBar()
    (action,) = (a for a in bar.actions() if a.text() == f"&{top}")
    QTest.mouseClick(bar, LEFT, pos=bar.actionGeometry(action).center())
    for title in titles:
        ui.qtbot.waitUntil(action.menu().isVisible)
        action = _pick(action.menu(), title)
    _reactivate(ui)
    rest(ui)


def choose_file(ui, path):
    field = _shown(ui.window, QFileDialog).findChild(QLineEdit, "fileNameEdit")
    field.selectAll()
    QTest.keyClicks(field, str(path))
    QTest.keyClick(field, Qt.Key.Key_Return)
    _reactivate(ui)


def answer(ui, choice):
    """The question about unsaved work."""
    box = _shown(ui.window, QMessageBox)
    QTest.mouseClick(box.button(getattr(QMessageBox.StandardButton, choice)), LEFT)
    _reactivate(ui)


def banner_text(ui):
    return ui.window.banner.text.text() if ui.window.banner.isVisible() else ""


def click_banner(ui, title):
    ui.wait(lambda: title in [button.text() for button in ui.window.banner.buttons])
    ui.click(next(button for button in ui.window.banner.buttons if button.text() == title))


@contextlib.contextmanager
def next_start(ui):
    """Another window with the same stored state."""
    window = build_window()
    driver = Driver(window, ui.qtbot)
    window.show()
    driver.wait()
    try:
        yield driver
    finally:
        window.confirm_leaving = lambda proceed: proceed()
        window.close()
        window.document.shut_down(wait_seconds=60)
        window.deleteLater()
    assert not driver.crashes


def _pick(menu, title):
    (action,) = (a for a in menu.actions() if a.text() == title)
    assert action.isEnabled(), title
    QTest.mouseClick(menu, LEFT, pos=menu.actionGeometry(action).center())
    return action


def _shown(parent, kind):
    (widget,) = (w for w in parent.findChildren(kind) if w.isVisible())
    return widget


def _reactivate(ui):
    """There is no window manager to hand the focus back."""
    ui.wait()
    active = QApplication.activeWindow()
    if QApplication.activeModalWidget() is None and (active is None or not active.isVisible()):
        ui.window.activateWindow()
        ui.wait()
