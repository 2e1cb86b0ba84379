"""What is stored outside the model: unsaved edits, and the state of the window."""

import json
import shutil

import numpy as np
from PySide6.QtCore import QPoint
from PySide6.QtWidgets import QDialog

from opscope.app.settings import state_folder
from tests.support import user as do


def crash(ui):
    """Leaves what a killed process would: the folder as it is now, which nobody has locked."""
    (folder,) = (state_folder() / "recovery").glob("*/")
    return shutil.copytree(folder, folder.with_name("crashed"))


def test_unsaved_edits_are_offered_at_the_next_start(ui, model):
    ui.click_node("relu")
    ui.press("Ctrl+B")
    do.click_tensor(ui, "w")
    ui.press("Ctrl+E")
    np.save(model.with_name("eye.npy"), np.eye(3))
    ui.click(ui.window.findChild(QDialog, "constant_editor").buttons["load"])
    do.choose_file(ui, model.with_name("eye.npy"))
    with do.next_start(ui) as second:
        assert not do.banner_text(second), "they belong to a window that is still open"
    record = json.loads((crash(ui) / "record.json").read_text())
    assert (record["format"], record["version"]) == ("opscope-recovery", 1)
    with do.next_start(ui) as second:
        assert "model.onnx" in do.banner_text(second)
        do.click_banner(second, "Recover")
        snapshot = second.document.snapshot
        assert snapshot.modified and snapshot.path == model and len(snapshot.edits) == 2
        assert do.labels(second) == ["first", "second"]
        np.testing.assert_array_equal(snapshot.model.graph.constants["w"].array, np.eye(3))
    with do.next_start(ui) as third:
        assert not do.banner_text(third)


def test_an_undo_past_the_last_save_is_recovered_too(ui, model):
    ui.click_node("relu")
    for keys in ("Ctrl+B", "Ctrl+S", "Ctrl+Z"):
        ui.press(keys)
    crash(ui)
    with do.next_start(ui) as second:
        do.click_banner(second, "Recover")
        assert second.document.snapshot.modified and "relu" in do.labels(second)


def test_a_damaged_record_is_named_and_can_be_discarded(ui, model):
    ui.click_node("relu")
    ui.press("Ctrl+B")
    (folder := crash(ui)).joinpath("record.json").write_text('{"format": "opscope-rec')
    with do.next_start(ui) as second:
        do.click_banner(second, "Recover")
        assert "damaged" in do.banner_text(second)
    with do.next_start(ui) as third:
        do.click_banner(third, "Discard")
    assert not folder.exists()


def test_breakpoints_dragged_cards_and_the_view_come_back(ui, model):
    original, canvas = model.read_bytes(), ui.window.canvas
    ui.click_node("relu")
    ui.press("F9")
    start = canvas.point_of(do.node(ui, "relu").id)
    do.drag(ui, start, start + QPoint(120, 0))
    ui.press("Ctrl++")
    do.drag(ui, QPoint(10, 100), QPoint(60, 60))
    where, zoom = canvas.point_of(do.node(ui, "relu").id), canvas.camera.zoom
    boxes = canvas.live_scene.scene.boxes
    ui.press("Ctrl+W")
    ui.open(model)
    do.rest(ui)
    np.testing.assert_array_equal(canvas.live_scene.scene.boxes, boxes)
    assert (canvas.point_of(do.node(ui, "relu").id) - where).manhattanLength() <= 2
    assert canvas.camera.zoom == zoom and ui.window.runner.breakpoints.nodes == {"relu"}
    assert model.read_bytes() == original and not list(model.parent.glob("model.onnx?*"))


def test_state_from_another_version_is_reported_and_left_out(ui, model):
    ui.press("Ctrl+W")
    (file,) = state_folder().glob("models/*/record.json")
    record = json.loads(file.read_text())
    assert (record["format"], record["version"]) == ("opscope-state", 1)
    file.write_text(json.dumps(record | {"version": 2}))
    ui.open(model)
    assert "another version" in do.banner_text(ui) and ui.window.canvas.live_scene.scene
