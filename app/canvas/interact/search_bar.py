"""The search field of the toolbar."""

from __future__ import annotations

from PySide6.QtCore import Qt, QTimer
from PySide6.QtGui import QKeyEvent, QKeySequence
from PySide6.QtWidgets import QHBoxLayout, QLineEdit, QSizePolicy, QWidget

from opscope.app.canvas.model.search import HELP, search
from opscope.app.canvas.view import GraphView
from opscope.app.marks import Selection
from opscope.app.theme import SPACING
from opscope.app.widgets.basic import icon_button, label, tooltip
from opscope.engine.errors import OpscopeError

_TYPING_MS = 15


class SearchBar(QWidget):
    """Marks the matches while the user types. Enter goes to the next, Shift+Enter back."""

    def __init__(self, canvas: GraphView) -> None:
        super().__init__()
        self._canvas, self._document = canvas, canvas.document
        self.matches: list[Selection] = []
        self._steps_owed = 0  # asked for before the matches were in
        self._is_searching = False
        keys = QKeySequence("Ctrl+F").toString(QKeySequence.SequenceFormat.NativeText)
        self.field = QLineEdit(placeholderText=f"Search ({keys})", clearButtonEnabled=True)
        self.field.setAccessibleName("Search")
        self.field.setToolTip(tooltip(HELP))
        self.field.setMaximumWidth(190)
        # If the count made it need more room, a narrow toolbar would hide it in mid-word.
        self.setMinimumWidth(120)
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Fixed)
        self.count = label(role="muted")
        self._buttons = (
            icon_button("chevron-up", "Previous match (Shift+F3)", lambda: self.step(-1)),
            icon_button("chevron-down", "Next match (F3)", lambda: self.step(1)),
        )
        row = QHBoxLayout(self)
        row.setContentsMargins(0, 0, 0, 0)
        row.setSpacing(SPACING // 4)
        for widget in (self.field, *self._buttons, self.count):
            row.addWidget(widget, 1000 if widget is self.field else 0)
        row.addStretch(1)
        self._soon = QTimer(self, singleShot=True, interval=_TYPING_MS)
        self._soon.timeout.connect(self._search)
        self.field.textChanged.connect(self._search_soon)
        self._document.opened.connect(self.field.clear)
        self._document.shown_changed.connect(self._search_again)
        self._document.marks_changed.connect(self._search_states_again)
        self._document.selection_changed.connect(self._show_count)
        self._search_again()
        self._show_count()

    def begin(self) -> None:
        self.field.setFocus()
        self.field.selectAll()

    def step(self, by: int) -> None:
        if self._is_searching:
            self._steps_owed += by
        elif self.matches:
            place = self._place()
            place = (by - (by > 0)) if place is None else place + by
            self._document.select(self.matches[place % len(self.matches)], reveal=True)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self.step(-1 if event.modifiers() & Qt.KeyboardModifier.ShiftModifier else 1)
        elif event.key() == Qt.Key.Key_Escape:
            self.field.clear()
            self._canvas.setFocus()
        else:
            super().keyPressEvent(event)

    def _place(self) -> int | None:
        selection = self._document.selection
        return self.matches.index(selection) if selection in self.matches else None

    def _search_soon(self) -> None:
        self._is_searching = True
        self._soon.start()

    def _search_again(self) -> None:
        self.setEnabled(self._document.shown is not None)
        if self.field.text():
            self._search_soon()

    def _search_states_again(self) -> None:
        if "state:" in self.field.text().lower():
            self._search_soon()

    def _search(self) -> None:
        shown, marks, query = self._document.shown, self._document.marks, self.field.text()
        trace = wave.trace if (wave := self._canvas.live_scene.replay.wave) else None
        self._document.view_worker.submit(
            lambda _: search(query, shown.analysis, marks, trace) if shown else [],
            self._found,
            self._refused,
            key="search",
        )

    def _found(self, matches: list[Selection]) -> None:
        self.matches, self._is_searching = matches, self._soon.isActive()
        self._canvas.live_scene.mark_found({i for match in matches for i in match.nodes})
        self._show_count()
        if self._steps_owed:
            owed, self._steps_owed = self._steps_owed, 0
            self.step(owed)

    def _refused(self, error: Exception) -> None:
        self._found([])
        if isinstance(error, OpscopeError):
            self.count.setText("No such state")
            self.count.setToolTip(tooltip(str(error)))
        else:
            self._document.report(error)

    def _show_count(self) -> None:
        place, total = self._place(), len(self.matches)
        text = f"{total:,} found" if place is None else f"{place + 1:,} of {total:,}"
        self.count.setText(text if self.field.text().strip() else "")
        self.count.setToolTip("")
        for button in self._buttons:
            button.setVisible(bool(total))
