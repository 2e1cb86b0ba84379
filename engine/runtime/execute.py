"""Computes one node, and explains it when that fails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from opscope.engine.errors import CancelledError, GraphError, LimitError, OpscopeError, RunError
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.stored import Stored
from opscope.engine.ops.core.base import ControlOp
from opscope.engine.ops.core.checks import check_fits
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import MALFORMED, infer_op, run_op
from opscope.engine.runtime.result import Result

FAILURES = (OpscopeError, MemoryError, *MALFORMED)


def compute(ctx: Context, result: Result, operands: Sequence[Any]) -> None:
    """Fill in a result's values from its recipe. Call it under `np.errstate(all="ignore")`."""
    assert result.binding is not None
    try:
        result.values = run_op(result.binding.op, ctx, operands)
    except CancelledError:
        raise
    except FAILURES as error:
        raise explain(result, operands, error) from error
    if not result.roots:
        mark_constants(ctx, result)


def mark_constants(ctx: Context, result: Result) -> None:
    for value in result.values or ():
        if isinstance(value, np.ndarray | Stored):
            ctx.mark_constant(value)


def explain(result: Result, operands: Sequence[Any], error: BaseException) -> RunError:
    """The shape rule words a mismatch better than numpy does, so it gets the first say."""
    node, binding = result.node, result.binding
    assert node is not None and binding is not None
    if isinstance(error, MemoryError):
        return RunError(node.label, "its result does not fit in memory")
    if not isinstance(error, OpscopeError) and not isinstance(binding.op, ControlOp):
        facts = [None if value is None else Fact.of_value(value) for value in operands]
        try:
            for fact in infer_op(binding.op, facts, len(node.outputs)):
                shape: Any = fact.shape
                if shape and all(isinstance(size, int) for size in shape):
                    check_fits(shape, fact.dtype, "its result")
        except (GraphError, LimitError) as clearer:
            error = clearer
        except (Undecidable, *FAILURES):
            pass
    if isinstance(error, AttributeError):
        for name, value in zip(binding.operands, operands, strict=False):
            if isinstance(value, list | dict):
                kind = "sequence" if isinstance(value, list) else "map"
                return RunError(node.label, f"expected a tensor, but '{name}' is a {kind}")
    return RunError(node.label, str(error).strip().partition("\n")[0] or type(error).__name__)
