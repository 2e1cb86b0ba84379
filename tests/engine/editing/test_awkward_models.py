"""Each test is named after a case, and checks what the case's docstring says."""

import numpy as np
import onnx
import pytest

from opscope.engine import OpscopeError, Workspace
from tests.support import awkward_models
from tests.support.models import run_onnxruntime
from tests.support.saved import assert_same_outputs, open_awkward, saved_and_run, write_awkward


@pytest.fixture
def case(request, tmp_path):
    """The workspace, its inputs, and a path to save to."""
    name = request.node.name.removeprefix("test_")
    return *open_awkward(name, tmp_path), tmp_path / "out.onnx"


def _messages(ws):
    return " ".join(f"{problem.severity}: {problem.message}" for problem in ws.problems)


@pytest.mark.parametrize("build", awkward_models.CASES)
def test_every_case_saves_unchanged_and_runs(build, tmp_path):
    assert f"test_{build.__name__}" in globals() or build.__name__ == "external_data_in_one_file"
    path, feeds = write_awkward(build.__name__, tmp_path)
    ws = Workspace.open(path)
    ws.save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == path.read_bytes()
    assert "error" not in _messages(ws)
    if feeds:
        is_runtime = build().oracle == "onnxruntime"
        run = awkward_models.run_onnxruntime if is_runtime else awkward_models.run_reference
        assert_same_outputs(ws.run(feeds), dict(zip(ws.outputs, run(path, feeds), strict=True)))


def test_initializer_listed_as_input(case):
    ws, feeds, out = case
    x = feeds["x"]
    np.testing.assert_allclose(ws.run({"x": x})["y"], x * [2, 3, 4] + [100, 200, 300])
    ws.set_tensor("gain", [5])
    np.testing.assert_allclose(saved_and_run(ws, out, feeds)["y"], x * 5 + feeds["bias"])
    assert [info.name for info in onnx.load(out).graph.input] == ["x", "gain", "bias"]


def test_unsorted_nodes(case):
    ws, feeds, out = case
    assert "warning: the nodes are not sorted" in _messages(ws)
    ws.rename_node("middle", "second")
    saved_and_run(ws, out, feeds)
    assert [node.name for node in onnx.load(out).graph.node] == ["first", "second", "last"]


def test_unnamed_nodes(case):
    ws, feeds, out = case
    ws.bypass_nodes("Relu#1")
    ws.change_type("Neg#2", "Abs")
    saved_and_run(ws, out, feeds)
    assert ws.nodes == ["Neg#0", "Neg#2"]
    assert [(n.name, n.op_type) for n in onnx.load(out).graph.node] == [("", "Neg"), ("", "Abs")]


def test_duplicate_node_names(case):
    ws, feeds, out = case
    assert ws.nodes == ["MatMul#0", "Add#1"]
    assert "warning: the node name 'dense' is repeated" in _messages(ws)
    ws.repair(ws.problems[0])
    saved_and_run(ws, out, feeds)
    assert not Workspace.open(out).problems


def test_shared_initializer(case):
    ws, feeds, out = case
    assert ws.readers("tied") == ["encode", "decode"]
    tied = ws.constant("tied")
    ws.unshare_tensor("tied", "decode")
    ws.fill_tensor("tied_copy", "one")
    expected = feeds["x"] @ tied @ np.ones((2, 3))
    np.testing.assert_allclose(saved_and_run(ws, out, feeds)["y"], expected)


def test_branch_reads_outer_scope(case):
    ws, feeds, out = case
    before = ws.run(feeds)
    ws.remove_unused()
    ws.rename_tensor("hidden", "seen")
    ws.rename_tensor("offset", "shift")
    assert_same_outputs(saved_and_run(ws, out, feeds), before)
    assert b"hidden" not in out.read_bytes()


def test_nested_local_functions(case):
    ws, feeds, out = case
    ws.extract(inputs="hidden")
    x = feeds["x"]
    got = saved_and_run(ws, out, {"hidden": x})["y"]
    np.testing.assert_allclose(got, np.where(x < 0, x / 4, 2 * x))
    assert onnx.load(out).functions == awkward_models.nested_local_functions().model.functions


def test_custom_domain_operator(case):
    ws, _, out = case
    assert ws.layout("y").dims == (2, 3)
    with pytest.raises(OpscopeError, match="example.vendor"):
        ws.run({"x": np.ones((2, 3), np.float32)})
    ws.change_type("Abs#2", "Neg")
    ws.save(out)
    original = awkward_models.custom_domain_operator().model.graph
    saved = onnx.load(out).graph
    assert (saved.node[1], saved.value_info) == (original.node[1], original.value_info)


