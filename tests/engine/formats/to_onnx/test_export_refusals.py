"""What a conversion to ONNX says when it cannot be done."""

import numpy as np
import openvino as ov
import openvino.opset13 as o
import pytest

from opscope.engine import Workspace
from opscope.engine.errors import FileError
from opscope.engine.formats.to_onnx.refusal import NotStandardError
from tests.support.cli import opscope
from tests.support.ir_models import LegacyNet, noise, openvino_model
from tests.support.models import run_onnxruntime

X = noise(1, 3, 6, 6)


def test_every_unknown_layer_is_named_and_the_offered_cut_converts(tmp_path):
    net, out = LegacyNet(), tmp_path / "out.onnx"
    relu = net.add("ReLU", "relu", [net.input("x", X)], [X.shape])
    net.add("Second", "b", [net.add("First", "a", [relu], [X.shape])], [X.shape])
    net.add("TanH", "other", [relu], [X.shape])
    path = net.save(tmp_path / "net.xml")
    with pytest.raises(NotStandardError) as caught:
        Workspace.open(path).save(out)
    assert (caught.value.nodes, caught.value.cut) == (("a", "b"), ("other", "relu"))
    refused = opscope("convert", path, out)
    assert refused.status and not out.exists()
    assert "'a' (First)" in refused.err and "--output other --output relu" in refused.err
    assert opscope("convert", path, out, "--output", "other", "--output", "relu").status == 0
    np.testing.assert_array_equal(run_onnxruntime(out, {"x": X})["relu"], X.clip(0))


def test_missing_weights_are_named(tmp_path):
    net = LegacyNet()
    net.add("ScaleShift", "y", [net.input("x", X)], [X.shape], weights=noise(3))
    (path := net.save(tmp_path / "net.xml")).with_suffix(".bin").unlink()
    with pytest.raises(FileError, match=r"net\.bin"):
        Workspace.open(path).save(tmp_path / "out.onnx")


def test_prior_boxes_need_fixed_sizes(tmp_path):
    def build(x):
        cells = o.gather(o.shape_of(x), [2, 3], 0)
        return o.prior_box(cells, np.int64([60, 60]), {"offset": 0.5, "min_size": [9.0]})

    model, feeds = openvino_model(build, [X], dynamic=True)
    ov.save_model(model, path := tmp_path / "net.xml")
    ws, out = Workspace.open(path), tmp_path / "out.onnx"
    with pytest.raises(NotStandardError, match="fixed sizes"):
        ws.save(out)
    ws.set_input_shape("x0", X.shape)
    ws.save(out)
    np.testing.assert_array_equal(run_onnxruntime(out, feeds)["y0"], ws.run(feeds)["y0"])


def test_a_type_that_the_standard_operator_lacks_is_named(tmp_path):
    model, _ = openvino_model(o.negative, [np.uint8([1, 2])])
    ov.save_model(model, path := tmp_path / "net.xml")
    with pytest.raises(NotStandardError, match=r"Neg.*cannot be uint8"):
        Workspace.open(path).save(tmp_path / "out.onnx")
