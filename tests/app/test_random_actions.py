"""Random clicks and keys raise nothing, and Opscope never fails at a node.

OPSCOPE_ACTIONS sets their number and adds the corpus's small models; OPSCOPE_SEED sets the seed.
"""

import faulthandler
import os
import shutil
import sys
import threading
import traceback
from pathlib import Path

import numpy as np
import onnx
import openvino as ov
import pytest
from PySide6.QtGui import QDesktopServices, QImage

from opscope.app.panels.palette import Palette
from opscope.engine.failures import log_path
from opscope.engine.formats.registry import has_model_suffix
from opscope.engine.ops.convolution.conv import Conv
from opscope.resources import SAMPLES, sample_path
from tests.support import awkward_models
from tests.support.ir_models import LegacyNet, noise, small_ir
from tests.support.models import doubling_loop
from tests.support.random_actions import RandomUser

_COUNT = int(os.environ.get("OPSCOPE_ACTIONS", 300))
_SEED = int(os.environ.get("OPSCOPE_SEED", 0))
_MOST_CORPUS_BYTES = 300_000
_MOST_GROWTH_KB = 3_000_000


def _models(folder):
    for stem in SAMPLES:
        shutil.copy(sample_path(stem), folder)
    onnx.save(doubling_loop(3), folder / "loop.onnx")
    for build in (awkward_models.nested_local_functions, awkward_models.branch_reads_outer_scope):
        onnx.save(build().model, folder / f"{build.__name__}.onnx")
    for name in ("modern", "twin"):
        ov.save_model(small_ir(), folder / f"{name}.xml", compress_to_fp16=name == "twin")
    net, shape = LegacyNet(), (1, 3, 8, 8)
    scaled = net.add("ScaleShift", "s", [net.input("x", noise(*shape))], [shape], weights=noise(3))
    net.add("ReLU", "relu", [scaled], [shape])
    net.save(folder / "legacy.xml")
    if "OPSCOPE_ACTIONS" in os.environ and "OPSCOPE_CORPUS" in os.environ:
        for model in filter(has_model_suffix, Path(os.environ["OPSCOPE_CORPUS"]).glob("*/*")):
            files = [model, *filter(Path.exists, map(model.with_suffix, (".bin", ".data")))]
            is_small = sum(file.stat().st_size for file in files) < _MOST_CORPUS_BYTES
            if (is_small and model.parent.name != "operators") or model.stem == "silero_vad":
                for file in files:
                    shutil.copyfile(file, folder / file.name)
    return sorted(filter(has_model_suffix, folder.iterdir()))


def _data(folder):
    np.save(folder / "digit.npy", noise(1, 1, 28, 28))
    np.savez(folder / "arrays.npz", x=noise(2, 3))
    picture = QImage(24, 16, QImage.Format.Format_RGB32)
    picture.fill(0x3070B0)
    picture.save(str(folder / "picture.png"))
    (folder / "labels.txt").write_text("zero\none\n")
    return [folder / name for name in ("digit.npy", "arrays.npz", "picture.png", "labels.txt")]


def _guard_memory(user, done, capsys):
    """Nothing can interrupt an action that keeps allocating, so say which it is and exit."""
    import resource  # Windows has none

    start = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    while not done.wait(0.1):
        if resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - start > _MOST_GROWTH_KB:
            with capsys.disabled():
                print(f"memory ran away after {user.history[-25:]}", flush=True)
                faulthandler.dump_traceback(sys.__stderr__)
                os._exit(1)


@pytest.fixture
def play(ui, tmp_path, monkeypatch, capsys):
    """Takes actions, and gives the user and each distinct fault with the actions before it."""
    for variable in ("XDG_STATE_HOME", "XDG_DATA_HOME"):
        monkeypatch.setenv(variable, str(tmp_path / variable))
    monkeypatch.setattr(QDesktopServices, "openUrl", lambda url: True)
    (folder := tmp_path / "files").mkdir()
    user = RandomUser(ui, _SEED, folder, _models(folder), _data(folder))

    def play(count, until_a_fault=False):
        monkeypatch.setattr(sys, "excepthook", lambda _, error, __: ui.crashes.append(error))
        faults, logged = {}, 0
        for number in range(count):
            user.act()
            found = ["".join(traceback.format_exception(error)) for error in ui.crashes]
            ui.crashes.clear()
            if log_path().exists() and len(log := log_path().read_text("utf-8")) > logged:
                found, logged = found or [log[logged:]], len(log)
            for text in found:
                place = [line for line in text.splitlines() if line.startswith("  File")][-1:]
                story = f"action {number}, after {user.history[-8:]}:\n{text}"
                if faults.setdefault(str(place), story) is story and not until_a_fault:
                    with capsys.disabled():
                        print(story, flush=True)
            if faults and until_a_fault:
                break
        return user, "\n".join(faults.values())

    done = threading.Event()
    if sys.platform == "linux":
        threading.Thread(target=_guard_memory, args=(user, done, capsys), daemon=True).start()
    yield play
    done.set()


def test_random_actions_raise_nothing(ui, play):
    user, faults = play(_COUNT)
    print(f"{_COUNT} actions, {len(user.commands_run)} commands, dialects {sorted(user.dialects)}")
    if faults:
        pytest.fail(faults, pytrace=False)
    assert len(user.dialects) > 1
    assert len(user.commands_run) > len(ui.window.commands.records) / 3


@pytest.mark.parametrize(("owner", "method"), [(Palette, "_list"), (Conv, "infer")])
def test_a_planted_fault_is_found(owner, method, play, monkeypatch):
    """One that raises in the window, and one that the window only lists as a problem."""
    monkeypatch.setattr(owner, method, lambda self, *_: self.planted)
    assert "planted" in play(300, until_a_fault=True)[1]
