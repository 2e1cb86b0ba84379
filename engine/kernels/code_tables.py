"""Looks bytes up in a table of every answer."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel


@kernel(bare=True)
def look_up(table: Any, x: Any, out: Any) -> None:
    for i in range(len(out)):
        out[i] = table[x[i]]


@kernel(bare=True)
def look_up_pairs(table: Any, a: Any, b: Any, out: Any) -> None:
    for i in range(len(out)):
        out[i] = table[np.uint64(a[i]) * np.uint64(256) + np.uint64(b[i])]
