"""The backend, the fallback, and what happens when nothing can run a node."""

import numpy as np
import pytest
from onnx.helper import make_node as node

from opscope.engine import OpscopeError, backend
from opscope.engine.dialects.onnx.table import BINDINGS, load_every_family
from opscope.engine.errors import RunError
from tests.conformance.peer import assert_agrees, noise, one_node
from tests.support.models import make_model, session_of, workspace_of

X = noise(2, 3, 3)


def around(middle, shape=X.shape):
    nodes = [node("Neg", ["x"], ["a"]), middle, node("Abs", ["b"], ["y"])]
    return make_model(nodes, {"x": shape}, ["y"])


@pytest.fixture
def without_det(monkeypatch):
    load_every_family()
    monkeypatch.delitem(BINDINGS, ("", "Det"))
    return around(node("Det", ["a"], ["b"], "det"), ["batch", 3, 3])


def test_only_the_node_without_an_operation_falls_back(without_det):
    machine = session_of(without_det).machine({"x": X})
    machine.finish()
    assert list(machine.fallbacks) == ["det"]
    np.testing.assert_allclose(machine.tensor("y"), abs(np.linalg.det(X)), 1e-5)


def test_layouts_flow_through_the_fallback(without_det):
    assert workspace_of(without_det).layout("y").dims == ("batch",)


def test_the_fallback_can_be_forbidden(without_det):
    assert backend.prepare(without_det).run([X])[0].shape == (2,)
    with pytest.raises(OpscopeError, match="'det': Det needs the fallback"):
        backend.prepare(without_det, fallback=False).run([X])


def test_an_operator_without_an_operation_runs_through_its_body(monkeypatch):
    load_every_family()
    monkeypatch.delitem(BINDINGS, ("", "LayerNormalization"))
    assert_agrees(*one_node("LayerNormalization", [X, noise(3, 3)], outputs=3, axis=1))


def test_a_run_stops_at_an_unknown_operator_and_keeps_what_came_before():
    machine = session_of(around(node("Odd", ["a"], ["b"], "odd", domain="my"))).machine({"x": X})
    with pytest.raises(RunError, match="'odd': the operator 'Odd' of the domain 'my' is unknown"):
        machine.finish()
    assert machine.node.label == "odd"
    np.testing.assert_array_equal(machine.tensor("a"), -X)


@pytest.mark.parametrize("inputs", [X, [X], (X,), {"x": X}])
def test_inputs_come_in_any_form_and_outputs_go_by_name_or_position(inputs):
    outputs = backend.run_model(around(node("Relu", ["a"], ["b"])), inputs)
    assert outputs["y"] is outputs[0]
    np.testing.assert_array_equal(outputs[0], np.maximum(-X, 0))


def test_the_wrong_number_of_inputs_is_named():
    with pytest.raises(OpscopeError, match="expected 1 inputs, found 2"):
        backend.run_model(around(node("Relu", ["a"], ["b"])), [X, X])


def test_a_single_node_runs_at_the_opset_asked_for():
    softmax = node("Softmax", ["x"], ["y"])
    assert backend.run_node(softmax, [X])[0].sum() == pytest.approx(6)
    assert backend.run_node(softmax, [X], opset_version=11)[0].sum() == pytest.approx(2)


def test_only_the_cpu_is_supported():
    assert backend.supports_device("CPU")
    assert not backend.supports_device("CUDA:0")
    with pytest.raises(OpscopeError, match="not on 'CUDA'"):
        backend.prepare(around(node("Relu", ["a"], ["b"])), "CUDA")


def test_the_user_can_stand_in_for_an_unknown_operator():
    debugger = workspace_of(around(node("Odd", ["a"], ["b"], "odd", domain="my"))).debug({"x": X})
    with pytest.raises(RunError, match="unknown"):
        debugger.resume()
    assert debugger.current == "odd"
    debugger.patch("b", 2 * X)
    debugger.resume()
    np.testing.assert_array_equal(debugger.tensor("y"), abs(2 * X))
