import csv

import ml_dtypes
import numpy as np
import pytest
from PIL import Image

from opscope.app.theme import ELEMENT_COLOURS
from opscope.app.viewer.arrangement import MODES
from opscope.app.viewer.legend import Readout
from opscope.app.viewer.view import TensorView
from tests.support.gestures import choose, pick, tensor_view


@pytest.fixture
def view(ui):
    view = TensorView(ui.document)
    ui.window.centre_column.addWidget(view, 100)
    return view


def show(ui, view, value, name="t"):
    view.show_value(name, value)
    ui.wait()


def from_menu(ui, view, *titles, file=None):
    ui.click(view.menu_button)
    choose(ui, *titles, file=file)


def colours_on_screen(view):
    image = view.heatmap.grab().toImage()
    pixels = np.frombuffer(image.constBits(), np.uint32) & 0xFFFFFF
    return {f"#{colour:06x}" for colour in np.unique(pixels)}


@pytest.mark.parametrize(
    "value",
    [
        np.array(3.5),
        np.zeros((2, 0, 3)),
        np.array([np.nan, np.inf, -np.inf] * 5),
        np.array([["a", "<b>b</b>"]], object),
        np.arange(720).reshape(2, 3, 4, 5, 6) % 2 == 0,
        np.linspace(-1, 1, 768).reshape(1, 3, 16, 16).astype(ml_dtypes.bfloat16),
        np.array([[-(2**63), 2**63 - 1]] * 2),
        np.array([[1e308, -1e308]] * 2),
        [np.ones((2, 2)), np.ones(3)],
    ],
    ids=["scalar", "empty", "nonfinite", "text", "bool", "bfloat16", "int64", "vast", "sequence"],
)
def test_any_tensor_in_every_mode(ui, view, value):
    show(ui, view, value)
    for mode in [view.modes.itemText(i) for i in range(view.modes.count())]:
        pick(ui, view.modes, mode)
        assert MODES[view.shown.arrangement.mode] == mode and not view.grab().isNull()


def test_shrinking_hides_neither_a_nan_nor_an_outlier(ui, view):
    value = np.zeros((3000, 3000), np.float32)
    value[1234, 777], value[5, 2999], value[2001, 1501] = np.nan, -np.inf, 9
    show(ui, view, value)
    assert {ELEMENT_COLOURS["NaN"], ELEMENT_COLOURS["-Inf"], "#fde725"} <= colours_on_screen(view)
    from_menu(ui, view, "Jump to the first NaN or Inf")
    assert view.readout.text() == "[1234, 777] = nan"
    from_menu(ui, view, "Jump to the maximum")
    assert view.readout.text() == "[2001, 1501] = 9.0"


def test_axes_can_be_chosen_and_slid_through(ui, view):
    value = np.arange(2 * 5 * 6 * 7 * 8).reshape(2, 5, 6, 7, 8)
    show(ui, view, value)
    view.axes.sliders[0].setFocus()
    ui.press("Right")
    assert np.array_equal(view.shown.tiling.block, value[1, 0])
    from_menu(ui, view, "Choose rows, columns and tiles")
    pick(ui, view.axes.roles["columns"], "columns: 3 (7)")
    assert np.array_equal(view.shown.tiling.block, value[1, 0].transpose(0, 2, 1))


def test_top_k_with_labels_as_notepad_saves_them(ui, view, tmp_path):
    (tmp_path / "labels.txt").write_bytes("\ufeffcat\r\ndog\r\nfox\r\n".encode())
    show(ui, view, np.float32([[0.3, 0.1, 0.6]]))
    from_menu(ui, view, "Labels…", file=tmp_path / "labels.txt")
    assert [row[2] for row in view._stack.currentWidget().rows] == ["fox", "cat", "dog"]


def test_exports(ui, view, tmp_path):
    value = np.arange(12, dtype=np.float32).reshape(3, 4)
    show(ui, view, value, "=1+1")
    for title, name in ((".npy", "a.npy"), ("CSV", "a.csv"), ("PNG", "a.png")):
        from_menu(ui, view, f"Export as {title}…", file=tmp_path / name)
    assert np.array_equal(np.load(tmp_path / "a.npy"), value)
    header, *rows = csv.reader((tmp_path / "a.csv").read_text().splitlines())
    assert header[0] == "'=1+1" and np.array_equal(np.float32(rows)[:, 1:], value)
    assert Image.open(tmp_path / "a.png").size == (512, 384)


def test_a_pinned_tensor_stays_beside_the_selected_one(ui):
    ui.click(ui.window.welcome.samples["digits"])
    conv, relu, *_ = ui.document.snapshot.model.graph.sorted_nodes()
    ui.press("F5")
    ui.click_node(conv.label)
    tensor_view(ui)
    board = ui.window.panels["Tensor"].board
    ui.click(board.pin_button)
    ui.click_node(relu.label)
    after, before = (view.shown.subject.array for view in board.views)
    assert np.array_equal(after, np.maximum(before, 0)) and before.min() < 0


def test_a_narrow_readout_keeps_the_size_and_drops_the_type(qtbot):
    qtbot.addWidget(readout := Readout())
    readout.setText("1x8x15x20 float32")
    readout.resize(readout.fontMetrics().horizontalAdvance("1x8x15x20 f"), 20)
    assert readout.drawn == "1x8x15x20"
