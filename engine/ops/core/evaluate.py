"""Run an operation or apply its shape rule, with everything that its flags ask for."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from opscope.engine.errors import OpscopeError, UnsupportedError
from opscope.engine.graph.fact import SMALL, Fact, Undecidable
from opscope.engine.graph.stored import Stored
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Composite, ControlOp, InferGraph, Op
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import NARROW_FLOATS, convert_float, plain

_FLOAT32 = np.dtype(np.float32)


def run_op(op: Op, ctx: Context, values: Sequence[Any]) -> tuple[Any, ...]:
    """The operation's outputs. Call it under `np.errstate(all="ignore")`."""
    operands, widened = list(values), False
    for index, value in enumerate(values):
        if type(value) is Stored and not op.takes_stored:
            operands[index] = value = plain(ctx, value)
        if op.widens and getattr(value, "dtype", None) in NARROW_FLOATS:
            widened = True
            operands[index] = convert_float(ctx, value, _FLOAT32)
    if isinstance(op, Composite):
        result = _run_composite(op, ctx, operands)
    else:
        result = op.run(ctx, *operands)
    outputs = [
        np.asarray(x) if isinstance(x, np.generic) else x
        for x in (result if type(result) is tuple else (result,))
    ]
    return _rounded(op, ctx, values, outputs) if widened else tuple(outputs)


def _rounded(op: Op, ctx: Context, values: Sequence[Any], outputs: list[Any]) -> tuple[Any, ...]:
    """Results take the first operand's type, but side outputs may declare one of their own."""
    first = getattr(values[0], "dtype", None)
    declared = dict(enumerate(op.result_types(*values)[1:], 1)) if len(outputs) > 1 else {}
    for port, x in enumerate(outputs):
        dtype = first if declared.get(port) is None else np.dtype(declared[port])
        if dtype in NARROW_FLOATS and getattr(x, "dtype", None) == _FLOAT32:
            outputs[port] = convert_float(ctx, x, dtype)
    return tuple(outputs)


def run_plain(op: Op, ctx: Context, *values: Any) -> Any:
    """The first output, in row-major order. For an operation that builds on another."""
    return plain(ctx, run_op(op, ctx, values)[0])


def _run_composite(op: Composite, ctx: Context, operands: Sequence[Any]) -> Any:
    def apply(inner: Op, *args: Any, outputs: int = 1) -> Any:
        values = [x.array if isinstance(x, Tensor) else x for x in args]
        given = [x for x in args if x is not None and not isinstance(x, Tensor)]
        results = None
        if inner.pure and len(given) == 1 and ctx.is_constant(given[0]):
            # Reshaped or transposed weights must stay constants, or they would be packed each run.
            literals = tuple(
                (x.layout, x.array.tobytes()) if isinstance(x, Tensor) else x is None for x in args
            )
            results = ctx.derived(given[0], (inner, literals), lambda: _detach(inner, ctx, values))
        results = results or run_op(inner, ctx, values)
        return results[0] if outputs == 1 else results[:outputs]

    return op.expand(apply, *operands)


def _detach(op: Op, ctx: Context, values: Sequence[Any]) -> tuple[Any, ...]:
    results = tuple(np.array(plain(ctx, x), order="C") for x in run_op(op, ctx, values))
    for result in results:
        ctx.mark_constant(result)
    return results


def infer_op(
    op: Op, facts: Sequence[Any], outputs: int, infer_graph: InferGraph | None = None
) -> tuple[Fact, ...]:
    """Exactly `outputs` facts, with small contents where they follow from the operands'."""
    try:
        if isinstance(op, ControlOp):
            result = op.infer(infer_graph, *facts)
        elif isinstance(op, Composite):
            result = op.expand(_infer_inner, *facts)
        else:
            result = op.infer(*facts)
    except Undecidable as undecidable:
        types = (*op.result_types(*facts), *[None] * outputs)
        return tuple(Fact.unknown(str(undecidable), dtype) for dtype in types[:outputs])
    found = result if isinstance(result, tuple) else (result,)
    for fact in facts:
        if fact is not None and fact.content is None:
            break
    else:
        if op.pure and not isinstance(op, ControlOp | Composite):
            found = _with_contents(op, facts, found)
    if len(found) < outputs:
        return found + (Fact.unknown("the operator has no such output"),) * (outputs - len(found))
    return found[:outputs]


def _infer_inner(op: Op, *args: Any, outputs: int = 1) -> Any:
    found = infer_op(op, [Fact.of_tensor(x) if isinstance(x, Tensor) else x for x in args], outputs)
    return found[0] if outputs == 1 else found


def _with_contents(op: Op, facts: Sequence[Any], found: tuple[Fact, ...]) -> tuple[Fact, ...]:
    """Run the operation on small known operands, so that sizes flow through shape arithmetic."""
    for fact in found:
        count = fact.layout.element_count
        if not isinstance(count, int) or count > SMALL or fact.content is not None:
            return found
        if fact.layout.container or fact.dtype is None or fact.dtype == object:
            return found
    numeric = all(fact is None or fact.is_numeric for fact in facts)
    if not numeric and not op.symbolic:
        return found
    values = [None if fact is None else fact.content for fact in facts]
    with np.errstate(all="ignore"):
        try:
            results = run_op(op, Context(), values)
        except UnsupportedError:
            return found
        except (TypeError, IndexError):
            if numeric:
                raise
            # A symbol cannot be an index, say. It is to blame only if a number in its place can.
            with suppress(OpscopeError):
                run_op(op, Context(), [fact and _without_symbols(fact) for fact in facts])
            return found
    contents = [np.asarray(x.logical() if isinstance(x, Stored) else x) for x in results]
    return (
        tuple(
            Fact(fact.layout, Fact.holding(fact.dtype, content).content)
            for fact, content in zip(found, contents, strict=False)
        )
        + found[len(contents) :]
    )


def _without_symbols(fact: Any) -> Any:
    if fact.is_numeric:
        return fact.content
    sizes = [size if isinstance(size, int) else 1 for size in fact.sizes()]
    return np.array(sizes).astype(fact.dtype).reshape(fact.content.shape)
