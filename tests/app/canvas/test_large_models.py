"""Stacks of layers, bundled caches, nodes without cards and the sizes of a run."""

import numpy as np
import onnx
import pytest
from onnx import TensorProto, numpy_helper
from onnx.helper import make_node
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QLabel

from opscope.app.canvas.model.arrangement import Arrangement
from opscope.app.canvas.model.compose import Composer
from opscope.app.canvas.model.groups import Group
from opscope.app.marks import VALUES
from tests.support import user as do
from tests.support.models import make_model, session_of


def decoder(layers=6, odd=None):
    """Each layer reads a cache and writes one. The `odd` one has other operators."""
    nodes, inputs, outputs = [make_node("Relu", ["x"], ["h0"], "/embed/Relu")], {"x": ["n", 4]}, []
    for i in range(layers):
        one, at = numpy_helper.from_array(np.float32([1])), f"/layers.{i}/"
        nodes += [
            make_node("Constant", [], [f"c{i}"], at + "Constant", value=one),
            make_node("Sub" if i == odd else "Add", [f"h{i}", f"c{i}"], [f"h{i + 1}"], at + "Add"),
            make_node("Concat", [f"past.{i}", f"h{i}"], [f"present.{i}"], at + "Concat", axis=0),
        ]
        inputs[f"past.{i}"] = [2, 4]
        outputs.append(f"present.{i}")
    nodes.append(make_node("Relu", [f"h{layers}"], ["y"], "/head/Relu"))
    return make_model(nodes, inputs, ["y", *outputs])


def closed_titles(model, **choices):
    analysis = session_of(model).snapshot.analysis
    groups = list(Group.of(analysis.model).walk())
    scene = Composer().compose(analysis, Arrangement(**choices).with_closed(groups, True))
    return {card.title for card in scene.diagram.cards}


@pytest.fixture
def opened(ui, tmp_path):
    onnx.save(decoder(), tmp_path / "decoder.onnx")
    ui.open(tmp_path / "decoder.onnx")
    do.rest(ui)
    return ui


def titles(ui):
    return {card.title for card in ui.window.canvas.live_scene.scene.diagram.cards}


def test_only_layers_that_are_alike_are_stacked(ui):
    ends = {"x", "embed", "head", "y"}
    assert closed_titles(decoder()) == ends | {"layers.0 to 5", "past.* ×6", "present.* ×6"}
    found = closed_titles(decoder(odd=1))
    assert {"layers.0", "layers.1", "past.1", "layers.2 to 5", "past.* ×4"} <= found
    assert {"layers.3", "past.3"} <= closed_titles(decoder(), stack_layers=False)


def test_layers_with_other_nodes_between_them_are_not_stacked(ui):
    nodes = []
    for i in range(5):
        nodes += [
            make_node("Neg", [f"t{i}"], [f"a{i}"], f"dense.{i}/Neg"),
            make_node("Abs", [f"a{i}"], [f"b{i}"], f"dense.{i}/Abs"),
            make_node("Relu", [f"b{i}"], [f"t{i + 1}"], f"act.{i}/Relu"),
        ]
    assert {"dense.0", "dense.3"} <= closed_titles(make_model(nodes, {"t0": [2]}, ["t5"]))


def test_a_double_click_opens_the_first_layer_of_a_stack(opened):
    opened.press("Ctrl+[")
    do.rest(opened)
    canvas, first = opened.window.canvas, do.node(opened, "/layers.0/Add").id
    assert canvas.live_scene.scene.diagram.card_of_tensor("present.4") is not None
    canvas.navigator.reveal(first, animate=False, opening=False)
    do.rest(opened)
    QTest.mouseDClick(canvas, Qt.MouseButton.LeftButton, pos=canvas.point_of(first))
    opened.wait(lambda: "layers.1 to 5" in titles(opened))
    assert {"Add", "Concat", "past.0", "past.* ×5"} <= titles(opened)


def test_the_outline_reads_as_the_model_does(opened):
    opened.window.show_panel("Outline")
    outline = opened.window.panels["Outline"]
    opened.wait(lambda: outline.topLevelItemCount())
    assert [item.text(0) for item in outline.items_shown()] == ["embed", "layers.0 to 5", "head"]
    opened.click_node("/layers.4/Add")
    layer = outline.currentItem().parent()
    assert layer.text(0) == "layers.4"
    assert [item.text(0) for item in outline.items_shown(layer)] == ["Add", "Concat", "Constants"]


