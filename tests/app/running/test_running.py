import gc
import threading
import weakref

import numpy as np
import onnx
from onnx.helper import make_node
from PySide6.QtCore import QCoreApplication, QEvent, QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QSpinBox

from opscope.app.collecting import pause_collecting
from opscope.app.marks import Selection
from opscope.resources import sample_path
from tests.engine.runtime.test_debugger import doubling_loop
from tests.support.gestures import answer_file_dialog, drop_file, pick, show_tab, tensor_view
from tests.support.models import make_model


def test_the_steps_sort_and_the_graph_takes_their_colours(ui):
    ui.open(sample_path("digits"))
    ui.press("F5")
    table = show_tab(ui, "Steps").table
    header = table.horizontalHeader()
    ui.click(header.viewport(), QPoint(header.sectionViewportPosition(3) + 30, 8))
    seconds = [step.seconds for step in table.rows]
    assert len(seconds) == 9 and seconds in (sorted(seconds), sorted(seconds, reverse=True))
    pick(ui, ui.window.colours, "Colour: Time")
    values = ui.document.marks.colouring.values
    assert max(values, key=values.get) == max(table.rows, key=lambda step: step.seconds).node.id


def test_closing_frees_the_tensors_without_the_collector(ui):
    ui.open(sample_path("digits"))
    pause_collecting()
    ui.press("F5")
    store = weakref.ref(ui.document.session.store)
    assert store().nbytes
    ui.press("Ctrl+W")
    assert ui.document.session is None and store() is None


def test_the_next_model_frees_an_inspected_one_without_the_collector(ui):
    ui.open(sample_path("digits"))
    pause_collecting()
    ui.press("F5")
    model = weakref.ref(ui.document.session.model)
    ui.document.select(Selection((next(iter(model().graph.nodes)),)))
    ui.wait()
    ui.open(sample_path("image_filter"))
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    assert model() is None


def test_cycles_that_a_worker_drops_are_freed_on_the_gui_thread(ui):
    freed_on = []

    class Cycle:
        def __init__(self):
            self.itself = self

        def __del__(self):
            freed_on.append(threading.current_thread())

    count = 3 * gc.get_threshold()[0]
    ui.document.run_worker.submit(lambda _: all(Cycle() for _ in range(count)))
    ui.qtbot.waitUntil(lambda: len(freed_on) >= count // 2)
    assert set(freed_on) == {threading.main_thread()}


def test_an_endless_loop_can_be_paused(ui, tmp_path):
    onnx.save(doubling_loop(2**62), tmp_path / "loop.onnx")
    ui.open(tmp_path / "loop.onnx")
    ui.press("F11")
    assert "iteration" in ui.window.runner.report.stack[0][1]
    QTest.keyClick(ui.window.canvas, Qt.Key.Key_F5)
    ui.qtbot.wait(300)
    assert ui.window.runner.busy
    ui.press("Shift+F5")
    assert ui.window.runner.report.stack and not ui.window.runner.busy


def test_the_output_of_an_unknown_operator_can_be_supplied(ui, tmp_path):
    nodes = [
        make_node("Relu", ["x"], ["a"]),
        make_node("Mystery", ["a"], ["b"], name="mystery", domain="acme"),
        make_node("Neg", ["b"], ["y"], name="last"),
    ]
    onnx.save(make_model(nodes, {"x": [2]}, ["y"]), tmp_path / "m.onnx")
    np.save(tmp_path / "b.npy", np.float32([4, 5]))
    ui.open(tmp_path / "m.onnx")
    ui.press("F5")
    assert "mystery" in ui.window.banner.text.text() and len(ui.document.marks.executed) == 1
    answer_file_dialog(tmp_path / "b.npy")
    ui.click(ui.window.banner.buttons[0])
    ui.window.activateWindow()
    ui.wait()
    ui.press("F5")
    ui.click_node("last")
    assert tensor_view(ui).shown.subject.array.tolist() == [-4, -5]


def test_a_file_that_does_not_fit_is_refused_with_the_cause(ui, tmp_path):
    np.save(tmp_path / "wrong.npy", np.zeros((5, 5)))
    ui.open(sample_path("digits"))
    drop_file(ui, ui.window.panels["Inputs"], QPoint(30, 30), tmp_path / "wrong.npy")
    assert "1x1x28x28" in ui.window.banner.text.text() and not ui.window.runner.sources


def test_the_steps_list_a_constant_only_if_it_is_not_finite(ui, tmp_path):
    nodes = [
        make_node("Constant", [], ["one"], "one", value_float=1.0),
        make_node("Constant", [], ["mask"], "mask", value_float=-np.inf),
        make_node("Sum", ["x", "one", "mask"], ["y"], "sum"),
    ]
    onnx.save(make_model(nodes, {"x": [2]}, ["y"]), tmp_path / "m.onnx")
    ui.open(tmp_path / "m.onnx")
    ui.press("F5")
    steps = show_tab(ui, "Steps")
    assert [step.node.label for step in steps.table.rows] == ["mask", "sum"]
    assert steps.totals.text().startswith("3 nodes")


def test_a_tensor_that_no_run_can_reach_does_not_ask_for_one(ui, tmp_path):
    nodes = [
        make_node("Relu", ["x"], ["a"], "fine"),
        make_node("Add", ["a", "other"], ["b"], "failed"),
        make_node("Relu", ["b"], ["y"], "blocked"),
    ]
    onnx.save(make_model(nodes, {"x": [2], "other": [3]}, ["y"]), tmp_path / "m.onnx")
    ui.open(tmp_path / "m.onnx")
    hints = {"fine": "Press F5", "failed": "its node has an error", "blocked": "a node before it"}
    for node, hint in hints.items():
        ui.click_node(node)
        assert hint in ui.window.panels["Tensor"].board.main.hint.text()


def test_the_memory_budget_never_reads_zero(ui):
    seen = set()

    def look():
        seen.update(box.value() for box in ui.window.findChildren(QSpinBox, "limit:memory"))

    ui.document.changed.connect(look)
    ui.open(sample_path("digits"))
    look()
    assert seen and 0 not in seen
