"""Many runs in the window."""

import time

import numpy as np
import onnx
import pytest
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QLabel, QLineEdit

from opscope.app.comparing import choices
from opscope.app.comparing.comparer import Comparer
from opscope.engine import Workspace
from opscope.engine.editing.nodes import ChangeType
from opscope.resources import sample_path
from tests.support import stand_ins, user
from tests.support.corpus import corpus_file
from tests.support.gestures import drop_file, tensor_view
from tests.support.models import make_model, named


def press(ui, *keys):
    for key in keys:
        ui.press(key)


def shown(ui, node):
    ui.click_node(node)
    return tensor_view(ui).shown.subject.array


def drop_folder(ui, tmp_path, model, values):
    (folder := tmp_path / "in").mkdir()
    for index, value in enumerate(values):
        np.save(folder / f"{index:03}.npy", np.float32([value]))
    (folder / "notes.txt").write_text("not an array")
    onnx.save(model, tmp_path / "m.onnx")
    ui.open(tmp_path / "m.onnx")
    drop_file(ui, ui.window.panels["Inputs"], QPoint(30, 10), folder)
    return ui.window.panels["Timeline"]


def summing():
    nodes = [named("Add", "stateN", "state", "x"), named("Sqrt", "y", "stateN")]
    return make_model(nodes, {"x": [1], "state": [1]}, ["y", "stateN"])


def field(ui, name):
    ui.window.show_panel("Inputs")
    found = ui.window.panels["Inputs"]._view.widget().findChild(QLineEdit, name)
    found.setFocus()
    found.selectAll()
    return found


def test_any_run_comes_back_with_its_state(ui, tmp_path):
    timeline = drop_folder(ui, tmp_path, summing(), range(80))
    ui.press("F5")
    np.testing.assert_allclose(timeline.plot.curves[:, 0] ** 2, np.cumsum(range(80)), rtol=1e-5)
    assert "1 file skipped" in timeline.summary.text()
    table = timeline.table
    assert table.viewport().rect().intersects(table.visualRect(table.model().index(79, 0)))
    for index in (41, 3, 79):
        ui.click(timeline.plot.viewport(), timeline.plot.point_of(index))
        assert shown(ui, "stateN").item() == sum(range(index + 1))
    ui.press("Shift+F4")
    assert shown(ui, "stateN").item() == sum(range(79))
    ui.click(timeline.watch)
    assert timeline.plot.curves[:, 0].tolist() == np.cumsum(range(80)).tolist()
    assert timeline.number.value() == 79


def test_stops_hold_across_runs(ui, tmp_path):
    timeline = drop_folder(ui, tmp_path, summing(), [1, 1, -5, 9])
    press(ui, "F8", "F5")
    assert "run 3 of 5 (002.npy)" in user.banner_text(ui) and "'y'" in user.banner_text(ui)
    ui.click_node("y")
    press(ui, "F9", "F5")
    assert (timeline.number.value(), ui.window.runner.report.current.label) == (4, "y")
    ui.press("Ctrl+Shift+F5")
    assert timeline.number.value() == 1


def test_an_edit_outdates_the_runs_until_they_are_repeated(ui, tmp_path):
    timeline = drop_folder(ui, tmp_path, summing(), [1, 3, 5])
    ui.press("F5")
    ui.document.apply(ChangeType("y", "Neg"))
    ui.wait()
    assert "before the last edit" in timeline.summary.text()
    ui.press("F5")
    assert timeline.plot.curves[:, 0].tolist() == [-1, -4, -9]


@pytest.mark.parametrize("real", [None, "ir/summator_v10_stateful.xml"])
def test_a_stateful_model_comes_back_with_its_buffers(ui, tmp_path, real):
    ui.open(path := corpus_file(real) if real else stand_ins.summator(tmp_path))
    (name,) = (workspace := Workspace.open(path)).inputs
    feeds = {name: np.ones(workspace.layout(name).dims, np.float32)}
    expected = [workspace.run(feeds)[workspace.outputs[0]].max() for _ in range(5)]
    ui.window.runner.change_plan(values={name: "1"}, steps=5)
    press(ui, "F5", "F5", "Shift+F4", "Shift+F4", "F4", "F5")
    records = ui.window.runner.progress.records
    got = [record.figures[workspace.outputs[0]].statistics.maximum for record in records]
    assert got == expected and len(set(got)) == 5


