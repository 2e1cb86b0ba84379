"""Attaching an array to a mutable buffer."""

from __future__ import annotations

from dataclasses import dataclass, replace

from opscope.engine.dialects.onnx.types import TYPE_NUMBERS
from opscope.engine.dialects.registry import Binder, dialect
from opscope.engine.editing.base import Edit, Recorded, change_graph
from opscope.engine.errors import EditError
from opscope.engine.graph.layout import type_name
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.primitives import MutableData


@dataclass(frozen=True)
class AttachMemory(Edit):
    """The buffer takes the array's contents and layout, and is not refilled."""

    node: str
    tensor: Tensor

    recorded_as = Recorded("attach_memory", ("node", "tensor"))

    @property
    def title(self) -> str:
        return f"Attach memory to {self.node}"

    def apply(self, model: Model) -> Model:
        binder = Binder(model)

        def buffer_of(node: Node) -> MutableData | None:
            binding = binder.try_bind(node)
            return binding.op if binding and isinstance(binding.op, MutableData) else None

        _, target = model.locate(self.node)
        if (op := buffer_of(target)) is None:
            raise EditError(f"'{self.node}' is a {target.type} node, which has no usable buffer")
        if self.tensor.dtype not in TYPE_NUMBERS:
            raise EditError(f"a buffer cannot hold {type_name(self.tensor.dtype)}")
        if not dialect(target.op.dialect).resizable_buffers:
            self._check_same_layout(op)
        else:
            sharing = [n for _, n in model.walk() if (b := buffer_of(n)) and b.buffer == op.buffer]
            for node in sharing:
                model = self._resize(model, node.label)
        return replace(model, memories={**model.memories, op.buffer: self.tensor})

    def _check_same_layout(self, op: MutableData) -> None:
        if op.shape is not None and (op.shape, op.dtype) != (self.tensor.shape, self.tensor.dtype):
            raise EditError(
                f"the graph fixes the buffer of '{self.node}' at {list(op.shape)} "
                f"{type_name(op.dtype)}, and the array is {self.tensor.layout}"
            )

    def _resize(self, model: Model, label: str) -> Model:
        holder, node = model.locate(label)
        attributes = {**node.attributes, "shape": self.tensor.shape}
        number = TYPE_NUMBERS[self.tensor.dtype]
        if number != attributes.get("dtype", 1):
            attributes["dtype"] = number
            attributes.pop("filler", None)  # fillers write float32 only
        if attributes == node.attributes:
            return model
        edited = replace(node, attributes=attributes)
        return change_graph(model, holder, lambda graph: graph.with_nodes([edited]))