def test_symbolic_dimensions(case):
    ws, feeds, out = case
    assert ws.layout("y").dims == ("batch", "past + 1", None, "1", 2)
    ws.insert_node("Neg", "x")
    saved_and_run(ws, out, feeds)
    original, saved = awkward_models.symbolic_dimensions().model.graph, onnx.load(out).graph
    assert (saved.input, saved.output) == (original.input, original.output)


def test_stale_value_info(case):
    ws, feeds, out = case
    assert "warning: the stored shape of 'hidden' is stale" in _messages(ws)
    assert ws.layout("y").dims == (4, 3)
    ws.repair(ws.problems[0])
    saved_and_run(ws, out, feeds)
    assert not ws.problems and not Workspace.open(out).problems


def test_reshape_with_fixed_batch(case):
    ws, _, out = case
    ws.set_input_shape("x", (4, 2, 3))
    problem = ws.problems[0]
    assert (problem.severity, problem.node) == ("error", "Reshape#0") and "target" in problem.causes
    ws.repair(problem)
    assert saved_and_run(ws, out, {"x": awkward_models.ramp(4, 2, 3)})["y"].shape == (4, 6)


def test_reshape_with_computed_target(case):
    ws, feeds, out = case
    assert ws.layout("flat").dims == ("batch", 6)
    ws.set_tensor("rest", [3, -1])
    ws.set_tensor("axes", [0])
    assert ws.layout("flat").dims == ("batch", 3, 2)
    saved_and_run(ws, out, feeds)


def test_scalar_tensors(case):
    ws, feeds, out = case
    ws.set_tensor("scale", 2)
    ws.set_element("scale", (), 4)
    ws.cast_tensor("scale", "float32")
    assert saved_and_run(ws, out, feeds)["y"].tolist() == 12
    assert Workspace.open(out).layout("scale").dims == ()


def test_float8_weights(case):
    ws, feeds, out = case
    assert ws.constant("weight").astype(float).tolist() == [1, -2, 448, 2**-9]
    ws.set_element("weight", [0], 2)
    saved_and_run(ws, out, feeds)
    assert onnx.load(out).graph.initializer[0].raw_data == bytes([0x40, 0xC0, 0x7E, 0x01])


def test_sparse_initializers(case):
    ws, feeds, out = case
    assert ws.constant("by_offset").tolist() == [[0, 10, 0], [0, 0, -20]]
    assert ws.constant("by_coordinate").tolist() == [[0, 0, 10], [-20, 0, 0]]
    ws.set_element("by_offset", (0, 0), 7)
    ws.set_element("by_coordinate", (1, 0), 0)
    ws.save(out)
    assert_same_outputs(ws.run(feeds), run_onnxruntime(out, feeds))
    assert [t.values.dims for t in onnx.load(out).graph.sparse_initializer] == [[3], [1]]


def test_float16_overflow(case):
    ws, feeds, _ = case
    debugger = ws.debug(feeds)
    debugger.resume()
    assert (
        np.isinf(debugger.tensor("squared")).any()
        and not np.isnan(debugger.tensor("doubled")).any()
    )
    assert np.isnan(debugger.tensor("quotient")).any()


def test_external_data_missing(case):
    ws, _, _ = case
    assert ws.layout("y").dims == (2, 2)
    with pytest.raises(OpscopeError, match="external_data_missing.data"):
        ws.run({"x": np.ones((2, 3), np.float32)})


def test_external_data_over_2gb(case):
    ws, _, out = case
    ws.set_input_shape("x", (4, 2**15))
    ws.rename_tensor("second", "other")
    ws.save(out)
    assert Workspace.open(out).layout("y").dims == (4, 2**15)
    assert out.stat().st_size < 1000


def test_non_ascii_names(case):
    ws, feeds, out = case
    ws.rename_tensor("сдвиг", "偏り")
    (folder := out.parent / "папка").mkdir()
    saved_and_run(ws, folder / "模型.onnx", feeds)
    assert Workspace.open(folder / "模型.onnx").nodes == ["/блок.0/加算", 'étape "2"']
    assert (folder / "non_ascii_names 重み.data").exists()


def test_metadata_at_every_level(case):
    ws, _, out = case
    for old, new in (("y", "z"), ("gain", "g"), ("x", "w")):
        ws.rename_tensor(old, new)
    ws.save(out)
    expected = awkward_models.metadata_at_every_level().model
    graph = expected.graph
    graph.node[0].input[:], graph.node[0].output[:] = ["w", "g"], ["z"]
    graph.input[0].name, graph.output[0].name, graph.initializer[0].name = "w", "z", "g"
    graph.quantization_annotation[0].tensor_name = "z"
    graph.quantization_annotation[0].quant_parameter_tensor_names[0].value = "g"
    assert onnx.load(out) == expected
