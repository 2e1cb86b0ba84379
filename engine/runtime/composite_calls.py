"""Records a small composite operation as the calls of its parts, each with memory of its own."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from opscope.engine.graph.fact import Undecidable
from opscope.engine.graph.stored import Stored
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Composite, Op
from opscope.engine.ops.core.evaluate import run_op
from opscope.engine.ops.core.values import NARROW_FLOATS, plain
from opscope.engine.ops.shape.shaping import Identity
from opscope.engine.runtime.replay import Calls, Recorder

_MOST_ELEMENTS = 1 << 15  # with more, the work outweighs working the formula out again


class _Edge:
    """What the formula gets in place of a value, so that it cannot branch on one that changes."""

    def __init__(self, value: Any, is_constant: bool) -> None:
        self.value, self.is_constant, self.is_read = value, is_constant, False
        self.shape, self.ndim, self.dtype = value.shape, len(value.shape), value.dtype

    def numbers(self) -> list[Any]:
        if not self.is_constant:
            raise Undecidable("its steps depend on its operands' values")
        return self.value.ravel().tolist()


class _Trace:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self.steps: list[tuple[Op, list[Any], list[_Edge]]] = []

    def edge(self, operand: Any) -> Any:
        if isinstance(operand, Tensor):
            self._recorder.mark_constant(operand := operand.array)
        if operand is None or isinstance(operand, _Edge):
            return operand
        return _Edge(_checked(operand), self._recorder.is_constant(operand))

    def __call__(self, op: Op, *operands: Any, outputs: int = 1) -> Any:
        edges = [self.edge(operand) for operand in operands]
        if isinstance(op, Composite):
            results = _as_tuple(op.expand(self, *edges))
        else:
            results = self._step(op, edges)
        return results[0] if outputs == 1 else results[:outputs]

    def _step(self, op: Op, edges: list[Any]) -> tuple[_Edge, ...]:
        recorder, made = self._recorder, []
        is_constant = op.reads_sizes_only or all(edge is None or edge.is_constant for edge in edges)
        for value in run_op(op, recorder, [edge and edge.value for edge in edges]):
            if math.prod(_checked(value).shape) > _MOST_ELEMENTS:
                raise Undecidable("it is large")
            made.append(_Edge(np.array(plain(recorder, value), order="C"), is_constant))
            if is_constant:
                recorder.mark_constant(made[-1].value)
        if not is_constant:
            self.steps.append((op, edges, made))
        return tuple(made)


def _checked(value: Any) -> Any:
    if not isinstance(value, np.ndarray | Stored) or value.dtype in NARROW_FLOATS:
        raise Undecidable("its parts would each round, or do not work on tensors")
    return value


def _as_tuple(found: Any) -> tuple[Any, ...]:
    return found if type(found) is tuple else (found,)


def composite_calls(
    recorder: Recorder, op: Composite, operands: Sequence[Any], targets: Sequence[Any]
) -> Calls | None:
    """Calls that write the targets again; None if the operation must run as a whole each time."""
    trace = _Trace(recorder)
    try:
        results = [trace.edge(x) for x in _as_tuple(trace(op, *operands, outputs=len(targets)))]
    except Undecidable:
        return None
    for result, target in zip(results, targets, strict=False):
        if target is not None:
            (delivered := _Edge(target, False)).is_read = True
            trace.steps.append((Identity(), [result], [delivered]))
    for _, edges, made in reversed(trace.steps):
        for edge in filter(None, edges) if any(each.is_read for each in made) else ():
            edge.is_read = True
    calls: Calls = []
    for part, edges, made in trace.steps:
        wanted = [edge.value if edge.is_read else None for edge in made]
        while wanted and wanted[-1] is None:
            wanted.pop()
        if wanted:
            run = partial(recorder.run_into, part, [edge and edge.value for edge in edges], wanted)
            recorded = run(True)[1]
            calls += [partial(run, False)] if recorded is None else recorded
    return calls
