"""Checks a small model against ONNX Runtime, and its inferred layouts against its results."""

import numpy as np
import pytest
from onnx import helper

from opscope.engine import OpscopeError
from tests.conformance.node_cases import fits
from tests.support.models import make_model, run_onnxruntime, workspace_of

ML = "ai.onnx.ml"


def noise(*shape, seed=0, dtype=np.float32):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def one_node(op_type, inputs, outputs=1, opset=22, domain="", **attributes):
    """The model and its feeds. An input of None is left out."""
    names = ["" if value is None else f"x{k}" for k, value in enumerate(inputs)]
    feeds = {name: np.asarray(value) for name, value in zip(names, inputs, strict=True) if name}
    results = [f"y{k}" for k in range(outputs)]
    node = helper.make_node(op_type, names, results, domain=domain, **attributes)
    model = make_model([node], feeds, results, opset=22 if domain else opset)
    model.opset_import[-1].version = opset
    return model, feeds


def run(model, feeds):
    """The outputs in order, each of which fits its inferred layout."""
    workspace = workspace_of(model)
    outputs = workspace.run(feeds, fallback=False)
    assert not [problem.message for problem in workspace.problems if problem.severity == "error"]
    for name, value in outputs.items():
        assert fits(workspace.layout(name), value, {}), f"{name}: {workspace.layout(name)}"
    return list(outputs.values())


def assert_agrees(model, feeds, tolerance=1e-5):
    expected = run_onnxruntime(model, feeds).values()
    for got, want in zip(run(model, feeds), expected, strict=True):
        _assert_same(got, want, tolerance)


def _assert_same(got, want, tolerance):
    if isinstance(want, list):
        for pair in zip(got, want, strict=True):
            _assert_same(*pair, tolerance)
    elif isinstance(want, dict):
        assert got == pytest.approx(want, abs=tolerance)
    elif want.dtype.kind == "f":
        np.testing.assert_allclose(got, want, tolerance, tolerance, strict=True)
    else:
        np.testing.assert_array_equal(got, want, strict=True)


def assert_refused(model, feeds, message):
    with pytest.raises(OpscopeError, match=message):
        workspace_of(model).run(feeds, fallback=False)
