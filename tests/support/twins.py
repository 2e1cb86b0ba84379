"""Altered copies of an ONNX model."""

import numpy as np
import onnx
from onnx import numpy_helper


def copy_of(model):
    return onnx.load_from_string(model.SerializeToString())


def renamed(model):
    """Every node and inner tensor gets a name that tells nothing."""
    model = copy_of(model)
    graph = model.graph
    constants = {tensor.name for tensor in graph.initializer}
    kept = {"", *(value.name for value in (*graph.input, *graph.output))} - constants
    names = {}

    def rename(name):
        return name if name in kept else names.setdefault(name, f"anonymous{len(names)}")

    for index, node in enumerate(graph.node):
        node.name = f"step{index}"
        node.input[:], node.output[:] = (
            map(rename, list(node.input)),
            map(rename, list(node.output)),
        )
    for value in (*graph.initializer, *graph.input, *graph.value_info):
        value.name = rename(value.name)
    return model


def weights_of(model):
    """Initializers and the values of Constant nodes, by name."""
    found = {tensor.name: tensor for tensor in model.graph.initializer}
    held = (node for node in model.graph.node if node.op_type == "Constant")
    return found | {node.output[0]: node.attribute[0].t for node in held}


def with_scaled_weight(model, name, factor):
    model = copy_of(model)
    tensor = weights_of(model)[name]
    array = numpy_helper.to_array(tensor)
    tensor.CopyFrom(numpy_helper.from_array(np.asarray(array * factor, array.dtype), tensor.name))
    return model
