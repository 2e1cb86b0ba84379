"""The table of numbers, the statistics of each channel, and the largest elements."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QColor, QKeyEvent, QKeySequence
from PySide6.QtWidgets import QApplication, QTableView

from opscope.app.theme import ROW_PIXELS, theme
from opscope.app.viewer.arrangement import Index, Tiling
from opscope.app.viewer.subject import Channels, Subject
from opscope.app.widgets.table import Column, Table

_Role = Qt.ItemDataRole
_Place = QModelIndex | QPersistentModelIndex
_COLUMN_PIXELS = 88


class _Cells(QAbstractTableModel):
    tiling: Tiling | None = None

    def rowCount(self, parent: _Place | None = None) -> int:
        return self.tiling.height if self.tiling else 0

    def columnCount(self, parent: _Place | None = None) -> int:
        return self.tiling.width if self.tiling else 0

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        return str(section) if role == _Role.DisplayRole else None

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
        self.setModel(self._cells)
        self.setAccessibleName("Tensor elements")
        self.setTabKeyNavigation(False)
        self.setWordWrap(False)
        self.verticalHeader().setDefaultSectionSize(ROW_PIXELS)
        self.horizontalHeader().setDefaultSectionSize(_COLUMN_PIXELS)
        self.clicked.connect(self._pick)
        self.activated.connect(self._pick)

    def show_tiling(self, tiling: Tiling) -> None:
        self._cells.beginResetModel()
        self._cells.tiling = tiling
        self._cells.endResetModel()
        self.horizontalHeader().setStretchLastSection(tiling.block.dtype.kind in "OU")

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


class TopTable(Table):
    def __init__(self) -> None:
        super().__init__(
            (
                Column("Index", lambda row: str(list(row[0])), 110),
                Column("Value", lambda row: row[1], 92),
                Column("Label", lambda row: row[2]),
            )
        )

    def show_top(self, subject: Subject, best: list[Index], labels: Mapping[int, str]) -> None:
        """Labels go along the axis whose length is nearest to their number."""
        shape = subject.array.shape
        axis = min(
            reversed(range(len(shape))), key=lambda a: abs(shape[a] - len(labels)), default=0
        )
        self.set_rows(
            [(i, str(subject.array[i]), labels.get(i[axis], "") if i else "") for i in best]
        )
