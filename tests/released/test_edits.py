"""Every release's recovery record and exported script give the model that the release saved."""

import inspect
import json
import os
import runpy
import sys

import onnx
import pytest

from opscope.app.editing.journal import replay
from opscope.engine import Workspace
from opscope.engine.editing.base import Edit
from tests.support.released import RELEASES, unpack


@pytest.fixture(params=RELEASES)
def stored(request, tmp_path):
    return unpack(request.param, tmp_path / "models")


def assert_same_model(path, expected):
    found, wanted = onnx.load(path), onnx.load(expected)
    assert found.graph == wanted.graph
    assert list(found.functions) == list(wanted.functions)
    assert list(found.opset_import) == list(wanted.opset_import)


def test_the_recovery_record_replays_whole(stored):
    record = json.loads((stored / "recovery/record.json").read_text())
    os.utime(stored / "model.onnx", ns=(record["stamp"][1],) * 2)
    session, warning = replay(stored / "recovery")
    ws = Workspace(session)
    assert warning == ""
    assert len(ws.history) == len(record["calls"])
    assert ws.node("scale").get_memory_dependencies() == {"/head/pool"}
    assert ws.node("scale").get_output_layout().padding.fill == 0.5
    ws.save(stored / "recovered.onnx")
    assert_same_model(stored / "recovered.onnx", stored / "edited.onnx")


def test_the_script_runs(stored, monkeypatch):
    monkeypatch.setattr(sys, "argv", ["script.py"])
    runpy.run_path(str(stored / "script.py.txt"))
    assert_same_model(stored / "model.edited.onnx", stored / "edited.onnx")


def test_the_saved_model_opens_with_its_primitives(stored):
    ws = Workspace.open(stored / "edited.onnx")
    assert [problem for problem in ws.problems if problem.severity == "error"] == []
    assert ws.layout("scores").dims == (2, 4)
    ws.save(stored / "again.onnx")
    assert (stored / "again.onnx").read_bytes() == (stored / "edited.onnx").read_bytes()


def kinds_of(edit):
    return {kind for child in edit.__subclasses__() for kind in (child, *kinds_of(child))}


def test_every_edit_is_recorded_as_a_call_that_the_workspace_takes():
    edits = [x for x in kinds_of(Edit) if not inspect.isabstract(x) and x.call is Edit.call]
    assert len(edits) > 30
    for edit in edits:
        method, fields = edit.recorded_as
        inspect.signature(getattr(Workspace, method)).bind("self", *fields)
        assert set(fields) <= set(edit.__dataclass_fields__), edit
