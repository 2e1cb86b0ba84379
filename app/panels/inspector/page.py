"""What the Inspector's pages share, and the pages of the model and of a tensor."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from PySide6.QtWidgets import QApplication, QLabel, QPlainTextEdit, QWidget

from opscope.app.marks import Marks, Selection
from opscope.app.panels.inspector.fields import Choice, TextField
from opscope.app.panels.inspector.subject import Subject
from opscope.app.panels.inspector.values import is_listed, listed, spread
from opscope.app.shell.window import Window
from opscope.app.theme import SMALL_TEXT_PIXELS, font
from opscope.app.widgets.basic import Link, button
from opscope.app.widgets.form import Form, paragraph
from opscope.engine.editing.base import Edit
from opscope.engine.editing.parsing import ELEMENT_TYPES
from opscope.engine.editing.values import SetInputShape, SetInputType
from opscope.engine.graph.dims import format_shape
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.memory_format import PLAIN_FORMATS
from opscope.engine.graph.node import Node
from opscope.engine.graph.shape_text import parse_shape

MOST_ROWS = 60
_FLAGS = ("constant", "in data flow", "output", "can share buffer")
_PLAIN_FORMAT = (
    "the plain one, in which the elements lie in the order of the sizes. "
    "Its letters do not say what the axes mean, so NHWC data has it too."
)


class _Folds:
    def __init__(self, _: Window) -> None:
        self.opened: set[str] = set()


class Page(Form):
    def __init__(self, window: Window, subject: Subject) -> None:
        super().__init__()
        self.main, self.document, self.subject = window, window.document, subject
        self.scope, self.graph = subject.scope, subject.scope.graph
        self.editable = window.document.is_editable
        self._opened = window.shared(_Folds).opened
        self._live: list[tuple[Callable[[], str], list[QLabel]]] = []
        # Its functions refer to this page, and that cycle would keep a closed model's weights.
        live = self._live
        self.destroyed.connect(lambda: live.clear())

    def edit(self, make: Callable[[], Edit], then: Callable[[], object] | None = None) -> None:
        """The edit is made on the worker, so that text that does not parse becomes a message."""
        self.document.message.emit(None)
        self.document.change(lambda session: session.apply(make()), then)

    def field(self, name: str, text: str, commit: Callable[[str], object]) -> TextField:
        field = TextField(name, text, commit)
        field.setReadOnly(not self.editable)
        return field

    def tensor_link(self, name: str) -> Link:
        return Link(name, partial(self.document.select, Selection(tensor=name), True))

    def node_link(self, node: Node) -> Link:
        return Link(node.label, partial(self.document.select, Selection((node.id,)), True))

    def tensor_summary(self, name: str) -> str:
        """Its layout and, on a second line, what is known of its values."""
        fact, lines = self.scope.fact(name), []
        text = "layout not known" if fact is None else str(fact.layout)
        if self.graph.topology.producer.get(name) in self.scope.invalid:
            return f"{text} (invalid)"
        if fact and fact.content is not None and is_listed(fact.content):
            scaling = self.graph.quantisation.get(name)
            return f"{text} = {listed(fact.content)}\n{scaling or ''}".strip()
        if size := self.size_in_run(name):
            lines.append(f"{size} in this run")
        if scaling := self.graph.quantisation.get(name):
            lines.append(str(scaling))
        return "\n".join(filter(None, (text, *lines, self.values_of(name))))

    def size_in_run(self, name: str) -> str:
        """Empty unless it tells more than the layout does."""
        producer, layout = self.graph.topology.producer.get(name, -1), self.scope.layout(name)
        size = Marks(sizes=self.main.runner.report.sizes).size_beyond(layout, producer, name)
        return "" if size is None else format_shape(size)

    def values_of(self, name: str) -> str:
        found, producer = self.subject.stored.get(name), self.graph.producer(name)
        if found is None and producer and producer.outputs[0] == name:
            report = self.main.runner.report
            step = None if producer.id in report.stale else report.steps.get(producer.id)
            if step and step.few is not None and is_listed(step.few):
                return listed(step.few)
            found = step.statistics if step else None
        return spread(found) if found else ""

    def live(self, text: Callable[[], str], caption: str | None = "", role: str = "muted") -> None:
        """A row that follows the run, and is hidden while it has nothing to say."""
        value = paragraph("", role)
        value.setObjectName(f"live:{caption}")
        widgets = [value]
        if caption is None:
            self.wide(value)
        else:
            widgets.append(self.row(caption, value))
        self._live.append((text, widgets))

    def follow_run(self) -> None:
        for text, widgets in self._live:
            widgets[0].setText(shown := text())
            for widget in widgets:
                widget.setVisible(bool(shown))

    def list_tensors(self, title: str, rows: Iterable[tuple[str, str]]) -> None:
        """Each row is a caption and a tensor's name."""
        rows = [row for row in rows if row[1]]
        if rows:
            self.section(title)
        for caption, name in rows[:MOST_ROWS]:
            self.row(caption, self.tensor_link(name))
            self.live(partial(self.tensor_summary, name))
        self.note_more(len(rows))

    def list_nodes(self, title: str, nodes: list[Node]) -> None:
        if nodes:
            self.section(title)
        for node in nodes[:MOST_ROWS]:
            self.row(node.type, self.node_link(node))
        self.note_more(len(nodes))

    def note_more(self, count: int) -> None:
        if count > MOST_ROWS:
            self.text(f"and {count - MOST_ROWS:,} more", "muted")

    def format_rows(self, layout: Layout) -> None:
        """Only what is out of the ordinary. The program node has the rest."""
        if layout.format not in PLAIN_FORMATS:
            self.row("Format", layout.format, tip="The order of its elements in memory")
        if layout.padding:
            self.row("Padding", f"{list(layout.padding.lower)} to {list(layout.padding.upper)}")

    def input_editors(self, name: str) -> tuple[QWidget, QWidget]:
        """The fields for an input's size and type."""
        layout = self.graph.inputs[name]
        sizes = ", ".join("?" if size is None else str(size) for size in layout.dims or ())
        shape = self.field(
            f"shape:{name}",
            sizes or ("[]" if layout.shape == () else ""),
            lambda text: self.edit(lambda: SetInputShape(name, parse_shape(text))),
        )
        shape.setToolTip("Sizes, such as 4, 3, 224, 224. A name is symbolic, and ? is unknown.")
        current = layout.type_name or "unknown"
        types = {kind: kind for kind in (*ELEMENT_TYPES, current)}
        kind = Choice(
            f"type:{name}", types, current, lambda t: self.edit(lambda: SetInputType(name, t))
        )
        kind.setEnabled(self.editable)
        return shape, kind

    def add_description(self) -> None:
        if (description := self.subject.description) is None:
            return
        form = self.fold("Program node", "program_node", self._opened)
        form.row("Flags", ", ".join(flag for flag in _FLAGS if description[flag]) or "none")
        name = description["output layout"]["format"]
        form.row("Format", f"{name}: {_PLAIN_FORMAT}" if name in PLAIN_FORMATS else name)
        self._kernel = paragraph("")
        form.row("Kernel", self._kernel)
        view = self._description = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.show_description(description)
        view.setObjectName("description")
        view.setFont(font(SMALL_TEXT_PIXELS, fixed=True))
        view.setFixedHeight(220)
        view.setMinimumWidth(1)
        copy = button("Copy as JSON", lambda: QApplication.clipboard().setText(self._json))
        copy.setObjectName("copy")
        form.wide(view)
        form.wide(copy)

    def show_description(self, description: dict[str, Any]) -> None:
        self._json = json.dumps(description, indent=1, ensure_ascii=False)
        self._description.setPlainText(self._json)
        self._kernel.setText(description["implementation"])


class ModelPage(Page):
    def __init__(self, window: Window, subject: Subject) -> None:
        super().__init__(window, subject)
        selected, snapshot = len(self.document.selection.nodes), self.document.snapshot
        name = snapshot.path.name if snapshot and snapshot.path else "Untitled"
        self.text(f"{selected:,} nodes selected" if selected > 1 else name, "heading")
        self.text("Select a node or an edge to inspect it.", "muted")
        inputs = list(self.graph.required_inputs)
        if inputs:
            self.section("Inputs")
        for input_name in inputs[:MOST_ROWS]:
            shape, kind = self.input_editors(input_name)
            self.wide(self.tensor_link(input_name))
            self.row("Size", shape)
            self.row("Type", kind)
        self.note_more(len(inputs))
        if self.graph.outputs:
            self.section("Outputs")
        for output in self.graph.outputs[:MOST_ROWS]:
            self.wide(self.tensor_link(output))
            self.live(partial(self.tensor_summary, output), None)
        self.note_more(len(self.graph.outputs))
