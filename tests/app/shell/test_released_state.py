"""Every release's settings and per-model state come back in the window."""

import hashlib
import json
import os
import shutil

import pytest
from PySide6.QtCore import Qt

from opscope.app.settings import chosen_theme, recent_files, state_folder
from tests.support import user as do
from tests.support.released import RELEASES, unpack


@pytest.fixture(params=RELEASES)
def stored(request, tmp_path, ui):
    folder = unpack(request.param, tmp_path / "models")
    digest = hashlib.sha256(os.fsencode(folder / "model.onnx")).hexdigest()[:32]
    (record := state_folder() / "models" / digest).mkdir(parents=True)
    shutil.copy(folder / "state.json", record / "record.json")
    shutil.copy(folder / "settings.ini", state_folder())
    return folder


def holds(found, wanted):
    """Later releases may store more."""
    if isinstance(wanted, dict):
        return all(key in found and holds(found[key], item) for key, item in wanted.items())
    return found == wanted


def test_the_settings_come_back(ui, stored):
    with do.next_start(ui) as second:
        window = second.window
        assert chosen_theme() == "dark" and recent_files() == [stored / "model.onnx"]
        second.open(stored / "model.onnx")
        assert (window.runner.budget, window.runner.thumbnails) == (123_000_000, False)
        assert not window.canvas.shows_minimap
        assert window.dockWidgetArea(window.docks["Steps"]) == Qt.DockWidgetArea.LeftDockWidgetArea
        assert window.docks["Inspector"].width() >= 240
        assert window.docks["History"].isHidden() and not window.docks["Inspector"].isHidden()


def test_the_state_of_a_model_comes_back_whole(ui, stored):
    wanted = json.loads((stored / "state.json").read_text())["state"]
    viewpoint = wanted["view"].pop("viewpoint")
    ui.open(stored / "model.onnx")
    do.rest(ui)
    assert not do.banner_text(ui)
    assert ui.window.runner.breakpoints.nodes == {"flatten"}
    assert ui.window.canvas.camera.zoom == viewpoint["zoom"]
    found = json.loads(json.dumps({k: part.save() for k, part in ui.document.remembered.items()}))
    assert holds(found, wanted), found
