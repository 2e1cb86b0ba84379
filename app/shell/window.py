"""The main window: a frame into which each area of the product installs itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

from PySide6.QtCore import QByteArray, QPoint, QSize, Qt, Signal
from PySide6.QtGui import QCloseEvent
from PySide6.QtWidgets import (
    QDockWidget,
    QLabel,
    QStackedWidget,
    QVBoxLayout,
    QWidget,
)

from opscope.app.canvas.view import GraphView
from opscope.app.document import Document
from opscope.app.running.runner import Runner
from opscope.app.settings import settings
from opscope.app.shell.activities import Activities
from opscope.app.shell.colour_chooser import ColourChooser
from opscope.app.shell.command import Command
from opscope.app.shell.docks import DockArrangement, Place
from opscope.app.shell.folding import lay_out
from opscope.app.shell.holder import Holder
from opscope.app.shell.menus import Commands
from opscope.app.shell.plans import LEADING_PANELS
from opscope.app.shell.status import Banner, Progress
from opscope.app.shell.welcome import WelcomePage
from opscope.app.shell.windows import ModelWindow, Windows
from opscope.app.theme import SPACING
from opscope.app.widgets.basic import label
from opscope.app.widgets.visibility import is_in_front

_Shared = TypeVar("_Shared")
_FRAME = QSize(0, 32)  # room for a title bar, whose height is unknown until the window shows


class Window(ModelWindow):
    closing = Signal()

    def __init__(
        self,
        installers: Sequence[Callable[[Window], object]],
        windows: Windows[Window] | None = None,
    ) -> None:
        """Each installer adds a panel or some commands. `assembly.py` lists them."""
        super().__init__()
        self.windows = Windows(partial(Window, installers)) if windows is None else windows
        self.document = Document(self)
        self.commands = Commands(self)
        self.runner = Runner(self.document)
        self.colours = ColourChooser(self.document, self.commands)
        self.canvas = GraphView(self.document)
        self.welcome = WelcomePage(self.open_file, lambda key: self.commands.actions[key].trigger())
        self.banner, self.progress = Banner(self.document, self.runner), Progress(self.document)
        self.panels: dict[str, QWidget] = {}
        self.docks: dict[str, QDockWidget] = {}
        self.confirm_leaving = lambda proceed: proceed()
        self._status_fields: dict[int, QLabel] = {}
        self._build_centre()
        self._shared: dict[object, Any] = {}
        self._arrangement = DockArrangement(self)
        self.activities = Activities(self.document, self.runner)
        for install in installers:
            install(self)
        self._arrangement.group()
        self._switches = self.activities.add_commands(self.commands)
        self._add_panel_commands()
        self.commands.build()
        for _, field in sorted(self._status_fields.items()):
            self.statusBar().addWidget(field)
        self.statusBar().addPermanentWidget(self.progress)
        self.statusBar().addPermanentWidget(self._switches)
        self.statusBar().setMinimumWidth(1)  # or a long status would widen the window
        self.activities.changed.connect(self._arrange)
        document = self.document
        document.opened.connect(self._show_page)
        self.windows.changed.connect(self._show_title)
        for signal in (document.shown_changed, document.selection_changed, document.marks_changed):
            signal.connect(self.commands.refresh)
        geometry = settings().value("window/geometry")
        if not isinstance(geometry, QByteArray) or not self.restoreGeometry(geometry):
            self.resize(QSize(1366, 768).boundedTo(self.screen().availableSize() - _FRAME))
        self._show_page()
        self.windows.add(self)

    def open_file(self, path: Path) -> None:
        self.confirm_leaving(lambda: self.document.open(path))

    def shared(self, kind: Callable[[Window], _Shared]) -> _Shared:
        """This window's one `kind`, made on first use: state that panels and commands share."""
        if kind not in self._shared:
            self._shared[kind] = kind(self)
        return self._shared[kind]

    def add_panel(self, title: str, place: Place, order: int, widget: QWidget) -> QDockWidget:
        dock = QDockWidget(title, self)
        dock.setObjectName(title)
        self.panels[title], self.docks[title] = widget, dock
        self._arrangement.add(dock, widget, place, order)
        if title in LEADING_PANELS:
            self._arrangement.holders[dock].fill_changed.connect(partial(self._follow_lead, title))
        return dock

    def is_in_sight(self, title: str) -> bool:
        """Whether a panel is open and not behind another tab."""
        return is_in_front(self.docks[title])

    def show_panel(self, title: str, focus: bool = False) -> None:
        dock = self.docks[title]
        activity = LEADING_PANELS.get(title)
        if activity and not self._arrangement.holders[dock].is_empty:
            self.activities.begin(activity)
        dock.show()
        dock.raise_()
        if focus:
            self.panels[title].setFocus()
            self.panels[title].focusNextChild()

    def make_room(self, title: str, width: float = 0.0, height: float = 0.0) -> None:
        """Grow a panel to at least these shares of the window."""
        dock = self.docks[title]
        lay_out(self)
        if (wanted := int(width * self.width())) > dock.width():
            self.resizeDocks([dock], [wanted], Qt.Orientation.Horizontal)
        if height:
            self._arrangement.folding.grow(dock, int(height * self.height()))

    def status_field(self, order: int) -> QLabel:
        field = self._status_fields[order] = label(role="muted")
        field.setContentsMargins(SPACING, 0, SPACING, 0)
        return field

    def closeEvent(self, event: QCloseEvent) -> None:
        if not self.may_close:
            self.confirm_leaving(self.close_unasked)
        event.setAccepted(self.may_close)
        if self.may_close:
            self.remember()
            self.closing.emit()
            self.windows.remove(self)

    def remember(self) -> None:
        super().remember()
        self._arrangement.remember()

    def _build_centre(self) -> None:
        self._pages = QStackedWidget()
        self._pages.addWidget(Holder(self.welcome))
        self._pages.addWidget(self.canvas)
        centre = QWidget()
        centre.setMinimumSize(self.canvas.minimumSize())  # whatever a banner or a prompt holds
        self.centre_column = QVBoxLayout(centre)
        self.centre_column.setContentsMargins(0, 0, 0, 0)
        self.centre_column.setSpacing(0)
        self.centre_column.addWidget(self.banner)
        self.centre_column.addWidget(self._pages, 1)
        self.setCentralWidget(centre)

    def _add_panel_commands(self) -> None:
        def is_open() -> bool:
            return self.document.snapshot is not None

        for title in sorted(self.docks):
            show = partial(self.show_panel, title, focus=True)
            self.commands.add(
                Command(f"panel.{title}", title, show, "View/Panels", 90, enabled=is_open)
            )
        self.commands.add(
            Command(
                "panel.canvas", "Go to the canvas", self.canvas.setFocus, "View/Panels", 100, "F6",
                enabled=is_open,
            ),
            Command(
                "panel.reset", "Reset this arrangement", self._arrangement.reset,
                "View/Arrangement", 101, enabled=is_open,
            ),
        )  # fmt: skip

    def _show_page(self) -> None:
        is_open = self.document.snapshot is not None
        self._pages.setCurrentIndex(int(is_open))
        self._switches.setVisible(is_open)
        self._arrange()
        if is_open:
            self.canvas.setFocus()

    def _arrange(self) -> None:
        canvas, camera = self.canvas, self.canvas.camera
        corner, width, origin = canvas.mapTo(self, QPoint()), canvas.width(), camera.origin
        self._arrangement.show(self.activities.current if self.document.snapshot else None)
        if canvas.mapTo(self, QPoint()) == corner and canvas.width() > width:
            camera.follow(origin - camera.origin)  # room that comes back leaves the cards still

    def _follow_lead(self, title: str) -> None:
        dock, activity = self.docks[title], LEADING_PANELS[title]
        if self._arrangement.holders[dock].is_empty:
            self.activities.end(activity)
        elif self.is_in_sight(title):
            self.activities.begin(activity)

    def _show_title(self) -> None:
        snapshot = self.document.snapshot
        name = self.windows.name_of(self) if snapshot else ""
        self.setWindowTitle(f"{name}[*] - Opscope" if name else "Opscope[*]")
        self.setWindowModified(bool(snapshot and snapshot.modified))
