import os
import shutil

import numpy as np
import onnx
import pytest

from opscope.engine import OpscopeError, Workspace, limits
from tests.support.models import make_model, run_onnxruntime
from tests.support.saved import assert_same_outputs, open_awkward, saved_and_run, write_awkward

_CASE = "external_data_in_one_file"
_WEIGHTS = f"{_CASE}.data"


def _contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir() if file.is_file()}


def _pointing_to(path, location):
    model = onnx.load(path, load_external_data=False)
    for tensor in model.graph.initializer:
        tensor.external_data[0].value = location
    path.write_bytes(model.SerializeToString())


def test_save_as_takes_the_weights_along(tmp_path):
    (old := tmp_path / "old").mkdir()
    ws, feeds = open_awkward(_CASE, old)
    expected = ws.run(feeds)
    ws.save(tmp_path / "copy.onnx")
    shutil.rmtree(old)
    assert_same_outputs(run_onnxruntime(tmp_path / "copy.onnx", feeds), expected)


def test_a_second_model_never_spoils_the_weights_of_the_first(tmp_path):
    ws, feeds = open_awkward(_CASE, tmp_path)
    original = _contents(tmp_path)
    ws.save(tmp_path / "second.onnx")
    ws.fill_tensor("weight", "one")
    saved_and_run(ws, tmp_path / "second.onnx", feeds)
    assert original.items() <= _contents(tmp_path).items()


def test_a_model_that_outgrows_protobuf_gets_a_weights_file(tmp_path, monkeypatch):
    weights = {"w": np.arange(4096, dtype=np.float32)}
    node = onnx.helper.make_node("Add", ["x", "w"], ["y"])
    model = onnx.shape_inference.infer_shapes(make_model([node], {"x": [4096]}, ["y"], weights))
    onnx.save(model, path := tmp_path / "m.onnx")
    ws = Workspace.open(path)
    ws.rename_tensor("w", "v")
    monkeypatch.setattr(limits, "FILE_BYTES", limits.Limit("bytes", 10_000))
    saved_and_run(ws, path, {"x": np.ones(4096, np.float32)})
    assert path.stat().st_size < 1000


def test_gigabytes_of_weights_are_neither_read_nor_rewritten(tmp_path):
    path, _ = write_awkward("external_data_over_2gb", tmp_path)
    with (weights := path.with_suffix(".data")).open("wb") as file:
        file.truncate(8 << 30)  # a hole, which takes no room
    before = weights.stat()
    ws = Workspace.open(path)
    ws.insert_node("Relu", "hidden")
    ws.save()
    assert not Workspace.open(path).problems
    assert (weights.stat().st_ino, weights.stat().st_mtime_ns) == (
        before.st_ino,
        before.st_mtime_ns,
    )


@pytest.mark.parametrize("how", ["parent", "absolute", "link"])
def test_weights_outside_the_folder_are_read_only_when_allowed(how, tmp_path):
    (inner := tmp_path / "inner").mkdir()
    path, feeds = write_awkward(_CASE, inner)
    expected = run_onnxruntime(path, feeds)
    outside = (inner / _WEIGHTS).rename(tmp_path / _WEIGHTS)
    if how == "link":
        (inner / _WEIGHTS).symlink_to(outside)
    else:
        _pointing_to(path, f"../{_WEIGHTS}" if how == "parent" else str(outside))
    ws = Workspace.open(path)
    assert "outside the model's folder" in ws.problems[0].message
    with pytest.raises(OpscopeError, match="outside the model's folder"):
        ws.run(feeds)
    (other := tmp_path / "other").mkdir()
    ws.save(other / "m.onnx")
    assert [file.name for file in other.iterdir()] == ["m.onnx"]
    allowed = Workspace.open(path, allow_outside_weights=True)
    assert_same_outputs(allowed.run(feeds), expected)
    saved_and_run(allowed, other / "whole.onnx", feeds)


def test_a_hugging_face_cache_opens_and_its_blobs_are_never_written(tmp_path):
    blobs, snapshot = tmp_path / "blobs", tmp_path / "snapshots" / "abc" / "onnx"
    blobs.mkdir(), snapshot.mkdir(parents=True)
    path, feeds = write_awkward(_CASE, snapshot)
    expected = run_onnxruntime(path, feeds)
    for number, file in enumerate(list(snapshot.iterdir())):
        file.symlink_to(os.path.relpath(file.rename(blobs / f"{number:040}"), snapshot))
    before, ws = _contents(blobs), Workspace.open(path)
    assert_same_outputs(ws.run(feeds), expected)
    ws.fill_tensor("bias", "one")
    saved_and_run(ws, path, feeds)
    assert _contents(blobs) == before


@pytest.mark.parametrize("changed", [f"{_CASE}.onnx", _WEIGHTS])
def test_another_programs_change_is_noticed_before_it_is_overwritten(changed, tmp_path):
    ws, _ = open_awkward(_CASE, tmp_path)
    ws.rename_tensor("y", "z")
    with (tmp_path / changed).open("ab") as file:
        file.write(b"\x32\x01x")
    theirs = _contents(tmp_path)
    with pytest.raises(OpscopeError, match="another program has changed it"):
        ws.save()
    assert _contents(tmp_path) == theirs
    ws.save(overwrite=True)
    assert Workspace.open(tmp_path / f"{_CASE}.onnx").outputs == ["z"]
    ws.save()


def test_a_truncated_weights_file_is_named(tmp_path):
    path, feeds = write_awkward(_CASE, tmp_path)
    os.truncate(tmp_path / _WEIGHTS, 30)
    with pytest.raises(OpscopeError, match=f"'{_WEIGHTS}' is truncated"):
        Workspace.open(path).run(feeds)
