"""The toolbar's choice of what colours the cards."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

from PySide6.QtWidgets import QComboBox

from opscope.app.document import Document
from opscope.app.marks import Colouring
from opscope.app.shell.command import Command
from opscope.app.shell.menus import Commands

BY_OPERATOR = "operator"


class ColourChooser(QComboBox):
    def __init__(self, document: Document, commands: Commands) -> None:
        super().__init__()
        self._document, self._commands = document, commands
        self._providers: dict[str, Callable[[], Colouring | None]] = {}
        self.setAccessibleName("Colour by")
        self.setToolTip("Colour the cards by something measured in a run or a comparison")
        self.setEnabled(False)
        self.add(BY_OPERATOR, "Operator", lambda: None)
        self.currentIndexChanged.connect(lambda: self.refresh(self.currentData()))
        document.opened.connect(lambda: self.setEnabled(document.shown is not None))
        commands.add_tool(self, 40)

    def add(self, key: str, title: str, provider: Callable[[], Colouring | None]) -> None:
        self._providers[key] = provider
        self._commands.add(
            Command(
                f"colour.{key}", title, partial(self.choose, key), "View/Colour by",
                50 + self.count(), checked=lambda: self.currentData() == key,
            )
        )  # fmt: skip
        self.addItem(f"Colour: {title}", key)

    def choose(self, key: str) -> None:
        self.setCurrentIndex(self.findData(key))

    def refresh(self, *keys: str) -> None:
        """What these providers give may have changed."""
        if self.currentData() in keys:
            self._document.mark(colouring=self._providers[self.currentData()]())
