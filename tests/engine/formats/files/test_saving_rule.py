"""A save changes the model that was named, and no other."""

import json
import os
import shutil
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

from opscope.engine import OpscopeError, Workspace
from opscope.engine.formats.files import weights_file
from tests.support.ir_models import run_openvino
from tests.support.models import run_onnxruntime
from tests.support.weighted_models import (
    contents,
    contents_of_workspace,
    files_in,
    write_ir,
    write_model,
    write_onnx,
)

pytestmark = pytest.mark.skipif(os.name != "posix", reason="needs fork and links")
both_kinds = pytest.mark.parametrize("kind", ["onnx", "ir"])
FEEDS = {"x": np.ones((1, 8), "f")}


def edited(path):
    ws = Workspace.open(path)
    ws.fill_tensor("b", "zero")
    ws.rename_node(ws.nodes[1], "sum")
    return ws


def assert_saves(ws, path):
    ws.save(path)
    assert contents(path) == contents_of_workspace(ws) == contents_of_workspace(ws.open(path))


def test_random_saves_and_kills_change_only_the_model_that_is_saved(tmp_path):
    command = [sys.executable, "-m", "tests.support.random_saves", tmp_path, "10"]
    tally = json.loads(subprocess.check_output(command, cwd=Path(__file__).parents[4]))
    for kind in ("onnx", "ir"):
        assert tally[f"{kind} saved"] > 50
        assert tally[f"{kind} killed early"] and tally[f"{kind} killed late"]


@pytest.mark.parametrize(
    ("name", "why"),
    [
        ("m.v2", r"'m\.xml' keeps its weights there"),
        ("m", r"'m\.xml' keeps its weights there"),
        ("other.v2", "not this model's"),
        ("other.xml", "not this model's"),
        ("m.bin", "for the model's weights"),
    ],
)
def test_an_ir_does_not_take_a_bin_that_is_not_its_own(tmp_path, name, why):
    ws = edited(write_ir(tmp_path / "m.xml"))
    (tmp_path / "other.bin").write_bytes(b"something else")
    before = files_in(tmp_path)
    with pytest.raises(OpscopeError, match=why):
        ws.save(tmp_path / name, overwrite=True)
    assert files_in(tmp_path) == before


def test_files_of_the_same_name_that_are_no_models_do_not_stop_a_save(tmp_path):
    path = write_ir(tmp_path / "m.xml")
    path.with_suffix(".mapping").write_text('<?xml version="1.0"?><mapping/>')
    write_onnx(path.with_suffix(".onnx"))
    assert_saves(edited(path), path)


def test_an_ir_without_its_weights_does_not_adopt_others(tmp_path):
    path, other = write_ir(tmp_path / "m.xml"), write_ir(tmp_path / "other.xml")
    path.with_suffix(".bin").unlink()
    with pytest.raises(OpscopeError, match="missing weights"):
        Workspace.open(path).save(other)


def test_openvino_reads_the_old_ir_or_the_new_after_every_step(tmp_path, monkeypatch):
    path, seen, fsync = write_ir(tmp_path / "m.xml"), [], os.fsync
    ws = Workspace.open(path)
    ws.fill_tensor("a", "zero")
    ws.set_tensor("b", np.full(1, 5, "f"))

    def watched(descriptor):
        fsync(descriptor)
        seen.append(run_openvino(path, FEEDS)["y"][0, 0])

    monkeypatch.setattr(os, "fsync", watched)
    monkeypatch.delattr(os, "symlink")
    ws.save()
    assert seen == sorted(seen, reverse=True) and set(seen) == {9, 5}
    assert path.with_suffix(".bin").stat().st_size < 300


def test_repeated_saves_keep_one_file_of_edited_weights(tmp_path):
    ws = Workspace.open(path := write_onnx(tmp_path / "m.onnx"))
    original = files_in(tmp_path)
    for value in range(2, 6):
        ws.set_tensor("b", np.full(8, value, "f"))
        ws.save()
        assert run_onnxruntime(path, FEEDS)["y"][0, 0] == 8 + value
        assert [len(data) for n, data in files_in(tmp_path).items() if n not in original] == [32]
    for _ in ws.history:
        ws.undo()
    ws.save()
    assert files_in(tmp_path) == original


def test_save_as_with_edited_weights_stands_alone(tmp_path):
    ws = edited(write_onnx(tmp_path / "m.onnx"))
    ws.save(copy := tmp_path / "copy.onnx")
    ws.fill_tensor("b", "xavier")
    ws.save()
    (tmp_path / "w.data").unlink()
    assert contents(copy) == contents_of_workspace(ws)


