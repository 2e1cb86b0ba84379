import runpy
import sys
import threading

import onnx
import pytest

from opscope.engine.errors import FileError
from opscope.engine.session import Session
from tests.support import user as do
from tests.support.weighted_models import write_onnx


def types_in(path):
    return [node.op_type for node in onnx.load(path).graph.node]


def bypass_relu(ui):
    ui.click_node("relu")
    ui.press("Ctrl+B")


def change_on_disk(path):
    other = onnx.load(path)
    other.graph.node[1].op_type = "Sigmoid"
    onnx.save(other, path)


def test_save_writes_the_edit_and_undo_brings_the_bytes_back(ui, model):
    original = model.read_bytes()
    bypass_relu(ui)
    assert ui.window.isWindowModified()
    ui.press("Ctrl+S")
    assert types_in(model) == ["MatMul", "MatMul"] and not ui.window.isWindowModified()
    ui.press("Ctrl+Z")
    ui.press("Ctrl+S")
    assert model.read_bytes() == original


def test_save_as_leaves_the_original_and_warns_of_errors(ui, model):
    original = model.read_bytes()
    ui.click_node("relu")
    ui.press("Del")
    ui.press("Ctrl+Shift+S")
    do.choose_file(ui, model.with_name("other"))
    assert ui.document.snapshot.path == model.with_name("other.onnx")
    assert "a runtime will refuse it" in do.banner_text(ui) and model.read_bytes() == original


def test_unsaved_edits_are_asked_about(ui, model):
    bypass_relu(ui)
    ui.press("Ctrl+W")
    do.answer(ui, "Cancel")
    assert ui.document.snapshot.modified
    ui.press("Ctrl+W")
    do.answer(ui, "Save")
    assert ui.document.snapshot is None and types_in(model) == ["MatMul", "MatMul"]


def test_another_programs_change_is_offered_for_reloading(ui, model):
    change_on_disk(model)
    do.click_banner(ui, "Reload")
    assert do.node(ui, "relu").type == "Sigmoid"


def test_changed_weights_are_reloaded_with_the_unsaved_edits(ui, tmp_path):
    ui.open(write_onnx(path := tmp_path / "m.onnx", 512))
    do.rest(ui)
    ui.click_node("add")
    ui.press("Ctrl+B")
    (tmp_path / "w.data").write_bytes(b"")
    ui.press("F5")
    write_onnx(path, 512, value=2)
    ui.qtbot.wait(600)
    do.click_banner(ui, "Reload")
    assert do.labels(ui) == ["dot"] and ui.window.isWindowModified()
    assert ui.document.snapshot.model.graph.constants["a"].array[0, 0] == 2


def test_a_reload_asks_before_it_loses_an_edit(ui, model):
    bypass_relu(ui)
    model.unlink()
    ui.qtbot.wait(600)  # an exporter that takes its time
    write_onnx(model)
    do.click_banner(ui, "Reload")
    assert "no node is named 'relu'" in do.banner_text(ui) and ui.window.isWindowModified()
    do.click_banner(ui, "Reload without them")
    assert do.labels(ui) == ["dot", "add"]


@pytest.mark.parametrize("fails", [False, True])
def test_quitting_waits_for_a_save_and_stays_if_that_fails(ui, model, monkeypatch, fails):
    save, may_end = Session.save, threading.Event()

    def slow(session, path, *arguments):
        may_end.wait(20)
        if fails:
            raise FileError(path, "the disk is full")
        save(session, path, *arguments)

    monkeypatch.setattr(Session, "save", slow)
    ui.press("Ctrl+Shift+S")
    with monkeypatch.context() as patch:
        patch.setattr(ui, "wait", lambda: None)  # the window is not idle meanwhile
        do.choose_file(ui, model.with_name("other"))
    assert not ui.window.close() and "Waiting for the save" in do.banner_text(ui)
    may_end.set()
    ui.qtbot.waitUntil(lambda: "disk is full" in do.banner_text(ui) or not ui.window.isVisible())
    assert ui.window.isVisible() == fails != model.with_name("other.onnx").exists()


def test_another_programs_change_is_overwritten_only_when_asked(ui, model):
    bypass_relu(ui)
    change_on_disk(model)
    ui.press("Ctrl+S")
    assert "Sigmoid" in types_in(model)
    ui.qtbot.wait(600)  # the watcher's own notice must not take the question away
    do.click_banner(ui, "Overwrite")
    assert types_in(model) == ["MatMul", "MatMul"]


def test_the_history_exports_as_a_script_that_repeats_it(ui, model, monkeypatch):
    bypass_relu(ui)
    do.from_menu(ui, "File", "Export the edits as a Python script…")
    do.choose_file(ui, script := model.with_name("edits.py"))
    monkeypatch.setattr(sys, "argv", [str(script), str(model), str(model.with_name("again.onnx"))])
    runpy.run_path(str(script), run_name="__main__")
    ui.press("Ctrl+S")
    assert model.with_name("again.onnx").read_bytes() == model.read_bytes()
