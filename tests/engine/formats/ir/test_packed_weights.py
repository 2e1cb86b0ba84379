"""Weights of fewer than 8 bits, as a compressed language model holds them."""

import numpy as np
import openvino as ov
import openvino.opset16 as o
import pytest

from opscope.engine import Workspace
from tests.differential.draws import Draw
from tests.differential.ir_cases import PACKED_TYPES, packed_constant
from tests.support.ir_models import assert_runs_and_exports, noise, openvino_model, run_openvino


@pytest.fixture(params=PACKED_TYPES)
def saved(request, tmp_path):
    codes = packed_constant(Draw(0), request.param, [7, 13])
    codes.friendly_name = "codes"

    def build(x):
        return o.matmul(x, o.multiply(o.convert(codes, "f32"), noise(7, 1)), False, True)

    model, feeds = openvino_model(build, [noise(2, 13)])
    ov.save_model(model, path := tmp_path / "packed.xml", compress_to_fp16=False)
    return path, feeds


def reference(path, feeds):
    """With the weights as an output too, so that no product on rounded inputs replaces them."""
    model = ov.Core().read_model(path)
    model.add_outputs([n.output(0) for n in model.get_ops() if n.get_type_name() == "Multiply"])
    return {"y0": run_openvino(model, feeds)["y0"]}


def test_they_run_and_export(saved):
    assert_runs_and_exports(*saved, reference(*saved))


def test_they_are_saved_byte_for_byte(saved, tmp_path):
    Workspace.open(saved[0]).save(copy := tmp_path / "copy.xml")
    for suffix in (".xml", ".bin"):
        assert copy.with_suffix(suffix).read_bytes() == saved[0].with_suffix(suffix).read_bytes()


def test_edited_ones_read_back_in_openvino(saved, tmp_path):
    path, feeds = saved
    ws = Workspace.open(path)
    before = ws.run(feeds)["y0"]
    ws.set_tensor("codes", ws.constant("codes")[::-1])
    ws.save(edited := tmp_path / "edited.xml")
    expected = reference(edited, feeds)["y0"]
    assert not np.allclose(expected, before)
    for each in (ws, Workspace.open(edited)):
        np.testing.assert_allclose(each.run(feeds)["y0"], expected, 1e-4, 1e-4)
