"""The File menu: opening and closing models."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from PySide6.QtCore import QEvent, QObject
from PySide6.QtGui import QDropEvent
from PySide6.QtWidgets import QFileDialog

from opscope.app.file_types import MODEL_FILES
from opscope.app.settings import recent_files, settings
from opscope.app.shell.command import Command
from opscope.app.shell.window import Window
from opscope.app.shell.window_menu import add_window_menu
from opscope.app.shell.windows import bring_forward
from opscope.engine.formats.registry import has_model_suffix

if TYPE_CHECKING:
    from opscope.engine.session import Session

_RECENT_COUNT = 10


class _Opener(QObject):
    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self._window, self._document = window, window.document
        self._recent_menu = window.commands.menu("File/Open recent", 3)
        self._recent_menu.aboutToShow.connect(self._list_recent)
        self._noted: Path | None = None
        self._document.changed.connect(self._note_recent)
        window.canvas.file_dropped.connect(self._dropped_on_canvas)
        window.setAcceptDrops(True)
        window.installEventFilter(self)

    def choose(self) -> None:
        if path := self._ask("Open a model"):
            self._window.open_file(path)

    def choose_beside(self) -> None:
        if path := self._ask("Open a model in a new window"):
            self._window.windows.new(self._window).open_file(path)

    def new(self) -> None:
        self._window.confirm_leaving(lambda: self._document.load(_empty_session, "New model"))

    def close(self) -> None:
        self._window.confirm_leaving(self._document.close)

    def eventFilter(self, watched: QObject, event: QEvent) -> bool:
        if not isinstance(event, QDropEvent):
            return False
        files = [url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()]
        if files:
            event.acceptProposedAction()
            if event.type() == QEvent.Type.Drop:
                self._window.open_file(Path(files[0]))
        return bool(files)

    def _ask(self, title: str) -> Path | None:
        folder = next((str(path.parent) for path in recent_files()), "")
        name, _ = QFileDialog.getOpenFileName(self._window, title, folder, MODEL_FILES)
        return Path(name) if name else None

    def _dropped_on_canvas(self, path: Path, _input: str | None) -> None:
        # Any other file is data for an input.
        if has_model_suffix(path):
            self._window.open_file(path)

    def _note_recent(self) -> None:
        snapshot = self._document.snapshot
        if snapshot and snapshot.path and snapshot.path != self._noted:
            self._noted = snapshot.path
            paths = dict.fromkeys([snapshot.path.absolute(), *recent_files()])
            settings().setValue("recent", [str(path) for path in paths][:_RECENT_COUNT])

    def _list_recent(self) -> None:
        self._recent_menu.clear()
        for path in recent_files():
            action = self._recent_menu.addAction(str(path).replace("&", "&&"))
            action.triggered.connect(lambda _=False, path=path: self._window.open_file(path))
        if self._recent_menu.isEmpty():
            self._recent_menu.addAction("No recent files").setEnabled(False)


def _empty_session() -> Session:
    # Imported late: it loads numba, which would delay the start.
    from opscope.engine.formats.onnx.read import empty_model
    from opscope.engine.session import Session

    return Session(empty_model())


def install(window: Window) -> None:
    opener, document, windows = _Opener(window), window.document, window.windows
    add_window_menu(window, "View/Windows", 92, lambda _: True, bring_forward)
    windows.changed.connect(window.commands.refresh)
    window.commands.add(
        Command("file.new", "New", opener.new, "File", 0, "Ctrl+N", "file-outline"),
        Command("file.open", "Open…", opener.choose, "File", 1, "Ctrl+O", "folder-open-outline", 0),
        Command(
            "file.open_beside", "Open in a new window…", opener.choose_beside, "File", 2,
            "Ctrl+Shift+O",
        ),
        Command(
            "window.new", "New window", lambda: windows.new(window), "File", 4, "Ctrl+Shift+N"
        ),
        Command(
            "window.next", "Next window", lambda: windows.go_to_next(window), "View", 93,
            "Ctrl+Tab", enabled=lambda: len(windows) > 1,
        ),
        Command(
            "file.close", "Close", opener.close, "File", 80, "Ctrl+W",
            enabled=lambda: document.snapshot is not None,
        ),
        Command("window.close", "Close the window", window.close, "File", 81, "Ctrl+Shift+W"),
        Command("file.quit", "Quit", windows.close_all, "File", 90, "Ctrl+Q"),
    )  # fmt: skip