@both_kinds
def test_an_unedited_save_is_byte_identical(tmp_path, kind):
    path, _ = write_model(tmp_path / "old", kind, 512)
    (new := tmp_path / "new").mkdir()
    before, ws = files_in(path.parent), Workspace.open(path)
    for target in (path, new / path.name, new / path.name):
        ws.save(target)
        assert files_in(target.parent) == before


@both_kinds
def test_a_model_in_a_hugging_face_cache_finds_its_weights(tmp_path, kind):
    path, weights = write_model(tmp_path / "snapshots" / "main", kind)
    (blobs := tmp_path / "blobs").mkdir()
    for name, file in (("aa", path), ("bb", weights)):
        file.symlink_to(os.path.relpath(file.rename(blobs / name), file.parent))
    before, ws = files_in(blobs), Workspace.open(path)
    ws.save()
    assert path.is_symlink()
    ws.rename_node("add", "sum")
    assert_saves(ws, path.with_stem("copy"))
    assert_saves(ws, path)
    assert files_in(blobs) == before


@both_kinds
def test_read_only_weights_stay(tmp_path, kind, monkeypatch):
    path, weights = write_model(tmp_path, kind)
    before, ws = weights.read_bytes(), edited(path)
    weights.chmod(0o444)
    monkeypatch.setattr(os, "access", lambda file, mode: bool(os.stat(file).st_mode & mode << 6))
    if kind == "ir":
        with pytest.raises(OpscopeError, match="read-only"):
            ws.save()
    else:
        assert_saves(ws, path)
    assert weights.read_bytes() == before


@both_kinds
def test_every_file_keeps_the_owner_group_and_permissions(tmp_path, kind):
    owner = (4321, 1234) if os.geteuid() == 0 else (os.geteuid(), max(os.getgroups()))
    for file in (files := write_model(tmp_path, kind)):
        os.chown(file, *owner)
        file.chmod(0o640)
    edited(files[0]).save()
    found = {(s.st_uid, s.st_gid, s.st_mode & 0o777) for s in map(os.stat, tmp_path.iterdir())}
    assert found == {(*owner, 0o640)}


@both_kinds
@pytest.mark.skipif(sys.platform != "linux", reason="looks into /proc")
def test_no_open_or_mapped_file_is_replaced_where_that_is_refused(tmp_path, kind, monkeypatch):
    monkeypatch.setattr(weights_file, "_IS_POSIX", False)
    monkeypatch.setattr(weights_file, "MAPPED_FROM", 0)
    path, _ = write_model(tmp_path, kind, 512)
    before, ws, replace = contents(path), edited(path), os.replace

    def as_on_windows(source, target):
        assert str(target) not in Path("/proc/self/maps").read_text()
        assert target not in [file.resolve() for file in Path("/proc/self/fd").iterdir()]
        replace(source, target)

    monkeypatch.setattr(os, "replace", as_on_windows)
    ws.constant("a")
    assert_saves(ws, path)
    ws.undo(), ws.undo()
    assert contents_of_workspace(ws) == before


@pytest.mark.parametrize("is_edited", [True, False])
@pytest.mark.parametrize("linked", ["m.bin", "m.bin m.xml", "m.xml"])
def test_an_ir_that_the_first_release_left_as_links_saves_as_files(tmp_path, linked, is_edited):
    hidden = tmp_path / f".opscope-saving-{zlib.crc32(b'm.xml'):x}-abcd" / "0"
    write_ir(hidden / "old" / "m.xml")
    (hidden / "current").symlink_to("old")
    for name in ("m.bin", "m.xml"):
        if name in linked:
            (tmp_path / name).symlink_to((hidden / "current" / name).relative_to(tmp_path))
        else:
            shutil.copy(hidden / "old" / name, tmp_path)
    path = tmp_path / "m.xml"
    assert_saves(edited(path) if is_edited else Workspace.open(path), path)
    assert {file.name: file.is_symlink() for file in tmp_path.iterdir()} == {
        "m.xml": False,
        "m.bin": False,
    }


def test_the_first_releases_spare_weights_are_needed_only_until_the_next_save(tmp_path):
    path = write_onnx(tmp_path / "m.onnx", location="m.onnx.0a1b2c3d.saving")
    before = contents(path)
    Workspace.open(path).save()
    (tmp_path / "m.onnx.0a1b2c3d.saving").unlink()
    assert contents(path) == before
