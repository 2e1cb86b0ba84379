"""Modules and source lines in the window."""

from onnx import helper

from opscope.app.canvas.model.cards import Kind
from opscope.app.canvas.model.groups import Group
from tests.engine.provenance.test_provenance import EXPORTED, TANH
from tests.support import user as do
from tests.support.models import make_model, session_of


def test_closed_groups_are_modules_and_the_inspector_shows_the_line(ui):
    ui.open(EXPORTED / "bad.onnx")
    ui.click_node("node_gelu_1")
    ui.wait(lambda: TANH in ui.find("source").toPlainText())
    assert "class WrongGelu" in ui.find("source").toPlainText()
    assert ui.find("module").toPlainText() == "layers.1.act"
    assert ui.find("origin").text().startswith("layers.1.act\n")
    assert "aten.gelu" in ui.find("metadata:pkg.torch.onnx.fx_node").toPlainText()
    assert [b.text() for b in ui.window.canvas.breadcrumb.buttons] == ["Model", "layers.1"]
    ui.window.commands.actions["group.close_all"].trigger()
    do.rest(ui)
    cards = [c for c in ui.window.canvas.live_scene.scene.diagram.cards if c.kind is Kind.GROUP]
    assert [card.title for card in cards] == ["stem", "layers.0", "layers.1", "layers.2", "head"]
    assert cards[1].rows[0].text == "Layer"


def test_a_wrapper_makes_way_for_its_layers_and_loose_nodes_are_gathered():
    names = [f"/Relu_{i}" for i in range(6)] + ["/model/embed/Relu"]
    names += [f"/model/encoder/layer.{i}/Relu_{j}" for i in range(4) for j in range(9)]
    names += ["/model/encoder/norm/Relu", "/norm/Relu"]
    nodes = [helper.make_node("Relu", [f"t{i}"], [f"t{i + 1}"], x) for i, x in enumerate(names)]
    tree = Group.of(session_of(make_model(nodes, {"t0": (2,)}, [f"t{len(names)}"])).model)
    layers = [f"layer.{i}" for i in range(4)]
    assert list(tree.children)[:7] == ["forward()", "embed", *layers, "norm"]
    assert len(tree.children) == 8 and not tree.nodes
