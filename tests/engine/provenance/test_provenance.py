"""A node's module and source, from both of PyTorch's exporters and from names."""

from pathlib import Path

import onnx
import pytest
from onnx import helper

from opscope.engine import Workspace
from opscope.engine.provenance.source import Source, lines_around
from tests.support.cli import opscope
from tests.support.models import make_model, workspace_of

EXPORTED = Path(__file__).parent / "exported"
TANH = 'return nn.functional.gelu(x, approximate="tanh")'


def chain(*names, **metadata):
    nodes = [helper.make_node("Relu", [f"t{i}"], [f"t{i + 1}"], x) for i, x in enumerate(names)]
    helper.set_metadata_props(nodes[0], metadata)
    return workspace_of(make_model(nodes, {"t0": (2,)}, [f"t{len(names)}"]))


def test_the_default_exporter_gives_module_class_and_the_users_own_line():
    ws = Workspace.open(EXPORTED / "bad.onnx")
    (name,) = ws.find("class:WrongGelu")
    node = ws.node(name)
    assert (node.type, node.module) == ("Gelu", "layers.1.act")
    assert (node.source.file, node.source.line, node.source.text) == ("tiny_net.py", 9, TANH)
    assert ws.find("layers.1.act") == [name] and "layers" not in name
    (product,) = ws.find("module:layers.2 class:Linear type:MatMul")
    assert "self.dense(x)" in ws.node(product).source.text  # not the line in torch.nn.Linear
    listed = {
        x["name"]: x for x in opscope("inspect", EXPORTED / "bad.onnx", "--json").json["nodes"]
    }
    assert listed[name]["module"] == "layers.1.act"
    assert listed[name]["source"] == {"file": "tiny_net.py", "line": 9, "text": TANH}


def test_the_torchscript_exporter_gives_modules_and_lines():
    ws = Workspace.open(EXPORTED / "traced.onnx")
    assert [ws.node(x).module for x in ws.find("type:Relu")] == ["stem.relu"] * 2
    source = ws.node("/layers.1/dense/MatMul").source
    assert (source.file, source.line) == ("tiny_net.py", 30)
    assert "self.dense(x)" in dict(lines_around(source, EXPORTED))[30]


@pytest.mark.parametrize(
    ("names", "modules"),
    [
        (["/layer1/layer1.0/conv/Relu", "/Relu"], ["layer1.0.conv", None]),
        (["/h.0/ln_1/Relu", "/h.0/ln_2/Relu"], ["h.0.ln_1", "h.0.ln_2"]),
        (["/a/Conv/WithoutBiases", "/a/Conv"], ["a", "a"]),
        (["__module.bert.layer.0.dense/aten::linear/Add"], ["bert.layer.0.dense"]),
        (["net/dense/Relu", "net/dense_1/Relu"], ["net/dense", "net/dense_1"]),
        (["stray", "Relu_7", "/a/b/Relu", "last"], ["a.b", "a.b", "a.b", None]),
    ],
)
def test_names_give_modules(names, modules):
    ws = chain(*names)
    assert [ws.node(name).module for name in names] == modules


def test_a_number_in_a_module_is_searched_whole():
    ws = chain("/layer.1/a/Relu", "/layer.12/a/Relu")
    assert ws.find("module:layer.1") == ["/layer.1/a/Relu"]
    assert len(ws.find("module:layer")) == 2


@pytest.mark.parametrize("text", ["", "[", "1 / 0", "['a'" * 500, 'File "x", line ' + "9" * 5000])
def test_metadata_that_makes_no_sense_gives_no_source(text):
    keys = ("name_scopes", "class_hierarchy", "stack_trace")
    ws = chain("n", namespace=text, **{f"pkg.torch.onnx.{key}": text for key in keys})
    assert ws.node("n").source is None and ws.find("class:Linear") == []


def test_the_namespace_alone_is_enough():
    ws = chain("n", namespace=": m.Net/a: m.A/a.0: m.B/relu: aten.relu.default")
    assert ws.node("n").module == "a.0" and ws.find("class:^A$") == ["n"]


def test_lines_show_only_while_the_file_still_has_that_line(tmp_path):
    (tmp_path / "a.py").write_text("def f(x):\n    return x + 1\n")
    (tmp_path / "a.txt").write_text("def f(x):\n    return x + 1\n")
    assert lines_around(Source("a.py", 2, "return x + 1"), tmp_path)[1] == (2, "    return x + 1")
    for stale in [("a.py", 2, "return x"), ("a.py", 3, ""), ("a.py", 2, "", "g"), ("b.py", 1, "")]:
        assert lines_around(Source(*stale), tmp_path) == []
    assert lines_around(Source("a.txt", 2, "return x + 1"), tmp_path) == []


def saved_nodes(ws, folder):
    ws.save(folder / "saved.onnx")
    return onnx.load(folder / "saved.onnx").graph.node


def test_metadata_survives_an_edit(tmp_path):
    ws = Workspace.open(EXPORTED / "bad.onnx")
    (name,) = ws.find("class:WrongGelu")
    ws.set_attribute(name, "approximate", "none")
    ws.rename_node(name, "fixed")
    before = onnx.load(EXPORTED / "bad.onnx").graph.node
    assert [n.metadata_props for n in saved_nodes(ws, tmp_path)] == [
        n.metadata_props for n in before
    ]


def test_the_parts_of_a_node_keep_its_module_in_an_older_opset(tmp_path):
    ws = Workspace.open(EXPORTED / "bad.onnx")
    ws.set_opset(17)
    saved_nodes(ws, tmp_path)
    again = Workspace.open(tmp_path / "saved.onnx")
    parts = again.find("class:WrongGelu")
    assert len(parts) > 3 and {again.node(x).source.text for x in parts} == {TANH}


def test_fused_nodes_keep_their_doc_string(tmp_path):
    ws = Workspace.open(EXPORTED / "traced.onnx")
    ws.set_opset(21)
    count = len(ws.nodes)
    ws.simplify()
    assert len(ws.nodes) < count
    assert all(ws.node(name).source for name in ws.nodes)
    assert all("tiny_net.py" in node.doc_string for node in saved_nodes(ws, tmp_path))


def test_a_pasted_or_duplicated_node_keeps_its_metadata(tmp_path):
    source, ws = Workspace.open(EXPORTED / "bad.onnx"), Workspace.open(EXPORTED / "good.onnx")
    ws.paste(source.copy(source.find("class:WrongGelu")))
    ws.duplicate_nodes(ws.find("class:WrongGelu"))
    saved_nodes(ws, tmp_path)
    again = Workspace.open(tmp_path / "saved.onnx")
    assert [again.node(x).source.text for x in again.find("class:WrongGelu")] == [TANH] * 2
