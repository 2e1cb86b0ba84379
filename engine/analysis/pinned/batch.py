"""Tells which size of a model's inputs is the batch, and analyses it as a symbol."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from opscope.engine.analysis.infer import Analysis
from opscope.engine.analysis.invalidate import invalidate
from opscope.engine.graph.dims import Dim, Expr, Shape, substitute, symbol, symbols_of
from opscope.engine.graph.model import Model

_BATCH_NAME = re.compile(r"batch|^(n|b|bs|bsz)$", re.IGNORECASE)
_LENGTH_NAME = re.compile(r"seq|len|time|frame|token|sample|step|^[tls]$", re.IGNORECASE)


class Batch(NamedTuple):
    """`size` is the symbol that stands for it, and `written` what the inputs say.

    It `is_asked_for` if an edit gave a batch to a model that had another, so that each item
    must get its own result. `axes` has its axis in each input that carries it.
    """

    size: Expr
    written: Dim
    axes: Mapping[str, int]
    is_asked_for: bool


def _shapes(model: Model) -> dict[str, Shape]:
    return {name: x.shape for name, x in model.graph.required_inputs.items() if x.shape}


def find_batch(model: Model, opened: Model) -> Batch | None:
    shapes, before = _shapes(model), _shapes(opened)
    named = (
        (name, axis)
        for name, shape in shapes.items()
        for axis, size in enumerate(shape)
        if isinstance(size, Expr) and _BATCH_NAME.search(size.text)
    )
    leading = [(name, 0) for name, shape in shapes.items() if len(shape) > 1]
    leading.sort(key=lambda place: shapes[place[0]][0] == 1)
    if (place := next(named, None) or next(iter(leading), None)) is None:
        return None
    name, axis = place
    written, old = shapes[name][axis], before.get(name, ())
    was = old[axis] if len(old) == len(shapes[name]) else written
    if isinstance(written, Expr):
        is_named = bool(_BATCH_NAME.search(written.text))
        if not is_named and _LENGTH_NAME.search(written.text):
            return None
        axes = {n: shape.index(written) for n, shape in shapes.items() if written in shape}
        return Batch(written, written, axes, isinstance(was, int) and (was == 1 or is_named))
    axes = {n: 0 for n, shape in shapes.items() if str(shape[0]) == str(written)}
    for other in shapes.keys() - axes.keys():  # a recurrent state has it further in
        for at, (now, then) in enumerate(zip(shapes[other], before.get(other, ()), strict=False)):
            if now != then and (now, then) == (written, was):
                axes[other] = at
    taken = {text for shape in shapes.values() for size in shape for text in symbols_of(size)}
    size = symbol("the batch" if "batch" in taken else "batch")
    return Batch(size, written, axes, was == 1 and written != 1)


def opened_sizes(model: Model, opened: Model) -> dict[str, int]:
    """The number that stood in each symbol's place when the model was opened."""
    before = _shapes(opened)
    return {
        size.text: was
        for name, shape in _shapes(model).items()
        if len(before.get(name, ())) == len(shape)
        for size, was in zip(shape, before[name], strict=True)
        if isinstance(size, Expr) and isinstance(was, int)
    }


def with_shapes(model: Model, shapes: Mapping[str, Shape]) -> Model:
    inputs = dict(model.graph.inputs)
    inputs.update({name: inputs[name]._replace(shape=shape) for name, shape in shapes.items()})
    return replace(model, graph=model.graph.with_fields(inputs=inputs))


def with_batch(model: Model, batch: Batch, size: Dim) -> Model:
    shapes = _shapes(model)
    changed = {n: (*shapes[n][:a], size, *shapes[n][a + 1 :]) for n, a in batch.axes.items()}
    return with_shapes(model, changed)


def with_values(model: Model, values: Mapping[str, int]) -> Model:
    shapes = _shapes(model).items()
    return with_shapes(model, {n: tuple(substitute(x, values) for x in s) for n, s in shapes})


def symbolic(analysis: Analysis, batch: Batch | None) -> Analysis:
    """The analysis of the same model with a symbol as its batch."""
    if batch is None or batch.written == batch.size:
        return analysis
    model = with_batch(analysis.model, batch, batch.size)
    twin, _ = invalidate(analysis.twin or analysis, model)
    twin.twin, analysis.twin = None, twin
    return twin
