"""Holds a saved or exported .tflite file against the workspace that saved it."""

from collections import Counter

import numpy as np
import onnx
import onnxruntime
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from opscope.engine import Workspace


def tables(path):
    return schema.ModelT.InitFromPackedBuf(path.read_bytes(), 0)


def in_litert(path, feeds, resolver=OpResolverType.BUILTIN_REF):
    """The outputs in their order. `feeds` are in the order of the inputs."""
    peer = Interpreter(model_content=path.read_bytes(), experimental_op_resolver_type=resolver)
    pairs = list(zip(peer.get_input_details(), feeds, strict=True))
    for entry, x in pairs:
        if tuple(entry["shape"]) != x.shape:
            peer.resize_tensor_input(entry["index"], x.shape, strict=True)
    peer.allocate_tensors()
    for entry, x in pairs:
        peer.set_tensor(entry["index"], x)
    peer.invoke()
    return [peer.get_tensor(entry["index"]) for entry in peer.get_output_details()]


def assert_saves(workspace, path, feeds, tolerance=1e-4, **peer):
    """LiteRT, and Opscope on opening the file, give what the workspace gives."""
    assert not [problem for problem in workspace.problems if problem.severity == "error"]
    workspace.reset_state()
    feeds = {name: feeds[name] for name in workspace.inputs}
    expected = workspace.run(feeds)
    workspace.save(path)
    reopened = Workspace.open(path)
    assert (reopened.inputs, reopened.outputs) == (workspace.inputs, workspace.outputs)
    for name, got in reopened.run(feeds).items():
        np.testing.assert_array_equal(got, expected[name])
    for name, got in zip(workspace.outputs, in_litert(path, feeds.values(), **peer), strict=True):
        want = expected[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape)
        allowed = tolerance * np.abs(want).max() if want.dtype.kind == "f" else 0
        np.testing.assert_allclose(got, want, 0, allowed)
    return expected


def exported(workspace, path, feeds):
    """The outputs in ONNX Runtime, and how many nodes of each type the export has."""
    workspace.save(path)
    onnx.checker.check_model(str(path), full_check=True)
    options = onnxruntime.SessionOptions()
    # Its fused int8 kernels saturate on processors without VNNI.
    options.add_session_config_entry("session.x64quantprecision", "1")
    outputs = onnxruntime.InferenceSession(path, options).run(workspace.outputs, feeds)
    counts = Counter(node.op_type for node in onnx.load(path).graph.node)
    return dict(zip(workspace.outputs, outputs, strict=True)), counts
