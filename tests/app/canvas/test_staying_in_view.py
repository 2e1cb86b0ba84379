"""What the user is looking at stays in sight."""

import onnx
import pytest
from PySide6.QtCore import QPoint

from opscope.app.canvas.interact.corners import selected_areas
from opscope.app.canvas.paint.wires import label_bounds
from opscope.resources import sample_path
from tests.support import user as do
from tests.support.corpus import corpus_file
from tests.support.models import make_model, named


@pytest.mark.parametrize("name", ["legend", "minimap"])
def test_an_overlay_moves_away_from_the_selection(ui, name):
    ui.window.resize(1366, 740)
    ui.open(sample_path("digits"))
    ui.press("F5")
    ui.window.colours.choose("time")
    ui.click_node("conv2")
    do.rest(ui)
    canvas, chosen = ui.window.canvas, do.node(ui, "conv2").id
    overlay = getattr(canvas, name)
    home = overlay.geometry()
    assert overlay.isVisible()
    start = QPoint(30, canvas.height() // 2)
    do.drag(ui, start, start + home.center() - canvas.point_of(chosen))
    assert home.contains(canvas.point_of(chosen)) and do.selected(ui) == ["conv2"]
    assert overlay.isVisible() and not overlay.geometry().intersects(home)
    assert not canvas.legend.geometry().intersects(canvas.minimap.geometry())
    ui.click(canvas, start)
    assert not do.selected(ui) and overlay.geometry() == home


@pytest.mark.parametrize("model", ["digits", "onnx/silero_vad.onnx"])
def test_a_run_leaves_the_cards_in_view(ui, model):
    ui.window.resize(1366, 740)
    ui.open(corpus_file(model) if "/" in model else sample_path(model))
    do.rest(ui)
    canvas = ui.window.canvas

    def in_view():
        scene = canvas.live_scene.scene
        return {scene.diagram.cards[card].key for card in scene.cards_in(canvas.camera.seen)}

    before, zoom = in_view(), canvas.camera.zoom
    ui.press("F5")
    do.rest(ui)
    assert ui.window.runner.report.finished and canvas.camera.zoom == zoom
    assert len(before & in_view()) >= 0.7 * len(before)


def test_a_run_leaves_the_input_where_it_was(ui):
    ui.window.resize(1366, 740)
    ui.open(sample_path("digits"))
    do.rest(ui)
    canvas = ui.window.canvas

    def top():
        return canvas.camera.transform.mapRect(canvas.live_scene.scene.bounds).top()

    before, height = top(), canvas.live_scene.scene.bounds.height()
    ui.press("F5")
    do.rest(ui)
    assert canvas.live_scene.scene.bounds.height() > height
    assert top() == pytest.approx(before, abs=1)


def test_the_waves_bar_does_not_cover_the_edited_card(ui):
    ui.window.resize(1366, 740)
    ui.open(sample_path("digits"))
    ui.click_node("conv2")
    do.rest(ui)
    canvas, chosen = ui.window.canvas, do.node(ui, "conv2").id
    start = QPoint(30, canvas.height() // 2)
    do.drag(ui, start, start + QPoint(0, canvas.height() - 70 - canvas.point_of(chosen).y()))
    ui.type_into(ui.find("attribute:strides"), "2, 2")
    do.rest(ui)
    (card,) = selected_areas(canvas)
    assert canvas.replay_bar.isVisible()
    assert 0 < card.top() < card.bottom() < canvas.replay_bar.y()


def test_fit_leaves_room_for_the_outermost_labels(ui, tmp_path):
    sizes = ["batch_size", "sequence_length", 64]
    nodes = [named("Relu", f"y{i}", name) for i, name in enumerate("abcde")]
    model = make_model(nodes, dict.fromkeys("abcde", sizes), [f"y{i}" for i in range(5)])
    onnx.save(model, tmp_path / "wide.onnx")
    ui.window.resize(1100, 740)
    ui.open(tmp_path / "wide.onnx")
    canvas = ui.window.canvas
    canvas.navigator.fit()
    do.rest(ui)
    scene = canvas.live_scene.scene
    labels = label_bounds(scene, canvas.live_scene.appearance)
    assert labels.left() < scene.bounds.left() - 40
    assert canvas.camera.seen.contains(labels)
