"""The Constant operator."""

from __future__ import annotations

import numpy as np

from opscope.engine.dialects.onnx.table import binds
from opscope.engine.errors import GraphError
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.core.base import Constant

_TYPES = {"value_float": np.float32, "value_int": np.int64, "value_string": object}


@binds("Constant")
def constant(node: Node) -> Constant:
    for name, value in node.attributes.items():
        if isinstance(value, Tensor):
            return Constant(value)
        if name.removesuffix("s") in _TYPES:
            return Constant(Tensor.of(value, _TYPES[name.removesuffix("s")]))
    raise GraphError("it holds no value")
