"""Small ONNX models for tests, and ONNX Runtime as their reference."""

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from opscope.engine import Workspace
from opscope.engine.formats.onnx.read import model_from_proto
from opscope.engine.session import Session


def make_model(nodes, inputs, outputs, constants=None, opset=21):
    """`inputs` maps each name to an example array, or to the shape of a float32 tensor."""

    def declare(name, example):
        if isinstance(example, np.ndarray):
            kind = helper.np_dtype_to_tensor_dtype(example.dtype)
            return helper.make_tensor_value_info(name, kind, example.shape)
        return helper.make_tensor_value_info(name, 1, example)

    graph = helper.make_graph(
        nodes,
        "test",
        [declare(name, example) for name, example in inputs.items()],
        [helper.make_empty_tensor_value_info(name) for name in outputs],
        [numpy_helper.from_array(np.asarray(v), name) for name, v in (constants or {}).items()],
    )
    opsets = [helper.make_opsetid(domain, 1) for domain in sorted({n.domain for n in nodes} - {""})]
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", opset), *opsets], ir_version=10
    )


def session_of(proto):
    session = Session(model_from_proto(proto))
    session.settle()
    return session


def workspace_of(proto):
    return Workspace(session_of(proto))


def run_onnxruntime(model, feeds):
    """`model` is a path or a proto. Optimisations are off."""
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    source = model.SerializeToString() if hasattr(model, "graph") else str(model)
    session = onnxruntime.InferenceSession(source, options, providers=["CPUExecutionProvider"])
    names = [output.name for output in session.get_outputs()]
    return dict(zip(names, session.run(None, feeds), strict=True))


def named(op, name, *inputs, **attributes):
    return helper.make_node(op, inputs, [name], name=name, **attributes)


def doubling_loop(trips):
    declare = helper.make_tensor_value_info
    body = helper.make_graph(
        [named("Identity", "again", "go"), named("Add", "twice", "total", "total")],
        "body",
        [declare("i", 7, []), declare("go", TensorProto.BOOL, []), declare("total", 1, [1])],
        [declare("again", TensorProto.BOOL, []), declare("twice", 1, [1])],
    )
    nodes = [named("Loop", "loop", "trips", "yes", "x", body=body), named("Neg", "y", "loop")]
    return make_model(nodes, {"x": [1]}, ["y"], {"trips": np.int64(trips), "yes": np.array(True)})