def test_typed_text_is_continued_and_remembered(ui):
    ui.open(sample_path("storyteller"))
    field(ui, "feeds:text")
    user.type_text(ui, "a small", enter=False)
    ui.press("F5")
    timeline = ui.window.panels["Timeline"]
    assert "boat sailed across the quiet lake before dawn." in timeline.summary.text()
    ui.window.runner.go_to_run(2)
    ui.wait()
    assert shown(ui, "attention").shape == (1, 2, 1, 4)
    assert ui.window.runner.report.fed.tokens == ("a", " small", " boat", " sailed")
    ui.press("Ctrl+W")
    with user.next_start(ui) as later:
        later.open(sample_path("storyteller"))
        later.wait(lambda: later.window.runner.plan.text == "a small")


def test_the_streaming_sample_hears_its_three_beeps(ui):
    ui.open(sample_path("beep_detector"))
    ui.press("F5")
    heard = ui.window.panels["Timeline"].plot.curves[:, 0] > 0.5
    assert np.count_nonzero(np.diff(heard.astype(int)) == 1) == 3


def test_values_are_typed_in_place(ui, tmp_path):
    onnx.save(make_model([named("Neg", "y", "x")], {"x": [3]}, ["y"]), tmp_path / "m.onnx")
    ui.open(tmp_path / "m.onnx")
    field(ui, "value:x")
    user.type_text(ui, "1, 2")
    error = ui.window.panels["Inputs"]._view.widget().findChild(QLabel, "feeds:error")
    assert "expects 3" in error.text()
    field(ui, "value:x")
    user.type_text(ui, "0.5, 1, 2")
    ui.press("F5")
    assert shown(ui, "y").tolist() == pytest.approx([-0.5, -1, -2])


def test_the_worst_run_of_a_comparison_is_a_click_away(ui, tmp_path):
    reference = make_model([named("Relu", "y", "x")], {"x": [1]}, ["y"])
    onnx.save(reference, tmp_path / "reference.onnx")
    drop_folder(
        ui, tmp_path, make_model([named("Abs", "y", "x")], {"x": [1]}, ["y"]), [1, 2, -3, 4]
    )
    ui.window.shared(Comparer).start(choices.file(tmp_path / "reference.onnx"))
    ui.wait()
    panel = ui.window.panels["Compare"]
    assert "in 1 of 4 runs" in panel.verdict.text() and "002.npy" in panel.verdict.text()
    ui.click(panel.tabs, panel.tabs.tabRect(3).center())
    ui.click_row(panel.runs, 0)
    assert ui.window.runner.progress.label == "002.npy" and ui.window.is_in_sight("Compare")
    ui.click_row(panel.runs, 1)
    assert "No difference in" not in panel.details.text() and "run 1 " in panel.verdict.text()


def test_many_runs_show_their_progress_and_can_be_paused(ui):
    ui.open(sample_path("digits"))
    runner = ui.window.runner
    runner.change_plan(steps=10**7)
    runner.run()
    ui.qtbot.waitUntil(lambda: runner.run_index > 1, timeout=60_000)
    ui.press("Shift+F5")
    assert not runner.busy and len(runner.progress.records) >= runner.run_index > 1


def test_progress_that_is_slow_to_show_leaves_time_for_keys(ui):
    ui.open(sample_path("digits"))
    runner, shown = ui.window.runner, []

    def show_slowly():
        if runner.busy and len(shown) < 6:
            began = time.monotonic()
            time.sleep(0.25)
            shown.append((began, time.monotonic()))

    runner.change_plan(steps=10**7)
    runner.progressed.connect(show_slowly)
    runner.run()
    ui.qtbot.waitUntil(lambda: len(shown) >= 3, timeout=60_000)
    ui.press("Shift+F5")
    assert not runner.busy and shown[2][0] - shown[1][1] > 0.5


def test_a_comparison_takes_a_finished_debugger_to_the_run_that_it_tells_of(ui, tmp_path):
    onnx.save(make_model([named("Relu", "y", "x")], {"x": [1]}, ["y"]), tmp_path / "other.onnx")
    drop_folder(ui, tmp_path, make_model([named("Abs", "y", "x")], {"x": [1]}, ["y"]), [1, -2, 3])
    ui.press("F5")
    ui.window.shared(Comparer).start(choices.file(tmp_path / "other.onnx"))
    ui.wait()
    assert ui.window.runner.progress.label == "001.npy" and ui.window.is_in_sight("Compare")
    panel = ui.window.panels["Compare"]
    ui.click(panel.tabs, panel.tabs.tabRect(3).center())
    ui.open(sample_path("digits"))
    ui.window.shared(Comparer).start(choices.file(sample_path("digits")))
    ui.wait()
    assert panel.tensors.isVisible()
