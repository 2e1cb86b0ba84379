"""Standard forms of loops and branches. Their bodies read the tensors around them by name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from opscope.engine.errors import UnsupportedError
from opscope.engine.formats.to_onnx.builder import Body, Builder, Traced
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.control import explicit
from opscope.engine.ops.control.port_mapped import Arm, Branch, Cut, Iterate
from opscope.engine.ops.control.subgraphs import FunctionCall
from opscope.engine.ops.core.base import ControlOp
from opscope.engine.ops.core.checks import axis_index
from opscope.engine.ops.core.formula import END, INT64, ints


class Bodies(Protocol):
    def facts(self, graph: Graph) -> Mapping[str, Fact]: ...

    def results(self, graph: Graph, inputs: Mapping[str, Traced]) -> list[Traced]: ...


def emit_control(op: ControlOp, f: Builder, bodies: Bodies, operands: Sequence[Any]) -> Any:
    if isinstance(op, Branch):
        return _branch(op, f, bodies, operands)
    if isinstance(op, Iterate):
        return _loop(op, f, bodies, operands)
    if isinstance(op, explicit.Branch):
        arms = [partial(_call, bodies, g, operands[1:]) for g in (op.then_branch, op.else_branch)]
        return _choice(f, operands[0], arms, len(op.then_branch.outputs))
    if isinstance(op, explicit.While):
        return _while(op, f, bodies, operands)
    if isinstance(op, FunctionCall):
        return _call(bodies, op.body, operands)
    raise UnsupportedError("no standard operator does this")


def _close(f: Builder, body: Body, results: Sequence[Any]) -> None:
    """Each output of a subgraph must be a tensor of its own."""
    body.outputs.extend(f.node("Identity", x) for x in results)


def _several(f: Builder, op_type: str, *operands: Any, outputs: int, **bodies: Body) -> list[Any]:
    found = f.node(op_type, *operands, outputs=outputs, **bodies)
    return [found] if outputs == 1 else list(found)


def _branch(op: Branch, f: Builder, bodies: Bodies, operands: Sequence[Any]) -> list[Any]:
    def results(arm: Arm) -> list[Any]:
        inputs = dict(zip(arm.body.inputs, arm.arguments(operands), strict=True))
        return arm.results(bodies.results(arm.body, inputs))

    arms = [partial(results, arm) for arm in op.arms]
    return _choice(f, operands[0], arms, len(op.arms[1].outputs))


def _choice(f: Builder, condition: Any, arms: Sequence[Any], outputs: int) -> list[Any]:
    if condition.is_numeric:
        return arms[not condition.numbers()[0]]()
    branches = {}
    for key, arm in zip(("then_branch", "else_branch"), arms, strict=True):
        with f.body() as branches[key]:
            _close(f, branches[key], arm())
    return _several(f, "If", f.cast(condition, bool), outputs=outputs, **branches)


def _call(bodies: Bodies, graph: Graph, operands: Sequence[Any]) -> list[Any]:
    return bodies.results(graph, dict(zip(graph.inputs, operands, strict=True)))


def _while(op: explicit.While, f: Builder, bodies: Bodies, initial: Sequence[Any]) -> list[Any]:
    """ONNX's body gives the next condition, so that is asked before the loop and at each end."""

    def holds(values: Sequence[Any]) -> Any:
        return f.reshape(f.cast(_call(bodies, op.condition, values)[0], bool))

    starts, facts = holds(initial), bodies.facts(op.body)
    with f.body() as body:
        carried = [f.variable(facts[name], name) for name in op.body.inputs]
        body.inputs.extend([*(f.variable(Fact.of(dtype, ())) for dtype in (INT64, bool)), *carried])
        results = _call(bodies, op.body, carried)
        _close(f, body, [holds(results), *results])
    return _several(f, "Loop", None, starts, *initial, outputs=len(initial), body=body)


def _span(f: Builder, x: Any, cut: Cut) -> tuple[Any, Any]:
    """`Cut.span`, on sizes that are tensors."""
    length = f.size(x, cut.axis)
    start, end = (
        f.add(length, bound + 1) if bound < 0 else ints([bound]) for bound in (cut.start, cut.end)
    )
    if cut.stride < 0 and cut.start >= 0 > cut.end:
        start, end = end, start
    return start, f.div(f.sub(end, start), cut.stride)


def _trip_count(op: Iterate, f: Builder, operands: Sequence[Any]) -> Any:
    counts = [_span(f, operands[outer], cut)[1] for outer, _, cut in op.inputs if cut]
    if op.is_loop:
        most = f.cast(operands[0])
        counts.append(f.where(f.binary("less", most, 0), END, most))
    count = counts[0] if counts else ints(1)
    for other in counts[1:]:
        count = f.binary("min", count, other)
    return f.reshape(count)


def _loop(op: Iterate, f: Builder, bodies: Bodies, operands: Sequence[Any]) -> list[Any]:
    names, facts = list(op.body.inputs), bodies.facts(op.body)
    given = {inner: operands[outer] for outer, inner, _ in op.inputs}
    initial = [given[target] for _, target in op.back_edges]
    sources = [source for source, _ in op.back_edges]
    stacked = [link for link in op.outputs if link.cut or link.inner not in sources]
    with f.body() as body:
        step, going = (f.variable(Fact.of(dtype, ())) for dtype in (INT64, bool))
        for outer, inner, cut in op.inputs:
            if cut:
                start = f.add(_span(f, operands[outer], cut)[0], -cut.size * (cut.stride < 0))
                first = f.add(start, f.mul(step, cut.stride))
                part = f.cut(operands[outer], cut.axis, first, f.add(first, cut.size))
                given[inner] = Traced(facts[names[inner]], part.wire)
        if op.counter is not None:
            example = op.counter_value(0)
            given[op.counter] = f.cast(f.reshape(step, example.shape), example.dtype)
        carried = {t: f.variable(facts[names[t]], names[t]) for _, t in op.back_edges}
        body.inputs.extend([step, going, *carried.values()])
        results = bodies.results(op.body, {names[i]: x for i, x in (given | carried).items()})
        if op.condition is not None:
            going = f.reshape(f.cast(results[op.condition], bool))
        _close(f, body, [going, *(results[i] for i in (*sources, *(x.inner for x in stacked)))])
    starts = f.reshape(f.cast(operands[1], bool)) if op.is_loop else Tensor.of(np.True_)
    count = len(sources) + len(stacked)
    found = _several(
        f, "Loop", _trip_count(op, f, operands), starts, *initial, outputs=count, body=body
    )
    outputs = []
    for link in op.outputs:
        if link not in stacked:
            outputs.append(found[sources.index(link.inner)])
            continue
        part, wire = results[link.inner], found[len(sources) + stacked.index(link)].wire
        stack = Traced(Fact.unknown("its length is known only in a run", part.dtype), wire)
        outputs.append(_joined(f, stack, part.ndim, link.cut) if link.cut else f.take(stack, -1))
    return outputs


def _joined(f: Builder, stack: Any, rank: int, cut: Cut) -> Any:
    """The parts that are stacked along a new first axis, joined along the cut's axis."""
    if cut.stride < 0:
        stack = f.cut(stack, 0, -1, -END, -1)
    if not rank:
        return stack
    axis = axis_index(cut.axis, rank)
    moved = f.transpose(stack, *range(1, axis + 1), 0, *range(axis + 1, rank + 1))
    return f.reshape(moved, [0] * axis, -1, f.sizes(moved, axis + 2))
