"""Boxes, overlays, tokens and sound in the window."""

import wave

import numpy as np
import onnx
from PIL import Image
from PySide6.QtCore import QPoint, Qt
from PySide6.QtTest import QTest

from opscope.app.comparing import choices
from opscope.app.comparing.comparer import Comparer
from opscope.app.comparing.sides_view import SidesView
from opscope.resources import sample_path
from tests.support import user
from tests.support.detectors import CORNERS, PLACES, SCORES, YOLOV5, places, write_detector
from tests.support.gestures import answer_file_dialog, drop_file, pick, tensor_view
from tests.support.models import make_model, named


def feed(ui, model, path):
    ui.open(model)
    drop_file(ui, ui.window.panels["Inputs"], QPoint(30, 10), path)


def boxes(ui):
    return tensor_view(ui).shown.content[2]


def test_boxes_need_no_set_up_and_follow_the_threshold(ui, tmp_path):
    (tmp_path / "labels.txt").write_text("cat\ndog\n")
    model = write_detector(tmp_path, boxes=CORNERS[None], scores=SCORES[None])
    feed(ui, model, tmp_path / "picture.png")
    ui.press("F5")
    assert places(boxes(ui)) == PLACES and [box.label for box in boxes(ui)] == ["dog", "cat"]
    for _ in range(2):
        QTest.keyClick(tensor_view(ui).bar.threshold, Qt.Key.Key_PageUp)
        ui.wait()
    assert places(boxes(ui)) == PLACES[:1]


def test_chosen_columns_are_remembered(ui, tmp_path):
    feed(
        ui,
        model := write_detector(tmp_path, rows=np.tile(YOLOV5, (1, 2, 1))),
        tmp_path / "picture.png",
    )
    ui.press("F5")
    pick(ui, (view := tensor_view(ui)).modes, "Boxes")
    assert boxes(ui) == []
    ui.click(view.bar.columns)
    pick(ui, view.bar.dialog.family, "YOLOv5 or v7")
    assert places(boxes(ui)) == PLACES
    view.bar.dialog.close()
    ui.open(sample_path("digits"))
    ui.open(model)
    ui.window.activateWindow()
    ui.wait(ui.window.isActiveWindow)
    ui.press("F5")
    assert places(boxes(ui)) == PLACES


def test_the_timeline_says_what_each_picture_holds(ui, tmp_path):
    model = write_detector(tmp_path, boxes=CORNERS[None], scores=SCORES[None])
    (folder := tmp_path / "in").mkdir()
    for name in "ab":
        Image.new("RGB", (8, 8)).save(folder / f"{name}.png")
    feed(ui, model, folder)
    ui.press("F5")
    assert ui.window.runner.progress.records[1].result.startswith("2 boxes (class 1: 0.90")


def test_tokens_name_the_top_and_the_axes_of_attention(ui):
    ui.open(sample_path("storyteller"))
    ui.window.runner.change_plan(steps=0)
    ui.wait()
    ui.type_into(ui.find("feeds:text"), "the old cat")
    ui.press("F5")
    view = tensor_view(ui)
    assert view.shown.content[0][2] == '" sat"'
    pick(ui, view.bar.along, "Along token (3)")
    assert {row[2] for row in view.shown.content} == {'"the"', '" old"', '" cat"'}
    ui.click_node("attention")
    assert view.shown.content.rows == view.shown.content.columns == ("the", "old", "cat")


def test_a_recording_has_a_spectrogram_and_saves_as_it_came(ui, tmp_path):
    onnx.save(make_model([named("Neg", "y", "x")], {"x": [1, "n"]}, ["y"]), tmp_path / "m.onnx")
    feed(ui, tmp_path / "m.onnx", beeps := sample_path("digits").with_name("beeps.wav"))
    pick(ui, (view := tensor_view(ui)).modes, "Spectrogram")
    assert view.shown.content.rows[view.shown.derived.array.max(1).argmax()] == "1,000 Hz"
    answer_file_dialog(saved := tmp_path / "out.wav")
    ui.click(view.bar.save)
    with wave.open(str(saved)) as ours, wave.open(str(beeps)) as theirs:
        assert ours.getparams() == theirs.getparams()
        assert ours.readframes(10**6) == theirs.readframes(10**6)


def test_a_difference_lies_on_the_picture_of_the_compared_run(ui, tmp_path):
    for name, limit in (("model", 1), ("reference", 0.5)):
        nodes, constants = [named("Min", "y", "x", "limit")], {"limit": np.float32(limit)}
        onnx.save(
            make_model(nodes, {"x": [1, 3, 16, 16]}, ["y"], constants), tmp_path / f"{name}.onnx"
        )
    (folder := tmp_path / "in").mkdir()
    for name, grey in (("a", 20), ("b", 250)):
        Image.new("L", (16, 16), grey).save(folder / f"{name}.png")
    feed(ui, tmp_path / "model.onnx", folder)
    ui.window.shared(Comparer).start(choices.file(tmp_path / "reference.onnx"))
    user.rest(ui)
    ui.click_node("y")
    views = ui.window.findChild(SidesView).views
    pick(ui, views[0].modes, "On picture")
    assert ui.window.runner.run_index == 0
    assert [view.shown.content.backdrop.rgb.max() for view in views] == [250] * 3
