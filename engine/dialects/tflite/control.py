"""Subgraphs and variables."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from opscope.engine.dialects.base import Binding
from opscope.engine.dialects.tflite.table import Operator, operator
from opscope.engine.errors import GraphError, UnsupportedError
from opscope.engine.graph.graph import Graph
from opscope.engine.graph.tensor import Tensor
from opscope.engine.ops.control.explicit import Branch, Initialiser, While, expect_ends
from opscope.engine.ops.control.subgraphs import FunctionCall
from opscope.engine.ops.core.base import Constant, Op
from opscope.engine.ops.core.checks import check_fits
from opscope.engine.ops.primitives import ReadBuffer, WriteBuffer
from opscope.engine.ops.shape.shaping import Identity

_HANDLE = Tensor.of(0, np.int32)  # which variable it stands for is settled before a run


def _called(layer: Operator, name: str, inputs: int, outputs: int) -> Graph:
    expect_ends(layer.subgraph(name), name, inputs, outputs)
    return layer.subgraph(name)


@operator("IF", "condition inputs?*", "outputs*")
def branch(layer: Operator) -> Op:
    """Runs one of its two subgraphs on the other inputs."""
    ends = len(layer.inputs) - 1, len(layer.node.outputs)
    return Branch(_called(layer, "then", *ends), _called(layer, "else", *ends))


@operator("WHILE", "inputs*", "outputs*")
def loop(layer: Operator) -> Op:
    """Passes its inputs through the body for as long as the condition holds of them."""
    count = len(layer.inputs)
    return While(_called(layer, "cond", count, 1), _called(layer, "body", count, count))


@operator("STABLEHLO_COMPOSITE", "inputs?*", "outputs*")
def composite(layer: Operator) -> Op:
    """Stands for a named operation that an accelerator may know. Its subgraph says what it
    computes.
    """
    ends = len(layer.inputs), len(layer.node.outputs)
    return FunctionCall(_called(layer, "decomposition", *ends))


@operator("CALL_ONCE", "", "")
def call_once(layer: Operator) -> Op:
    """Runs its subgraph once, to assign what the variables hold before the first run."""
    return Initialiser(_called(layer, "init", 0, 0))


@operator("VAR_HANDLE", "", "resource")
def var_handle(layer: Operator) -> Op:
    """Names a variable, which is a mutable buffer."""
    return Constant(_HANDLE)


def _variable(layer: Operator) -> str:
    if (name := layer.surroundings.variables.get(layer.input(0))) is None:
        raise GraphError(f"'{layer.input(0)}' is not the handle of a variable")
    return name


@operator("ASSIGN_VARIABLE", "resource value", "")
def assign_variable(layer: Operator) -> Binding:
    """Stores a value, which lasts from run to run."""
    return Binding(WriteBuffer(_variable(layer)), [layer.input(1)])


@operator("READ_VARIABLE", "resource assigned?")
def read_variable(layer: Operator) -> Binding:
    """Gives what the variable holds. If this run has assigned it already, an edge shows that
    value.
    """
    name = _variable(layer)
    if layer.input(1):
        return Binding(Identity(), [layer.input(1)])
    if name in layer.surroundings.assigned_within:
        raise UnsupportedError("a variable that is assigned within a subgraph is not implemented")
    return Binding(ReadBuffer(name), [_initial(layer, name)])


def _initial(layer: Operator, variable: str) -> Tensor:
    if variable in layer.surroundings.initial:
        graph, name = layer.surroundings.initial[variable]
        if name in graph.constants:
            return graph.constants[name]
        node = graph.producer(name)
        source = node and node.type == "DEQUANTIZE" and graph.constants.get(node.inputs[0])
        if not node or not source:
            raise UnsupportedError("a variable whose first value is computed is not implemented")
        scaling = graph.quantisation.get(node.inputs[0])
        widen = scaling.real_values if scaling else lambda x: x.astype(np.float32)
        return Tensor(np.float32, source.shape, lambda: widen(source.array))
    layout: Any = layer.surroundings.layouts.get(variable)
    if not layout or layout.dtype is None or not isinstance(math.prod(layout.shape or ()), int):
        raise UnsupportedError(f"the file does not say what the variable '{variable}' starts as")
    shape = layout.shape or ()
    check_fits(shape, layout.dtype, f"the variable '{variable}'")
    return Tensor(layout.dtype, shape, lambda: np.zeros(shape, layout.dtype))
