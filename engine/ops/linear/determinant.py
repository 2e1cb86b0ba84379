"""The determinant of each matrix in the last two axes."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from opscope.engine.errors import GraphError
from opscope.engine.graph.dims import differ, format_shape
from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.context import Context


@dataclass(frozen=True)
class Det(Op):
    family: ClassVar[Family] = "matrix"

    def infer(self, x: Fact) -> Fact:
        if x.ndim < 2 or differ(x.shape[-1], x.shape[-2]):
            blame = [(0, axis) for axis in range(x.ndim)[-2:]]
            raise GraphError(f"expected square matrices, found {format_shape(x.shape)}", blame)
        return Fact.of(x.dtype, x.shape[:-2])

    def run(self, ctx: Context, x: Array) -> Array:
        return np.linalg.det(x).astype(x.dtype)
