"""Attention over any leading axes, with its scale as an operand."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any, ClassVar

from opscope.engine.ops.core.base import Family
from opscope.engine.ops.core.formula import (
    Derived,
    Formula,
)
from opscope.engine.ops.linear.matmul import MatMul
from opscope.engine.ops.norm.softmax import Softmax


@dataclass(frozen=True)
class DotProductAttention(Derived):
    """A boolean mask says which keys count; any other is added to the scores."""

    causal: bool

    family: ClassVar[Family] = "attention"
    kind: ClassVar[str] = "attention"

    def formula(
        self, f: Formula, query: Any, key: Any, value: Any, mask: Any = None, scale: Any = None
    ) -> Any:
        if scale is None:
            scale = f.binary("pow", f.cast(f.size(query, -1), query.dtype), -0.5)
        scores = f(MatMul(transpose_b=True), f.mul(query, scale), key)
        if self.causal:
            rows, columns = (f.positions(f.size(x, -2)) for x in (query, key))
            mask = f.binary("greater_equal", f.unsqueeze(rows, 1), columns)
        if mask is not None and mask.dtype == bool:
            scores = f.where(mask, scores, -math.inf)
        elif mask is not None and mask.ndim:  # a scalar stands for no mask
            scores = f.add(scores, mask)
        return f(MatMul(), f(Softmax(), scores), value)
