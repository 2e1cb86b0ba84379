import csv
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from PySide6.QtCore import QPoint

from opscope.resources import sample_path
from tests.support.gestures import choose, selected_labels
from tests.support.models import make_model, named
from tests.support.twins import with_scaled_weight

DIGITS = sample_path("digits")


def click_tab(ui, panel, index):
    ui.click(panel.tabs, panel.tabs.tabRect(index).center())


@pytest.fixture
def altered(ui, tmp_path):
    """The digits against a copy with other weights in its second convolution, which it returns."""
    model = onnx.load(DIGITS)
    conv = [node for node in model.graph.node if node.op_type == "Conv"][1]
    onnx.save(with_scaled_weight(model, conv.input[1], 1.1), tmp_path / "copy.onnx")
    ui.open(DIGITS)
    choose(ui, "Compare", "With another model…", file=tmp_path / "copy.onnx")
    return conv


def test_the_culprit_its_tag_and_the_tolerance(ui, altered):
    panel = ui.window.panels["Compare"]
    assert selected_labels(ui) == [altered.name]
    assert list(ui.document.marks.tags.values()) == ["weight"]
    assert [change.node for change in panel.changes.rows] == [altered.name]
    ui.type_into(panel.fields["relative"], "90%")
    assert panel.verdict.text().startswith("The outputs agree")
    ui.type_into(panel.fields["relative"], "a lot")
    assert "not a tolerance" in ui.window.banner.text.text()
    choose(ui, "Compare", "Stop comparing")
    assert ui.document.marks.colouring is None and not ui.document.marks.tags


def test_a_run_stops_where_it_diverges(ui, altered):
    choose(ui, "Compare", "Stop a run where it diverges")
    ui.press("F5")
    assert ui.window.runner.report.stop.node == altered.name
    assert "differs from copy.onnx" in ui.window.banner.text.text()


def test_the_three_heatmaps_zoom_together(ui, altered):
    ours, *others = (view.heatmap for view in ui.window.panels["Tensor"].currentWidget().views)
    whole = ours.box.viewRect().width()
    ui.click(ours.viewport(), QPoint(40, 40))
    ui.press("+")
    for other in others:
        assert other.box.viewRect().width() < 0.75 * whole
        assert (other.box.viewRect().center() - ours.box.viewRect().center()).manhattanLength() < 1


def test_an_edit_against_the_saved_version(ui):
    ui.open(DIGITS)
    choose(ui, "Compare", "With the saved version")
    panel = ui.window.panels["Compare"]
    assert panel.verdict.text().startswith("The outputs agree")
    softmax = ui.document.snapshot.model.graph.sorted_nodes()[-1]
    ui.click_node(softmax.label)
    ui.type_into(ui.find("attribute:axis"), "0")
    assert "changed since" in panel.verdict.text()
    assert ui.document.marks.colouring.title == "Error (outdated)"
    choose(ui, "Compare", "Compare again")
    assert ui.document.marks.colouring.title == "Error"
    assert "The first is 'probabilities'" in panel.details.text()
    assert f"The cause is Softmax '{softmax.label}'" in panel.verdict.text()


def test_another_input(ui, tmp_path):
    np.save(tmp_path / "blank.npy", np.zeros((28, 28)))
    ui.open(DIGITS)
    choose(ui, "Compare", "With another input…", file=tmp_path / "blank.npy")
    assert selected_labels(ui) == [ui.document.snapshot.model.graph.sorted_nodes()[0].label]


def test_saved_tensors_can_be_paired_by_hand(ui, tmp_path):
    np.savez(tmp_path / "dump.npz", mystery=np.zeros((7, 7), np.float32))
    ui.open(DIGITS)
    choose(ui, "Compare", "With saved tensors…", file=tmp_path / "dump.npz")
    panel = ui.window.panels["Compare"]
    click_tab(ui, panel, 2)
    for table in (panel.ours, panel.theirs):
        ui.click(table.viewport(), QPoint(20, 8))
    ui.click(panel.pair_button)
    (row,) = panel.tensors.rows
    assert (row.twin.name, row.twin.matched_by) == ("mystery", "hand") and row.accumulated.mismatch


