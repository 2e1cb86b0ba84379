from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np

from opscope.engine.compiler.passes.fix_targets import fix_targets
from opscope.engine.compiler.passes.trim import trim
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.compiler.stages import Pass
from opscope.engine.errors import InternalError, OpscopeError, UnsupportedError
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Constant, ControlOp
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_op
from opscope.engine.ops.core.values import plain
from opscope.engine.runtime.execute import explain

_ANY_GROWTH_BYTES = 16 << 20  # a larger result is folded only if its operands are large too
_MOST_GROWTH = 32


def fold_constants(rewriter: Rewriter) -> None:
    earlier, rewriter.options.folded = rewriter.options.folded, {}
    for node, op in rewriter.nodes():
        if op is None or isinstance(op, ControlOp) or not any(node.outputs):
            continue
        operands = [rewriter.tensor(x) if x else "" for x in rewriter.operands(node)]
        if isinstance(op, Constant):
            _fold(rewriter, node, (op.tensor,), "constant", "it only holds a constant")
        elif None in operands:
            if op.pure and (known := _known_from_sizes(rewriter, node)):
                _fold(rewriter, node, known, "sizes", "it follows from sizes that are known")
        elif refusal := _refusal(rewriter, node, operands):
            rewriter.decline("fold", refusal, node)
        else:
            key = (rewriter.binder.bind(node).token if node.op.dialect != "compiled" else op,)
            identity: Hashable = (*key, *map(_identity, operands), len(node.outputs))
            try:
                results = earlier.get(identity) or _compute(op, operands, len(node.outputs))
            except Exception as error:
                reason = _reason(rewriter, node, operands, error)
                rewriter.decline("fold", f"it cannot be folded: {reason}", node)
                continue
            rewriter.options.folded[identity] = results
            _fold(rewriter, node, results, "fold", "all its inputs are constant")
    fix_targets(rewriter)
    trim(rewriter)


def _reason(rewriter: Rewriter, node: Node, operands: list[Any], error: Exception) -> str:
    """Why a computation raised. If Opscope is at fault, that ends the compilation."""
    if isinstance(error, OpscopeError):
        return str(error)
    values = [operand.array if operand else None for operand in operands]
    explained = explain(node, rewriter.binder.bind(node), values, error)
    if isinstance(explained, InternalError):
        raise explained from error
    return explained.cause


def _identity(operand: Any) -> Hashable:
    """Small constants are made anew by each compilation, so they go by their contents."""
    content = Fact.of_tensor(operand).content if operand else None
    return operand if content is None else (content.dtype, content.shape, content.tobytes())


def _known_from_sizes(rewriter: Rewriter, node: Node) -> tuple[Any, ...]:
    facts = [rewriter.facts.get(name) for name in node.outputs]
    if rewriter.binder.bind(node).fallback or rewriter.op(node).limits_batch:
        return ()
    facts = [fact and _with_no_elements(fact) for fact in facts]
    if not all(fact is not None and fact.is_numeric and fact.layout.is_plain for fact in facts):
        return ()
    return tuple(Tensor.of(fact.content, fact.dtype) for fact in facts)  # type: ignore[union-attr, arg-type]


def _with_no_elements(fact: Fact) -> Fact:
    """An empty tensor, such as a decoder's first cache, has no contents to wait for."""
    layout: Any = fact.layout
    if layout.container or layout.dtype is None or layout.element_count != 0:
        return fact
    is_sized = all(isinstance(size, int) for size in layout.shape)
    return Fact(layout, np.empty(layout.shape, layout.dtype)) if is_sized else fact


def _refusal(rewriter: Rewriter, node: Node, operands: list[Any]) -> str:
    op = rewriter.op(node)
    if not op.pure:
        return "it is random, or uses a mutable buffer"
    if rewriter.binder.bind(node).fallback:
        return "it runs on the fallback, which a run may forbid"
    if op.limits_batch and rewriter.options.batch_limited:
        return "it honours the batch limit"
    given = sum(operand.size * operand.dtype.itemsize for operand in operands if operand)
    for layout in (rewriter.layout(name) for name in node.outputs if name):
        if layout.container or not layout.is_plain:
            return "its result is not a plain tensor"
        count = layout.element_count
        size = count * layout.dtype.itemsize if layout.dtype and isinstance(count, int) else 0
        if size > max(_ANY_GROWTH_BYTES, _MOST_GROWTH * given):
            return f"it would turn {given:,} bytes of constants into {size:,}"
    return rewriter.why_keep(node)


def _compute(op: Any, operands: list[Any], count: int) -> tuple[Tensor, ...]:
    ctx = Context()
    with np.errstate(all="ignore"):
        values = run_op(op, ctx, [operand.array if operand else None for operand in operands])
    arrays = [plain(ctx, value) for value in values[:count]]
    if len(arrays) < count or not all(isinstance(array, np.ndarray) for array in arrays):
        raise UnsupportedError("it does not give a tensor for each output")
    return tuple(_holding(np.asarray(array, order="C")) for array in arrays)


def _holding(array: Any) -> Tensor:
    return Tensor(array.dtype, array.shape, lambda: array)


def _fold(rewriter: Rewriter, node: Node, results: Any, rule: str, reason: str) -> None:
    rewriter.replace(rule, reason, [node])
    for name, tensor in zip(node.outputs, results, strict=False):
        if name:
            rewriter.constants[name], rewriter.facts[name] = tensor, Fact.of_tensor(tensor)


PASS = Pass(
    "fold",
    "Fold constants",
    "Computes once what depends only on constants and on sizes that are known.",
    fold_constants,
)
