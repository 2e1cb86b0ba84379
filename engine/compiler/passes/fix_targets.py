"""Gives Reshape and Expand constant targets, where a graph computes them from symbolic sizes."""

from __future__ import annotations

import numpy as np

from opscope.engine.compiler.rewriter import Rewriter
from opscope.engine.graph.dims import Expr, Shape
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.shape.shaping import Reshape
from opscope.engine.ops.shape.slicing import Expand


def fix_targets(rewriter: Rewriter) -> None:
    """The arithmetic behind the old targets is then unused, and need not run for each new size."""
    for node, op in rewriter.nodes(Reshape, Expand):
        x, old = rewriter.operands(node)
        before, after = rewriter.layout(x).shape, rewriter.layout(node.outputs[0]).shape
        if rewriter.tensor(old) is not None or before is None or after is None:
            continue
        if not all(isinstance(size, Expr) or (isinstance(size, int) and size) for size in after):
            continue
        is_reshape = isinstance(op, Reshape)
        if (target := (_reshaping if is_reshape else _expanding)(before, after)) is not None:
            operands = x, Tensor.of(target, np.dtype(np.int64))
            fixed = rewriter.successor(node, Reshape() if is_reshape else op, operands)
            rewriter.replace("target", f"{target} serves for any sizes", [node], [fixed])


def _reshaping(before: Shape, after: Shape) -> list[int] | None:
    """0 copies a size, and -1 takes what is left, which a copied size of 0 would leave open."""
    free = [axis for axis, size in enumerate(after) if not isinstance(size, int)]
    copied = [axis for axis in free if before[axis : axis + 1] == after[axis : axis + 1]]
    if len(free) > 1 and (
        len(free) - len(copied) > 1 or not all(_is_symbol(after[a]) for a in copied)
    ):
        return None
    return [
        size if isinstance(size, int) else 0 if axis in copied else -1
        for axis, size in enumerate(after)
    ]


def _is_symbol(size: object) -> bool:
    """The sizes that a compilation leaves open are at least 2."""
    return isinstance(size, Expr) and size.atom is not None and size.atom.kind == "symbol"


def _expanding(before: Shape, after: Shape) -> list[int] | None:
    pairs = list(zip((*[1] * (len(after) - len(before)), *before), after, strict=True))
    if any(old != new and (old != 1 or not isinstance(new, int)) for old, new in pairs):
        return None
    return [new if isinstance(new, int) else 1 for _, new in pairs]
