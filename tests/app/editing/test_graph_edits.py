import numpy as np
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QDialog

from opscope.app.canvas.model import status
from tests.support import user as do
from tests.support.models import run_onnxruntime
from tests.support.saved import write_awkward
from tests.support.user import errors, labels, node


def search_palette(ui, text):
    ui.press("Ctrl+K")
    do.type_text(ui, text, enter=False)
    return ui.window.panels["Palette"]


def wire(ui, tensor, reader, slot):
    canvas = ui.window.canvas
    do.rest(ui)
    do.drag(ui, canvas.output_point(tensor), canvas.port_point(node(ui, reader).id, slot))


def test_the_palette_explains_an_operator_and_puts_it_after_the_selection(ui, model):
    ui.click_node("relu")
    palette = search_palette(ui, "leaky")
    assert palette.operators.currentItem().text() == "LeakyRelu"
    assert "alpha (float = 0.01)" in palette.help.toPlainText()
    ui.press("Return")
    assert node(ui, "leakyrelu").inputs == ("b",) and node(ui, "second").inputs[0] == "leakyrelu"
    assert do.selected(ui) == ["leakyrelu"]
    ui.type_into(ui.find("attribute:alpha"), "0.25")
    assert node(ui, "leakyrelu").attributes == {"alpha": 0.25}


def test_an_operator_dropped_on_an_edge_goes_into_it(ui, model):
    search_palette(ui, "tanh")
    do.drop_operator(ui, ui.window.canvas.port_point(node(ui, "relu").id, 0) - QPoint(0, 10))
    assert node(ui, "tanh").inputs == ("a",) and node(ui, "relu").inputs == ("tanh",)
    assert ui.window.canvas.live_scene.replay.wave is not None
    ui.press("Ctrl+B")
    assert labels(ui) == ["first", "relu", "second"] and node(ui, "relu").inputs == ("a",)


def test_a_graph_is_built_from_nothing(ui, tmp_path):
    ui.press("Ctrl+N")
    do.from_menu(ui, "Edit", "New input…")
    do.type_text(ui, "x", enter=False)
    ui.press("Tab")
    do.type_text(ui, "2, 3")
    search_palette(ui, "add")
    do.drop_operator(ui, QPoint(20, 20))
    assert errors(ui) == ["Add 'add': its input 'A' is not connected"]
    wire(ui, "x", "add", 0)
    do.from_context_menu(ui, "New constant…")
    do.type_text(ui, "3")
    editor = ui.window.findChild(QDialog, "constant_editor")
    ui.click(editor.buttons["one"])
    ui.click(editor.buttons["close"])
    ui.window.activateWindow()
    ui.click_node("add")
    do.from_context_menu(ui, "Make an output")
    ui.press("Ctrl+S")
    do.choose_file(ui, path := tmp_path / "new.onnx")
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    np.testing.assert_array_equal(run_onnxruntime(path, {"x": x})["add"], x + 1)


def test_a_drag_from_port_to_port_rewires_and_a_cycle_is_refused(ui, model):
    wire(ui, "b", "first", 0)
    assert "cycle" in do.banner_text(ui) and not ui.document.snapshot.modified
    wire(ui, "x", "second", 0)
    assert node(ui, "second").inputs == ("x", "w") and not do.banner_text(ui)


def test_a_shape_error_is_accepted_and_becomes_a_problem(ui, model):
    wire(ui, "x", "second", 1)
    assert node(ui, "second").inputs == ("b", "x")
    assert "cannot multiply 2x3 by 2x3" in errors(ui)[0]


def test_a_type_that_the_operator_forbids_turns_its_card_red(ui, model):
    ui.click_node("relu")
    do.from_context_menu(ui, "Change the operator…")
    do.type_text(ui, "Not")
    assert "cannot be float32; use bool" in errors(ui)[0]
    stage = ui.window.canvas.live_scene
    assert (
        stage.appearance.findings.flags[stage.scene.diagram.card_of(node(ui, "relu").id)]
        & status.ERROR
    )


def test_delete_copy_paste_and_duplicate(ui, model):
    ui.click_node("first")
    do.add_to_selection(ui, "relu")
    ui.press("Ctrl+C")
    ui.press("Ctrl+V")
    product, relu = (node(ui, label) for label in do.selected(ui))
    assert len(labels(ui)) == 5 and relu.inputs == product.outputs and product.inputs[0] == "x"
    ui.press("Ctrl+D")
    assert len(labels(ui)) == 7
    do.from_menu(ui, "Edit", "Remove what is unused")
    assert labels(ui) == ["first", "relu", "second"]
    ui.click_node("relu")
    ui.press("Del")
    assert errors(ui) == ["MatMul 'second': it reads 'b', which nothing produces"]


def test_a_refused_name_can_be_corrected(ui, model):
    ui.click_node("relu")
    ui.press("F2")
    do.type_text(ui, "first")
    assert "already named 'first'" in do.banner_text(ui)
    do.type_text(ui, "_relu")
    assert labels(ui) == ["first", "first_relu", "second"] and not do.banner_text(ui)
    do.click_tensor(ui, "a")
    ui.press("F2")
    do.type_text(ui, "<b>hidden</b>")
    assert node(ui, "first").outputs == node(ui, "first_relu").inputs == ("<b>hidden</b>",)


def test_tensors_become_outputs_and_inputs(ui, model):
    do.click_tensor(ui, "a")
    do.from_context_menu(ui, "Make an output")
    assert ui.document.snapshot.model.graph.outputs == ("y", "a")
    do.from_context_menu(ui, "Remove the output")
    do.click_tensor(ui, "b")
    do.from_context_menu(ui, "Cut off everything before")
    graph = ui.document.snapshot.model.graph
    assert (list(graph.inputs), labels(ui), graph.outputs) == (["b"], ["second"], ("y",))


def test_edits_reach_into_a_subgraph(ui, tmp_path):
    ui.open(write_awkward("branch_reads_outer_scope", tmp_path)[0])
    ui.click_node("If#1/else_branch/Neg#0")
    search_palette(ui, "abs")
    ui.press("Return")
    branch = node(ui, "If#1").subgraphs["else_branch"]
    assert [n.type for n in branch.sorted_nodes()] == ["Neg", "Abs"] and not errors(ui)
    do.from_context_menu(ui, "Make an output")
    assert len(ui.document.snapshot.model.graph.outputs) == 2 and not errors(ui)


def test_undo_puts_the_cards_back_and_the_history_names_each_edit(ui, model):
    stage = ui.window.canvas.live_scene
    boxes = stage.scene.boxes
    wire(ui, "x", "second", 0)
    ui.click_node("relu")
    ui.press("Del")
    ui.window.show_panel("History")
    table = ui.window.panels["History"].table
    rows = [table.model().index(row, 0) for row in range(3)]
    assert [row.data() for row in rows] == ["As opened", "Connect x to second", "Delete relu"]
    ui.click(table.viewport(), table.visualRect(rows[0]).center())
    assert not ui.document.snapshot.modified
    np.testing.assert_array_equal(stage.scene.boxes, boxes)
    ui.press("Ctrl+Y")
    assert node(ui, "second").inputs == ("x", "w") and "relu" in labels(ui)
