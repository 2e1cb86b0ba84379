"""Judges a rewritten model by ONNX's checker and ONNX Runtime."""

import numpy as np
import onnx
import onnx.parser
from onnx import numpy_helper

from opscope.engine import Workspace
from tests.support.models import run_onnxruntime

_TYPES = {1: np.float32, 2: np.uint8, 7: np.int64, 9: np.bool_}


def noise(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(np.float32)


def ints(*values):
    return np.array(values, np.int64)


def written(path, text, opset=17, ir_version=8, **constants):
    """A model in ONNX's text form. Each node is named after its first output."""
    header = f'<ir_version: {ir_version}, opset_import: ["" : {opset}, "local" : 1]>'
    model = onnx.parser.parse_model(f"{header} {text}")
    for node in model.graph.node:
        node.name = node.output[0]
    model.graph.initializer.extend(numpy_helper.from_array(x, k) for k, x in constants.items())
    onnx.save(model, path)
    return path


def feeds_for(path, seed):
    """Each symbol gets a size of its own, which differs between seeds."""
    graph, sizes, feeds = onnx.load(path).graph, {}, {}
    constants = {tensor.name for tensor in graph.initializer}
    for info in (each for each in graph.input if each.name not in constants):
        kind = info.type.tensor_type
        shape = [
            dim.dim_value or sizes.setdefault(dim.dim_param, 1 + seed + 2 * seed * len(sizes))
            for dim in kind.shape.dim
        ]
        values = noise(*shape, seed=seed + len(feeds))
        feeds[info.name] = np.array(
            values > 0 if kind.elem_type == 9 else values, _TYPES[kind.elem_type]
        )
    return feeds


def edited(path, edit):
    """The saved result, once it is known to be valid, to compute the same and to undo exactly."""
    ws, out = Workspace.open(path), path.with_name("edited.onnx")
    edit(ws)
    assert len(ws.history) == 1
    ws.save(out, overwrite=True)
    onnx.checker.check_model(result := onnx.load(out), full_check=True)
    for seed in (0, 1, 2):
        feeds = feeds_for(path, seed)
        got, expected = run_onnxruntime(out, feeds), run_onnxruntime(path, feeds)
        assert list(got) == list(expected)
        for name, want in expected.items():
            assert (got[name].shape, got[name].dtype) == (want.shape, want.dtype)
            np.testing.assert_allclose(
                got[name], want, 1e-4, 1e-5 * np.abs(want * 1.0).max(initial=1)
            )
    ws.undo()
    ws.save(out)
    assert out.read_bytes() == path.read_bytes()
    return result


def types_in(graph):
    """In order, with those of subgraphs and without Constant nodes."""
    found = []
    for node in graph.node:
        found += [node.op_type] * (node.op_type != "Constant")
        found += [x for a in node.attribute if a.HasField("g") for x in types_in(a.g)]
    return found
