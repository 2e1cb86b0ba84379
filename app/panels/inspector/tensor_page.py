"""The Inspector's page for one tensor."""

from __future__ import annotations

from functools import partial

from opscope.app.marks import Selection
from opscope.app.panels.inspector.page import Page
from opscope.app.panels.inspector.provenance import listing
from opscope.app.panels.inspector.scaling import add_scaling
from opscope.app.panels.inspector.subject import Subject
from opscope.app.panels.inspector.values import in_columns, is_listed, listed
from opscope.app.shell.window import Window
from opscope.app.widgets.basic import button, label
from opscope.engine.editing.names import RenameTensor
from opscope.engine.feeds.pictures import picture_axes
from opscope.engine.graph.dims import Unknown, format_shape
from opscope.engine.graph.layout import Layout

MOST_ROWS = 60

_SMALLEST_SIDE = 8
_AXES = {"n": "batch", "c": "channels", "h": "height", "w": "width"}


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
            self.row("Size", shape)
            self.row("Type", dtype)
            if axes := _picture_axes(name, graph.inputs[name]):
                self.row("Axes", axes, tip="Judged by its sizes. A picture is fed in this order.")
        elif fact:
            self.row("Size", format_shape(fact.layout.shape))
            self.row("Type", fact.layout.type_name or "unknown")
        self.live(partial(self.size_in_run, name), "In this run", "")
        if fact:
            self.format_rows(fact.layout)
            unknown = [size.reason for size in fact.layout.shape or () if isinstance(size, Unknown)]
            if reasons := dict.fromkeys(
                unknown if fact.layout.shape is not None else [fact.reason]
            ):
                self.row("Unknown as", "; ".join(reasons))
        content = fact.content if fact else None
        if content is not None and is_listed(content):
            self.row("Values", listed(content))
        else:
            self.live(partial(self.values_of, name), "Values", "")
            if content is not None:
                every = self.fold(f"All {content.size} values", "all_values", self._opened)
                every.wide(listing("values", in_columns(content)))
        if is_constant and self.editable:
            self.row("", button("Edit values…", window.commands.actions["edit.constant"].trigger))
        add_scaling(self, name, self._opened)
        self.list_nodes("Producer", [producer] if producer else [])
        self.list_nodes("Users", graph.readers(name))
        self.add_description()

    def _rename(self, new: str) -> None:
        old, document, new = self.subject.tensor or "", self.document, new.strip()
        self.edit(lambda: RenameTensor(old, new), lambda: document.select(Selection(tensor=new)))


def _picture_axes(name: str, layout: Layout) -> str:
    shape = layout.shape or ()
    if len(shape) != 4 or not {shape[1], shape[3]} & {1, 3, 4}:
        return ""
    if any("seq" in str(size) for size in shape):  # a cache of three heads is no picture
        return ""
    order = picture_axes(name, layout)
    if any(
        isinstance(size, int) and size < _SMALLEST_SIDE
        for size, axis in zip(shape, order, strict=True)
        if axis in "hw"
    ):
        return ""
    return f"{', '.join(_AXES[letter] for letter in order)} ({order.upper()})"
