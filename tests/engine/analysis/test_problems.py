import numpy as np
import onnx
import pytest
from onnx import helper

from opscope.engine import Workspace
from tests.support.corpus import arrays_beside, assert_matches, corpus_file, large_model
from tests.support.models import make_model, run_onnxruntime, workspace_of


def node(kind, inputs, name, **attributes):
    return helper.make_node(kind, inputs.split(), [name], name, **attributes)


def ones(*shape):
    return np.ones(shape, np.float32)


def errors(ws):
    return [problem for problem in ws.problems if problem.severity == "error"]


@pytest.mark.parametrize(
    ("kind", "shape", "constant", "sizes"),
    [
        ("Conv", (1, 3, 8, 8), ones(4, 5, 1, 1), ("3", "5")),
        ("Conv", (1, 1, 4, 4), ones(1, 1, 7, 7), ("4", "7")),
        ("Reshape", (2, 3), np.int64([4, 2]), ("6", "8", "2x3", "4x2")),
    ],
)
def test_a_mismatch_names_the_node_and_both_sizes(kind, shape, constant, sizes):
    model = make_model([node(kind, "x c", "guilty")], {"x": shape}, ["guilty"], {"c": constant})
    (problem,) = workspace_of(model).problems
    assert (problem.severity, problem.node) == ("error", "guilty")
    assert all(word in problem.message for word in ("guilty", *sizes))
    assert "x" in problem.causes


def test_a_mismatch_that_is_not_provable_is_no_error():
    nodes = [node("Add", "a b", "sum"), node("Reshape", "sum target", "y")]
    model = make_model(nodes, {"a": ("n", 3), "b": ("m", 3)}, ["y"], {"target": np.int64([4, 3])})
    assert workspace_of(model).problems == []


def pinned_classifier():
    nodes = [
        node("Relu", "x", "relu"),
        node("Reshape", "relu target", "flatten"),
        node("Tanh", "flatten", "tanh"),
        node("Mul", "tanh gain", "scaled"),
        node("MatMul", "scaled dense", "y"),
    ]
    constants = {"target": np.int64([1, -1]), "gain": np.float32(2), "dense": ones(6, 5)}
    return make_model(nodes, {"x": (1, 2, 3)}, ["y"], constants)


def test_causes_lead_past_innocent_nodes_to_the_constant():
    ws = workspace_of(pinned_classifier())
    ws.set_input_shape("x", (4, 2, 3))
    (problem,) = errors(ws)
    assert problem.node == "y"
    assert {"flatten", "target"} <= set(problem.causes)
    assert not {"relu", "tanh", "scaled", "gain"} & set(problem.causes)
    assert problem.path == ("flatten", "tanh", "scaled", "y")
    ws.repair(problem)
    assert ws.problems == [] and ws.layout("y").dims == (4, 5)
    ws.set_input_shape("x", (7, 2, 3))
    assert ws.layout("y").dims == (7, 5)


def test_no_repair_is_offered_when_the_batch_is_not_the_trouble():
    ws = workspace_of(pinned_classifier())
    ws.set_input_shape("x", (1, 2, 4))
    assert [problem.repair for problem in errors(ws)] == [None]


def test_causes_name_the_node_that_changed_a_size():
    nodes = [
        node("MaxPool", "x", "pool", kernel_shape=[2, 2], strides=[2, 2]),
        node("Relu", "pool", "relu"),
        node("Add", "relu x", "y"),
    ]
    (problem,) = workspace_of(make_model(nodes, {"x": (1, 1, 8, 8)}, ["y"])).problems
    assert "pool" in problem.causes and "relu" not in problem.causes


def test_stale_stored_shapes_are_a_warning_with_a_repair(tmp_path):
    model = pinned_classifier()
    model.graph.value_info.append(helper.make_tensor_value_info("tanh", 1, [9, 9]))
    onnx.save(model, tmp_path / "stale.onnx")
    ws = Workspace.open(tmp_path / "stale.onnx")
    (problem,) = ws.problems
    assert problem.severity == "warning" and "9x9" in problem.message
    ws.repair(problem)
    ws.save(tmp_path / "fixed.onnx")
    assert ws.problems == [] == Workspace.open(tmp_path / "fixed.onnx").problems


@pytest.mark.parametrize("name", ["mnist_cntk", "fastestdet"])
def test_repairs_let_a_real_model_take_a_batch(name, tmp_path):
    path = corpus_file(f"onnx/{name}.onnx")
    ws = Workspace.open(path)
    feeds = {key: np.concatenate([x] * 4) for key, x in arrays_beside(path, "inputs").items()}
    for key, x in feeds.items():
        ws.set_input_shape(key, x.shape)
    ws.repair(errors(ws)[0])
    assert errors(ws) == []
    ws.save(tmp_path / "batched.onnx")
    expected = {key: np.concatenate([y] * 4) for key, y in arrays_beside(path, "expected").items()}
    assert_matches(run_onnxruntime(tmp_path / "batched.onnx", feeds), expected)


def test_a_pinned_batch_deep_in_minilm_is_blamed():
    proto = onnx.load(large_model("minilm"))
    ws = workspace_of(proto)
    merge = next(
        n
        for n in proto.graph.node
        if n.op_type == "Reshape"
        and [len(ws.layout(t).dims) for t in (n.input[0], *n.output)] == [4, 3]
    )
    proto.graph.initializer.append(onnx.numpy_helper.from_array(np.int64([1, -1, 384]), "pinned"))
    merge.input[1] = "pinned"
    ws = workspace_of(proto)
    for given in proto.graph.input:
        ws.set_input_shape(given.name, (4, 8))
    (problem,) = errors(ws)
    assert problem.node != merge.name
    assert {merge.name, "pinned"} <= set(problem.causes)
    ws.repair(problem)
    assert errors(ws) == []
