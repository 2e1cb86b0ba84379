import numpy as np
import pytest
from PySide6.QtCore import QPoint, QPointF, Qt
from PySide6.QtGui import QWheelEvent
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication

from opscope.app.canvas.interact.search_bar import SearchBar
from opscope.app.canvas.model import status
from opscope.app.canvas.model.cards import Kind
from tests.support import stand_ins
from tests.support import user as do
from tests.support.corpus import corpus_file
from tests.support.saved import write_awkward


def diagram(ui):
    return ui.window.canvas.live_scene.scene.diagram


def titles(ui, kind=Kind.NODE):
    return [card.title for card in diagram(ui).cards if card.kind is kind]


def flagged(ui, flag):
    flags = ui.window.canvas.live_scene.appearance.flags
    return [card.key for card, its in zip(diagram(ui).cards, flags, strict=True) if its & flag]


def press(ui, *keys):
    for key in keys:
        ui.press(key)
        do.rest(ui)


def point_at(ui, label):
    return ui.window.canvas.point_of(do.node(ui, label).id)


def test_a_group_closes_opens_and_is_entered_and_left(ui, blocks):
    canvas = ui.window.canvas
    ui.click_node("/a/act")
    press(ui, "[")
    assert titles(ui, Kind.GROUP) == ["a"] and titles(ui).count("MatMul") == 1
    QTest.mouseDClick(canvas, do.LEFT, pos=point_at(ui, "/a/act"))
    do.rest(ui)
    assert titles(ui, Kind.GROUP) == []
    ui.click_node("/b/act")
    assert [button.text() for button in canvas.breadcrumb.buttons] == ["Model", "b"]
    ui.click(canvas.breadcrumb.buttons[1])
    assert titles(ui) == ["MatMul", "LeakyRelu", "Add"] and titles(ui, Kind.INPUT) == ["a3"]
    press(ui, "Alt+Up")
    assert len(titles(ui)) == 9


def test_a_closed_group_shows_the_states_inside_it(ui, blocks):
    ui.click_node("/b/act")
    press(ui, "F9", "Esc", "Ctrl+[")
    assert flagged(ui, status.BREAKPOINT) == ["b/group:"]
    ui.type_into(ui.find("shape:x"), "3, 4")
    ui.wait(lambda: not ui.window.canvas.live_scene.replay.is_playing)
    assert {"a/group:", "b/group:"} <= set(flagged(ui, status.CHANGED))
    press(ui, "F5")
    assert flagged(ui, status.CURRENT) == ["b/group:"] and titles(ui, Kind.GROUP) == ["a", "b"]
    do.click_tensor(ui, "x")
    ui.type_into(ui.find("shape:x"), "3, 5")
    ui.wait(lambda: not ui.window.canvas.live_scene.replay.is_playing)
    assert flagged(ui, status.ERROR) == ["a/group:"] and "b/group:" in flagged(ui, status.BLOCKED)


def test_subgraphs_are_drawn_inside_their_node_and_functions_start_closed(ui, tmp_path):
    ui.open(write_awkward("branch_reads_outer_scope", tmp_path)[0])
    assert [group.title for group in diagram(ui).groups[1:]] == ["then_branch", "else_branch"]
    ui.open(write_awkward("nested_local_functions", tmp_path)[0])
    assert titles(ui, Kind.FRAME) == []
    ui.click_node(do.labels(ui)[0])
    press(ui, "Return")
    assert len(titles(ui, Kind.FRAME)) == 1 and len(diagram(ui).groups) == 2


def test_the_outline_selects_and_closes(ui, blocks):
    ui.window.show_panel("Outline")
    outline = ui.window.panels["Outline"]
    ui.wait()
    items = list(outline.items_shown())
    assert [item.text(0) for item in items[:3]] == ["a", "b", "measure"]
    ui.click(outline.viewport(), outline.visualItemRect(items[1]).center())
    assert do.selected(ui) == ["/b/dense", "/b/act", "/b/add"]
    QTest.keyClick(outline, Qt.Key.Key_Space)
    ui.wait()
    assert titles(ui, Kind.GROUP) == ["b"]


def test_the_summary_counts_the_model_and_each_group(ui, blocks):
    ui.window.show_panel("Summary")
    panel = ui.window.panels["Summary"]
    ui.wait(lambda: panel.summary is not None)
    figures = panel.summary.figures
    assert (figures["Nodes"], figures["Multiply-adds"]) == ("9", str(2 * 2 * 4 * 4))
    assert dict(panel.summary.operators)["MatMul"] == 2
    assert [(part.group.title, part.nodes, part.parameters) for part in panel.summary.parts] == [
        ("a", 3, 16),
        ("b", 3, 16),
    ]


def test_shape_arithmetic_folds_into_its_reader(ui, blocks):
    do.from_menu(ui, "View", "Fold shape arithmetic")
    assert "Shape" not in titles(ui) and "Gather" not in titles(ui)
    reshape = diagram(ui).card_of(do.node(ui, "<b>&last</b>").id)
    assert diagram(ui).card_of(do.node(ui, "measure").id) == reshape
    assert [row.tensor for row in diagram(ui).cards[reshape].rows] == ["swapped"]


@pytest.mark.parametrize(("real", "pairs"), [(False, 30), (True, 100)])
def test_quantisation_pairs_fold_away(ui, tmp_path, real, pairs):
    ui.open(
        corpus_file("onnx/mobilenetv2_qdq.onnx") if real else stand_ins.quantised_network(tmp_path)
    )
    before = titles(ui)
    do.from_menu(ui, "View", "Fold quantisation")
    assert before.count("DequantizeLinear") > pairs and titles(ui).count("DequantizeLinear") <= 1
    assert titles(ui).count("Conv") == before.count("Conv")


