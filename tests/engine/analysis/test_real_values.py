import numpy as np
import pytest
from onnx.helper import make_node

from opscope.engine import OpscopeError
from opscope.engine.analysis.real_values import find_quantisation
from opscope.engine.dialects.registry import Binder
from tests.support.models import make_model, session_of

X = np.random.default_rng(8).uniform(-1, 1, (4, 3)).astype(np.float32)
W = np.arange(-3, 3, dtype=np.int8).reshape(3, 2)
CONSTANTS = {
    "scale": np.float32(0.01),
    "zero": np.uint8(120),
    "w": W,
    "w_scale": np.array([0.5, 0.25], np.float32),
    "w_zero": np.array([1, -1], np.int8),
}
REAL_W = (W - CONSTANTS["w_zero"]) * CONSTANTS["w_scale"]


def real_values(nodes, name):
    session = session_of(make_model(nodes, {"x": X}, nodes[-1].output, CONSTANTS))
    machine = session.machine({"x": X})
    machine.finish()
    found = find_quantisation(session.model.graph, name, Binder(session.model))
    return found and found.real_values(machine.tensor(name), machine.tensor)


STATIC = [
    make_node("QuantizeLinear", ["x", "scale", "zero"], ["codes"]),
    make_node("Transpose", ["codes"], ["turned"]),
    make_node("Transpose", ["w"], ["w_turned"]),
    make_node(
        "QLinearMatMul",
        ["codes", "scale", "zero", "w", "w_scale", "w_zero", "scale", "zero"],
        ["y"],
    ),
]
DYNAMIC = [
    make_node("DynamicQuantizeLinear", ["x"], ["codes", "x_scale", "x_zero"]),
    make_node("MatMulInteger", ["codes", "w", "x_zero", "w_zero"], ["sums"]),
    make_node("Mul", ["x_scale", "w_scale"], ["both"]),
    make_node("Cast", ["sums"], ["floats"], to=1),
    make_node("Mul", ["floats", "both"], ["y"]),
]


@pytest.mark.parametrize("nodes", [STATIC, DYNAMIC])
def test_activations_and_weights(nodes):
    np.testing.assert_allclose(real_values(nodes, "codes"), X, atol=0.0051)
    np.testing.assert_array_equal(real_values(nodes, "w"), REAL_W)
    assert real_values(nodes, "x") is None


def test_the_sums_of_an_integer_product():
    np.testing.assert_allclose(real_values(DYNAMIC, "sums"), X @ REAL_W, atol=0.02)


def test_one_scale_follows_codes_that_are_moved():
    np.testing.assert_allclose(real_values(STATIC, "turned"), X.T, atol=0.0051)


def test_scales_along_an_axis_do_not():
    with pytest.raises(OpscopeError, match="rearranged"):
        real_values(STATIC, "w_turned")
