"""Several models at once, each in a window of its own."""

import gc
import shutil
import weakref

import numpy as np
import onnx
import pytest
from PySide6.QtWidgets import QApplication

from opscope.app.comparing.comparer import Comparer
from opscope.app.settings import settings
from opscope.resources import sample_path
from tests.support import user as do
from tests.support.cli import opscope
from tests.support.gestures import answer_file_dialog, choose
from tests.support.twins import with_scaled_weight
from tests.support.window import Driver

DIGITS = sample_path("digits")


def go_to(ui):
    with ui.qtbot.waitActive(ui.window):
        ui.window.activateWindow()
    ui.window.canvas.setFocus()
    ui.wait()


def open_beside(ui, path):
    answer_file_dialog(path)
    ui.press("Ctrl+Shift+O")
    other = Driver(list(ui.window.windows)[-1], ui.qtbot)
    other.window.document.crashed.connect(ui.crashes.append)
    go_to(other)
    return other


def bypass(ui, label):
    go_to(ui)
    ui.click_node(label)
    ui.press("Ctrl+B")
    assert ui.document.snapshot.modified


@pytest.fixture
def second(ui, tmp_path):
    ui.open(DIGITS)
    return open_beside(ui, shutil.copy(DIGITS, tmp_path / "twin.onnx"))


def test_each_window_has_its_own_model_history_and_run(ui, second):
    bypass(second, "relu1")
    second.press("F5")
    assert second.window.runner.report.finished and not ui.window.runner.report.started
    assert "relu1" in do.labels(ui) and not ui.document.snapshot.modified
    second.press("Ctrl+Tab")
    assert QApplication.activeWindow() is ui.window


def test_nodes_are_pasted_with_their_weights_after_their_window_has_closed(ui, tmp_path):
    model = with_scaled_weight(onnx.load(DIGITS), weight := first_weight(), 3.0)
    onnx.save(model, tmp_path / "scaled.onnx")
    ui.open(DIGITS)
    other = open_beside(ui, tmp_path / "scaled.onnx")
    other.click_node("conv1")
    other.press("Ctrl+C")
    other.press("Ctrl+Shift+W")
    go_to(ui)
    before = set(do.labels(ui))
    ui.press("Ctrl+V")
    (pasted,) = set(do.labels(ui)) - before
    constants = ui.document.snapshot.model.graph.constants
    brought = constants[do.node(ui, pasted).inputs[1]].array
    np.testing.assert_array_equal(brought, 3 * constants[weight].array)


def first_weight():
    return next(node for node in onnx.load(DIGITS).graph.node if node.name == "conv1").input[1]


def test_a_comparison_follows_the_unsaved_edits_of_the_other_window(ui, second):
    comparer, panel = ui.window.shared(Comparer), ui.window.panels["Compare"]
    go_to(ui)
    choose(ui, "Compare", "With an open model", "twin.onnx")
    assert comparer.verdict.outputs_agree and "changed since" not in panel.verdict.text()
    bypass(second, "relu1")
    assert "changed since" in panel.verdict.text()
    go_to(ui)
    ui.press("Ctrl+F7")
    assert "The first is 'relu1'" in str(comparer.verdict) and not comparer.is_outdated
    go_to(second)
    second.press("Ctrl+Z")
    assert comparer.is_outdated
    second.open(sample_path("planted_nan"))  # which is not a newer revision of the reference
    go_to(ui)
    ui.press("Ctrl+F7")
    assert "The first is 'relu1'" in str(comparer.verdict) and not comparer.is_outdated


def test_quitting_asks_in_each_edited_window_and_stops_at_a_cancel(ui, second):
    bypass(ui, "relu1")
    bypass(second, "relu1")
    windows = second.window.windows
    second.press("Ctrl+Q")
    do.answer(ui, "Cancel")
    assert len(windows) == 2
    go_to(second)
    second.press("Ctrl+Q")
    do.answer(ui, "Discard")
    second.wait(lambda: list(windows) == [second.window])
    do.answer(second, "Discard")
    assert not windows and settings().contains("window/docks")


def test_a_closed_window_frees_its_model(ui, tmp_path):
    ui.open(DIGITS)
    other = open_beside(ui, DIGITS)
    other.click_node("conv1")
    other.press("F5")
    store = weakref.ref(other.document.session.store)
    other.window.close()
    del other
    ui.qtbot.waitUntil(lambda: gc.collect() >= 0 and store() is None, timeout=20_000)


def test_files_of_one_name_are_told_apart_by_their_folders(ui, tmp_path):
    for folder in ("float/v1", "int8/v1"):
        (tmp_path / folder).mkdir(parents=True)
        shutil.copy(DIGITS, tmp_path / folder / "model.onnx")
    ui.open(tmp_path / "float/v1/model.onnx")
    other = open_beside(ui, tmp_path / "int8/v1/model.onnx")
    assert ui.window.windowTitle().startswith("float/v1/model.onnx")
    other.press("Ctrl+W")
    assert ui.window.windowTitle().startswith("model.onnx")


def test_a_mistyped_command_opens_no_windows():
    outcome = opscope("inspcet", DIGITS)
    assert outcome.status == 2 and "'inspcet' is neither a file nor a command" in outcome.err
