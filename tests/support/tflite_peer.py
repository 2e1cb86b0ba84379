"""Holds a saved .tflite file against the workspace that saved it."""

import numpy as np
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
