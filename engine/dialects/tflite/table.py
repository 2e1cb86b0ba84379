"""The vocabulary, and a node as TensorFlow Lite's bindings read it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from opscope.engine.dialects.base import AttributeSpec, Binding, OpSpec
from opscope.engine.dialects.tflite.context import Surroundings, surroundings_of
from opscope.engine.dialects.tflite.options import DTYPES, option_specs, options_table
from opscope.engine.dialects.tflite.scales import with_scales
from opscope.engine.dialects.vocabulary import Layer, Vocabulary
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.model import Model
from opscope.engine.graph.node import Node
from opscope.engine.graph.scaling import Scaling
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.elementwise.activated import Activated
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.integer.coded import Coded

ACTIVATIONS = {
    "RELU": Activation("relu"),
    "RELU6": Activation("clamp", 0.0, 6.0),
    "RELU_N1_TO_1": Activation("clamp", -1.0, 1.0),
    "RELU_0_TO_1": Activation("clamp", 0.0, 1.0),
    "TANH": Activation("tanh"),
}


class Operator(Layer):
    def __init__(self, node: Node, spec: OpSpec, surroundings: Surroundings) -> None:
        super().__init__(node, spec)
        self.surroundings = surroundings

    def scaling(self, slot: int = 0) -> Scaling | None:
        return self.surroundings.scalings.get(self.input(slot))

    @property
    def scalings(self) -> tuple[Scaling | None, ...]:
        return tuple(map(self.scaling, range(len(self.inputs))))

    @property
    def output_scaling(self) -> Scaling:
        name = "".join(self.node.outputs[:1])
        if (scaling := self.surroundings.scalings.get(name)) is None:
            raise GraphError(f"it gives codes, but its output '{name}' has no scale")
        return scaling

    @property
    def activation(self) -> Activation | None:
        name = self["fused_activation_function"]
        if name != "NONE" and name not in ACTIVATIONS:
            raise UnsupportedError(f"the fused activation {name} is not implemented")
        return ACTIVATIONS.get(name)

    def activated(self, op: Op) -> Op:
        return op if self.activation is None else Activated(op, self.activation)

    def dtype(self, attribute: str) -> np.dtype[Any]:
        if self[attribute] not in DTYPES:
            raise UnsupportedError(f"the type {self[attribute]} is not implemented")
        return DTYPES[self[attribute]]

    def subgraph(self, name: str) -> Graph:
        if name not in self.node.subgraphs:
            raise GraphError(f"its subgraph '{name}' is missing")
        return self.node.subgraphs[name]

    def coded(self, form: type[Coded], real: Op, *settings: Any) -> Binding:
        """`real` if the first operand has no scale, or else its integer form."""
        op = form(real, self.scalings, self.output_scaling, *settings) if self.scaling() else real
        return Binding(op, self.inputs)


BindT = TypeVar("BindT", bound=Callable[[Operator], Op | Binding])


class _Lite(Vocabulary):
    scales_tensors = True

    def completed(self, before: Graph, graph: Graph) -> Graph:
        return with_scales(before, graph)

    def context(self, model: Model) -> Surroundings:
        return surroundings_of(model)

    def layer(self, node: Node, spec: OpSpec, model: Model) -> Operator:
        return Operator(node, spec, surroundings_of(model))


DIALECT = _Lite("tflite")


def operator(
    types: str, inputs: str, outputs: str = "y", **more: AttributeSpec
) -> Callable[[BindT], BindT]:
    """As `Vocabulary.operator`. A builtin operator's attributes come from the schema."""

    def register(function: BindT) -> BindT:
        for op_type in types.split():
            table = options_table(op_type)
            specs = {spec.name: spec for spec in option_specs(table).values()} if table else {}
            declare: Any = DIALECT.operator(op_type, inputs, outputs, 1, **specs | more)
            declare(function)
        return function

    return register
