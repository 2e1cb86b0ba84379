"""Runs one drawn case in its reference runtime and in Opscope, plain and optimised."""

import numpy as np
import openvino as ov
from onnx.helper import printable_node

from opscope.engine import Workspace
from opscope.engine.formats.to_onnx.refusal import NotStandardError
from tests.conformance.node_cases import fits
from tests.differential import ir_cases, ir_rare_cases, onnx_cases, onnx_rare_cases  # noqa: F401
from tests.differential.draws import Draw
from tests.support.ir_models import openvino_model, run_openvino
from tests.support.models import run_onnxruntime, workspace_of

FAMILIES = [f"onnx.{name}" for name in onnx_cases.CASES] + [f"ir.{name}" for name in ir_cases.CASES]


def check(family, seed, folder):
    """Whether the case counts. One that the reference refuses does not."""
    dialect, name = family.split(".")
    draw = Draw(f"{family} {seed}")
    with np.errstate(all="ignore"):
        if dialect == "onnx":
            return _check_onnx(*onnx_cases.CASES[name](draw))
        return _check_ir(*ir_cases.CASES[name](draw), path=folder / f"{name}_{seed}.xml")


def _check_onnx(model, feeds):
    try:
        expected = run_onnxruntime(model, feeds)
    except Exception:  # its errors share no base class
        return False
    node = model.graph.node[0]
    if "Pool" in node.op_type and not expected["y0"].size:  # Opscope reports the misfit
        return False
    shapes = {x.name: x.dims for x in model.graph.initializer} | {
        name: (x.dtype.name, x.shape) for name, x in feeds.items()
    }
    about = f"opset {model.opset_import[0].version} {printable_node(node)} {shapes}"
    _assert_agrees(workspace_of(model), feeds, expected, about)
    return True


def _check_ir(build, *arrays, path):
    try:
        model, feeds = openvino_model(build, arrays)
        expected = run_openvino(model, feeds)
    except RuntimeError:
        return False
    ov.save_model(model, path, compress_to_fp16=False)
    last = model.get_results()[0].input_value(0).get_node()
    about = f"{last} {last.get_attributes()}"
    _assert_agrees(ws := Workspace.open(path), feeds, expected, about)
    try:
        ws.save(exported := path.with_suffix(".onnx"))
    except NotStandardError:
        return True
    _assert_same(Workspace.open(exported).run(feeds), expected, f"exported {about}")
    return True


def _assert_agrees(ws, feeds, expected, about):
    assert not [p.message for p in ws.problems if p.severity == "error"], about
    for optimize in (False, True):
        outputs = ws.run(feeds, optimize=optimize, fallback=False)
        _assert_same(outputs, expected, f"optimised {about}" if optimize else about)
    for name, want in expected.items():
        assert fits(ws.layout(name), want, {}), f"inferred {ws.layout(name)}: {about}"


def _assert_same(outputs, expected, about):
    for name, want in expected.items():
        got = outputs[name]
        assert (got.dtype, got.shape) == (want.dtype, want.shape), f"{name} of {about}"
        if want.dtype.kind != "f":
            np.testing.assert_array_equal(got, want, f"{name} of {about}")
            continue
        is_half = any(x.dtype == np.float16 for x in expected.values())
        tolerance = 1e-2 if is_half else 2e-4
        np.testing.assert_allclose(got, want, tolerance, tolerance, err_msg=f"{name} of {about}")
