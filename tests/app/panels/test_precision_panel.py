"""The Precision panel, driven by mouse and keys, and held against ONNX Runtime."""

import re
import threading

import numpy as np
import onnx
import pytest
from PySide6.QtCore import Qt
from PySide6.QtTest import QTest

from opscope.engine.feeds.sources import Source
from opscope.engine.precision.ranking import Ranking
from tests.app.canvas.test_large_models import decoder
from tests.engine.precision.test_precision import error_of, network, overflowing, runs_of
from tests.support import user
from tests.support.gestures import pick, show_tab
from tests.support.models import run_onnxruntime


def opened(ui, tmp_path, proto, runs=()):
    onnx.save(proto, tmp_path / "model.onnx")
    ui.open(tmp_path / "model.onnx")
    if runs:
        (folder := tmp_path / "runs").mkdir()
        for index, feeds in enumerate(runs):
            np.save(folder / f"{index}.npy", feeds["x"])
        ui.window.runner.set_source("x", Source(folder))
    return show_tab(ui, "Precision")


def measured(ui, panel, to):
    pick(ui, panel.types, to)
    ui.click(panel.measure_button)
    return panel


@pytest.fixture
def runs():
    return runs_of(1, 3, 6, 6)


@pytest.fixture
def panel(ui, tmp_path, runs):
    return measured(ui, opened(ui, tmp_path, network(), runs), "int8")


def tagged(ui):
    nodes = ui.document.shown.model.graph.nodes
    return {nodes[i].label for i, tag in ui.document.marks.tags.items() if tag == "float"}


def click_cell(ui, table, matches, column=1):
    index = table.model().index(next(i for i, x in enumerate(table.rows) if matches(x)), column)
    table.scrollTo(index)
    ui.click(table.viewport(), table.visualRect(index).center())


def click_tab(ui, panel, table):
    tabs = panel.tables.tabs
    ui.click(tabs, tabs.tabRect(panel.tables.indexOf(table)).center())


def output_error(panel):
    return dict(panel.tables.outputs.rows)["y"]


def test_harm_colours_the_graph_and_a_row_leads_to_its_node(ui, panel):
    rows, colouring = panel.tables.nodes.rows, ui.document.marks.colouring
    assert colouring.title == "Harm in int8"
    assert (colouring.high, colouring.low) == (f"{rows[0].harm:.2g}", f"{rows[-1].harm:.2g}")
    shades = [colouring.values[user.node(ui, row.label).id] for row in rows]
    assert shades == sorted(shades, reverse=True) and (shades[0], shades[-1]) == (1, 0)
    assert "On the 2 of 8 runs that calibration has not seen" in panel.verdict.text()
    assert not panel.warning.isVisible() and ui.window.is_in_sight("Precision")
    click_cell(ui, panel.tables.nodes, lambda row: row.label == "up")
    assert user.selected(ui) == ["up"]
    user.from_menu(ui, "Edit", "Precision", "Stop measuring precision")
    assert ui.document.marks.colouring is None and not ui.document.marks.tags


def test_hazards_list_constants_too_and_sample_data_gets_a_warning(ui, tmp_path):
    panel = measured(ui, opened(ui, tmp_path, overflowing()), "float16")
    assert "sample data" in panel.warning.text()
    click_tab(ui, panel, hazards := panel.tables.hazards)
    assert {x.tensor: x.is_constant for x in hazards.rows} == {
        "square": False, "padded": False, "large": True,
    }  # fmt: skip
    assert tagged(ui) == {"square", "padded", "root"}
    click_cell(ui, hazards, lambda x: x.tensor == "square")
    assert ui.document.selection.tensor == "square"
    view = ui.window.panels["Tensor"].board.main
    count = np.count_nonzero(np.abs(view.shown.subject.array) > 65504)
    assert (
        count
        and f"{count} of {view.shown.subject.array.size} values overflow" in view.summary.text()
    )
    assert set(view.histogram.limits.getData()[0]) == {65504}
    ui.click_node("square")
    ui.press("K")
    assert "NaN or infinity" in panel.warning.text()


def test_the_histogram_has_the_range_and_steps_of_the_written_file(ui, panel):
    ui.type_into(panel.limits[1], "1")
    ui.document.select_name("x")
    show_tab(ui, "Tensor")
    view = ui.window.panels["Tensor"].board.main
    marks, limits = (x.getData()[0][::2] for x in (view.histogram.steps, view.histogram.limits))
    text = view.summary.text()
    ui.click(panel.convert_button)
    graph = ui.document.snapshot.model.graph
    node = next(x for x in graph.nodes.values() if x.type == "QuantizeLinear" and "x" in x.inputs)
    scale, zero = (float(graph.constants[name].array) for name in node.inputs[1:])
    assert limits == pytest.approx(np.array([-zero, 255 - zero]) * scale)
    assert marks == pytest.approx((np.arange(0, 256, 4) - zero) * scale)
    assert f"in steps of {scale:.2g}" in text
    user.from_menu(ui, "Edit", "Precision", "Stop measuring precision")
    assert not view.histogram.steps.getData()[0].size and "steps" not in view.summary.text()


