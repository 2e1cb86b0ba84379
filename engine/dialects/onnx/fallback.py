"""Runs one node on `onnx.reference`, for an operator that has no operation here."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.onnx.protos import node_message, type_message
from opscope.engine.dialects.onnx.types import DTYPES
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.dims import Dim, Expr, Unknown
from opscope.engine.graph.fact import Fact, Undecidable
from opscope.engine.graph.node import Node
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.core.context import Context

_OPEN = "ONNX's own inference leaves it open"


def bind_fallback(node: Node, schema: onnx.defs.OpSchema) -> Binding | None:
    """None if the reference has no implementation either."""
    from onnx.reference import ReferenceEvaluator  # slow to import, and seldom needed

    if node.subgraphs:  # the debugger could not see into them
        return None
    message = node_message(node, schema)
    inputs, outputs = (
        [helper.make_empty_tensor_value_info(name) for name in names if name]
        for names in (message.input, message.output)
    )
    graph = helper.make_graph([message], node.type, inputs, outputs)
    try:
        evaluator = ReferenceEvaluator(graph, opsets={node.op.domain: node.op.version})
    except RuntimeError:  # which NotImplementedError is
        return None
    return Binding(Reference(message, schema, evaluator), node.inputs, fallback=True)


@dataclass(frozen=True, eq=False)
class Reference(Op):
    message: onnx.NodeProto
    schema: onnx.defs.OpSchema
    evaluator: Any

    widens: ClassVar[bool] = False
    pure: ClassVar[bool] = False  # so that the analysis never runs it
    kind: ClassVar[str] = ""

    def infer(self, *facts: Any) -> tuple[Fact, ...]:
        given = {name: fact for name, fact in zip(self.message.input, facts, strict=True) if name}
        if any(fact.dtype is None for fact in given.values()):
            raise Undecidable("the type of an input is unknown")
        types = {name: type_message(fact.layout) for name, fact in given.items()}
        data = {
            name: numpy_helper.from_array(x.content) for name, x in given.items() if x.is_numeric
        }
        try:
            found = shape_inference.infer_node_outputs(self.schema, self.message, types, data)
        except (shape_inference.InferenceError, onnx.checker.ValidationError) as error:
            raise GraphError(str(error).partition("\n")[0]) from error
        if not found:  # the analysis then takes the layouts that the file declares
            raise UnsupportedError("it runs on onnx.reference, and its layout cannot be inferred")
        symbols = {
            str(dim): dim
            for fact in given.values()
            for dim in fact.layout.shape or ()
            if isinstance(dim, Expr)
        }
        return tuple(_fact(found.get(name), symbols) for name in self.message.output)

    def run(self, ctx: Context, *values: Any) -> tuple[Any, ...]:
        # Copies, because some of its operators write to their inputs.
        feeds = {
            name: value.copy()
            for name, value in zip(self.message.input, values, strict=True)
            if value is not None
        }
        try:
            results = iter(self.evaluator.run(None, feeds))
        except MemoryError:
            raise
        except Exception as error:  # its code is not ours, and raises whatever it meets
            raise UnsupportedError(f"onnx.reference failed: {error}") from error
        ctx.kernel = "onnx.reference"
        outputs = [next(results) if name else None for name in self.message.output]
        return tuple(
            x.astype(object) if isinstance(x, np.ndarray) and x.dtype.kind == "U" else x
            for x in outputs
        )

    def result_types(self, *facts: Any) -> tuple[Any, ...]:
        return ()


def _fact(message: onnx.TypeProto | None, symbols: dict[str, Expr]) -> Fact:
    tensor = (message or onnx.TypeProto()).tensor_type
    dtype = DTYPES.get(tensor.elem_type)
    if not tensor.HasField("shape"):
        return Fact.unknown(_OPEN, dtype)
    shape: list[Dim] = [
        dim.dim_value if dim.HasField("dim_value") else symbols.get(dim.dim_param, Unknown(_OPEN))
        for dim in tensor.shape.dim
    ]
    return Fact.of(dtype, shape)