@pytest.mark.parametrize(
    ("query", "count"),
    [
        ("name:^/a/", 3),
        ("type:^(Add|MatMul)$ name:/b", 2),
        ("attr:alpha=0.5", 2),
        ("size:4x2", 1),
        ("size:>10", 1),
        ("<b>&last</", 1),
        ("state:error", 0),
        ("(", 0),
    ],
)
def test_search_counts_its_matches(ui, blocks, query, count):
    press(ui, "Ctrl+F")
    do.type_text(ui, query, enter=False)
    bar = ui.window.findChild(SearchBar)
    ui.wait(lambda: bar.count.text() == f"{count} found")
    assert len(bar.matches) == count


def test_search_steps_through_its_matches_and_opens_their_groups(ui, blocks):
    press(ui, "Ctrl+[", "Ctrl+F")
    do.type_text(ui, "leaky")
    assert do.selected(ui) == ["/a/act"] and titles(ui, Kind.GROUP) == ["b"]
    press(ui, "F3")
    assert do.selected(ui) == ["/b/act"] and flagged(ui, status.FOUND) == ["/a/act", "/b/act"]
    assert ui.window.canvas.rect().contains(point_at(ui, "/b/act"))
    press(ui, "Shift+F3")
    assert do.selected(ui) == ["/a/act"]


def test_relatives_are_highlighted_or_isolated(ui, blocks):
    ui.click_node("/a/add")
    press(ui, "A")
    assert "/b/dense" in flagged(ui, status.DIMMED) and "/a/dense" not in flagged(ui, status.DIMMED)
    press(ui, "Esc", "Shift+D")
    assert titles(ui) == ["Add", "MatMul", "LeakyRelu", "Add", "Shape", "Gather", "Reshape"]
    press(ui, "Shift+Esc")
    ui.click_node("/a/act")
    do.add_to_selection(ui, "/b/dense")
    press(ui, "Shift+P")
    assert titles(ui) == ["LeakyRelu", "Add", "MatMul"]


def test_arrow_keys_follow_edges_and_back_retraces_them(ui, blocks):
    ui.click_node("/a/dense")
    visited = []
    for key in ("Down", "Down", "Down", "Up", "Alt+Left", "Alt+Left", "Alt+Left", "Alt+Right"):
        press(ui, key)
        visited += do.selected(ui)
    forth, back = ["/a/act", "/a/add", "/b/dense", "/a/add"], ["/b/dense", "/a/add", "/a/act"]
    assert visited == [*forth, *back, "/a/add"]


def test_a_dragged_card_takes_its_edges_along_and_keeps_its_place_under_a_new_name(ui, blocks):
    canvas, start = ui.window.canvas, point_at(ui, "/a/act")
    other, port = point_at(ui, "/a/dense"), canvas.port_point(do.node(ui, "/a/act").id, 0)
    do.drag(ui, start, start + (by := QPoint(-130, 5)))
    assert (point_at(ui, "/a/act") - start - by).manhattanLength() <= 2
    assert point_at(ui, "/a/dense") == other and not ui.document.snapshot.modified
    scene = canvas.live_scene.scene
    assert scene.piece_at(canvas.camera.to_scene(QPointF(port + by - QPoint(0, 5))), 3) is not None
    ui.click(canvas, start + by)
    press(ui, "F2")
    do.type_text(ui, "/a/renamed")
    do.rest(ui)
    start += point_at(ui, "/a/dense") - other  # the view moves to show all of a card at its edge
    assert (point_at(ui, "/a/renamed") - start - by).manhattanLength() <= 2
    do.from_menu(ui, "View", "Placement", "Layered (undo all dragging)")
    assert point_at(ui, "/a/renamed") == start


def test_left_to_right_and_a_networkx_layout(ui, blocks):
    do.from_menu(ui, "View", "Placement", "Left to right")
    first, second = point_at(ui, "/a/dense"), point_at(ui, "/b/dense")
    assert first.y() == second.y() and first.x() < second.x()
    do.from_menu(ui, "View", "Placement", "Circular")
    boxes = ui.window.canvas.live_scene.scene.boxes
    centres = (boxes[:2] + boxes[2:]) / 2
    radii = np.hypot(*(centres - centres.mean(axis=1, keepdims=True)))
    assert radii.max() < 1.5 * radii.min()


@pytest.mark.parametrize("real", [False, True])
def test_zoom_fit_and_the_minimap(ui, tmp_path, real):
    ui.open(corpus_file("onnx/ocr_det.onnx") if real else stand_ins.network(tmp_path))
    canvas, camera, at = ui.window.canvas, ui.window.canvas.camera, QPointF(200, 150)
    assert camera.zoom == 1 and canvas.rect().contains(canvas.point_of("x"))
    under, control = camera.to_scene(at), Qt.KeyboardModifier.ControlModifier
    phase, none = Qt.ScrollPhase.NoScrollPhase, Qt.MouseButton.NoButton
    wheel = QWheelEvent(at, at, QPoint(), QPoint(0, 120), none, control, phase, False)
    QApplication.sendEvent(canvas, wheel)
    assert camera.zoom > 1 and (camera.to_scene(at) - under).manhattanLength() < 1e-6
    ui.wait(lambda: canvas.minimap.isVisible())
    ui.qtbot.wait(200)
    ui.click(canvas.minimap)
    assert camera.seen.contains(camera.bounds.center())
    press(ui, "F")
    assert camera.seen.contains(canvas.live_scene.scene.bounds) and not canvas.minimap.isVisible()
    press(ui, "Ctrl+0")
    assert camera.zoom == 1 and len(canvas.live_scene.scene.cards_in(camera.seen))
