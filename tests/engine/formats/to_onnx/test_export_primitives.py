"""`convert --standard` on ONNX files that use the engine primitives."""

import numpy as np
import onnx
import pytest
from onnx import helper

from opscope.engine import Workspace
from opscope.engine.formats.to_onnx.refusal import NotStandardError
from tests.support.cli import opscope
from tests.support.models import make_model, run_onnxruntime, workspace_of

X = np.random.default_rng(0).uniform(0.5, 2, (3, 10, 2, 2)).astype(np.float32)


def primitive(op_type, inputs, output, **attributes):
    return helper.make_node(
        op_type, inputs, [output], output + "_node", None, "opscope", **attributes
    )


def assert_exports(ws, path, feeds, tolerance=1e-6):
    ws.save(path, standard=True)
    saved = onnx.load(path)
    onnx.checker.check_model(saved, full_check=True)
    assert {entry.domain for entry in saved.opset_import} <= {"", "local"}
    want = ws.run(feeds)
    for name, got in run_onnxruntime(path, feeds).items():
        assert got.dtype == want[name].dtype
        np.testing.assert_allclose(got, want[name], rtol=tolerance)


@pytest.mark.parametrize("opset", [9, 11, 13, 21])
def test_every_primitive_is_lowered_to_the_models_opset(opset, tmp_path):
    nodes = [
        primitive("Reorder", ["x"], "blocked", format="nChw8c"),
        primitive("Power", ["blocked"], "powered", power=1.5, scale=2.0, shift=0.25),
        primitive("Power", ["x"], "same"),
        primitive("WeightsReorder", ["x"], "padded", block=16),
        primitive("Fill", ["dims", "value"], "filled"),
        primitive("MutableData", [], "weights", shape=[4, 3], filler="xavier"),
        primitive("MutableData", ["x"], "stored"),
    ]
    constants = {"dims": np.int32([2, 3]), "value": np.float32([7])}
    outputs = [node.output[0] for node in nodes]
    ws = workspace_of(make_model(nodes, {"x": X}, outputs, constants, opset))
    assert_exports(ws, tmp_path / "out.onnx", {"x": X})


def test_half_floats_symbolic_sizes_and_attached_memory(tmp_path):
    nodes = [
        primitive("Power", ["h"], "powered", power=2.0, scale=0.1),
        primitive("WeightsReorder", ["x"], "padded"),
        primitive("MutableData", [], "held", shape=[2]),
    ]
    feeds = {"x": X, "h": X.astype(np.float16)}
    inputs = {**feeds, "x": ["o", "i", 2, 2]}
    ws = workspace_of(make_model(nodes, inputs, ["powered", "padded", "held"]))
    ws.attach_memory("held_node", np.float32([4, 5]))
    assert_exports(ws, tmp_path / "out.onnx", feeds, 1e-3)


def test_primitives_inside_subgraphs_and_functions(tmp_path):
    def branch(name, shift):
        result = helper.make_tensor_value_info(name, 1, X.shape)
        return helper.make_graph([primitive("Power", ["x"], name, shift=shift)], name, [], [result])

    nodes = [
        helper.make_node(
            "If", ["c"], ["y"], then_branch=branch("a", 1.0), else_branch=branch("b", 2.0)
        ),
        helper.make_node("Square", ["y"], ["z"], domain="local"),
    ]
    feeds = {"x": X, "c": np.array(True)}
    model = make_model(nodes, feeds, ["z"])
    model.opset_import.add(domain="opscope", version=1)
    body, imports = [primitive("Power", ["p"], "q", power=2.0)], [helper.make_opsetid("opscope", 1)]
    model.functions.append(helper.make_function("local", "Square", ["p"], ["q"], body, imports))
    assert_exports(workspace_of(model), tmp_path / "out.onnx", feeds)


def test_state_is_named_and_the_part_before_it_exports(tmp_path):
    nodes = [
        primitive("Power", ["x"], "scaled", scale=3.0),
        primitive("MutableData", [], "before", shape=X.shape, buffer="sum"),
        helper.make_node("Add", ["scaled", "before"], ["total"]),
        primitive("MutableData", ["total"], "y", buffer="sum"),
    ]
    source, out = tmp_path / "in.onnx", tmp_path / "out.onnx"
    onnx.save(make_model(nodes, {"x": X}, ["y"]), source)
    with pytest.raises(NotStandardError, match=r"'before_node'.*state between runs") as caught:
        Workspace.open(source).save(out, standard=True)
    assert caught.value.cut == ("scaled",)
    assert not out.exists()
    assert opscope("convert", source, out, "--standard", "--output", "scaled").status == 0
    np.testing.assert_allclose(run_onnxruntime(out, {"x": X})["scaled"], X * 3)
