"""A user who clicks and types at random, on whatever the window offers."""

import random
import time
from contextlib import suppress

import shiboken6
from PySide6.QtCore import QMimeData, QPoint, QPointF, Qt, QTimer, QUrl
from PySide6.QtGui import (
    QContextMenuEvent,
    QDragEnterEvent,
    QDragMoveEvent,
    QDropEvent,
    QKeySequence,
    QWheelEvent,
)
from PySide6.QtTest import QTest
from PySide6.QtWidgets import (
    QAbstractButton,
    QAbstractItemView,
    QAbstractScrollArea,
    QAbstractSlider,
    QAbstractSpinBox,
    QApplication,
    QComboBox,
    QDialog,
    QFileDialog,
    QLineEdit,
    QMenu,
    QMessageBox,
    QTabBar,
    QWidget,
)

from opscope.app.canvas.view import OPERATOR_MIME_TYPE
from opscope.app.shell.crash_report import CrashReport
from tests.support.user import LEFT, PLAIN
from tests.support.window import PATIENCE_MS

_CONTROLS = (
    QAbstractButton, QAbstractItemView, QAbstractSlider, QAbstractSpinBox, QComboBox, QLineEdit,
    QTabBar,
)  # fmt: skip
_TEXTS = (
    "", "0", "1", "2", "3", "-1", "7", "0.5", "nan", "1,1", "2, 2", "1x3x8x8", "N,1,28,28", "N",
    "x", "y", "Conv", "Relu", "Add", "float16", "<b>&", "[", "1e40",
)  # fmt: skip
_KEYS = (
    "Up", "Down", "Left", "Right", "Home", "End", "PgDown", "Return", "Space", "Tab", "Esc", "Del",
    "Backspace", "+", "-", "Ctrl+A", "Ctrl+C", "Ctrl+V", "Ctrl+Z", "F5", "F10",
)  # fmt: skip
_OPERATORS = ("Relu", "Add", "Conv", "Reshape", "Softmax", "Concat", "Split", "If", "ReLU")
_MODIFIERS = (PLAIN, PLAIN, Qt.KeyboardModifier.ShiftModifier, Qt.KeyboardModifier.ControlModifier)
_PAUSE_AFTER_SECONDS = 10  # an edit may have made a loop endless


