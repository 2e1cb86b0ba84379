"""Another program exports again while the model is open."""

import os
import shutil

import numpy as np
import pytest

from opscope.engine import OpscopeError, Workspace
from opscope.engine.formats.files import weights_file
from opscope.engine.formats.files.weights_file import WeightsChangedError
from tests.support.weighted_models import contents, files_in, write_model

SIZE = 512  # a megabyte of weights, which is not read as the model opens
pytestmark = pytest.mark.parametrize("kind", ["onnx", "ir"])


def feeds(value=1):
    return {"x": np.full((1, SIZE), value, "f")}


def export(folder, kind, value):
    """A moment later, even by a coarse clock."""
    files = write_model(folder, kind, SIZE, value)
    for file in files:
        os.utime(file, (value, value))
    return files


@pytest.fixture(params=["copied", "mapped"])
def way(request, monkeypatch):
    if request.param == "mapped":
        monkeypatch.setattr(weights_file, "MAPPED_FROM", 0)


@pytest.mark.parametrize("change", ["emptied", "overwritten"])
def test_every_use_is_refused_until_a_reload(tmp_path, kind, way, change):
    path, weights = export(tmp_path, kind, 1)
    ws = Workspace.open(path)
    ws.fill_tensor("b", "zero")
    handed_out, debugger = ws.constant("a"), ws.debug(feeds())
    ws.run(feeds()), ws.run(feeds(), optimize=True), debugger.step()
    os.truncate(weights, 0) if change == "emptied" else export(tmp_path, kind, 2)
    before = files_in(tmp_path)
    for use in (
        lambda: ws.run(feeds(3)),
        lambda: ws.run(feeds(3), optimize=True),
        lambda: ws.debug(feeds(3)),
        lambda: ws.save(path.with_stem("copy")),
        lambda: ws.save(overwrite=True),
        lambda: debugger.tensor("a"),
        debugger.resume,
    ):
        with pytest.raises(WeightsChangedError, match="reload the model"):
            use()
    assert (handed_out == 1).all() and files_in(tmp_path) == before
    export(tmp_path, kind, 2)
    ws.reload()
    debugger.resume()
    assert len(ws.history) == 1
    for outputs in (ws.run(feeds()), ws.run(feeds(), optimize=True), debugger.outputs()):
        assert (outputs["y"] == 2 * SIZE).all()


def test_a_weight_is_never_read_from_the_new_file(tmp_path, kind, way):
    ws = Workspace.open(export(tmp_path, kind, 1)[0])
    export(tmp_path, kind, 2)
    for use in (lambda: ws.constant("a"), lambda: ws.set_element("a", (0, 0), 5)):
        with pytest.raises(WeightsChangedError):
            use()


@pytest.mark.skipif(os.name != "posix", reason="elsewhere the file is not kept open")
def test_weights_outlast_a_file_that_is_deleted_and_made_again(tmp_path, kind, way):
    path, _ = export(tmp_path / "out", kind, 1)
    ws, before = Workspace.open(path), contents(path)
    shutil.rmtree(path.parent)
    export(path.parent, kind, 2)
    assert (ws.run(feeds())["y"] == SIZE + 1).all()
    ws.save(copy := path.with_stem("copy"))
    assert contents(copy) == before != contents(path)


def test_a_save_of_our_own_is_no_change(tmp_path, kind, way):
    ws = Workspace.open(export(tmp_path, kind, 1)[0])
    ws.fill_tensor("a", "zero")
    ws.save()
    ws.undo()
    assert (ws.run(feeds())["y"] == SIZE + 1).all()


def test_a_reload_loses_an_edit_only_with_leave(tmp_path, kind):
    path, _ = write_model(tmp_path, kind)
    ws, other = Workspace.open(path), Workspace.open(path)
    ws.rename_node("add", "mine")
    ws.set_tensor("b", np.full(8, 7, "f"))
    other.rename_node("add", "theirs")
    other.save()
    with pytest.raises(OpscopeError, match="no node is named 'add'"):
        ws.reload()
    assert ws.nodes == ["dot", "mine"]
    ws.reload(force=True)
    assert ws.nodes == ["dot", "theirs"] and ws.constant("b")[0] == 7
    ws.save()
    ws.undo()
    with pytest.raises(OpscopeError, match="past the last save"):
        ws.reload()
