"""Edits that change a value and leave the wiring alone."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Any

from opscope.engine.editing.base import Edit, change_graph, graph_defining
from opscope.engine.errors import EditError, NotFoundError
from opscope.engine.graph.dims import Unknown, symbol
from opscope.engine.graph.model import Model
from opscope.engine.graph.tensor import Tensor


@dataclass(frozen=True)
class SetInputShape(Edit):
    name: str
    dims: tuple[int | str | None, ...]

    @property
    def title(self) -> str:
        return f"Set the shape of {self.name}"

    def apply(self, model: Model) -> Model:
        inputs = model.graph.inputs
        if self.name not in inputs:
            raise NotFoundError(f"the model has no input '{self.name}'")
        unknown = Unknown(f"the input '{self.name}' leaves it open")
        shape = tuple(
            unknown if d is None else symbol(d) if isinstance(d, str) else int(d) for d in self.dims
        )
        layout = inputs[self.name]._replace(shape=shape)
        return replace(model, graph=model.graph.with_fields(inputs={**inputs, self.name: layout}))


@dataclass(frozen=True)
class SetAttribute(Edit):
    """A value of None removes the attribute."""

    node: str
    name: str
    value: Any

    @property
    def title(self) -> str:
        return f"Set {self.name} of {self.node}"

    def apply(self, model: Model) -> Model:
        holder, node = model.locate(self.node)
        value = tuple(self.value) if isinstance(self.value, list) else self.value
        attributes = {
            k: v for k, v in {**node.attributes, self.name: value}.items() if v is not None
        }
        edited = replace(node, attributes=attributes)
        return change_graph(model, holder, lambda graph: graph.with_nodes([edited]))


@dataclass(frozen=True)
class SetTensor(Edit):
    name: str
    tensor: Tensor

    @property
    def title(self) -> str:
        return f"Replace {self.name}"

    def apply(self, model: Model) -> Model:
        holder = graph_defining(model, self.name)
        if self.name in holder.constants:
            constants = {**holder.constants, self.name: self.tensor}
            return change_graph(model, holder, lambda graph: graph.with_fields(constants=constants))
        node = holder.producer(self.name)
        if node is None or node.type != "Constant":
            raise EditError(f"'{self.name}' is not a constant")
        edited = replace(node, attributes={"value": self.tensor})
        return change_graph(model, holder, lambda graph: graph.with_nodes([edited]))
