"""The Palette panel: the operators that can be added, with their documentation."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from PySide6.QtCore import QMimeData, QPoint, Qt, Signal
from PySide6.QtGui import (
    QDrag,
    QFont,
    QKeyEvent,
    QTextBlockFormat,
    QTextCharFormat,
    QTextCursor,
    QTextDocument,
    QTextDocumentFragment,
)
from PySide6.QtWidgets import (
    QHBoxLayout,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QSplitter,
    QTextEdit,
    QVBoxLayout,
    QWidget,
)

from opscope.app.canvas.view import OPERATOR_MIME_TYPE
from opscope.app.document import Document
from opscope.app.editing.dispatcher import Dispatcher
from opscope.app.shell.command import Command
from opscope.app.shell.docks import Place
from opscope.app.shell.panel import PanelRecord
from opscope.app.shell.window import Window
from opscope.app.theme import SPACING
from opscope.app.widgets.basic import button

if TYPE_CHECKING:
    from opscope.engine.dialects.base import OpSpec, PortSpec
    from opscope.engine.graph.model import Model

_NAME = Qt.ItemDataRole.UserRole


class _Operators(QListWidget):
    def mimeTypes(self) -> list[str]:
        return [OPERATOR_MIME_TYPE]

    def mimeData(self, items: Sequence[QListWidgetItem]) -> QMimeData:
        data = QMimeData()
        data.setData(OPERATOR_MIME_TYPE, items[0].data(_NAME).encode())
        return data

    def startDrag(self, actions: Qt.DropAction) -> None:
        """The name hangs beside the pointer, where it does not hide the edge to drop it on."""
        item, drag = self.currentItem(), QDrag(self)
        row = self.visualItemRect(item)
        row.setWidth(min(row.width(), self.fontMetrics().horizontalAdvance(item.text()) + SPACING))
        drag.setMimeData(self.mimeData([item]))
        drag.setPixmap(self.viewport().grab(row))
        drag.setHotSpot(QPoint(-2 * SPACING, 0))
        drag.exec(Qt.DropAction.CopyAction)


class Palette(QWidget):
    chosen = Signal(str)  # the operator's qualified name

    def __init__(self, document: Document, run: Callable[[str], object]) -> None:
        """`run` takes the name of an editing command's function."""
        super().__init__()
        self.setProperty("role", "panel")
        self.setAttribute(Qt.WidgetAttribute.WA_StyledBackground)
        self._document = document
        self._specs: dict[str, OpSpec] = {}
        self._listed_for: tuple[object, ...] = ()
        self._is_in_sight = False
        self.search = QLineEdit(placeholderText="Search operators", clearButtonEnabled=True)
        self.operators, self.help = _Operators(), QTextEdit(readOnly=True)
        self.operators.setDragEnabled(True)
        self.operators.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.operators.setToolTip(
            "Drag one onto an edge, or press Enter to put it after the selection"
        )
        self.help.setTabChangesFocus(True)
        self.search.textChanged.connect(self._filter)
        self.operators.currentItemChanged.connect(self._explain)
        self.operators.itemDoubleClicked.connect(self._choose)
        split, sources = QSplitter(Qt.Orientation.Vertical), QHBoxLayout()
        split.addWidget(self.operators)
        split.addWidget(self.help)
        sources.addWidget(button("New input", lambda: run("tensor.new_input")))
        sources.addWidget(button("New constant", lambda: run("tensor.new_constant")))
        column = QVBoxLayout(self)
        column.setContentsMargins(SPACING // 2, SPACING // 2, SPACING // 2, SPACING // 2)
        column.setSpacing(SPACING // 2)
        column.addWidget(self.search)
        column.addWidget(split, 1)
        column.addLayout(sources)
        document.changed.connect(self._list)

    def set_in_sight(self, in_sight: bool) -> None:
        """Out of sight it lists nothing, so that it never delays the drawing of a graph."""
        self._is_in_sight = in_sight
        self._list()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter):
            self._choose(self.operators.currentItem())
        elif event.key() in (Qt.Key.Key_Up, Qt.Key.Key_Down) and self.search.hasFocus():
            step = 1 if event.key() == Qt.Key.Key_Down else -1
            row = self.operators.currentRow() + step
            self.operators.setCurrentRow(min(max(row, 0), self.operators.count() - 1))
        else:
            super().keyPressEvent(event)

    def _list(self) -> None:
        snapshot = self._document.snapshot
        if snapshot is None or not self._is_in_sight:
            return
        model = snapshot.model
        vocabulary = (model.dialect, dict(model.opsets), list(model.functions))
        if vocabulary != self._listed_for:
            self._listed_for = vocabulary
            self._document.view_worker.submit(lambda _: _specs_of(model), self._show, key="palette")

    def _show(self, specs: dict[str, OpSpec]) -> None:
        self.operators.setCurrentRow(-1)  # or clearing the list would explain its old rows in turn
        self._specs = specs
        self._filter()

    def _filter(self) -> None:
        words = self.search.text().lower().split()
        ranked = [(_rank(words, name, spec), name) for name, spec in self._specs.items()]
        self.operators.clear()
        for _, name in sorted((rank, name) for rank, name in ranked if rank):
            key = self._specs[name].key
            item = QListWidgetItem(f"{key.type}  ·  {key.domain}" if key.domain else key.type)
            item.setData(_NAME, name)
            self.operators.addItem(item)
        self.operators.setCurrentRow(0)
        if not self.operators.count():
            self.help.setPlainText("No operator matches.")

    def _explain(self, item: QListWidgetItem | None) -> None:
        self.help.clear()
        if item:
            _write_help(QTextCursor(self.help.document()), self._specs[item.data(_NAME)])
            self.help.moveCursor(QTextCursor.MoveOperation.Start)

    def _choose(self, item: QListWidgetItem | None) -> None:
        if item:
            self.chosen.emit(item.data(_NAME))


def _specs_of(model: Model) -> dict[str, OpSpec]:
    # Imported late: it loads onnx, which would delay the start.
    from opscope.engine.editing.operators import available_operators, qualified_name

    return {qualified_name(spec.key): spec for spec in available_operators(model)}


def _rank(words: list[str], name: str, spec: OpSpec) -> tuple[int, bool] | None:
    """Lower is a better match, and None is none. Standard operators come before others."""
    wanted, op_type = "".join(words), spec.key.type.lower()
    tests = (
        op_type == wanted,
        op_type.startswith(wanted),
        all(word in name.lower() for word in words),
        all(word in f"{name} {spec.help}".lower() for word in words),
    )
    return (tests.index(True), bool(spec.key.domain)) if any(tests) else None


def _write_help(cursor: QTextCursor, spec: OpSpec) -> None:
    plain, bold, spaced = QTextCharFormat(), QTextCharFormat(), QTextBlockFormat()
    bold.setFontWeight(QFont.Weight.DemiBold)
    spaced.setTopMargin(SPACING)
    cursor.insertText(spec.key.type, bold)
    cursor.insertText(f" ({_ports(spec.inputs)}) → {_ports(spec.outputs)}", plain)
    cursor.insertBlock(spaced)
    no_html = QTextDocument.MarkdownFeature.MarkdownNoHTML
    text = inspect.cleandoc(spec.help).replace("<br>", "\n")  # ONNX's own texts have some
    cursor.insertFragment(QTextDocumentFragment.fromMarkdown(text, no_html))
    for attribute in spec.attributes:
        default = "" if attribute.default is None else f" = {_short(attribute.default)}"
        required = ", required" if attribute.required else ""
        cursor.insertBlock(spaced)
        cursor.insertText(attribute.name, bold)
        cursor.insertText(f" ({attribute.kind}{default}{required}) ", plain)
        cursor.insertText(" ".join(attribute.help.replace("<br>", " ").split()), plain)


def _short(value: object) -> str:
    return f"{value:g}" if isinstance(value, float) else str(value)


def _ports(ports: Sequence[PortSpec]) -> str:
    return ", ".join(p.name + ("…" if p.variadic else "?" if p.optional else "") for p in ports)


def _make(window: Window) -> Palette:
    editing = window.shared(Dispatcher)
    palette = Palette(window.document, editing.run)
    palette.chosen.connect(lambda operator: editing.run("node.add_chosen", operator))

    def search() -> None:
        window.show_panel(PANEL.title)
        palette.search.setFocus()
        palette.search.selectAll()

    window.commands.add(
        Command(
            "edit.add", "Add a node…", search, "Edit", 20, "Ctrl+K",
            enabled=lambda: window.document.is_editable,
        )
    )  # fmt: skip
    return palette


PANEL = PanelRecord("Palette", Place.LEFT, 30, _make, Palette.set_in_sight)
