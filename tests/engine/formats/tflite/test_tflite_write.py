import zipfile

import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

from opscope.engine import Workspace
from opscope.engine.errors import EditError, FileError
from tests.support.tflite_files import INT4, File, T, constant, draw, fed, result, single
from tests.support.tflite_peer import assert_saves, tables

CONV = {"padding": "SAME", "stride_w": 1, "stride_h": 1}


def network(dtype):
    """Two convolutions and a pool, with a signature, metadata and labels."""
    rng, file = np.random.default_rng(0), File()
    x = last = draw(rng, dtype, (1, 8, 8, 4))
    x.fields, operators = {"name": "x"}, []
    for name in "ab":
        weights = draw(rng, dtype, (4, 3, 3, 4), False, 0.3, True)
        weights.fields = {"name": f"{name}.weights"}
        bias = constant([1, 2, 3, 4], "f4")
        if dtype != "f4":
            bias = constant([1, 2, 3, 4], scale=last.scale * weights.scale)
        y = result(rng, dtype, 8)
        y.fields = {"name": name}
        operators.append(("CONV_2D", [last, weights, bias], [y], CONV))
        last = y
    y = last.like()
    y.fields = {"name": "y"}
    window = {"stride_w": 2, "stride_h": 2, "filter_width": 2, "filter_height": 2}
    file.subgraph([*operators, ("MAX_POOL_2D", [last], [y], window)], [y])
    root, graph = file.root, file.root.subgraphs[0]
    ends = [schema.TensorMapT("image", *graph.inputs)], [schema.TensorMapT("map", *graph.outputs)]
    root.signatureDefs = [schema.SignatureDefT(*ends, "serve", 0)]
    root.metadata = [schema.MetadataT("note", len(root.buffers))]
    root.buffers.append(schema.BufferT(list(b"kept")))
    return file


@pytest.fixture(params=["f4", "i1"])
def opened(request, tmp_path):
    file = network(request.param)
    with zipfile.ZipFile(path := file.save(tmp_path), "a") as archive:
        archive.writestr("labels.txt", "cat\ndog\n")
    return Workspace.open(path), file.feeds, tmp_path / "saved.tflite"


def test_an_unedited_save_is_the_same_bytes(opened):
    workspace, _, path = opened
    workspace.fill_tensor("a.weights", "zero")
    workspace.undo()
    workspace.save(path)
    assert path.read_bytes() == path.with_name("model.tflite").read_bytes()


