import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

from opscope.engine import OpscopeError, Workspace
from tests.support.interrupted_saves import edit
from tests.support.models import run_onnxruntime
from tests.support.saved import write_awkward

_CASE = "external_data_in_one_file"
pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork, links and file limits")


def _files(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


@pytest.mark.parametrize("is_external", [True, False])
def test_a_kill_at_any_stage_leaves_the_old_model_or_the_new(is_external, tmp_path):
    (source := tmp_path / "source").mkdir()
    path, feeds = write_awkward(_CASE, source)
    if not is_external:
        onnx.save(onnx.load(path), path)
    ws = Workspace.open(path)
    old = ws.run(feeds)["y"]
    edit(ws)
    new = ws.run(feeds)["y"]
    command = [sys.executable, "-m", "tests.support.interrupted_saves", path, tmp_path / "out"]
    subprocess.run(command, check=True, cwd=Path(__file__).parents[4])
    states = []
    for folder in sorted((tmp_path / "out").iterdir(), key=lambda folder: int(folder.name)):
        got = run_onnxruntime(folder / path.name, feeds)["y"]
        states.append("old" if got.shape == old.shape else "new")
        np.testing.assert_allclose(got, old if states[-1] == "old" else new)
        Workspace.open(folder / path.name).save()
        assert not list(folder.glob(".*")), "the next save clears up"
    assert states == sorted(states, reverse=True)
    assert states.count("old") > 3 and states.count("new") > 3


@pytest.mark.parametrize("room", [0, 100, 300])
def test_a_full_disk_leaves_the_old_files_and_the_edits(room, tmp_path):
    import resource

    path, _ = write_awkward(_CASE, tmp_path)
    ws, before = Workspace.open(path), _files(tmp_path)
    edit(ws)
    limit = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limit[1]))
    try:
        with pytest.raises(OpscopeError, match="could not be saved"):
            ws.save()
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limit)
    assert _files(tmp_path) == before
    ws.save()
    assert Workspace.open(path).layout("y").dims == (2, 20)


@pytest.mark.parametrize("locked", ["folder", "file"])
def test_what_is_read_only_opens_and_is_not_replaced(locked, tmp_path, monkeypatch):
    (folder := tmp_path / "locked").mkdir()
    path, _ = write_awkward(_CASE, folder)
    (folder if locked == "folder" else path).chmod(0o555)
    if os.geteuid() == 0:  # who may write anything
        monkeypatch.setattr(os, "access", lambda file, _: bool(os.stat(file).st_mode & 0o200))
    ws, before = Workspace.open(path), _files(folder)
    edit(ws)
    with pytest.raises(OpscopeError, match="read-only"):
        ws.save()
    ws.save(tmp_path / "elsewhere.onnx")
    assert _files(folder) == before
    folder.chmod(0o755)


def test_a_save_keeps_the_files_permissions_and_follows_a_link(tmp_path):
    path, _ = write_awkward("unnamed_nodes", tmp_path)
    path.chmod(0o640)
    (link := tmp_path / "latest.onnx").symlink_to(path.name)
    ws = Workspace.open(link)
    ws.rename_tensor("y", "z")
    ws.save()
    assert link.is_symlink() and path.stat().st_mode & 0o777 == 0o640
    assert Workspace.open(path).outputs == ["z"]
