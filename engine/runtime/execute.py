"""Computes one node, and explains it when that fails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.malformed import operand_fault
from opscope.engine.errors import CancelledError, GraphError, InternalError, OpscopeError, RunError
from opscope.engine.failures import own_failure
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node
from opscope.engine.graph.stored import Stored
from opscope.engine.ops.core.checks import check_fits
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import infer_op, run_op
from opscope.engine.runtime.result import Result


def compute(
    ctx: Context, result: Result, operands: Sequence[Any], ready: Sequence[Any] | None = None
) -> None:
    """Fill in a result's values from its recipe. Call it under `np.errstate(all="ignore")`."""
    assert result.node is not None and result.binding is not None
    try:
        result.values = ready or run_op(result.binding.op, ctx, operands)
    except CancelledError:
        raise
    except Exception as error:
        raise explain(result.node, result.binding, operands, error) from error
    if not result.roots:
        mark_constants(ctx, result)


def mark_constants(ctx: Context, result: Result) -> None:
    for value in result.values or ():
        if isinstance(value, np.ndarray | Stored):
            ctx.mark_constant(value)


def explain(node: Node, binding: Binding, operands: Sequence[Any], error: Exception) -> RunError:
    """Whose fault an exception in a computation is. Unless a check says otherwise, it is ours."""
    if isinstance(error, InternalError):
        return error
    if isinstance(error, MemoryError):
        return RunError(node.label, "its result does not fit in memory")
    known = error if isinstance(error, OpscopeError) else _checked(node, binding, operands)
    if known is None:
        return own_failure(error, "computing it", node.label)
    cause = str(known).strip().partition("\n")[0]
    return RunError(node.label, cause, isinstance(known, GraphError))


def _checked(node: Node, binding: Binding, operands: Sequence[Any]) -> OpscopeError | None:
    """The analysis may have known too little to see what the real operands show."""
    facts = [None if value is None else Fact.of_value(value) for value in operands]
    for slot, value in enumerate(operands):
        if isinstance(value, dict):
            facts[slot] = Fact(Layout(None, None, container="map"))
    try:
        for fact in infer_op(binding.op, facts, len(node.outputs), _unexamined):
            shape: Any = fact.layout.shape
            if shape and fact.dtype is not None and all(isinstance(x, int) for x in shape):
                check_fits(shape, fact.dtype, "its result")
    except OpscopeError as clearer:
        return clearer
    except Exception:  # the rule has nothing to add to the first exception
        pass
    return operand_fault(node, binding, facts)


def _unexamined(graph: Graph, inputs: Sequence[Fact]) -> list[Fact]:
    """A subgraph's nodes answer for themselves as they run."""
    return [Fact.unknown("it comes from a subgraph")] * len(graph.outputs)
