"""How much arithmetic a node does, and how fast this machine can do any."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cache
from time import perf_counter
from typing import Any

import numpy as np

from opscope.engine.compiler.operations.attention import FusedAttention
from opscope.engine.compiler.operations.convolution import ConvLayer
from opscope.engine.compiler.operations.dense import Dense
from opscope.engine.compiler.operations.placed import InFormat
from opscope.engine.kernels import peak
from opscope.engine.kernels.threads import thread_count
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.linear.matmul import Gemm, MatMul


def flops(op: Op, operands: Sequence[Any], output: Sequence[int]) -> int | None:
    """Two for each multiply-add of the textbook algorithm, so Winograd can exceed the peak.

    `operands` are shapes, None where one is left out. None for an operation that is no product.
    """
    if isinstance(op, InFormat):
        op = op.op
    if isinstance(op, ConvLayer):
        operands, op = (operands[0], op.weights), op.conv
    if isinstance(op, Conv):
        spread = operands[0] if isinstance(op, ConvTranspose) else output
        return 2 * math.prod(spread) * math.prod(operands[1][1:])
    if isinstance(op, Dense):
        return 2 * math.prod(output) * op.matrix[0]
    if isinstance(op, MatMul | Gemm):
        a = operands[0]
        return 2 * math.prod(output) * a[-2 if op.transpose_a and len(a) > 1 else -1]
    if isinstance(op, FusedAttention):
        _, keys, values = op.shapes(*operands[:3])
        rows = math.prod(output) // max(values[-1], 1)
        return 2 * rows * keys[-1] * (keys[-2] + values[-1])
    return None


def peak_flops() -> float:
    """Per second, on as many threads as the kernels use. The first call takes a moment."""
    return _one_thread() * thread_count()


@cache
def _one_thread() -> float:
    rounds, out, best = 50_000, np.zeros(peak.CHAINS * peak.LANES, np.float32), math.inf
    for _ in range(100):
        start = perf_counter()
        peak.multiply_adds(rounds, out)
        best = min(best, perf_counter() - start)
    return 2 * rounds * out.size / best
