import os
import runpy
import sys

import numpy as np

from opscope.engine import Workspace
from tests.support.weighted_models import write_onnx


def _edited(path, value):
    ws = Workspace.open(path)
    ws.set_tensor("a", np.full((8, 8), value, "f"))
    return ws


def _played(script, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(script)])
    return runpy.run_path(str(script))["ws"].constant("a")[0, 0]


def test_a_script_on_another_drive_finds_its_model(tmp_path, monkeypatch):
    def across_drives(path, start):
        raise ValueError("path is on mount 'C:', start on mount 'D:'")

    ws = _edited(write_onnx(tmp_path / "c" / "m.onnx"), 2)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "relpath", across_drives)
        ws.export_script(tmp_path / "edits.py")
    assert _played(tmp_path / "edits.py", monkeypatch) == 2


def test_a_script_replaces_only_its_own_arrays(tmp_path, monkeypatch):
    model = write_onnx(tmp_path / "m.onnx")
    for name, value in (("edits.py", 2), ("edits.py", 3), ("edits.bak", 4)):
        _edited(model, value).export_script(tmp_path / name)
    assert [_played(tmp_path / name, monkeypatch) for name in ("edits.py", "edits.bak")] == [3, 4]
    assert len(list(tmp_path.glob("*.npz"))) == 2
