"""Opscope writes what runtimes accept, and warns of a file that they will refuse."""

import numpy as np
import onnx
import pytest

from opscope.engine import Workspace
from tests.support.cli import opscope
from tests.support.models import run_onnxruntime
from tests.support.text_models import write_text_model

ENDS = "g (float[1,4] x) => (float[1,4] y) "
PLAIN = ENDS + "{ y = Relu(x) }"
REFUSED = {
    "not sorted": ENDS + "{ y = Relu(n) n = Neg(x) }",
    "'n' is repeated": ENDS + "{ n = Neg(x) n = Abs(x) y = Relu(n) }",
    "stored type": ENDS + "<float16[1,4] n> { n = Neg(x) y = Relu(n) }",
}


@pytest.mark.parametrize("warning", REFUSED)
def test_a_file_that_runtimes_refuse_fails_only_a_strict_inspection(warning, tmp_path):
    path = write_text_model(tmp_path / "m.onnx", REFUSED[warning])
    assert opscope("inspect", path).status == 0
    result = opscope("inspect", path, "--strict")
    assert result.status == 1
    assert warning in result.out
    assert "refuse the file" in result.out


@pytest.mark.parametrize("warning", REFUSED)
def test_its_export_passes_the_full_check(warning, tmp_path):
    path, out = write_text_model(tmp_path / "m.onnx", REFUSED[warning]), tmp_path / "out.onnx"
    result = opscope("convert", path, out, "--standard")
    assert result.status == 0, result.err
    onnx.checker.check_model(out, full_check=True)


def test_an_export_that_would_fail_the_check_says_why(tmp_path):
    text = "g (float[1,4] x) => (float[1,4] y) { y = Relu(x) z = Add(x, k) }"
    path = write_text_model(tmp_path / "m.onnx", text, k=np.float32([1, 2, 3]))
    result = opscope("convert", path, tmp_path / "out.onnx", "--standard")
    assert result.status == 1
    assert "Add" in result.err


def test_a_primitive_is_mentioned_and_changes_no_exit_status(tmp_path):
    ws = Workspace.open(path := write_text_model(tmp_path / "m.onnx", PLAIN))
    ws.insert_node("Power", "x", attributes={"scale": 2.0})
    ws.save()
    assert [opscope(command, path).status for command in ("inspect", "run")] == [0, 0]
    assert opscope("inspect", path, "--strict").status == 1
    result = opscope("convert", path, out := tmp_path / "out.onnx")
    assert (result.status, result.err.count("--standard")) == (0, 1)
    assert opscope("convert", path, out, "--standard").err == ""
    assert opscope("inspect", out, "--strict").status == 0


@pytest.mark.parametrize(("opset", "ir_version", "ml"), [(11, 6, 2), (17, 8, 3), (19, 9, 3)])
def test_an_added_ml_node_gets_the_version_that_suits_the_opset(opset, ir_version, ml, tmp_path):
    ws = Workspace.open(path := write_text_model(tmp_path / "m.onnx", PLAIN, opset, ir_version))
    ws.insert_node("Binarizer", "x")
    ws.save()
    assert {x.domain: x.version for x in onnx.load(path).opset_import}["ai.onnx.ml"] == ml
    x = np.float32([[-1, 0, 1, 2]])
    np.testing.assert_array_equal(run_onnxruntime(path, {"x": x})["y"], x > 0)


def test_a_constant_in_a_subgraph_raises_an_old_ir_version(tmp_path):
    text = """g (float[1,4] x, bool c) => (float[1,4] y) { y = If<
        then_branch = a () => (float[1,4] p) { p = Add(x, x) },
        else_branch = b () => (float[1,4] q) { q = Neg(x) }>(c)
    }"""
    ws = Workspace.open(path := write_text_model(tmp_path / "m.onnx", text, 8, 3))
    ws.add_constant("k", np.float32([1]), graph="y/then_branch")
    ws.save()
    assert onnx.load(path).ir_version == 4
    onnx.checker.check_model(path, full_check=True)
