"""Runs the operations that most models have, so that their kernels reach the cache.

Convolution comes last: a run that has just begun is compiling that itself.
"""

from __future__ import annotations

import os
import sys
from pathlib import Path

import numpy as np

from opscope.engine.ops.convolution.conv import Conv
from opscope.engine.ops.convolution.pooling import GlobalPool, MaxPool
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.evaluate import run_op
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.elementwise.binary import Binary
from opscope.engine.ops.norm.normalize import BatchNorm, LayerNorm
from opscope.engine.ops.norm.softmax import Softmax


def compile_common_kernels() -> None:
    x, row = np.ones((1, 64, 96, 96), np.float32), np.ones(64, np.float32)
    for op, *operands in (
        (Activation("relu"), x),
        (MaxPool(kernel=(2, 2)), x),
        (Binary("add"), x, x),
        (GlobalPool("average"), x),
        (Softmax(), x),
        (BatchNorm(), x, row, row, row, row),
        (LayerNorm(), x.reshape(-1, 64), row),
        (Conv(), x, row.reshape(1, 64, 1, 1)),
    ):
        run_op(op, Context(), operands)


if __name__ == "__main__":
    if hasattr(os, "nice"):
        os.nice(10)
    compile_common_kernels()
    Path(sys.argv[1]).touch()  # tells later starts that there is nothing left to do