def test_modules_outputs_name_the_module_and_its_line(ui):
    exported = Path(__file__).parents[2] / "engine" / "provenance" / "exported"
    ui.open(exported / "bad.onnx")
    choose(ui, "Compare", "With saved tensors…", file=exported / "modules.npz")
    panel = ui.window.panels["Compare"]
    assert selected_labels(ui) == ["node_gelu_1"]
    assert "layers.1.act (WrongGelu)" in panel.verdict.text()
    assert 'approximate="tanh"' in panel.verdict.text()


@pytest.mark.skipif(sys.platform == "win32", reason="the stand-in ends itself with a signal")
def test_a_crash_of_the_runtime_leaves_the_window_working(ui, tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import os\nos.kill(os.getpid(), 9)\n")
    ui.open(DIGITS)
    with monkeypatch.context() as patch:
        patch.setenv("PYTHONPATH", str(tmp_path))
        choose(ui, "Compare", "With ONNX Runtime")
    assert "ONNX Runtime" in ui.window.banner.text.text() and ui.window.banner.isVisible()
    choose(ui, "Compare", "With ONNX Runtime")
    assert "No difference in 9 tensors" in ui.window.panels["Compare"].details.text()


def test_the_report_and_the_spreadsheets(ui, altered, tmp_path):
    panel = ui.window.panels["Compare"]
    ui.click(panel.culprits_only, QPoint(8, 8))
    assert [row.node.label for row in panel.tensors.rows] == [altered.name]
    choose(ui, "File", "Export the comparison as a report…", file=tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text("utf-8")
    assert f"The cause is Conv &#39;{altered.name}&#39;" in page and "<svg" in page

    def exported(title):
        choose(ui, "File", title, file=tmp_path / f"{len(title)}.csv")
        return list(csv.DictReader((tmp_path / f"{len(title)}.csv").read_text().splitlines()))

    rows = exported("Export the comparison as CSV…")
    (cause,) = [row for row in rows if row["finding"] == "cause"]
    assert (len(rows), cause["node"]) == (9, altered.name) and float(cause["own"]) > 0.05
    ui.press("F5")
    rows = exported("Export the steps as CSV…")
    assert altered.name in [row["Node"] for row in rows]
    assert all(0 < float(row["Time"]) < 60 for row in rows)


@pytest.mark.parametrize(("factor", "is_shared"), [(1.5, True), (1000, False)])
def test_the_sides_share_their_colours_and_no_difference_is_neutral(
    ui, tmp_path, factor, is_shared
):
    model = onnx.load(DIGITS)
    onnx.save(with_scaled_weight(model, "conv2.weight", factor), tmp_path / "copy.onnx")
    ui.open(DIGITS)
    choose(ui, "Compare", "With another model…", file=tmp_path / "copy.onnx")
    ui.click_node("relu2")
    views = ui.window.panels["Tensor"].currentWidget().views
    ours, theirs, difference = (view.shown.shading for view in views)
    assert (ours.high == theirs.high) == is_shared
    assert difference.low == -difference.high


def test_the_tolerance_line_passes_over_whole_numbers(ui, tmp_path):
    nodes = [named("Shape", "size", "x"), named("Reshape", "y", "x", "size")]
    path = tmp_path / "m.onnx"
    onnx.save(make_model(nodes, {"x": ["n"]}, ["y"]), path)
    ui.open(path)
    choose(ui, "Compare", "With the saved version")
    panel = ui.window.panels["Compare"]
    assert len(panel.tensors.rows) == 2
    assert list(panel.plot.plotItem.listDataItems()[0].yData) == pytest.approx([-3, -3])
