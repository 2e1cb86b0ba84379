"""A table of plain-text rows that costs nothing for the rows out of sight."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any, NamedTuple

from PySide6.QtCore import (
    QAbstractTableModel,
    QModelIndex,
    QPersistentModelIndex,
    Qt,
    QTimer,
    Signal,
)
from PySide6.QtGui import QColor, QIcon, QKeyEvent, QKeySequence, QPainter, QResizeEvent
from PySide6.QtWidgets import (
    QApplication,
    QHeaderView,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
    QTableView,
)

from opscope.app.theme import ROW_PIXELS, theme
from opscope.app.widgets.basic import tooltip
from opscope.engine.graph.shortening import Shortener

_Index = QModelIndex | QPersistentModelIndex
_Role = Qt.ItemDataRole
_BLOCK = 5000  # rows whose names are told apart from each other; more would hold up a frame
_MARGINS = 8  # of a cell's text
_ELLIPSIS = "…"


class Column(NamedTuple):
    """Each function takes a row. A `width` of 0 takes the room that is left.

    A column with a `key` holds numbers: it sorts by the key, lines up on the right and widens to
    show them whole. `colour` names a field of the theme's colours, and `icon` an icon, which is
    drawn in that colour. One that `grows` has at least its width, and any room that is left.
    """

    title: str
    text: Callable[[Any], str]
    width: int = 0
    key: Callable[[Any], float] | None = None
    colour: Callable[[Any], str] | None = None
    icon: Callable[[Any], str] | None = None
    grows: bool = False


def figure(
    title: str,
    width: int,
    of: Callable[[Any], float | None],
    text: Callable[[float], str] = "{:.4g}".format,
) -> Column:
    """A column of numbers, which is blank where `of` gives None."""
    return Column(
        title,
        lambda row: "" if (value := of(row)) is None else text(value),
        width,
        lambda row: -math.inf if (value := of(row)) is None else value,
    )


class _Rows(QAbstractTableModel):
    def __init__(self, columns: Sequence[Column], parent: QTableView) -> None:
        super().__init__(parent)
        self.columns = columns
        self.given: Sequence[Any] = ()
        self.rows: Sequence[Any] = ()
        self._icons: dict[tuple[str, str, bool], QIcon] = {}
        self._shorteners: dict[tuple[int, int], Shortener] = {}

    def shortener(self, index: _Index) -> Shortener:
        column, first = key = index.column(), index.row() // _BLOCK * _BLOCK
        if key not in self._shorteners:
            rows = self.rows[first : first + _BLOCK]
            self._shorteners[key] = Shortener(map(self.columns[column].text, rows))
        return self._shorteners[key]

    def rowCount(self, parent: _Index | None = None) -> int:
        return len(self.rows)

    def columnCount(self, parent: _Index | None = None) -> int:
        return len(self.columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = 0) -> Any:
        if orientation != Qt.Orientation.Horizontal:
            return None
        if role == _Role.TextAlignmentRole:
            return _alignment(self.columns[section])
        return self.columns[section].title if role == _Role.DisplayRole else None

    def data(self, index: _Index, role: int = 0) -> Any:
        row, column = self.rows[index.row()], self.columns[index.column()]
        if role == _Role.DisplayRole:
            return column.text(row)
        if role == _Role.ToolTipRole:
            return tooltip(text) if (text := column.text(row)) else None
        if role == _Role.TextAlignmentRole:
            return _alignment(column)
        if role == _Role.ForegroundRole and column.colour:
            return QColor(getattr(theme.colours, column.colour(row)))
        if role == _Role.DecorationRole and column.icon:
            key = column.icon(row), column.colour(row) if column.colour else "text"
            if (*key, theme.colours.dark) not in self._icons:
                self._icons[*key, theme.colours.dark] = theme.icon(*key)
            return self._icons[*key, theme.colours.dark]
        return None

    def sort(self, column: int, order: Qt.SortOrder = Qt.SortOrder.AscendingOrder) -> None:
        self.beginResetModel()
        self.rows, self._shorteners = self.given, {}
        if column >= 0:
            key: Any = self.columns[column].key or self.columns[column].text
            self.rows = sorted(self.given, key=key, reverse=order == Qt.SortOrder.DescendingOrder)
        self.endResetModel()


class _Cells(QStyledItemDelegate):
    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: _Index) -> None:
        cell: Any = QStyleOptionViewItem(option)
        self.initStyleOption(cell, index)
        table: Any = self.parent()
        cell.text, cell.textElideMode = table.shown_text(index), Qt.TextElideMode.ElideNone
        table.style().drawControl(QStyle.ControlElement.CE_ItemViewItem, cell, painter, table)


class Table(QTableView):
    chosen = Signal(object)  # the row that a click or an arrow key went to

    def __init__(self, columns: Sequence[Column], sortable: bool = False) -> None:
        super().__init__()
        self._rows = _Rows(columns, self)
        self.setModel(self._rows)
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTextElideMode(Qt.TextElideMode.ElideMiddle)
        self.setItemDelegate(_Cells(self))
        self._needed: dict[int, int] = {}  # the widths of columns whose numbers did not fit
        self._soon = QTimer(self, singleShot=True, interval=0)
        self._soon.timeout.connect(self._widen)
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.verticalHeader().hide()
        self.verticalHeader().setMinimumSectionSize(ROW_PIXELS)
        self.verticalHeader().setDefaultSectionSize(ROW_PIXELS)
        header = self.horizontalHeader()
        header.setHighlightSections(False)
        header.setSortIndicator(-1, Qt.SortOrder.AscendingOrder)
        header.setSortIndicatorClearable(True)
        self.setSortingEnabled(sortable)
        for index, column in enumerate(columns):
            if column.width:
                header.resizeSection(index, column.width)
            else:
                header.setSectionResizeMode(index, QHeaderView.ResizeMode.Stretch)
        self.clicked.connect(self._choose)
        self.activated.connect(self._choose)

    @property
    def rows(self) -> Sequence[Any]:
        """In the order shown."""
        return self._rows.rows

    @property
    def current(self) -> Any:
        index = self.currentIndex()
        return self.rows[index.row()] if index.isValid() else None

    def set_rows(self, rows: Sequence[Any]) -> None:
        self._rows.given, header = rows, self.horizontalHeader()
        self._rows.sort(header.sortIndicatorSection(), header.sortIndicatorOrder())

    def shown_text(self, index: _Index) -> str:
        """What a cell has room for."""
        place, column = index.column(), self._rows.columns[index.column()]
        text, width_of = column.text(self.rows[index.row()]), self.fontMetrics().horizontalAdvance
        room = self.columnWidth(place) - _MARGINS - (ROW_PIXELS if column.icon else 0)
        if not column.key or not text:
            keep_end = self.textElideMode() != Qt.TextElideMode.ElideRight
            return self._rows.shortener(index).fit(text, lambda x: width_of(x) <= room, keep_end)
        if (lacking := width_of(text) - room) > 0:
            self._needed[place] = max(self._needed.get(place, 0), self.columnWidth(place) + lacking)
            self._soon.start()
        # The first digits of a number that the panel's edge hides would read as another number.
        end = self.columnViewportPosition(place) + self.columnWidth(place) - _MARGINS // 2
        return _ELLIPSIS if lacking > 0 or end > self.viewport().width() else text

    def scrollContentsBy(self, dx: int, dy: int) -> None:
        super().scrollContentsBy(dx, dy)
        if dx:
            self.viewport().update()

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        if event.size().width() != event.oldSize().width():
            self._share_room()
        top = self.rowViewportPosition(self.currentIndex().row())
        if self.current is not None and 0 <= top < event.oldSize().height():
            self.scrollTo(self.currentIndex().siblingAtColumn(max(0, self.columnAt(0))))

    def _widen(self) -> None:
        needed, self._needed = self._needed, {}
        for place, width in needed.items():
            self.setColumnWidth(place, width)
        self._share_room()

    def _share_room(self) -> None:
        for place, column in enumerate(self._rows.columns):
            if column.grows:
                others = self.horizontalHeader().length() - self.columnWidth(place)
                self.setColumnWidth(place, max(column.width, self.viewport().width() - others))

    def spreadsheet_rows(self) -> Iterator[list[Any]]:
        """The titles, then the rows as they are now, with figures as numbers in base units."""
        columns, rows = self._rows.columns, list(self.rows)

        def cell(column: Column, row: Any) -> Any:
            text = column.text(row).strip()
            return column.key(row) if column.key and text else text

        cells = ([cell(column, row) for column in columns] for row in rows)
        return chain([[column.title for column in columns]], cells)

    def go_to(self, matches: Callable[[Any], bool]) -> None:
        """Make the first matching row the current one, without `chosen`."""
        index = next((i for i, row in enumerate(self.rows) if matches(row)), -1)
        self.setCurrentIndex(self._rows.index(index, 0))

    def keyPressEvent(self, event: QKeyEvent) -> None:
        before = self.currentIndex().row()
        if event.matches(QKeySequence.StandardKey.Copy) and before >= 0:
            cells = (column.text(self.current) for column in self._rows.columns)
            QApplication.clipboard().setText("\t".join(cells))
            return
        super().keyPressEvent(event)
        if self.currentIndex().row() != before:
            self._choose(self.currentIndex())

    def _choose(self, index: QModelIndex) -> None:
        if index.isValid():
            self.chosen.emit(self.rows[index.row()])


def _alignment(column: Column) -> Qt.AlignmentFlag:
    side = Qt.AlignmentFlag.AlignRight if column.key else Qt.AlignmentFlag.AlignLeft
    return side | Qt.AlignmentFlag.AlignVCenter