def test_nodes_are_kept_by_hand_and_the_outputs_follow(ui, panel):
    ui.type_into(panel.limits[1], "100%")
    assert tagged(ui) == set()
    errors = [output_error(panel)]
    worst = panel.tables.nodes.rows[0].label
    click_cell(ui, panel.tables.nodes, lambda row: row.label == worst, column=0)
    assert tagged(ui) == {worst}
    errors.append(output_error(panel))
    ui.type_into(panel.search, "type:Conv")
    assert tagged(ui) >= {worst, "a", "b", "c"}
    errors.append(output_error(panel))
    assert errors[0] > errors[1] > errors[2] > 0
    before = tagged(ui)
    ui.click_node("a")
    user.add_to_selection(ui, "b")
    user.from_context_menu(ui, "Keep in float")
    assert tagged(ui) == before - {"a", "b"}
    ui.type_into(panel.search, "type:Relu")
    assert "finds no node" in user.banner_text(ui)


def test_a_closed_group_is_kept_whole(ui, tmp_path):
    panel = measured(ui, opened(ui, tmp_path, decoder(odd=1)), "float16")
    canvas, inside = ui.window.canvas, user.node(ui, "/layers.1/Add").id
    canvas.setFocus()
    ui.press("Ctrl+[")
    user.rest(ui)
    canvas.navigator.reveal(inside, animate=False, opening=False)
    user.rest(ui)
    ui.click(canvas, canvas.point_of(inside))
    ui.press("K")
    assert tagged(ui) == {"/layers.1/Add", "/layers.1/Concat"}
    assert "2 nodes kept in float" in panel.verdict.text()


def test_a_selected_output_is_shown_beside_the_float_one(ui, panel, runs):
    click_tab(ui, panel, panel.tables.outputs)
    ui.click_row(panel.tables.outputs, 0)
    narrow, wide, difference = ui.window.panels["Tensor"].currentWidget().views
    assert error_of(wide.value, run_onnxruntime(network(), runs[0])["y"]) < 1e-5
    assert np.array_equal(difference.value, narrow.value - wide.value)
    before = error_of(narrow.value, wide.value)
    ui.type_into(panel.limits[1], "0.05")
    assert 0 < error_of(narrow.value, wide.value) < before


def test_a_point_of_the_curve_is_picked_by_mouse_or_key(ui, panel):
    curve, before = panel.curve, output_error(panel)
    ui.click(curve.viewport(), curve.point_of(2))
    kept, error = tagged(ui), output_error(panel)
    assert len(kept) >= 2 and error < before
    ui.press("Right")
    assert tagged(ui) < kept
    ui.press("Left")
    assert (tagged(ui), output_error(panel)) == (kept, error)


def test_limits_are_met_or_refused(ui, panel):
    bound = output_error(panel) / 2
    ui.type_into(panel.limits[0], f"{bound:.2g}")
    assert 0 < output_error(panel) <= float(f"{bound:.2g}") and tagged(ui)
    ui.type_into(panel.limits[1], "1")
    assert "No choice stays within" in panel.warning.text()
    ui.type_into(panel.limits[1], "70")
    assert "'70' is no min share" in user.banner_text(ui)


def test_converting_is_one_step_and_the_saved_file_has_the_error_shown(ui, panel, runs, tmp_path):
    source = ui.document.snapshot.model
    ui.type_into(panel.limits[1], "1")
    ui.click(panel.convert_button)
    assert not panel.convert_button.isEnabled() and not panel.warning.isVisible()
    ui.type_into(panel.search, "up")
    ui.click(panel.convert_button)
    assert [edit.keep for edit in ui.document.snapshot.edits] == [("up",)]
    user.click_banner(ui, "Save as…")
    user.choose_file(ui, tmp_path / "narrow.onnx")
    ui.wait()
    got, expected = (
        [run_onnxruntime(proto, feeds)["y"] for feeds in runs]
        for proto in (onnx.load(tmp_path / "narrow.onnx"), network())
    )
    assert error_of(got, expected) == pytest.approx(output_error(panel), 0.1)
    there = re.search(r"In ONNX Runtime.*, the error is (\S+) and", panel.verdict.text())[1]
    assert float(there) == pytest.approx(output_error(panel), 0.1)
    ui.window.canvas.setFocus()
    ui.press("Ctrl+Z")
    assert ui.document.snapshot.model is source and panel.convert_button.isEnabled()


def test_an_edit_outdates_the_study_until_it_is_undone(ui, panel):
    ui.click_node("rs")
    ui.press("Ctrl+B")
    assert "Measure again" in panel.warning.text() and not panel.convert_button.isEnabled()
    assert ui.document.marks.colouring is None
    ui.press("Ctrl+Z")
    assert not panel.warning.isVisible() and ui.document.marks.colouring


def test_the_report_is_written(ui, panel, tmp_path):
    user.from_menu(ui, "Edit", "Precision", "Save a precision report…")
    user.choose_file(ui, tmp_path / "page.html")
    ui.wait()
    assert panel.verdict.text().partition(" with")[0] in (tmp_path / "page.html").read_text()


def test_cancelling_leaves_the_earlier_study(ui, panel, monkeypatch):
    go_on, measure, verdict = threading.Event(), Ranking._distances, panel.verdict.text()

    def slowly(ranking, *arguments):
        while not go_on.wait(0.01):
            ranking._progress(0.5, "Half way")
        return measure(ranking, *arguments)

    monkeypatch.setattr(Ranking, "_distances", slowly)
    pick(ui, panel.types, "float16")
    QTest.mouseClick(panel.measure_button, Qt.MouseButton.LeftButton)
    try:
        ui.qtbot.waitUntil(lambda: ui.window.progress.text.text() == "Half way", timeout=60_000)
        ui.click(ui.window.progress.cancel_button)
    finally:
        go_on.set()
    assert panel.verdict.text() == verdict and panel.convert_button.isEnabled()
