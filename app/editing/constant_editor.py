"""The constant editor: a window that follows one constant through edits, undo and redo."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QComboBox,
    QDialog,
    QFileDialog,
    QHBoxLayout,
    QLineEdit,
    QSpinBox,
    QTableView,
    QVBoxLayout,
    QWidget,
)

from opscope.app.editing.constant_table import ConstantTable
from opscope.app.shell.window import Window
from opscope.app.theme import ROW_PIXELS
from opscope.app.widgets.basic import button, label
from opscope.app.widgets.form import paragraph
from opscope.engine.editing import constants
from opscope.engine.editing.base import Edit
from opscope.engine.editing.parsing import ELEMENT_TYPES, converted, plain_dims, tensor_of
from opscope.engine.editing.scopes import find_node, readers_of
from opscope.engine.editing.values import SetTensor, find_constant
from opscope.engine.errors import EditError, OpscopeError
from opscope.engine.feeds.files import read_array
from opscope.engine.formats.files.weights_file import unmapped
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.stored import Array
from opscope.engine.graph.tensor import Tensor

if TYPE_CHECKING:
    from opscope.engine.analysis.trace import Trace
    from opscope.engine.session import Session

_MOST_NAMED = 6


class ConstantEditor(QDialog):
    """Each change is an edit of the model at once, so there is nothing to confirm."""

    def __init__(self, window: Window) -> None:
        super().__init__(window)
        self.setWindowTitle("Constant")
        self.setObjectName("constant_editor")
        self.resize(640, 440)
        self._document = window.document
        self._name = self._graph = ""
        self._tensor: Tensor | None = None
        self.heading, self.shared = paragraph("", "heading"), paragraph("", "warning")
        self.refusal = paragraph("", "error")
        self.shape, self.dtype, self.reader = QLineEdit(), QComboBox(), QComboBox()
        self.page = QSpinBox(prefix="Page ", minimum=1)
        self.table, self._values = QTableView(), ConstantTable(self)
        self.table.setModel(self._values)
        self.table.verticalHeader().setDefaultSectionSize(ROW_PIXELS)
        self.dtype.addItems(sorted(ELEMENT_TYPES))
        self.buttons = {
            "load": button("Load .npy…", self._choose_file),
            **{f: button(f.title(), partial(self._fill, f)) for f in constants.FILLERS},
            "unshare": button("Give it a copy of its own", self._unshare),
            "close": button("Close", self.close),
        }
        self._lay_out()
        self._values.typed.connect(self._set_element)
        self.page.valueChanged.connect(lambda page: self._values.show_page(page - 1))
        self.shape.editingFinished.connect(self._reshape)
        self.dtype.textActivated.connect(self._cast)
        self._document.changed.connect(self._refresh)
        self._document.opened.connect(self.close)
        self.addActions([window.commands.actions[key] for key in ("edit.undo", "edit.redo")])

    def show_constant(self, name: str, graph: str) -> None:
        self._name, self._graph, self._tensor = name, graph, None
        self.refusal.hide()
        self.show()
        self._refresh()
        self.raise_()
        self.activateWindow()
        self.table.setFocus()

    def _lay_out(self) -> None:
        buttons, column = self.buttons, QVBoxLayout(self)
        for widget in buttons.values():
            widget.setAutoDefault(False)  # Enter belongs to the field that is being edited
        self._sharing = _row(label("Reader", "muted"), self.reader, buttons["unshare"], None)
        fillers = (buttons[filler] for filler in constants.FILLERS)
        sizes = (label("Shape", "muted"), self.shape, label("Type", "muted"), self.dtype, self.page)
        for part in (self.heading, self.shared, self._sharing, _row(*sizes)):
            column.addWidget(part)
        column.addWidget(self.table, 1)
        column.addWidget(self.refusal)
        column.addWidget(
            _row(buttons["load"], label("Fill with", "muted"), *fillers, None, buttons["close"])
        )

    def _refresh(self) -> None:
        snapshot = self._document.snapshot
        if snapshot is None or not self.isVisible():
            return
        try:
            scope, tensor = find_constant(snapshot.model, self._name, self._graph)
        except OpscopeError:  # it has been deleted, renamed or undone
            self.close()
            return
        self.heading.setText(self._name)
        self.shape.setText(", ".join(map(str, tensor.shape)) or "[]")
        self.dtype.setCurrentText(type_name(tensor.dtype))
        self._show_readers([node.label for node in readers_of(scope.graph, self._name)])
        if tensor is not self._tensor:
            self._tensor = tensor
            self._document.model_worker.submit(
                lambda _: unmapped(tensor.array),
                self._show_values,
                self._unreadable,
                key="constant",
            )

    def _show_readers(self, readers: list[str]) -> None:
        more = f" and {len(readers) - _MOST_NAMED} more" if len(readers) > _MOST_NAMED else ""
        named = ", ".join(readers[:_MOST_NAMED])
        self.shared.setText(f"Shared: a change reaches {named}{more}.")
        if readers != [self.reader.itemText(i) for i in range(self.reader.count())]:
            self.reader.clear()
            self.reader.addItems(readers)
        for widget in (self.shared, self._sharing):
            widget.setVisible(len(readers) > 1)

    def _show_values(self, array: Array) -> None:
        self._values.show_array(array)
        self.page.setMaximum(self._values.page_count)
        self.page.setVisible(self._values.page_count > 1)

    def _unreadable(self, error: Exception) -> None:
        self._show_values(np.zeros(0))
        self._refuse(error)

    def _refuse(self, error: Exception) -> None:
        self.refusal.setText(str(error))
        self.refusal.show()

    def _edit(
        self, make: Callable[[str, str], Edit], then: Callable[[], object] | None = None
    ) -> None:
        """`make` is given the constant's name and graph, on the worker."""
        name, graph = self._name, self._graph
        refusals: list[OpscopeError] = []

        def change(session: Session) -> Trace | None:
            try:
                return session.apply(make(name, graph))
            except OpscopeError as error:
                refusals.append(error)
                return None

        def done() -> None:
            self.refusal.hide()
            if refusals:
                self._refuse(refusals[0])
            elif then:
                then()

        self._document.change(change, done)

    def _set_element(self, index: tuple[int, ...], text: str) -> None:
        self._edit(lambda name, graph: constants.SetElement(name, tuple(index), text, graph))

    def _fill(self, filler: str) -> None:
        self._edit(lambda name, graph: constants.FillTensor(name, filler, graph))

    def _cast(self, dtype: str) -> None:
        if self._tensor and dtype != type_name(self._tensor.dtype):
            self._edit(lambda name, graph: constants.CastTensor(name, dtype, graph))

    def _reshape(self) -> None:
        if self.shape.isModified():
            self.shape.setModified(False)
            text = self.shape.text()
            self._edit(lambda name, graph: constants.ReshapeTensor(name, plain_dims(text), graph))

    def _unshare(self) -> None:
        if snapshot := self._document.snapshot:
            scope, reader = find_node(snapshot.model, self.reader.currentText())
            copy = constants.copy_name(self._name, scope.tensor_names())
            self._edit(
                lambda name, _: constants.UnshareTensor(name, reader.label, copy),
                lambda: self.show_constant(copy, scope.name),
            )

    def _choose_file(self) -> None:
        dialog = QFileDialog(self, "Load values", "", "NumPy arrays (*.npy);;All files (*)")
        dialog.setAttribute(Qt.WidgetAttribute.WA_DeleteOnClose)
        dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
        dialog.fileSelected.connect(lambda name: self._load(Path(name)))
        dialog.open()

    def _load(self, path: Path) -> None:
        old = self._tensor
        self._edit(lambda name, graph: SetTensor(name, _fitted(read_array(path), old), graph))


def _fitted(array: Array, old: Tensor | None) -> Tensor:
    """numpy saves float64 unless told not to, so the constant keeps its type if that holds it."""
    if old is not None and array.dtype.kind in "biuf" and not old.dtype.hasobject:
        with contextlib.suppress(EditError):
            array = converted(array, old.dtype)
    return tensor_of(array)


def _row(*widgets: QWidget | None) -> QWidget:
    """None is a stretch."""
    holder = QWidget()
    row = QHBoxLayout(holder)
    row.setContentsMargins(0, 0, 0, 0)
    for widget in widgets:
        if widget is None:
            row.addStretch()
        else:
            row.addWidget(widget)
    return holder
