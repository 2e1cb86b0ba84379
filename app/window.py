"""The main window: a frame into which each area of the product installs itself."""

from __future__ import annotations

import importlib
import pkgutil
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import (
    QDockWidget,
    QLabel,
    QMainWindow,
    QStackedWidget,
    QTabWidget,
    QVBoxLayout,
    QWidget,
)

from opscope.app import actions
from opscope.app.actions.base import Command
from opscope.app.canvas.view import GraphView
from opscope.app.commands import Commands
from opscope.app.document import Document
from opscope.app.running.runner import Runner
from opscope.app.status import Banner, Progress
from opscope.app.theme import SPACING
from opscope.app.welcome import WelcomePage
from opscope.app.widgets import label

_Area = Qt.DockWidgetArea
# Each group shares a set of tabs.
_PANEL_GROUPS = (
    (_Area.LeftDockWidgetArea, ("Inputs", "Outline", "Palette", "History")),
    (_Area.RightDockWidgetArea, ("Inspector", "Summary")),
    (_Area.RightDockWidgetArea, ("Tensor",)),
    (_Area.BottomDockWidgetArea, ("Problems", "Changes", "Steps", "Memory", "Passes", "Compare")),
)


class Window(QMainWindow):
    closing = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.document = Document(self)
        self.commands = Commands(self)
        self.runner = Runner(self.document)
        self.canvas = GraphView(self.document)
        self.welcome = WelcomePage(self.open_file)
        self.banner, self.progress = Banner(self.document), Progress(self.document)
        self.panels: dict[str, QWidget] = {}
        self.docks: dict[str, QDockWidget] = {}
        # Asked before the model is replaced or closed; it calls its argument to go ahead.
        self.confirm_leaving: Callable[[Callable[[], object]], object] = lambda proceed: proceed()
        self._may_close = False
        self._hidden_docks: list[QDockWidget] = []
        self._status_fields: dict[int, QLabel] = {}
        self._build_centre()
        for module in pkgutil.iter_modules(actions.__path__):
            area = importlib.import_module(f"{actions.__name__}.{module.name}")
            getattr(area, "install", lambda _: None)(self)
        self._arrange_panels()
        self.commands.build()
        for _, field in sorted(self._status_fields.items()):
            self.statusBar().addWidget(field)
        self.statusBar().addPermanentWidget(self.progress)
        document = self.document
        document.opened.connect(self._show_page)
        document.changed.connect(self._show_title)
        for signal in (document.shown_changed, document.selection_changed, document.marks_changed):
            signal.connect(self.commands.refresh)
        self.resize(1366, 768)
        self._show_page()
        self._show_title()

    def open_file(self, path: Path) -> None:
        self.confirm_leaving(lambda: self.document.open(path))

    def add_panel(self, title: str, widget: QWidget) -> None:
        """`title` is one of those in `_PANEL_GROUPS`."""
        dock = QDockWidget(title, self)
        dock.setObjectName(title)
        dock.setWidget(widget)
        self.panels[title], self.docks[title] = widget, dock

    def show_panel(self, title: str, focus: bool = False) -> None:
        self.docks[title].show()
        self.docks[title].raise_()
        if focus:
            self.panels[title].setFocus()
            self.panels[title].focusNextChild()

    def status_field(self, order: int) -> QLabel:
        field = self._status_fields[order] = label(role="muted")
        field.setContentsMargins(SPACING, 0, SPACING, 0)
        return field

    def closeEvent(self, event: QCloseEvent) -> None:
        self.confirm_leaving(self._allow_closing) if not self._may_close else None
        event.setAccepted(self._may_close)
        if self._may_close:
            self.closing.emit()
            self.document.shut_down(wait_seconds=2)

    def _allow_closing(self) -> None:
        self._may_close = True
        self.close()  # does nothing if the answer came while Qt was still asking

    def _build_centre(self) -> None:
        self._pages = QStackedWidget()
        self._pages.addWidget(self.welcome)
        self._pages.addWidget(self.canvas)
        centre = QWidget()
        self.centre_column = QVBoxLayout(centre)
        self.centre_column.setContentsMargins(0, 0, 0, 0)
        self.centre_column.setSpacing(0)
        self.centre_column.addWidget(self.banner)
        self.centre_column.addWidget(self._pages, 1)
        self.setCentralWidget(centre)

    def _arrange_panels(self) -> None:
        self.setTabPosition(_Area.AllDockWidgetAreas, QTabWidget.TabPosition.North)
        self.setCorner(Qt.Corner.BottomRightCorner, _Area.RightDockWidgetArea)
        for area, titles in _PANEL_GROUPS:
            docks = [self.docks[title] for title in titles if title in self.docks]
            for dock in docks:
                self.addDockWidget(area, dock)
                if dock is not docks[0]:
                    self.tabifyDockWidget(docks[0], dock)
                title = dock.windowTitle()
                show = lambda title=title: self.show_panel(title, focus=True)  # noqa: E731
                self.commands.add(Command(f"panel.{title}", title, show, "View/Panels", 90))
            if docks:
                docks[0].raise_()

    def _show_page(self) -> None:
        is_open = self.document.snapshot is not None
        self._pages.setCurrentWidget(self.canvas if is_open else self.welcome)
        if is_open:
            self.canvas.setFocus()

    def _show_title(self) -> None:
        snapshot = self.document.snapshot
        name = (snapshot.path.name if snapshot.path else "Untitled") if snapshot else ""
        self.setWindowTitle(f"{name}[*] - Opscope" if name else "Opscope[*]")
        self.setWindowModified(bool(snapshot and snapshot.modified))
