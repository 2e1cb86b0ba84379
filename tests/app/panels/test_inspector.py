"""The Inspector, the Changes panel and manual recalculation."""

import json
import re

import numpy as np
import onnx
import pytest
from onnx import helper
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QFileDialog, QLabel, QPlainTextEdit, QScrollArea

from opscope.resources import sample_path
from tests.support.models import make_model


@pytest.fixture
def sample(ui):
    ui.open(sample_path("primitives"))
    return ui


def dims(ui, tensor):
    return ui.document.snapshot.analysis.layout(tensor).dims


def invalid(ui):
    analysis = ui.document.snapshot.analysis
    return {analysis.graph.nodes[i].label for i in analysis.invalid}


def test_a_run_names_the_kernel_and_keeps_what_is_being_typed(sample):
    sample.click_node("features")
    sample.click(sample.find("program_node"))
    before, field = sample.find("description").toPlainText(), sample.find("attribute:strides")
    sample.click(field)
    field.selectAll()
    QTest.keyClicks(field, "[1,")
    sample.press("F5")
    sample.wait(lambda: sample.find("description").toPlainText() != before)
    described = json.loads(sample.find("description").toPlainText())
    (node,) = sample.document.selection.nodes
    assert described["implementation"] == sample.window.runner.kernel_of(node)
    assert sample.find("attribute:strides").text() == "[1,"


def test_an_attribute_edit_shows_before_and_after(sample):
    sample.click_node("features")
    sample.type_into(sample.find("attribute:strides"), "[1, 1]")
    assert dims(sample, "mix") == (1, 8, 62, 94)
    assert QApplication.focusWidget() is sample.find("attribute:strides")
    changes = sample.window.panels["Changes"]
    assert not changes.visibleRegion().isEmpty()
    cells = [changes.table.model().index(0, column).data() for column in range(4)]
    assert cells == ["changed", "features", "1x8x31x47", "1x8x62x94"]
    assert "head" not in [row.node for row in changes.table.rows]
    sample.click(changes.show_unchanged)
    assert "head" in [row.node for row in changes.table.rows]


def test_the_summary_of_a_wave_accounts_for_the_edited_node(sample):
    sample.click_node("features")
    sample.type_into(sample.find("attribute:strides"), "[1, 1]")
    changes = sample.window.panels["Changes"]
    sample.click(changes.show_unchanged)
    reach, tally = (re.findall(r"\d+", part) for part in changes.summary.text().split(":"))
    assert sum(map(int, reach)) == sum(map(int, tally)) == len(changes.table.rows)


def test_an_edit_that_changes_no_layout_says_so(sample):
    sample.click_node("energy")
    sample.type_into(sample.find("attribute:power"), "0.5")
    assert sample.document.snapshot.model.locate("energy")[1].attributes["power"] == 0.5
    assert "No wave" in sample.window.panels["Changes"].summary.text()


def test_text_that_does_not_parse_changes_nothing(sample):
    sample.type_into(sample.find("shape:image"), "1, 3, 6.5, 9")
    assert "6.5" in sample.window.banner.text.text()
    assert not sample.document.snapshot.modified


def test_a_choice_is_made_with_the_keyboard(sample):
    sample.click_node("padded_weights")
    QTest.keyClick(sample.find("attribute:block"), Qt.Key.Key_Down)
    sample.wait()
    assert dims(sample, "padded_weights") == (16, 16, 3, 3)


def test_manual_mode_recalculates_on_request(sample):
    sample.press("Ctrl+Shift+M")
    sample.type_into(sample.find("shape:image"), "1x3x32x32")
    assert {"normalise", "mix", "head"} <= invalid(sample)
    sample.click_node("features")
    sample.click(sample.find("recalculate"))
    assert dims(sample, "features") == (1, 8, 15, 15) and dims(sample, "mix") == (1, 8, 31, 47)
    sample.click_node("mix")
    sample.press("F7")
    assert dims(sample, "mix") == (1, 8, 15, 15) and "sizes" in invalid(sample)
    sample.press("Shift+F7")
    assert invalid(sample) == set()


def test_the_description_is_copied_as_json(sample):
    sample.click_node("at_least")
    assert not sample.window.findChild(QPlainTextEdit, "description").isVisible()
    sample.click(sample.find("program_node"))
    sample.click(sample.find("copy"))
    assert json.loads(QApplication.clipboard().text())["dependencies"] == ["mix", "fill"]


def test_attributes_keep_their_rows_while_they_are_edited(sample):
    def rows():
        fields = sample.window.panels["Inspector"].findChild(QScrollArea).widget().children()
        return [x.objectName() for x in fields if x.objectName().startswith("attribute:")]

    sample.click_node("features")
    before = rows()
    assert "group" not in sample.document.snapshot.model.locate("features")[1].attributes
    sample.type_into(sample.find("attribute:group"), "1")
    assert "group" in sample.document.snapshot.model.locate("features")[1].attributes
    assert rows() == before


