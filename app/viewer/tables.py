"""The table of numbers, the statistics of each channel, and the largest elements."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QKeySequence, QResizeEvent
from PySide6.QtWidgets import QApplication, QTableView

from opscope.app.theme import ROW_PIXELS, SPACING, theme
from opscope.app.viewer.arrangement import Tiling
from opscope.app.viewer.subject import Channels
from opscope.app.widgets.table import Column, Table

_Role = Qt.ItemDataRole
_Place = QModelIndex | QPersistentModelIndex
_LEAST_COLUMN_PIXELS, _TEXT_PIXELS = 36, 88
_WIDEST_FIGURE = "-8.888e-88"


class _Cells(QAbstractTableModel):
    tiling: Tiling | None = None
    captions: tuple[Sequence[str], Sequence[str]] = (), ()  # of the rows, and of the columns

    def rowCount(self, parent: _Place | None = None) -> int:
        return self.tiling.height if self.tiling else 0

    def columnCount(self, parent: _Place | None = None) -> int:
        return self.tiling.width if self.tiling else 0

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if role != _Role.DisplayRole:
            return None
        captions = self.captions[orientation == Qt.Orientation.Horizontal]
        return captions[section] if section < len(captions) else str(section)

    def data(self, index: _Place, role: int = 0) -> Any:
        assert self.tiling is not None
        if role == _Role.TextAlignmentRole:
            return Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter
        if role not in (_Role.DisplayRole, _Role.ForegroundRole):
            return None
        text = str(self.tiling.block[0, index.row(), index.column()])
        if role == _Role.DisplayRole:
            return text
        return QColor(theme.colours.nonfinite) if text in ("nan", "inf", "-inf") else None


class Numbers(QTableView):
    picked = Signal(object)

    def __init__(self) -> None:
        super().__init__()
        self._cells = _Cells(self)
        self._needed = _LEAST_COLUMN_PIXELS
        self.setModel(self._cells)
        self.setAccessibleName("Tensor elements")
        self.setTabKeyNavigation(False)
        self.setWordWrap(False)
        self.verticalHeader().setDefaultSectionSize(ROW_PIXELS)
        for bar in (self.horizontalScrollBar(), self.verticalScrollBar()):
            bar.valueChanged.connect(self._widen)
        self.clicked.connect(self._pick)
        self.activated.connect(self._pick)

    def show_tiling(self, tiling: Tiling, rows: Sequence[str], columns: Sequence[str]) -> None:
        self._cells.beginResetModel()
        self._cells.tiling, self._cells.captions = tiling, (rows, columns)
        self._cells.endResetModel()
        header, is_text = self.horizontalHeader(), tiling.block.dtype.kind in "OU"
        self._needed = _LEAST_COLUMN_PIXELS
        header.setStretchLastSection(is_text)
        header.setDefaultSectionSize(_TEXT_PIXELS if is_text else _LEAST_COLUMN_PIXELS)
        self._widen()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._widen()

    def _widen(self) -> None:
        """Until every number in sight fits, and the right edge falls between two columns."""
        tiling, header = self._cells.tiling, self.horizontalHeader()
        if tiling is None or tiling.block.dtype.kind in "OU":
            return
        top, left = max(0, self.rowAt(0)), max(0, self.columnAt(0))
        rows = slice(top, top + self.height() // ROW_PIXELS + 2)
        columns = slice(left, left + self.width() // self._needed + 2)
        texts = {*map(str, tiling.block[0, rows, columns].flat), str(tiling.width)}
        needed = _room_for(self, *texts, *self._cells.captions[1][columns])
        self._needed, room = max(needed, self._needed), self.viewport().width()
        is_cut = self._needed < room < self._needed * tiling.width
        width = room // (room // self._needed) if is_cut else self._needed
        if width != header.defaultSectionSize():
            header.setDefaultSectionSize(width)

    def mark(self, row: int, column: int) -> None:
        self.setCurrentIndex(self._cells.index(row, column))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if not event.matches(QKeySequence.StandardKey.Copy) or self._cells.tiling is None:
            super().keyPressEvent(event)
            return
        for part in self.selectionModel().selection().toList()[:1]:
            rows, columns = (
                slice(part.top(), part.bottom() + 1),
                slice(part.left(), part.right() + 1),
            )
            cells = self._cells.tiling.block[0, rows, columns]
            QApplication.clipboard().setText("\n".join("\t".join(map(str, row)) for row in cells))

    def _pick(self, place: QModelIndex) -> None:
        if tiling := self._cells.tiling:
            self.picked.emit(tiling.index_of(0, place.row(), place.column()))


class ChannelTable(Table):
    def __init__(self) -> None:
        def figure(title: str, field: str, text: Callable[[Any], str] = "{:.4g}".format) -> Column:
            def of(row: int) -> Any:
                return getattr(self._found, field)[row].item()

            return Column(title, lambda row: text(of(row)), 62, of)

        super().__init__(
            (
                Column("#", str, 40, int, lambda _: "muted"),
                figure("Min", "minimum"),
                figure("Max", "maximum"),
                figure("Mean", "mean"),
                figure("Std", "std"),
                figure("Zeros", "zeros", "{:.0%}".format)._replace(width=48),
                figure("NaN, Inf", "nonfinite", lambda count: f"{count:,}" if count else ""),
            ),
            sortable=True,
        )

    def show_channels(self, found: Channels) -> None:
        self._found = found
        self.set_rows(range(len(found.mean)))
        counts = f"{found.nonfinite.max():,}", "NaN, Inf"
        self.setColumnWidth(0, _room_for(self, str(len(found.mean)), "888"))
        for column in range(1, 5):
            self.setColumnWidth(column, _room_for(self, _WIDEST_FIGURE))
        self.setColumnWidth(6, _room_for(self, *counts))


class TopTable(Table):
    """A row has the texts of an index, its value, its label and its softmax."""

    _FIGURES = ((0, 0, "Index"), (2, 3, "Softmax"), (3, 1, "Value"))  # column, field and title

    def __init__(self) -> None:
        index, softmax, value = (
            Column(title, itemgetter(field), 1, lambda _: 0) for _, field, title in self._FIGURES
        )
        super().__init__((index, Column("Label", itemgetter(2)), softmax, value))

    def show_top(self, rows: list[tuple[str, str, str, str]]) -> None:
        self.set_rows(rows)
        for column, field, title in self._FIGURES:
            texts = [row[field] for row in rows]
            self.setColumnWidth(column, _room_for(self, title, *texts))
            self.setColumnHidden(column, not any(texts))


def _room_for(table: QTableView, *texts: str) -> int:
    return max(map(table.fontMetrics().horizontalAdvance, texts)) + 2 * SPACING
