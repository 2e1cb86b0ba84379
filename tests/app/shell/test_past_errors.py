"""Sequences of actions that leave one part of the window behind another."""

import onnx
import openvino as ov
from PySide6.QtWidgets import QApplication

from opscope.resources import sample_path
from tests.support.awkward_models import nested_local_functions
from tests.support.gestures import show_tab
from tests.support.ir_models import small_ir
from tests.support.models import doubling_loop
from tests.support.user import node, rest, type_text


def test_a_search_in_the_palette_outlives_the_format(ui, tmp_path):
    ov.save_model(small_ir(), tmp_path / "small.xml")
    ui.open(sample_path("digits"))
    ui.press("Ctrl+K")
    type_text(ui, "Conv", enter=False)
    ui.open(tmp_path / "small.xml")
    palette = ui.window.panels["Palette"]
    assert palette.operators.currentItem().text() == "Convert"
    assert palette.help.toPlainText().startswith("Convert")


def test_the_memory_panel_takes_a_node_of_a_subgraph(ui, tmp_path):
    onnx.save(doubling_loop(3), tmp_path / "loop.onnx")
    ui.open(tmp_path / "loop.onnx")
    ui.press("Ctrl+2")
    panel = show_tab(ui, "Memory")
    ui.click_node("twice")
    assert ui.document.selection.nodes == (node(ui, "twice").id,)
    assert panel.chosen is None


def test_a_function_without_outputs_runs(ui, tmp_path):
    model = nested_local_functions().model
    block = model.functions[1]
    del block.output[:], model.graph.node[1].output[:], model.graph.node[0]
    model.graph.node[0].input[0] = model.graph.output[0].name = "x"
    onnx.save(model, tmp_path / "functions.onnx")
    ui.open(tmp_path / "functions.onnx")
    ui.press("F5")
    ui.wait(lambda: ui.window.runner.report.surveyed)
    assert ui.window.runner.report.started


def test_an_edit_after_timing_leaves_upstream_results(ui):
    ui.open(sample_path("digits"))
    ui.press("Ctrl+F5")
    *upstream, deleted, last = ui.document.shown.model.graph.sorted_nodes()
    ui.click_node(deleted.label)
    rest(ui)
    ui.press("Del")
    assert deleted.id not in ui.document.shown.model.graph.nodes
    assert ui.document.marks.stale == {last.id}
    assert ui.document.marks.executed == {each.id for each in upstream}


def test_the_command_palette_takes_arrows_at_the_ends_of_its_list(ui):
    ui.press("Ctrl+Shift+P")
    palette = QApplication.activePopupWidget()
    first = palette.table.current
    for keys in ("Up", "Up", "PgUp"):
        ui.press(keys)
    assert palette.table.current == first
    ui.press("Esc")
