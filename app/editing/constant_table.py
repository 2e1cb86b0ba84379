"""A constant's values as a table: the last axis across, and all the others down."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from PySide6.QtCore import (
    QAbstractTableModel,
    QModelIndex,
    QObject,
    QPersistentModelIndex,
    Qt,
    Signal,
)

from opscope.engine.graph.stored import Array

_Index = QModelIndex | QPersistentModelIndex
_Role = Qt.ItemDataRole
PAGE_ROWS = 100_000  # a header costs memory and time for each of its rows


class ConstantTable(QAbstractTableModel):
    typed = Signal(object, str)  # the element's index, and the text

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._array: Array = np.zeros(0)
        self._down: tuple[int, ...] = (0,)
        self._first_row = 0

    @property
    def page_count(self) -> int:
        return max(1, -(-math.prod(self._down) // PAGE_ROWS))

    def show_array(self, array: Array) -> None:
        if array.shape == self._array.shape:  # the view keeps its place
            self._array = array
            last = self.index(self.rowCount() - 1, self.columnCount() - 1)
            self.dataChanged.emit(self.index(0, 0), last)
            return
        self.beginResetModel()
        self._array, self._first_row = array, 0
        self._down = array.shape[:-1] if array.ndim > 1 else array.shape
        self.endResetModel()

    def show_page(self, page: int) -> None:
        self.beginResetModel()
        self._first_row = page * PAGE_ROWS
        self.endResetModel()

    def rowCount(self, parent: _Index | None = None) -> int:
        return min(PAGE_ROWS, math.prod(self._down) - self._first_row) if self._array.size else 0

    def columnCount(self, parent: _Index | None = None) -> int:
        return self._array.shape[-1] if self._array.ndim > 1 and self._array.size else 1

    def flags(self, index: _Index) -> Qt.ItemFlag:
        return super().flags(index) | Qt.ItemFlag.ItemIsEditable

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if role != _Role.DisplayRole:
            return None
        if orientation == Qt.Orientation.Horizontal:
            return str(section) if self._array.ndim > 1 else "value"
        return ", ".join(map(str, self._row_index(section))) if self._array.size else ""

    def data(self, index: _Index, role: int = 0) -> Any:
        if role in (_Role.DisplayRole, _Role.EditRole):
            return str(self._array[self._element(index)])
        if role == _Role.TextAlignmentRole and not self._array.dtype.hasobject:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        return None

    def setData(self, index: _Index, value: Any, role: int = 0) -> bool:
        if value != self.data(index, _Role.EditRole):
            self.typed.emit(self._element(index), value)
        return True

    def _row_index(self, row: int) -> tuple[int, ...]:
        return tuple(map(int, np.unravel_index(self._first_row + row, self._down)))

    def _element(self, index: _Index) -> tuple[int, ...]:
        across = (index.column(),) if self._array.ndim > 1 else ()
        return self._row_index(index.row()) + across
