"""LiteRT as the reference: the rounding of its default kernels, and faults planted in them."""

import numpy as np
import pytest

from opscope.engine import OpscopeError, Workspace
from opscope.engine.compare.runtimes.process import RuntimeProcess
from opscope.resources import sample_path
from tests.engine.dialects.tflite.test_tflite_layers import operands
from tests.engine.formats.tflite.test_tflite_write import CONV
from tests.support.cli import opscope
from tests.support.tflite_files import File, constant, result

ROUNDING = "differs by rounding, and not by a fault"


def stack(scheme, depth=6):
    rng, file, layers = np.random.default_rng(0), File(), []
    x = None
    for index in range(depth):
        first, w, b, y = operands(rng, scheme, (1, 12, 12, 16), (16, 3, 3, 16))
        x = x or first
        if x.scale:
            b = constant(np.zeros(16), scale=np.float32(x.scale) * np.float32(w.scale))
            y = result(rng, x.dtype, 10)
        w.fields, b.fields = {"name": f"w{index}"}, {"name": f"b{index}"}
        y.fields, y.shape = {"name": f"y{index}"}, first.values.shape
        layers.append(("CONV_2D", [x, w, b], [x := y], CONV))
    file.subgraph(layers, [x])
    return file


@pytest.mark.parametrize("scheme", ["int8 per channel", "dynamic"])
def test_rounding_is_told_as_such(scheme, tmp_path):
    file = stack(scheme)
    verdict = Workspace.open(file.save(tmp_path)).compare("litert", file.feeds)
    assert not verdict.differs() and not verdict.cause
    assert ROUNDING in str(verdict) and verdict.headline.endswith("rounding.")


def test_a_tolerance_of_ones_own_counts_rounding_too(tmp_path):
    path = stack("int8 per channel").save(tmp_path)
    assert opscope("compare", path, "--against", "litert").status == 0
    assert opscope("compare", path, "--against", "litert", "--rtol", "1e-6").status == 1
    exact = opscope("compare", path, "--against", "litert", "--level", "disabled", "--rtol", "0")
    assert exact.status == 0 and "they are identical" in exact.out


def with_default_kernels_on(faulty, monkeypatch):
    run = RuntimeProcess.run

    def planted(self, path, feeds, level=None, **more):
        return run(self, path if level == "disabled" else faulty, feeds, level, **more)

    monkeypatch.setattr(RuntimeProcess, "run", planted)


@pytest.mark.parametrize("scheme", ["float", "int8 per channel", "dynamic per channel"])
def test_a_faulty_kernel_is_named(scheme, tmp_path, monkeypatch):
    file = stack(scheme)
    workspace = Workspace.open(file.save(tmp_path))
    workspace.set_tensor("w3", workspace.constant("w3")[:, ::-1])
    workspace.save(tmp_path / "faulty.tflite")
    workspace.undo()
    with_default_kernels_on(tmp_path / "faulty.tflite", monkeypatch)
    verdict = workspace.compare("litert", file.feeds)
    assert (verdict.outputs_agree, verdict.cause) == (False, ["CONV_2D#3"])
    assert ROUNDING not in str(verdict)


def test_one_code_on_every_element_is_no_rounding(tmp_path, monkeypatch):
    file = stack("int8", 2)
    workspace = Workspace.open(file.save(tmp_path))
    step = workspace.quantisation("y1").scale / workspace.quantisation("b1").scale
    workspace.set_tensor("b1", np.full(16, round(step), np.int32))
    workspace.save(tmp_path / "faulty.tflite")
    workspace.undo()
    with_default_kernels_on(tmp_path / "faulty.tflite", monkeypatch)
    verdict = workspace.compare("litert", file.feeds)
    assert verdict.differs() and verdict.cause == ["CONV_2D#1"] and ROUNDING not in str(verdict)


def test_what_it_cannot_take(tmp_path):
    with pytest.raises(OpscopeError, match="LiteRT loads only .tflite files"):
        Workspace.open(sample_path("digits")).compare("litert")
    with pytest.raises(OpscopeError, match="no provider 'GPU'"):
        Workspace.open(stack("float", 1).save(tmp_path)).compare("litert", provider="GPU")
