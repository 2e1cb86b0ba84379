"""Exports, run in ONNX Runtime, against LiteRT's reference kernels."""

import numpy as np
import pytest

from opscope.engine import OpscopeError, Workspace
from tests.engine.dialects.tflite.test_tflite_control import accumulator, add_step, calling, vector
from tests.engine.dialects.tflite.test_tflite_layers import SCHEMES, bias_type, operands
from tests.engine.formats.tflite.test_tflite_write import CONV, network
from tests.support.tflite_files import File, T, constant, draw, fed, single
from tests.support.tflite_peer import exported


def assert_exports(file, folder, tolerance=1e-5):
    """Codes may be off by one in 256. Returns how many nodes of each type there are."""
    workspace = Workspace.open(file.save(folder))
    outputs, counts = exported(workspace, folder / "model.onnx", file.feeds)
    for name, want in next(file.reference()).items():
        assert (outputs[name].dtype, outputs[name].shape) == (want.dtype, want.shape)
        allowed = tolerance * np.abs(want).max() if want.dtype.kind == "f" else want.itemsize
        allowed *= workspace.quantisation(name) is not None or want.dtype.kind == "f"
        np.testing.assert_allclose(outputs[name].astype(float), want, 0, allowed)
    return counts


@pytest.mark.parametrize("scheme", SCHEMES)
def test_layers_in_each_scheme(scheme, tmp_path):
    rng, tolerance = np.random.default_rng(0), 1e-2 if "dynamic" in scheme else 1e-5
    more = bias_type(scheme) | {"fused_activation_function": "RELU6"}
    *given, y = operands(rng, scheme, (2, 7, 6, 5), (8, 3, 2, 5))
    counts = assert_exports(single("CONV_2D", given, y, **CONV, **more), tmp_path, tolerance)
    assert counts["Conv"] == 1 and bool(counts["DequantizeLinear"]) == (scheme != "float")
    *given, y = operands(rng, scheme, (3, 70), (20, 70))
    assert_exports(single("FULLY_CONNECTED", given, y, **more), tmp_path, tolerance)


@pytest.mark.parametrize("dtype", ["f4", "i1"])
def test_only_the_ends_are_transposed(dtype, tmp_path):
    counts = assert_exports(network(dtype), tmp_path)
    assert counts["Transpose"] == 2 and counts["QuantizeLinear"] == 3 * (dtype == "i1")


BETWEEN_LAYERS = {
    "ADD": lambda x: ([x, constant([1, 2, 3, 4], "f4")], {}),
    "MUL": lambda x: ([x, x], {}),
    "HARD_SWISH": lambda x: ([x], {}),
    "SOFTMAX": lambda x: ([x], {"beta": 1.0}),
    "CONCATENATION": lambda x: ([x, x], {"axis": 2}),
    "PAD": lambda x: ([x, constant([[0, 0], [1, 2], [0, 3], [0, 0]])], {}),
    "MEAN": lambda x: ([x, constant([1])], {"keep_dims": True}),
    "SLICE": lambda x: ([x, constant([0, 1, 2, 0]), constant([1, 3, -1, 4])], {}),
    "GATHER": lambda x: ([x, constant([3, 1, 1, 0])], {"axis": 3}),
    "RESIZE_BILINEAR": lambda x: ([x, constant([9, 11])], {"half_pixel_centers": True}),
}


@pytest.mark.parametrize("op_type", BETWEEN_LAYERS)
def test_no_transpose_between_layers(op_type, tmp_path):
    rng, file, (a, b, y) = np.random.default_rng(0), File(), (T(), T(), T())
    x, w, bias, _ = operands(rng, "float", (1, 7, 6, 4), (4, 3, 3, 4))
    reads, options = BETWEEN_LAYERS[op_type](a)
    first, last = (("CONV_2D", [i, w, bias], [o], CONV) for i, o in ((x, a), (b, y)))
    file.subgraph([first, (op_type, reads, [b], options), last], [y])
    assert assert_exports(file, tmp_path)["Transpose"] == 2


@pytest.mark.parametrize("taken", [False, True])
def test_if(tmp_path, taken):
    inputs = [fed([taken], bool), fed([1, 2, 3]), fed([4, 5, 6])]
    file = calling("IF", inputs, vector(), then=1, **{"else": 2})
    add_step(file, "ADD")
    add_step(file, "MUL")
    assert assert_exports(file, tmp_path)["If"] == 1


@pytest.mark.parametrize("start", [1, 4])
def test_while(tmp_path, start):
    given = [fed(start, "i4"), draw(np.random.default_rng(0), "f4", (3,))]
    file = calling("WHILE", given, [T("i4"), vector()], cond=1, body=2)
    count, x, going, later, y = T("i4"), vector(), T(bool), T("i4"), vector()
    file.subgraph([("LESS", [count, constant(4)], [going], {})], [going], [count, x])
    steps = [("ADD", [count, constant(1)], [later], {}), ("COS", [x], [y], {})]
    file.subgraph(steps, [later, y], [count, x])
    assert assert_exports(file, tmp_path)["Loop"] == 1


def test_state_is_refused_by_name(tmp_path):
    workspace = Workspace.open(accumulator("f4").save(tmp_path))
    with pytest.raises(OpscopeError, match="'READ_VARIABLE#2'.*keeps state"):
        workspace.save(tmp_path / "model.onnx")
