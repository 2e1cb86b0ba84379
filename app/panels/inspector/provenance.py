"""The Inspector's sections on where a node came from, and on its metadata."""

from __future__ import annotations

import textwrap
from pathlib import Path
from typing import NamedTuple

from PySide6.QtGui import QColor, QTextCursor, QTextFormat
from PySide6.QtWidgets import QPlainTextEdit, QTextEdit

from opscope.app.theme import SMALL_TEXT_PIXELS, font, theme
from opscope.app.widgets.basic import tooltip
from opscope.app.widgets.form import Form, paragraph
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.node import DOC_STRING, Node
from opscope.engine.provenance.modules import modules_of
from opscope.engine.provenance.scopes import CLASSES, NAME_SCOPES, NAMESPACE, Scope
from opscope.engine.provenance.source import STACK_TRACE, Source, lines_around, stack_of

_MOST_ROWS, _LONGEST_VALUE, _MOST_LINES = 40, 2000, 10


class Provenance(NamedTuple):
    """`is_joined` says that the node has no module of its own, and `module` is its readers'."""

    module: Scope | None
    is_joined: bool
    stack: list[Source]
    lines: list[tuple[int, str]]
    metadata: dict[str, str]

    @classmethod
    def of(cls, graph: Graph, node: Node, folder: Path | None) -> Provenance:
        modules, stack = modules_of(graph), stack_of(node)
        lineage, is_own = modules.lineage(node), node.id in modules.own
        shown = {NAMESPACE, NAME_SCOPES, CLASSES} if is_own else set()
        shown |= {STACK_TRACE} if stack else set()
        others = {key: value for key, value in node.metadata.items() if key not in shown}
        lines = lines_around(stack[0], folder) if stack else []
        return cls(lineage[-1] if lineage else None, not is_own, stack, lines, others)


def origin_line(found: Provenance) -> str:
    """The module and the line of source, for the top of the page."""
    module = found.module.name if found.module and not found.is_joined else ""
    return "\n".join(filter(None, (module, found.stack[0].place if found.stack else "")))


def add_provenance(form: Form, found: Provenance) -> None:
    module, stack = found.module, found.stack
    if stack or (module and (module.name or module.full_class)):
        form.section("Came from")
    if module and module.name:
        name = listing("module", module.name, wrap=True)
        form.row("Read by" if found.is_joined else "Module", name)
    if module and module.full_class:
        form.row("Class", kind := paragraph(module.class_name))
        kind.setToolTip(tooltip(module.full_class))
    if not stack:
        return
    form.row("Source", place := paragraph(stack[0].place))
    place.setToolTip(tooltip(stack[0].file))
    if found.lines:
        form.wide(_excerpt(found.lines, stack[0].line))
    elif stack[0].text:
        form.wide(listing("source", stack[0].text, wrap=True))
    if len(stack) > 1:
        frames = (f"{x.place} in {x.function}\n  {x.text}".rstrip() for x in stack[:_MOST_ROWS])
        form.text("The stack, with your own code first", "muted")
        form.wide(view := listing("stack", "\n".join(frames)))
        view.setToolTip(tooltip("\n".join(dict.fromkeys(x.file for x in stack[:_MOST_ROWS]))))


def add_metadata(form: Form, found: Provenance) -> None:
    if found.metadata:
        form.section("Metadata")
    for key, value in list(found.metadata.items())[:_MOST_ROWS]:
        form.text("Doc string" if key == DOC_STRING else key[:_LONGEST_VALUE], "muted")
        form.wide(listing(f"metadata:{key}", value, wrap=True))


def listing(name: str, text: str, wrap: bool = False) -> QPlainTextEdit:
    view = _Listing(readOnly=True, tabChangesFocus=True)
    view.setObjectName(name)
    view.setFont(font(SMALL_TEXT_PIXELS, fixed=True))
    view.setMinimumWidth(1)
    if not wrap:
        view.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
    view.document().documentLayout().documentSizeChanged.connect(view.fit)
    view.setPlainText(text)
    view.fit()
    return view


class _Listing(QPlainTextEdit):
    def fit(self) -> None:
        """As tall as its text, up to a limit."""
        lines = min(max(1, self.document().lineCount()), _MOST_LINES)
        scrolls = self.lineWrapMode() == QPlainTextEdit.LineWrapMode.NoWrap
        bar = self.horizontalScrollBar().sizeHint().height() if scrolls else 0
        self.setFixedHeight(lines * self.fontMetrics().lineSpacing() + bar + 24)


def _excerpt(lines: list[tuple[int, str]], marked: int) -> QPlainTextEdit:
    texts = textwrap.dedent("\n".join(text for _, text in lines)).split("\n")
    width = len(str(lines[-1][0]))
    numbered = (f"{n:>{width}} {text}" for (n, _), text in zip(lines, texts, strict=True))
    view = listing("source", "\n".join(numbered))
    colour, line = QColor(theme.colours.accent), QTextEdit.ExtraSelection()
    colour.setAlpha(60)
    line.format.setBackground(colour)
    line.format.setProperty(QTextFormat.Property.FullWidthSelection, True)
    line.cursor = QTextCursor(view.document().findBlockByNumber(marked - lines[0][0]))
    view.setExtraSelections([line])
    return view
