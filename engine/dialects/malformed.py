"""Decides whether an unexpected exception is the node's fault or Opscope's.

A shape rule and a computation may take for granted what the operator's definition promises. Those
promises are checked here, and only once something has tripped, so a sound node pays nothing. The
exception itself is no evidence: the model is blamed only for what a check can state.
"""

from __future__ import annotations

import inspect
from collections.abc import Sequence

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.registry import dialect
from opscope.engine.errors import GraphError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Composite, ControlOp, Op


def operand_fault(node: Node, binding: Binding, facts: Sequence[Fact | None]) -> GraphError | None:
    """What is provably wrong with a node whose operands are these; None if nothing is."""
    fault = _missing(binding.op, facts) or dialect(node.op.dialect).attribute_fault(node)
    fault = fault or input_fault(node, binding, facts)
    return GraphError(fault) if fault else None


def input_fault(node: Node, binding: Binding, facts: Sequence[Fact | None]) -> str:
    named = dict(zip(binding.operands, facts, strict=False))
    return dialect(node.op.dialect).input_fault(node, [named.get(name) for name in node.inputs])


def _missing(op: Op, facts: Sequence[Fact | None]) -> str:
    """The rule's signature says how many operands it takes, and which may be left out."""
    rule = getattr(op, "formula", op.expand) if isinstance(op, Composite) else op.infer
    parameters = list(inspect.signature(rule).parameters.values())
    parameters = parameters[isinstance(op, Composite | ControlOp) :]
    rest = next((p for p in parameters if p.kind is p.VAR_POSITIONAL), None)
    single = [p for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    if rest is None and len(facts) > len(single):
        return f"expected at most {len(single)} inputs, found {len(facts)}"
    for parameter in single[len(facts) :]:
        if parameter.default is parameter.empty:
            return f"its input '{parameter.name}' is not connected"
    for slot, fact in enumerate(facts):
        taker = single[slot] if slot < len(single) else rest
        if fact is None and taker and taker.annotation == "Fact":
            return f"its input {slot if taker is rest else repr(taker.name)} is not connected"
    return ""
