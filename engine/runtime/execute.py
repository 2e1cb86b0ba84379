"""Computes one node, and explains it when that fails."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from opscope.engine.dialects.base import Binding
from opscope.engine.errors import GraphError, OpscopeError, RunError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.node import Node
from opscope.engine.ops.base import ControlOp
from opscope.engine.ops.evaluate import MALFORMED, infer_op

FAILURES = (OpscopeError, MemoryError, *MALFORMED)


def explain(node: Node, binding: Binding, values: Sequence[Any], error: BaseException) -> RunError:
    """The shape rule words a mismatch better than numpy does, so it gets the first say."""
    if isinstance(error, MemoryError):
        return RunError(node.label, "its result does not fit in memory")
    if not isinstance(error, OpscopeError) and not isinstance(binding.op, ControlOp):
        facts = [None if value is None else Fact.of_value(value) for value in values]
        try:
            infer_op(binding.op, facts, len(node.outputs))
        except GraphError as clearer:
            error = clearer
        except FAILURES:
            pass
    return RunError(node.label, str(error).strip().partition("\n")[0] or type(error).__name__)
