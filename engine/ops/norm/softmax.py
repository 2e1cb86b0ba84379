"""Softmax and its relatives."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from opscope.engine.graph.fact import Fact
from opscope.engine.graph.stored import Array
from opscope.engine.kernels import normalize
from opscope.engine.kernels.arrays import readable
from opscope.engine.kernels.threads import Launch
from opscope.engine.ops.core.base import Family, Op
from opscope.engine.ops.core.checks import axis_index, expect_fractions, one_of, same_size
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.vectorised import suits_kernel


def launch_softmax(ctx: Context, x: Array, out: Array, n: int, inner: int = 1) -> None:
    """Along n of (outer, n, inner). `out` is contiguous, and may be `x` itself."""
    arguments = readable(x), out.reshape(-1), n, inner
    ctx.launch(Launch(normalize.softmax, 16 * x.size, arguments))


@dataclass(frozen=True)
class Softmax(Op):
    """`function` is softmax, log_softmax or hardmax. With `flatten` it spans the later axes too."""

    axis: int = -1
    function: str = "softmax"
    flatten: bool = False

    family: ClassVar[Family] = "activation"

    def __post_init__(self) -> None:
        one_of(self.function, ("softmax", "log_softmax", "hardmax"), "a kind")

    def infer(self, x: Fact) -> Fact:
        axis_index(self.axis, x.ndim)
        if self.function != "hardmax":
            expect_fractions(x, 0)
        return same_size(x)

    def replays(self, ctx: Context, x: Array) -> bool:
        return self.function == "softmax" and suits_kernel(x, ctx.small)

    def run(self, ctx: Context, x: Array) -> Array:
        axis = axis_index(self.axis, x.ndim)
        if not x.size:
            return x
        n, inner = x.shape[axis], math.prod(x.shape[axis + 1 :])
        if self.flatten:
            n, inner = n * inner, 1
        out = ctx.empty(x.shape, x.dtype)
        if self.function == "softmax" and suits_kernel(x, ctx.small):
            launch_softmax(ctx, x, out, n, inner)
            ctx.kernel = "simd softmax"
            return out
        lines, results = x.reshape(-1, n, inner), out.reshape(-1, n, inner)
        if self.function == "hardmax":
            results[...] = 0
            np.put_along_axis(results, lines.argmax(1, keepdims=True), 1, 1)
            return out
        expect_fractions(x, 0)
        np.subtract(lines, lines.max(1, keepdims=True), out=results)
        powers = np.exp(results, out=ctx.empty(lines.shape, x.dtype))
        if self.function == "softmax":
            np.divide(powers, powers.sum(1, keepdims=True), out=results)
        else:
            # Without the peak's own 1, the sum keeps what the other terms add to it.
            np.put_along_axis(powers, results.argmax(1, keepdims=True), 0, 1)
            results -= np.log1p(powers.sum(1, keepdims=True))
        return out