def test_values_are_summed_up_and_channels_last_is_named(ui, tmp_path):
    nodes, bias = [helper.make_node("Add", ["x", "b"], ["y"], "add")], np.arange(64, dtype="f4")
    model = make_model(nodes, {"x": ("n", 64, 8, 3)}, ["y"], {"b": bias.reshape(64, 1, 1)})
    onnx.save(model, tmp_path / "m.onnx")
    ui.open(tmp_path / "m.onnx")

    def texts(tensor):
        ui.document.select_name(tensor, True)
        ui.wait(lambda: ui.find("name").text() == tensor)
        labels = ui.window.panels["Inspector"].findChildren(QLabel)
        return " | ".join(label.text() for label in labels if label.isVisible())

    assert "0 to 63, mean 31.5" in texts("b") and "62.0" not in texts("b")
    ui.click(ui.find("all_values"))
    assert ui.find("values").isVisible() and "62.0" in ui.find("values").toPlainText()
    assert "batch, height, width, channels (NHWC)" in texts("x") and "bfyx" not in texts("x")
    ui.click_node("add")
    ui.press("F5")
    ui.wait(lambda: "mean" in ui.find("live:Result").text())
    assert ui.find("live:Result").text().startswith("1x64x8x3")


def test_the_buffer_controls(sample, tmp_path, monkeypatch):
    np.save(tmp_path / "memory.npy", np.zeros((1, 8, 31, 47), np.float32))
    monkeypatch.setattr(QFileDialog, "getOpenFileName", lambda *_: (f"{tmp_path}/memory.npy", ""))
    sample.click_node("recall")
    sample.press("F5")
    states, model = sample.document.session.mutable_buffers, sample.document.snapshot.model
    assert list(states.contents(model)) == ["last_mean"]
    sample.click(sample.find("reset"))
    assert states.contents(model) == {}
    sample.click(sample.find("attach"))
    assert dims(sample, "recall") == (1, 8, 31, 47)


def test_the_batch_limit_is_set_on_a_power(sample):
    sample.click_node("normalise")
    sample.type_into(sample.find("batch_limit"), "1")
    assert sample.window.runner.batch_limit == 1


def test_markup_in_a_model_stays_text(ui, tmp_path):
    name = "<b>bold</b> & <img src='x'>"
    node = helper.make_node("Reshape", ["x", name], ["y"], name)
    onnx.save(
        make_model([node], {"x": (2, 3)}, ["y"], {name: np.int64([4, 2])}), tmp_path / "m.onnx"
    )
    ui.open(tmp_path / "m.onnx")
    ui.click_node(name)
    labels = [label for label in ui.window.findChildren(QLabel) if "<b>" in label.text()]
    assert labels and all(label.textFormat() == Qt.TextFormat.PlainText for label in labels)
    tip = ui.window.panels["Problems"].table.model().index(0, 1).data(Qt.ItemDataRole.ToolTipRole)
    assert "&lt;b&gt;" in tip and "<img" not in tip


def test_the_result_lists_a_few_values_of_the_run(ui, tmp_path):
    node = helper.make_node("Shape", ["x"], ["y"], "shape")
    onnx.save(make_model([node], {"x": ("n", 7)}, ["y"]), tmp_path / "m.onnx")
    ui.open(tmp_path / "m.onnx")
    ui.click_node("shape")
    ui.press("F5")
    ui.wait(lambda: ui.find("live:Result").text() == "2 int64\n[1, 7]")


@pytest.mark.parametrize("redo", ["Ctrl+Y", "Ctrl+Shift+Z"])
def test_undo_and_redo_work_from_the_field_that_made_the_edit(sample, redo):
    sample.click_node("features")
    sample.type_into(sample.find("attribute:strides"), "1, 1")
    QTest.keyClicks(QApplication.focusWidget(), "7")
    sample.press("Ctrl+Z")  # only takes back what was typed
    assert sample.find("attribute:strides").text() == "1, 1"
    assert sample.document.snapshot.position == 1
    sample.press("Ctrl+Z")
    assert sample.find("attribute:strides").text() == "2, 2"
    assert QApplication.focusWidget() is sample.find("attribute:strides")
    sample.press(redo)
    assert dims(sample, "mix") == (1, 8, 62, 94)


def test_a_save_takes_what_is_being_typed(ui, tmp_path):
    leaky = helper.make_node("LeakyRelu", ["x"], ["y"], "leaky", alpha=0.5)
    onnx.save(make_model([leaky], {"x": [2]}, ["y"]), tmp_path / "m.onnx")
    ui.open(tmp_path / "m.onnx")
    ui.click_node("leaky")
    field = ui.find("attribute:alpha")
    ui.click(field)
    field.selectAll()
    QTest.keyClicks(field, "0.25")
    ui.press("Ctrl+S")
    assert onnx.load(tmp_path / "m.onnx").graph.node[0].attribute[0].f == 0.25
    assert not ui.document.snapshot.modified
