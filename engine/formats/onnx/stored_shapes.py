"""Brings the shapes that an ONNX file stores up to date with the edits made to it."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.invalidate import invalidate
from opscope.engine.graph.dims import Dim, Unknown
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.model import Model

_NO_LAYOUT = Layout(None, None)


def with_fresh_shapes(analysis: Analysis) -> Model:
    """A stored shape stays as it is unless the edits changed it or it is provably wrong."""
    model = analysis.model
    as_read = model.source.model
    if model.graph is as_read.graph and model.functions is as_read.functions:
        return model
    analysis, _ = analysis.settled()
    before, _ = invalidate(analysis, as_read)
    now = {id(inner.graph): inner for inner in analysis.nested()}
    then = {id(inner.graph.origin): inner for inner in before.nested()}

    def refresh(graph: Graph) -> Graph:
        fresh = graph
        if (inner := now.get(id(graph))) is not None:
            refresher = _Refresher(inner, then.get(id(graph.origin)))
            fresh = refresher.graph(is_main=graph is model.graph)
        holders = [node for node in graph.nodes.values() if node.subgraphs]
        return fresh.with_nodes(
            replace(node, subgraphs={key: refresh(g) for key, g in node.subgraphs.items()})
            for node in holders
        )

    return replace(model, graph=refresh(model.graph))


class _Refresher:
    def __init__(self, now: Analysis, then: Analysis | None) -> None:
        self._now, self._then = now, then

    def graph(self, is_main: bool) -> Graph:
        graph = self._now.graph
        stored = {**dict.fromkeys(graph.outputs, _NO_LAYOUT), **graph.declared}
        declared = {name: self._layout(name, layout) for name, layout in stored.items()}
        if is_main:
            for name in graph.outputs:
                if declared[name] is not graph.declared.get(name):
                    declared[name] = self._with_a_rank(name, declared[name])
            return graph.with_fields(declared=declared)
        inputs = {name: self._layout(name, layout) for name, layout in graph.inputs.items()}
        return graph.with_fields(declared=declared, inputs=inputs)

    def _layout(self, name: str, stored: Layout) -> Layout:
        now, then = self._now.layout(name), self._earlier(name)
        if now is None or self._is_behind_an_error(name):
            return stored
        is_new_output = stored is _NO_LAYOUT
        if not is_new_output and _alike(now, then) and not _contradicts(now, stored):
            return stored
        dtype = stored.dtype if now.dtype is None else now.dtype
        shape = now.shape
        if stored.shape is not None and shape is None:
            # An output must state a rank, and the stored one is the best guess.
            was_known = then is not None and then.shape is not None
            shape = (Unknown("an edit"),) * len(stored.shape) if was_known else stored.shape
        elif stored.shape is None and not is_new_output and name not in self._now.graph.outputs:
            shape = None
        elif shape and then and _ranks_agree(now, then, stored):
            axes = zip(shape, then.shape or (), stored.shape or (), strict=True)
            shape = tuple(_size(*axis) for axis in axes)
        return Layout(dtype, shape, container=now.container or stored.container)

    def _with_a_rank(self, name: str, layout: Layout) -> Layout:
        """ONNX has no output of unknown rank. A branch's rank is the best guess, and then 1."""
        if layout.shape is not None or layout.container or layout.dtype is None:
            return layout
        node = self._now.graph.producer(name)
        ranks = [
            len(found.shape)
            for inner in (self._now.states[node.id].inner if node and node.type == "If" else ())
            for own, given in zip(node.outputs if node else (), inner.graph.outputs, strict=False)
            if own == name and (found := inner.layout(given)) and found.shape is not None
        ]
        return layout._replace(shape=(Unknown("an edit"),) * max(ranks, default=1))

    def _earlier(self, name: str) -> Layout | None:
        """The layout in the file as opened, where the tensor may have had another name."""
        if self._then is None:
            return None
        if (layout := self._then.layout(name)) is not None:
            return layout
        node = self._now.graph.producer(name)
        old = node and self._then.graph.nodes.get(node.id)
        if node and old and len(old.outputs) == len(node.outputs):
            return self._then.layout(old.outputs[node.outputs.index(name)])
        return None

    def _is_behind_an_error(self, name: str) -> bool:
        node = self._now.graph.producer(name)
        state = node and self._now.states.get(node.id)
        return bool(state and (state.error or state.blocked_by is not None))


def _size(now: Dim, then: Dim, stored: Dim) -> Dim:
    """An axis that the edits left alone keeps the file's word for it."""
    return stored if _same_size(now, then) and not _sizes_clash(now, stored) else now


def _same_size(a: Dim, b: Dim) -> bool:
    return a == b or (isinstance(a, Unknown) and isinstance(b, Unknown))


def _sizes_clash(a: Dim, b: Dim) -> bool:
    return isinstance(a, int) and isinstance(b, int) and a != b


def _ranks_agree(*layouts: Layout) -> bool:
    return len({None if layout.shape is None else len(layout.shape) for layout in layouts}) == 1


def _each_axis(test: Callable[[Dim, Dim], bool], a: Layout, b: Layout) -> list[bool]:
    return list(map(test, a.shape or (), b.shape or ()))


def _alike(a: Layout, b: Layout | None) -> bool:
    return (
        b is not None
        and (a.type_name, a.container) == (b.type_name, b.container)
        and _ranks_agree(a, b)
        and all(_each_axis(_same_size, a, b))
    )


def _contradicts(a: Layout, b: Layout) -> bool:
    if a.dtype is not None and b.dtype is not None and a.dtype != b.dtype:
        return True
    if a.shape is None or b.shape is None:
        return False
    return not _ranks_agree(a, b) or any(_each_axis(_sizes_clash, a, b))
