"""ONNX's element type numbers."""

from __future__ import annotations

from typing import Any

import numpy as np
from onnx import helper

from opscope.engine.errors import GraphError

DTYPES: dict[int, np.dtype[Any]] = {
    number: helper.tensor_dtype_to_np_dtype(number) for number in helper.get_all_tensor_dtypes()
}
TYPE_NUMBERS = {dtype: number for number, dtype in DTYPES.items()}


def dtype_of(number: int) -> np.dtype[Any]:
    if number not in DTYPES:
        raise GraphError(f"{number} is not the number of an element type")
    return DTYPES[number]
