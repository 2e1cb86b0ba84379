"""Typed editors for attributes, names and input layouts."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QKeyEvent, QKeySequence, QWheelEvent
from PySide6.QtWidgets import QCheckBox, QComboBox, QLineEdit, QSizePolicy, QWidget

from opscope.app.widgets.form import paragraph
from opscope.engine.dialects.base import AttributeSpec
from opscope.engine.dialects.onnx.types import DTYPES
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.node import AttributeReference
from opscope.engine.graph.tensor import Tensor

_MOST_EDITED = 256  # a longer list, such as a tree ensemble's, is shown by its length
_FLAG_CHOICES = ({0, 1}, {"true", "false"})
_HISTORY_KEYS = QKeySequence.StandardKey.Undo, QKeySequence.StandardKey.Redo


class TextField(QLineEdit):
    """Commits on Enter or on leaving, if the text has changed. Escape brings the old text back."""

    def __init__(self, name: str, text: str, commit: Callable[[str], object]) -> None:
        super().__init__(text)
        self._committed, self._commit = text, commit
        self.setObjectName(name)
        self.setMinimumWidth(40)
        self.setCursorPosition(len(text) if name == "name" else 0)  # names differ at their ends
        self.editingFinished.connect(self._finish)

    def event(self, event: QEvent) -> bool:
        """With nothing half typed, undo and redo are the model's."""
        if isinstance(event, QKeyEvent) and event.type() == QEvent.Type.ShortcutOverride:
            is_ctrl_y = event.keyCombination() == Qt.Modifier.CTRL | Qt.Key.Key_Y
            is_history = is_ctrl_y or any(map(event.matches, _HISTORY_KEYS))
            if is_history and self.text() == self._committed:
                return False
        return super().event(event)

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() == Qt.Key.Key_Escape:
            self.setText(self._committed)
        else:
            super().keyPressEvent(event)

    def _finish(self) -> None:
        if self.text() != self._committed:
            self._committed = self.text()
            self._commit(self._committed)


class Choice(QComboBox):
    def __init__(
        self, name: str, options: Mapping[str, Any], current: Any, commit: Callable[[Any], object]
    ) -> None:
        super().__init__()
        values = list(options.values())
        self.setObjectName(name)
        self.addItems(list(options))
        self.setCurrentIndex(values.index(current) if current in values else -1)
        self.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.activated.connect(lambda index: values[index] != current and commit(values[index]))

    def wheelEvent(self, event: QWheelEvent) -> None:
        event.ignore()  # scrolling the page must not edit the model


def attribute_text(value: Any) -> str:
    if isinstance(value, tuple):
        return ", ".join(map(attribute_text, value))
    if isinstance(value, Tensor):
        return f"tensor {value.layout}"
    if isinstance(value, AttributeReference):
        return f"the caller's {value.name}"
    if isinstance(value, float):
        with np.errstate(over="ignore"):
            single = np.float32(value)  # files hold float32, and 0.1 should read as 0.1
        return str(single if float(single) == value else value)
    return "" if value is None else str(value)


def attribute_editor(spec: AttributeSpec, value: Any, commit: Callable[[Any], object]) -> QWidget:
    """`commit` gets a value, typed text for the edit to parse, or None for the default."""
    name, items = f"attribute:{spec.name}", value if isinstance(value, tuple) else (value,)
    if len(items) > _MOST_EDITED:
        return paragraph(f"{len(items):,} values")
    if any(isinstance(item, Tensor | AttributeReference | bytes) for item in items):
        return paragraph(attribute_text(value)[:_MOST_EDITED])
    current = spec.default if value is None else value
    if set(spec.choices) in _FLAG_CHOICES and current in spec.choices:
        off, on = sorted(spec.choices)
        box = QCheckBox()
        box.setChecked(current == on)
        box.setObjectName(name)
        box.clicked.connect(lambda checked: commit(on if checked else off))
        return box
    if spec.choices:
        choices = dict.fromkeys([*spec.choices, *([] if current is None else [current])])
        return Choice(name, {_choice_text(spec, c): c for c in choices}, current, commit)
    field = TextField(name, attribute_text(value), lambda text: commit(text.strip() or None))
    field.setPlaceholderText(attribute_text(spec.default) or ("required" if spec.required else ""))
    return field


def _choice_text(spec: AttributeSpec, choice: Any) -> str:
    names_types = set(DTYPES) <= set(spec.choices)
    return type_name(DTYPES[choice]) if names_types and choice in DTYPES else str(choice)
