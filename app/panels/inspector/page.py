"""What the Inspector's pages share, and the pages of the model and of a tensor."""

from __future__ import annotations

import json
from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

import numpy as np
from PySide6.QtWidgets import QApplication, QPlainTextEdit, QWidget

from opscope.app.marks import Selection
from opscope.app.panels.inspector.fields import Choice, TextField
from opscope.app.panels.inspector.subject import Subject
from opscope.app.shell.window import Window
from opscope.app.theme import SMALL_TEXT_PIXELS, font
from opscope.app.widgets.basic import Link, button, label
from opscope.app.widgets.form import Form, paragraph
from opscope.engine.editing.base import Edit
from opscope.engine.editing.names import RenameTensor
from opscope.engine.editing.parsing import ELEMENT_TYPES
from opscope.engine.editing.values import SetInputShape, SetInputType
from opscope.engine.graph.dims import Unknown, format_shape
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node
from opscope.engine.graph.shape_text import parse_shape

MOST_ROWS = 60


class Page(Form):
    def __init__(self, window: Window, subject: Subject) -> None:
        super().__init__()
        self.main, self.document, self.subject = window, window.document, subject
        self.scope, self.graph = subject.scope, subject.scope.graph
        self.editable = window.document.is_editable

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
        fact = self.scope.fact(name)
        if fact is None:
            return "layout not known"
        text = str(fact.layout)
        if fact.content is not None and fact.content.size <= 8:
            text += f" = {_contents(fact.content)}"
        is_invalid = self.graph.topology.producer.get(name) in self.scope.invalid
        return f"{text} (invalid)" if is_invalid else text

    def list_tensors(self, title: str, rows: Iterable[tuple[str, str]]) -> None:
        """Each row is a caption and a tensor's name."""
        rows = [row for row in rows if row[1]]
        if rows:
            self.section(title)
        for caption, name in rows[:MOST_ROWS]:
            self.row(caption, self.tensor_link(name))
            self.row("", paragraph(self.tensor_summary(name), "muted"))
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

    def layout_rows(self, layout: Layout) -> None:
        self.row("Type", layout.type_name or "unknown")
        self.row("Size", format_shape(layout.shape))
        self.format_rows(layout)

    def format_rows(self, layout: Layout) -> None:
        self.row("Format", layout.format)
        lower, upper, _ = layout.padding
        self.row("Padding", f"{list(lower)} to {list(upper)}" if layout.padding else "none")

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
        if self.subject.description is None:
            return
        view = self._description = QPlainTextEdit(readOnly=True, tabChangesFocus=True)
        self.show_description(self.subject.description)
        view.setObjectName("description")
        view.setFont(font(SMALL_TEXT_PIXELS, fixed=True))
        view.setFixedHeight(220)
        view.setMinimumWidth(1)
        copy = button("Copy as JSON", lambda: QApplication.clipboard().setText(self._json))
        copy.setObjectName("copy")
        self.section("Description")
        self.wide(view)
        self.wide(copy)

    def show_description(self, description: dict[str, Any]) -> None:
        self._json = json.dumps(description, indent=1, ensure_ascii=False)
        self._description.setPlainText(self._json)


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
            self.text(self.tensor_summary(output), "muted")
        self.note_more(len(self.graph.outputs))


class TensorPage(Page):
    def __init__(self, window: Window, subject: Subject) -> None:
        super().__init__(window, subject)
        name, graph = subject.tensor or "", self.graph
        producer, fact = graph.producer(name), self.scope.fact(name)
        is_constant = name in graph.constants or bool(
            producer and self.scope.binder.kind_of(producer) == "constant"
        )
        is_input = name in graph.required_inputs and graph is self.scope.model.graph
        kind = "Input" if is_input else "Output" if name in graph.outputs else "Tensor"
        self.wide(label("Constant" if is_constant else kind, "heading"))
        self.row("Name", self.field("name", name, self._rename))
        if is_input:
            shape, dtype = self.input_editors(name)
            self.row("Type", dtype)
            self.row("Size", shape)
            self.format_rows(graph.inputs[name])
        elif fact:
            self.layout_rows(fact.layout)
        if fact:
            unknown = [size.reason for size in fact.layout.shape or () if isinstance(size, Unknown)]
            if reasons := dict.fromkeys(
                unknown if fact.layout.shape is not None else [fact.reason]
            ):
                self.row("Unknown as", "; ".join(reasons))
            if fact.content is not None:
                self.row("Values", _contents(fact.content))
        if is_constant and self.editable:
            self.row("", button("Edit values…", window.commands.actions["edit.constant"].trigger))
        self.list_nodes("Producer", [producer] if producer else [])
        self.list_nodes("Users", graph.readers(name))
        self.add_description()

    def _rename(self, new: str) -> None:
        old, document, new = self.subject.tensor or "", self.document, new.strip()
        self.edit(lambda: RenameTensor(old, new), lambda: document.select(Selection(tensor=new)))


def _contents(content: Any) -> str:
    texts = [str(item) for item in np.ravel(content)]
    return f"[{', '.join(texts)}]" if content.ndim else texts[0]
