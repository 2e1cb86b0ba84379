"""Each kind of work has its own arrangement of the docks, and no panel wastes room."""

import onnx
import pytest
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QTabBar

from opscope.app.shell.plans import Activity
from opscope.resources import sample_path
from tests.support import user as do
from tests.support.gestures import choose, show_tab
from tests.support.twins import with_scaled_weight

DIGITS = sample_path("digits")


@pytest.fixture
def digits(ui):
    ui.window.resize(1366, 740)
    ui.open(DIGITS)


def compare(ui, folder):
    model = onnx.load(DIGITS)
    conv = next(node for node in model.graph.node if node.op_type == "Conv")
    onnx.save(with_scaled_weight(model, conv.input[1], 1.1), folder / "copy.onnx")
    choose(ui, "Compare", "With another model…", file=folder / "copy.onnx")
    do.rest(ui)


def drag_right_edge(ui, by):
    """The separator between the canvas and the docks on its right."""
    window, canvas = ui.window, ui.window.canvas
    start = canvas.mapTo(window, QPoint(canvas.width() + 1, 100))
    QTest.mousePress(window, Qt.MouseButton.LeftButton, pos=start)
    QTest.mouseMove(window, start + QPoint(by, 0))
    ui.wait()
    QTest.mouseRelease(window, Qt.MouseButton.LeftButton, pos=start + QPoint(by, 0))
    ui.wait()


def test_a_comparison_takes_room_for_its_table_and_gives_it_back(ui, digits, tmp_path):
    window, canvas = ui.window, ui.window.canvas
    ui.click_node("conv1")
    before = canvas.geometry(), window.docks["Inspector"].geometry()
    compare(ui, tmp_path)
    table = window.panels["Compare"].tensors
    assert table.viewport().height() >= 9 * table.rowHeight(0)
    assert table.columnViewportPosition(5) < table.viewport().width()  # the errors are in sight
    assert canvas.height() >= before[0].height() and window.is_in_sight("Tensor")
    assert canvas.rect().contains(canvas.point_of(ui.document.selection.nodes[0]))
    for bar in window.findChildren(QTabBar, options=Qt.FindChildOption.FindDirectChildrenOnly):
        assert bar.visibleRegion().isEmpty() or bar.sizeHint().width() <= bar.width()
    choose(ui, "Compare", "Stop comparing")
    assert (canvas.geometry(), window.docks["Inspector"].geometry()) == before


def test_stepping_brings_up_the_steps_until_the_run_ends(ui, digits):
    window, before = ui.window, ui.window.docks["Tensor"].width()
    ui.press("F5")
    assert window.activities.current is Activity.EXPLORING
    ui.press("Ctrl+Shift+F5")
    ui.press("F10")
    assert window.is_in_sight("Steps") and window.docks["Tensor"].width() > before
    ui.press("F5")
    assert window.docks["Tensor"].width() == before


def test_each_arrangement_is_remembered_and_can_be_reset(ui, digits):
    exploring = ui.window.canvas.width()
    ui.click(ui.find("arrangement.debugging"))
    debugging = ui.window.canvas.width()
    drag_right_edge(ui, -90)
    assert ui.window.canvas.width() == debugging - 90
    ui.window.docks["History"].close()
    ui.press("Alt+1")
    assert ui.window.canvas.width() == exploring and not ui.window.docks["History"].isHidden()
    ui.window.close()
    with do.next_start(ui) as second:
        second.window.resize(1366, 740)
        second.open(DIGITS)
        assert second.window.canvas.width() == exploring
        second.click(second.find("arrangement.debugging"))
        assert second.window.canvas.width() == debugging - 90
        assert second.window.docks["History"].isHidden()
        choose(second, "View", "Arrangement", "Reset this arrangement")
        assert second.window.canvas.width() == debugging
        assert not second.window.docks["History"].isHidden()


def test_the_docks_keep_their_shares_in_a_window_of_another_width(ui, digits):
    window, tensor = ui.window, ui.window.docks["Tensor"]
    ui.press("Alt+2")
    drag_right_edge(ui, -90)
    debugging = tensor.width()
    ui.press("Alt+1")
    exploring = tensor.width()
    window.resize(1000, 740)
    ui.wait()
    assert tensor.width() == exploring * 1000 // 1366
    ui.press("Alt+2")
    assert tensor.width() == debugging * 1000 // 1366
    window.resize(1366, 740)
    ui.wait()
    assert tensor.width() == debugging


def test_an_empty_panel_is_one_line_until_it_fills(ui, digits):
    window = ui.window
    problems, tensor = window.docks["Problems"], window.docks["Tensor"]
    assert problems.height() < 50 and tensor.height() < 90
    ui.click_node("conv1")
    do.rest(ui)
    assert tensor.height() > 250
    ui.press("Del")
    assert do.errors(ui) and problems.height() > 100
    ui.press("Ctrl+Z")
    show_tab(ui, "Problems")  # the undo has brought up its changes
    assert problems.height() < 50


def test_every_panel_fits_a_1080p_screen_at_200_percent(ui, tmp_path):
    window = ui.window
    window.resize(960, 480)  # which leaves room for a title bar and a task bar
    ui.open(DIGITS)
    ui.press("F5")
    compare(ui, tmp_path)
    table = window.panels["Compare"].tensors
    assert table.viewport().height() >= 7 * table.rowHeight(0)
    for keys in ("Alt+1", "Alt+2", "Alt+3", "Alt+4"):
        ui.press(keys)
        assert window.size().toTuple() == (960, 480)
    for title in window.docks:
        show_tab(ui, title)
        assert window.is_in_sight(title) and window.size().toTuple() == (960, 480), title