class RandomUser:
    """`models` and `data` are files in `folder`, and nothing is written anywhere else."""

    def __init__(self, ui, seed, folder, models, data):
        self._window, self._document, self._canvas = ui.window, ui.document, ui.window.canvas
        self._random, self._folder, self._models, self._data = (
            random.Random(seed), folder, models, data,
        )  # fmt: skip
        self.history, self.commands_run, self.dialects = [], set(), set()
        self._is_in_menu, self._answered = False, None
        # Some dialogs and menus run a loop of their own, so only a timer can answer them.
        self._timer = QTimer(ui.window, singleShot=True, interval=15)
        self._timer.timeout.connect(self._answer)

    def act(self):
        weights = {
            self._open_model: 3, self._command: 30, self._show_panel: 8, self._use_control: 28,
            self._click_node: 15, self._use_canvas: 7, self._drop: 3, self._press_key: 6,
        }  # fmt: skip
        (action,) = self._random.choices(list(weights), list(weights.values()))
        self._timer.start()
        try:
            action() if self._document.shown else self._open_model()
            self._settle()
        finally:
            self._timer.stop()
        if self._document.snapshot:
            self.dialects.add(self._document.snapshot.model.dialect)

    def _note(self, text):
        self.history.append(text)

    def _pick(self, choices):
        return self._random.choice(list(choices))

    def _settle(self):
        began, quiet, paused = time.monotonic(), 0, False
        while quiet < 3:  # a reply may start a timer that submits more work
            QApplication.processEvents()
            QTest.qWait(1)
            time.sleep(0.003)
            asking = QApplication.activeModalWidget() or QApplication.activePopupWidget()
            quiet = quiet + 1 if self._document.is_idle and not asking else 0
            waited = time.monotonic() - began
            assert waited < PATIENCE_MS / 1000, f"still busy after {self.history[-5:]}"
            if waited > _PAUSE_AFTER_SECONDS and not paused:
                paused = True
                QTest.keySequence(self._window, QKeySequence("Shift+F5"))
        for report in self._window.findChildren(CrashReport):
            report.hide()
        for other in self._window.windows:
            if other is not self._window:
                other.close_unasked()
        if QApplication.activeWindow() is not self._window:  # there is no window manager
            self._window.activateWindow()
            QApplication.processEvents()

    def _answer(self):
        self._timer.start()
        popup, dialog = QApplication.activePopupWidget(), QApplication.activeModalWidget()
        if self._is_in_menu:
            return
        if isinstance(popup, QMenu):
            self._choose_entry(popup)
        elif popup:
            for keys in self._pick(
                (["Down", "Return"], ["Up", "Return"], ["PgDown", "Return"], [])
            ):
                self._send(popup, keys)
            if _is_shown(popup):
                popup.close()
        elif isinstance(dialog, QFileDialog):
            self._choose_file(dialog)
        elif isinstance(dialog, QMessageBox):
            button = self._pick(dialog.buttons())
            self._note(f"answer {button.text()}")
            QTest.mouseClick(button, LEFT)
        elif dialog and self._random.random() < 0.8:
            self._use_control(dialog)
        elif dialog:
            self._send(dialog, "Esc")

    def _choose_entry(self, menu):
        entries = [a for a in menu.actions() if a.isEnabled() and a.isVisible() and a.text()]
        if not entries or self._random.random() < 0.1:
            self._send(menu, "Esc")
            return
        self._note(f"choose {(entry := self._pick(entries)).text()}")
        QTest.mouseClick(menu, LEFT, pos=menu.actionGeometry(entry).center())

    def _choose_file(self, dialog):
        if dialog is self._answered or self._random.random() < 0.1:  # it refused the last name
            dialog.reject()
            return
        self._answered, wanted = dialog, " ".join(dialog.nameFilters())
        if dialog.acceptMode() == QFileDialog.AcceptMode.AcceptSave:
            suffixes = [word.strip("(*);") for word in wanted.split() if "*." in word]
            path = self._folder / f"saved{self._random.randrange(4)}{self._pick(suffixes or [''])}"
        else:
            files = [*self._models, *self._data]
            path = self._pick([file for file in files if f"*{file.suffix}" in wanted] or files)
        self._note(f"name {path.name}")
        field = dialog.findChild(QLineEdit, "fileNameEdit")
        field.setText(str(path))
        QTest.keyClick(field, Qt.Key.Key_Return)

    def _open_model(self):
        self._note(f"open {(path := self._pick(self._models)).name}")
        self._drop_on(self._window, self._window.rect().center(), _holding(path))

    def _command(self, key=None):
        commands = self._window.commands
        ending = ("file.quit", "window.close")
        enabled = [k for k, a in commands.actions.items() if a.isEnabled() and k not in ending]
        # Those that replace the model would leave no time to work on one.
        rare = ("sample.", "file.new", "file.open", "file.close", "theme.", "panel.", "window.")
        weights = [
            0.2 if k.startswith(rare) else 1 if k in self.commands_run else 4 for k in enabled
        ]
        key = key or self._random.choices(enabled, weights)[0]
        record, action = commands.records[key], commands.actions[key]
        self._note(f"command {key}")
        self.commands_run.add(key)
        if record.shortcut and (not record.menu or self._random.random() < 0.5):
            self._send(self._canvas, self._pick(record.shortcut.split("; ")))
        elif record.menu:
            parts = record.menu.split("/")
            menus = [commands.menu("/".join(parts[: n + 1])) for n in range(len(parts))]
            self._walk(menus, action)

    def _walk(self, menus, action):
        holder, self._is_in_menu = self._window.menuBar(), True
        for menu in menus:
            QTest.mouseClick(holder, LEFT, pos=holder.actionGeometry(menu.menuAction()).center())
            for _ in range(100):
                if not menu.isVisible():
                    QTest.qWait(10)
            holder = menu
        self._is_in_menu = False
        if holder.isVisible():
            QTest.mouseClick(holder, LEFT, pos=holder.actionGeometry(action).center())

    def _show_panel(self):
        self._command(f"panel.{(title := self._pick(self._window.panels))}")
        self._settle()
        self._use_control(self._window.panels[title])

    def _use_control(self, within=None):
        dialogs = [d for d in self._window.findChildren(QDialog) if d.isVisible()]
        within = within or (self._pick(dialogs) if dialogs else self._window)
        controls = [widget for widget in within.findChildren(QWidget) if _is_usable(widget)]
        if not controls or (within in dialogs and self._random.random() < 0.15):
            self._send(within, "Esc")
            return
        widget = self._pick(controls)
        name = widget.text() if isinstance(widget, QAbstractButton) else widget.objectName()
        self._note(f"use {type(widget).__name__} '{name}' in {type(widget.parent()).__name__}")
        if isinstance(widget, QLineEdit):
            QTest.mouseClick(widget, LEFT)
            self._type(widget)
        elif isinstance(widget, QAbstractButton):
            QTest.mouseClick(widget, LEFT, pos=QPoint(8, widget.height() // 2))
        elif isinstance(widget, QComboBox | QAbstractSpinBox | QAbstractSlider):
            self._send(widget, self._pick(("Up", "Down", "Down", "End", "PgUp")))
        elif isinstance(widget, QTabBar):
            tab = widget.tabRect(self._random.randrange(widget.count() or 1))
            QTest.mouseClick(widget, LEFT, pos=tab.center())
        else:
            self._point_at(widget)

    def _type(self, field):
        self._note(f"type '{(text := self._pick(_TEXTS))}'")
        self._send(field, "Ctrl+A")
        self._send(field, "Backspace")
        for letter in text:
            if _is_shown(field):
                QTest.keyClicks(field, letter)
        if self._random.random() < 0.8:
            self._send(field, "Return")

    def _point_at(self, widget, start=None, end=None):
        surface = widget.viewport() if isinstance(widget, QAbstractScrollArea) else widget
        start, modifier = start or self._place_in(surface), self._pick(_MODIFIERS)
        gesture = "drag" if end else self._pick(("click",) * 4 + ("twice", "drag", "menu", "wheel"))
        self._note(f"{gesture} at {start.x()},{start.y()}")
        if gesture == "wheel":
            turn, phase = QPoint(0, self._pick((-240, 240))), Qt.ScrollPhase.NoScrollPhase
            places = QPointF(start), QPointF(surface.mapToGlobal(start))
            none = Qt.MouseButton.NoButton
            event = QWheelEvent(*places, QPoint(), turn, none, modifier, phase, False)
            QApplication.sendEvent(surface, event)
        elif gesture == "menu":
            reason = QContextMenuEvent.Reason.Mouse
            event = QContextMenuEvent(reason, start, surface.mapToGlobal(start))
            QApplication.sendEvent(surface, event)
        elif gesture == "drag" and not isinstance(widget, QAbstractItemView):  # needs a display
            end = end or self._place_in(surface)
            QTest.mousePress(surface, LEFT, modifier, start)
            for point in ((start + end) / 2, end):
                if _is_shown(surface):
                    QTest.mouseMove(surface, point)
            if shiboken6.isValid(surface):
                QTest.mouseRelease(surface, LEFT, modifier, end)
        else:
            QTest.mouseClick(surface, LEFT, modifier, start)
            if gesture == "twice" and _is_shown(surface):
                QTest.mouseDClick(surface, LEFT, modifier, start)

    def _place_in(self, widget):
        """Nearer the top more often, where the rows of a short list are."""
        x, y = self._random.random(), self._random.random() ** 2
        return QPoint(1 + int(x * (widget.width() - 2)), 1 + int(y * (widget.height() - 2)))

    def _node(self):
        nodes = [node for _, node in self._document.shown.model.walk()]
        return self._pick(nodes) if nodes else None

    def _click_node(self):
        if (node := self._node()) is None:
            return self._drop()
        target = self._pick([node.id] * 5 + [name for name in node.reads + node.outputs if name])
        self._note(f"go to {node.label if target == node.id else target}")
        self._canvas.reveal(target, animate=False)
        self._settle()
        if point := _found(self._canvas.point_of, target):
            self._point_at(self._canvas, point)
        return None

    def _use_canvas(self):
        reader, writer, canvas = self._node(), self._node(), self._canvas
        start = writer and writer.outputs and _found(canvas.output_point, writer.outputs[0])
        end = reader and _found(canvas.port_point, reader.id, self._random.randrange(2))
        self._note("use the canvas")
        self._point_at(canvas, *((start, end) if start and end else ()))

    def _drop(self):
        data, node = QMimeData(), self._node()
        if self._random.random() < 0.6:
            data.setData(OPERATOR_MIME_TYPE, (what := self._pick(_OPERATORS)).encode())
        else:
            data = _holding(what := self._pick(self._data))
        self._note(f"drop {getattr(what, 'name', what)}")
        point = node and node.reads and _found(self._canvas.point_of, node.reads[0])
        self._drop_on(self._canvas, point or self._place_in(self._canvas), data)

    def _drop_on(self, widget, point, data):
        for kind in (QDragEnterEvent, QDragMoveEvent, QDropEvent):
            event = kind(QPointF(point), Qt.DropAction.CopyAction, data, LEFT, PLAIN)
            QApplication.sendEvent(widget, event)

    def _press_key(self):
        focused = QApplication.focusWidget() or self._canvas
        if isinstance(focused, QLineEdit) and self._random.random() < 0.7:
            self._type(focused)
        else:
            self._note(f"press {(keys := self._pick(_KEYS))} in {type(focused).__name__}")
            self._send(focused, keys)

    def _send(self, widget, keys):
        if _is_shown(widget):
            QTest.keySequence(widget, QKeySequence(keys))


def _holding(path):
    data = QMimeData()
    data.setUrls([QUrl.fromLocalFile(str(path))])
    return data


def _found(find, *arguments):
    """A place on the canvas, or None if it does not show that."""
    with suppress(LookupError):
        return find(*arguments)
    return None


def _is_shown(widget):
    return shiboken6.isValid(widget) and widget.isVisible()


def _is_usable(widget):
    """Qt's controls, and the views that handle the mouse themselves."""
    own = type(widget).__module__.startswith(("opscope", "pyqtgraph")) and any(
        "mousePressEvent" in vars(kind) or "mouseReleaseEvent" in vars(kind)
        for kind in type(widget).__mro__
        if not kind.__module__.startswith(("PySide6", "Shiboken"))
    )
    is_control = own or isinstance(widget, _CONTROLS)
    return is_control and widget.isEnabled() and not widget.visibleRegion().isEmpty()