def test_steps_pass_over_constants_unless_one_has_a_breakpoint(opened):
    def press(keys):
        opened.press(keys)
        opened.wait(lambda: not opened.window.runner.busy)
        return opened.window.runner.report.current.label

    assert [press("F10"), press("F10")] == ["/layers.0/Add", "/layers.0/Concat"]
    assert press("F10") == "/layers.1/Add" and do.selected(opened) == ["/layers.0/Concat"]
    assert press("Shift+F10") == "/layers.0/Concat"
    opened.window.runner.set_breakpoints(nodes=frozenset(["/layers.1/Constant"]))
    assert [press("F10"), press("F10")] == ["/layers.1/Constant", "/layers.1/Concat"]


def test_edges_show_the_sizes_of_a_run(opened):
    def label(tensor):
        opened.window.canvas.reveal(tensor, animate=False)
        do.rest(opened)
        opened.window.canvas.grab()
        appearance = opened.window.canvas.live_scene.appearance
        return appearance.labels[appearance.diagram.wire_of(tensor)].text

    assert label("h0") == "[n, 4]"
    opened.press("F5")
    opened.wait(lambda: opened.window.runner.report.finished)
    assert [label("x"), label("h0"), label("present.0")] == ["1x4", "1x4", "3x4"]
    opened.window.commands.actions["view.real_sizes"].trigger()
    assert label("h0") == "[n, 4]"


@pytest.mark.parametrize(("dtype", "has_card"), [(np.float16, False), (np.int32, True)])
def test_the_cast_of_a_float16_weight_is_a_row(ui, dtype, has_card):
    nodes = [
        make_node("Cast", ["w"], ["wide"], to=TensorProto.FLOAT),
        make_node("MatMul", ["x", "wide"], ["y"]),
    ]
    model = make_model(nodes, {"x": [2, 4]}, ["y"], {"w": np.ones((4, 3), dtype)})
    scene = Composer().compose(session_of(model).snapshot.analysis, Arrangement())
    cards = {card.title: card for card in scene.diagram.cards}
    assert ("Cast" in cards) == has_card
    rows = [(row.text, row.tensor) for row in cards["MatMul"].rows]
    assert rows == ([] if has_card else [("4x3 float16", "w")])


def test_the_outline_tells_nodes_with_one_ending_apart(ui, tmp_path):
    names = ["net/first/Relu", "net/second/Relu", "net/third/Relu"]
    nodes = [make_node("Relu", [f"t{i}"], [f"t{i + 1}"], name) for i, name in enumerate(names)]
    onnx.save(make_model(nodes, {"t0": [2]}, ["t3"]), tmp_path / "m.onnx")
    ui.open(tmp_path / "m.onnx")
    ui.window.show_panel("Outline")
    outline = ui.window.panels["Outline"]
    ui.wait(lambda: outline.topLevelItemCount())
    assert [item.text(0) for item in outline.items_shown()] == [name[4:] for name in names]


def test_a_card_spells_out_a_few_whole_numbers(ui, tmp_path):
    nodes = [make_node("Shape", ["x"], ["s"], "shape"), make_node("Relu", ["x"], ["y"], "relu")]
    onnx.save(make_model(nodes, {"x": [3, 224, 512]}, ["s", "y"]), tmp_path / "m.onnx")
    ui.open(tmp_path / "m.onnx")
    ui.press("F5")
    ui.wait(lambda: len(ui.document.marks.thumbnails) == 2)
    shape, relu = (ui.document.marks.thumbnails[do.node(ui, n).id] for n in ("shape", "relu"))
    assert shape.text(VALUES) == "3, 224\n512" and not relu.text(VALUES) and relu.width() > 1
    ui.window.canvas.grab()


def test_sizes_of_a_run_go_when_an_edit_outdates_them(opened):
    def size(tensor):
        appearance = opened.window.canvas.live_scene.appearance
        return appearance.size_in_run(appearance.diagram.wire_of(tensor))

    opened.press("F5")
    opened.wait(lambda: opened.window.runner.report.finished)
    do.rest(opened)
    assert size("x") == size("h0") == (1, 4)
    opened.type_into(opened.find("shape:x"), "5, 4")
    do.rest(opened)
    assert size("x") is None and size("h0") is None


def test_a_branch_that_was_not_taken_asks_for_no_run(ui, tmp_path):
    def branch(name):
        result = onnx.helper.make_tensor_value_info(name, TensorProto.FLOAT, [2])
        return onnx.helper.make_graph([make_node("Neg", ["x"], [name], name)], name, [], [result])

    node = make_node("If", ["c"], ["y"], then_branch=branch("a"), else_branch=branch("b"))
    onnx.save(make_model([node], {"x": [2]}, ["y"], {"c": np.array(True)}), tmp_path / "m.onnx")
    ui.open(tmp_path / "m.onnx")
    ui.press("F5")
    ui.wait(lambda: ui.window.runner.report.finished)
    ui.click_node("b")
    labels = ui.window.panels["Tensor"].findChildren(QLabel)
    ui.wait(lambda: any("did not go through" in label.text() for label in labels))
