"""Finds the tensors that are only another way to look at some other tensor's memory."""

from __future__ import annotations

import math
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from opscope.engine.compiler.operations.joined import Joined
from opscope.engine.compiler.operations.placed import Rearrange
from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.graph.layout import Layout
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_op
from opscope.engine.ops.core.image_grids import BLOCKED, buffer_shape
from opscope.engine.ops.shape.shaping import (
    Flatten,
    Identity,
    Reshape,
    Squeeze,
    Transpose,
    Unsqueeze,
)
from opscope.engine.ops.shape.slicing import Slice, Split


def view_offsets(
    rewriter: Rewriter, nodes: Sequence[Node], planned: Collection[str], crops: bool
) -> tuple[dict[str, tuple[str, int]], frozenset[str]]:
    """For each view, its memory's owner and the byte at which it starts; and the idle nodes."""
    views: dict[str, tuple[str, int]] = {}
    idle = set()
    for node in nodes:
        if not node.outputs or not all(name in planned for name in node.outputs):
            continue
        op = rewriter.op(node)
        if isinstance(op, Joined):
            if all(name in planned for name in node.inputs):
                views.update(dict.fromkeys((*node.inputs[1:], *node.outputs), (node.inputs[0], 0)))
        elif op is not None and (x := next(iter(rewriter.operands(node)), "")) in planned:
            assert isinstance(x, str)
            offsets = _offsets(rewriter, node, op, rewriter.layout(x), crops)
            views.update((name, (x, at)) for name, at in zip(node.outputs, offsets, strict=False))
        if node.outputs[0] in views:
            idle.add(node.label)

    def resolved(name: str) -> tuple[str, int]:
        offset = 0
        while name in views:
            name, more = views[name]
            offset += more
        return name, offset

    return {name: resolved(name) for name in views}, frozenset(idle)


def _offsets(rewriter: Rewriter, node: Node, op: Any, x: Layout, crops: bool) -> list[int]:
    result = rewriter.layout(node.outputs[0])
    if isinstance(op, Identity | Rearrange):
        return [0] if x == result or (_is_row_major(x) and _is_row_major(result)) else []
    if not x.is_plain or not result.is_plain:
        return []
    if isinstance(op, Reshape | Flatten | Squeeze | Unsqueeze):
        return [0]
    return (
        _probe(rewriter, node, op, x) if crops and isinstance(op, Slice | Split | Transpose) else []
    )


def _is_row_major(layout: Layout) -> bool:
    """Blocks of one pixel each are, if they have no spare lanes."""
    if layout.is_plain or layout.padding or layout.format != BLOCKED:
        return layout.is_plain
    shape: Any = layout.shape
    return math.prod(shape[:2]) == math.prod(buffer_shape(layout))


def _probe(rewriter: Rewriter, node: Node, op: Any, layout: Any) -> list[int]:
    """Asks the operation itself, on memory that is never touched. Wanting more means a copy."""

    def refuse(*_: Any) -> Any:
        raise MemoryError

    settings = rewriter.operands(node)[1:]
    if any(operand and rewriter.array(operand) is None for operand in settings):
        return []
    try:
        x = np.empty(layout.shape, layout.dtype)
        results = run_op(op, Context(refuse), [x, *(rewriter.array(s) for s in settings)])
    except Exception:  # then it is computed in a run, which says whose fault that is
        return []
    if not all(each.flags.c_contiguous and np.may_share_memory(each, x) for each in results):
        return []
    return [each.ctypes.data - x.ctypes.data for each in results]