EDITS = {
    "weights": lambda ws: ws.set_tensor("a.weights", ws.constant("a.weights")[::-1]),
    "option": lambda ws: ws.set_attribute("CONV_2D#0", "stride_w", 2),
    "activation": lambda ws: ws.set_attribute("CONV_2D#1", "fused_activation_function", "RELU6"),
    "bypass": lambda ws: ws.bypass_nodes("CONV_2D#1"),
    "insert": lambda ws: ws.insert_node("RELU6", "a"),
    "insert with a prescribed scale": lambda ws: ws.insert_node("LOGISTIC", "b"),
    "insert at the output": lambda ws: ws.insert_node("TANH", "y"),
    "retype": lambda ws: ws.change_type("MAX_POOL_2D#2", "AVERAGE_POOL_2D"),
    "no bias": lambda ws: (ws.disconnect("CONV_2D#0", 2), ws.insert_node("RELU", "a")),
    "cut": lambda ws: ws.extract(outputs="a"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_an_edit_reaches_litert_and_the_rest_survives(opened, edit):
    workspace, feeds, path = opened
    (before,) = workspace.run(feeds).values()
    before = before.copy()
    EDITS[edit](workspace)
    (after,) = assert_saves(workspace, path, feeds).values()
    assert not np.array_equal(before, after)
    root = tables(path)
    assert root.buffers[root.metadata[0].buffer].data.tobytes() == b"kept"
    (signature,), graph = root.signatureDefs, root.subgraphs[0]
    assert [x.tensorIndex for x in signature.outputs] == graph.outputs.tolist()
    assert [x.name for x in signature.inputs] == [b"image"]
    with zipfile.ZipFile(path) as archive:
        assert archive.read("labels.txt") == b"cat\ndog\n"
    data = path.read_bytes()
    weights = workspace.constant("a.weights").tobytes()
    assert data.index(weights) % 16 == 0


def test_renamed_ends_keep_their_names_in_the_signature(opened):
    workspace, feeds, path = opened
    workspace.rename_tensor("x", "picture")
    workspace.rename_tensor("y", "features")
    workspace.add_output("a")
    workspace.set_input_shape("picture", ["n", 8, 8, 4])
    assert_saves(workspace, path, {"picture": feeds["x"].repeat(3, 0)})
    (signature,) = tables(path).signatureDefs
    assert [x.name for x in (*signature.inputs, *signature.outputs)] == [b"image", b"map", b"a"]


def test_a_cut_leaves_the_other_weights_out(opened):
    workspace, feeds, path = opened
    gone = workspace.constant("a.weights").tobytes()
    workspace.add_output("a")
    inner = workspace.run(feeds)["a"].copy()
    workspace.extract("a", "y")
    assert_saves(workspace, path, {"a": inner})
    assert gone not in path.read_bytes()


def test_copies_keep_their_scales(tmp_path):
    file = network("i1")
    source = Workspace.open(file.save(tmp_path))
    clipping = source.copy("CONV_2D#1")
    source.extract(outputs="a")
    source.paste(clipping)
    source.duplicate_nodes(source.nodes[-1])
    source.unshare_tensor("b.weights", source.nodes[-1])
    for node in source.nodes[1:]:
        source.add_output(source._session.model.locate(node)[1].outputs[0])
    whole = Workspace.open(file.save(tmp_path))
    whole.add_output("b")
    _, *copies = assert_saves(source, tmp_path / "saved.tflite", file.feeds).values()
    np.testing.assert_array_equal(copies, [whole.run(file.feeds)["b"]] * 2)


def test_a_float_model_can_be_given_an_integer_output(tmp_path):
    file = network("f4")
    workspace = Workspace.open(file.save(tmp_path))
    workspace.insert_node("QUANTIZE", "y")
    assert "has no scale" in workspace.problems[0].message
    workspace.set_quantisation("y", 0.25, 3, dtype="uint8")
    assert assert_saves(workspace, tmp_path / "saved.tflite", file.feeds)["y"].dtype == np.uint8
    assert Workspace.open(tmp_path / "saved.tflite").quantisation("y").zero_point == 3
    for arguments in (("a", 0.5), ("y", 0), ("y", 0.5, 256), ("y", [1, 2], 0, 3)):
        with pytest.raises(EditError):
            workspace.set_quantisation(*arguments)


def test_packed_weights(tmp_path):
    rng = np.random.default_rng(1)
    weights = draw(rng, INT4, (4, 6), False, 1, True)
    weights.fields = {"name": "w"}
    file = single("FULLY_CONNECTED", [draw(rng, "i1", (2, 6)), weights, None], result(rng, "i1"))
    workspace = Workspace.open(file.save(tmp_path))
    workspace.set_element("w", (1, 3), -7)
    assert_saves(workspace, tmp_path / "saved.tflite", file.feeds)


def test_a_subgraph_that_two_nodes_call_is_edited_for_one(tmp_path):
    file, (x, y, z) = File(), (fed([1.0, -2.0]), T(), T())
    branches, yes = {"thenSubgraphIndex": 1, "elseSubgraphIndex": 1}, constant([True], bool)
    file.subgraph([("IF", [yes, x], [y], branches), ("IF", [yes, y], [z], branches)], [z])
    a, b = T(shape=(2,)), T(shape=(2,))
    file.subgraph([("NEG", [a], [b], {})], [b], [a])
    workspace = Workspace.open(file.save(tmp_path))
    workspace.change_type("IF#1/then/NEG#0", "ABS")
    (found,) = assert_saves(workspace, tmp_path / "saved.tflite", file.feeds).values()
    assert found.tolist() == [1, 2]


def test_a_type_that_the_format_lacks_is_refused(opened):
    workspace, _, path = opened
    workspace.add_input("odd", [1], "float8_e8m0fnu")
    with pytest.raises(FileError, match="'odd' is float8_e8m0fnu"):
        workspace.save(path)
    assert not path.exists()
