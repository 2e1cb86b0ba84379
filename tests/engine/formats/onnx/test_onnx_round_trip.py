import os
from pathlib import Path

import onnx
import pytest

from opscope.engine import Workspace
from tests.support import stand_ins
from tests.support.corpus import corpus_file
from tests.support.saved import write_awkward

_FOLDER = Path(os.environ.get("OPSCOPE_CORPUS", "")) / "onnx"
_CORPUS = sorted(path.name for path in _FOLDER.glob("*.onnx")) or ["none"]


def _nodes(model):
    nodes = [*model.graph.node, *(node for function in model.functions for node in function.node)]
    for node in nodes:
        nodes += [inner for attribute in node.attribute for inner in attribute.g.node]
    return nodes


def _without_stored_shapes(model, types_too=False):
    """The model's own inputs are no stored shapes, but those of its subgraphs are."""
    graphs = [a.g for node in _nodes(model) for a in node.attribute if a.HasField("g")]
    for graph in (main := model.graph, *graphs):
        inputs = () if graph is main else graph.input
        for info in (*graph.value_info, *graph.output, *inputs):
            if info.type.HasField("tensor_type"):
                info.type.tensor_type.ClearField("shape")
                if types_too:
                    info.type.tensor_type.ClearField("elem_type")
    return model


@pytest.mark.parametrize("name", _CORPUS)
def test_an_unedited_model_is_saved_byte_for_byte(name, tmp_path):
    source = corpus_file(f"onnx/{name}")
    Workspace.open(source).save(tmp_path / name)
    for file in tmp_path.iterdir():
        assert file.read_bytes() == source.with_name(file.name).read_bytes()
    onnx.load(tmp_path / name)  # with its external weights


@pytest.mark.parametrize("name", _CORPUS)
def test_an_attribute_edit_changes_nothing_else_but_stored_shapes(name, tmp_path):
    source = corpus_file(f"onnx/{name}")
    ws, expected = Workspace.open(source), onnx.load(source, load_external_data=False)
    by_outputs = {n.outputs: n.label for _, n in ws._session.model.walk()}
    numeric = [(n, a) for n in _nodes(expected) for a in n.attribute if a.ints or a.HasField("i")]
    if not numeric:
        pytest.skip("it has no numeric attribute")
    node, attribute = numeric[len(numeric) // 2]
    if attribute.ints:
        attribute.ints[0] += 1
    else:
        attribute.i += 1
    value = list(attribute.ints) or attribute.i
    ws.set_attribute(by_outputs[tuple(node.output)], attribute.name, value)
    ws.save(tmp_path / name)
    saved = onnx.load(tmp_path / name, load_external_data=False)
    attribute.type = attribute.type or (attribute.INTS if attribute.ints else attribute.INT)
    is_cast = node.op_type == "Cast"
    assert _without_stored_shapes(saved, is_cast) == _without_stored_shapes(expected, is_cast)


def test_an_edit_that_changes_no_shape_leaves_the_stored_ones(tmp_path):
    source = corpus_file("onnx/ocr_cls.onnx")
    ws, expected = Workspace.open(source), onnx.load(source)
    node = next(node for node in expected.graph.node if node.op_type == "HardSigmoid")
    next(a for a in node.attribute if a.name == "alpha").f = 0.5
    ws.set_attribute(node.name, "alpha", 0.5)
    ws.save(tmp_path / "out.onnx")
    assert (tmp_path / "out.onnx").read_bytes() == expected.SerializeToString()


def test_stale_shapes_are_rewritten(tmp_path):
    ws = Workspace.open(corpus_file("onnx/mnist_cntk.onnx"))
    ws.extract(outputs=["Pooling66_Output_0"])
    ws.set_attribute("Convolution28", "strides", [2, 2])
    ws.save(tmp_path / "out.onnx")
    onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
    stored = onnx.load(tmp_path / "out.onnx").graph.output[0].type.tensor_type.shape
    assert [dim.dim_value for dim in stored.dim] == [1, 8, 7, 7]


def test_only_the_stored_shapes_that_an_edit_made_stale_are_rewritten(tmp_path):
    ws, expected = Workspace.open(path := stand_ins.network(tmp_path)), onnx.load(path)
    next(node for node in expected.graph.node if node.name == "leak").attribute[0].f = 0.5
    ws.set_attribute("leak", "alpha", 0.5)
    ws.save()
    assert path.read_bytes() == expected.SerializeToString()
    ws.set_attribute("conv5", "strides", [2, 2])
    ws.save()
    onnx.checker.check_model(path, full_check=True)
    stored = {x.name: x.type.tensor_type.shape.dim for x in onnx.load(path).graph.value_info}
    assert [stored[name][3].dim_value for name in ("relu4", "conv5", "leak")] == [32, 16, 16]


def test_fields_of_a_later_onnx_survive_an_edit(tmp_path):
    path, _ = write_awkward("metadata_at_every_level", tmp_path)
    model, future = onnx.load(path), b"\xc2\x3e\x06future"  # field 1000
    graph = model.graph
    for part in (model, graph, graph.node[0], graph.input[0], graph.initializer[0]):
        part.MergeFromString(future)
    onnx.save(model, path)
    ws = Workspace.open(path)
    ws.change_type("scale", "Add")
    ws.set_input_shape("x", [2, 3])
    ws.fill_tensor("gain", "one")
    ws.save()
    assert path.read_bytes().count(future) == 5
