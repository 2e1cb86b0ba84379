"""A bar above the canvas that asks for a few values, and blocks nothing."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PySide6.QtCore import Qt
from PySide6.QtGui import QKeyEvent
from PySide6.QtWidgets import QComboBox, QCompleter, QFrame, QHBoxLayout, QLineEdit, QWidget

from opscope.app.theme import SPACING
from opscope.app.widgets.basic import button, icon_button, label


class Field(NamedTuple):
    """With `choices` it is a list to pick from; `suggestions` only complete what is typed."""

    caption: str
    text: str = ""
    choices: Sequence[str] = ()
    suggestions: Sequence[str] = ()


class Prompt(QFrame):
    """It stays until it is dismissed, so that a refused answer can be corrected."""

    def __init__(self, refocus: QWidget) -> None:
        super().__init__()
        self.setProperty("role", "banner")
        self.fields: list[QLineEdit | QComboBox] = []
        self._refocus = refocus
        self._answer: Callable[..., object] | None = None
        self._row = QHBoxLayout(self)
        self._row.setContentsMargins(SPACING, SPACING // 2, SPACING // 2, SPACING // 2)
        self.hide()

    def ask(self, verb: str, fields: Sequence[Field], answer: Callable[..., object]) -> None:
        """`answer` is given the text of each field."""
        while item := self._row.takeAt(0):
            if widget := item.widget():
                widget.hide()
                widget.deleteLater()
        self._answer, self.fields = answer, [_editor(field) for field in fields]
        for field, editor in zip(fields, self.fields, strict=True):
            editor.setAccessibleName(field.caption)
            self._row.addWidget(label(field.caption, "muted"))
            self._row.addWidget(editor, 2 if isinstance(editor, QLineEdit) else 1)
        self._row.addWidget(button(verb, self._accept, primary=True))
        self._row.addWidget(icon_button("close", "Cancel", self.dismiss))
        self.show()
        self.fields[0].setFocus(Qt.FocusReason.TabFocusReason)

    def dismiss(self) -> None:
        if self._answer:
            self._answer = None
            self._refocus.setFocus()
            self.hide()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._accept()
        elif event.key() == Qt.Key.Key_Escape:
            self.dismiss()
        else:
            super().keyPressEvent(event)

    def _accept(self) -> None:
        if self._answer:
            self._answer(
                *(f.text() if isinstance(f, QLineEdit) else f.currentText() for f in self.fields)
            )


def _editor(field: Field) -> QLineEdit | QComboBox:
    if field.choices:
        box = QComboBox()
        box.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        box.setMinimumContentsLength(8)
        box.addItems(list(field.choices))
        box.setCurrentText(field.text)
        return box
    line = QLineEdit(field.text)
    line.selectAll()
    if field.suggestions:
        completer = QCompleter(list(field.suggestions), line)
        completer.setCaseSensitivity(Qt.CaseSensitivity.CaseInsensitive)
        completer.setFilterMode(Qt.MatchFlag.MatchContains)
        line.setCompleter(completer)
    return line
