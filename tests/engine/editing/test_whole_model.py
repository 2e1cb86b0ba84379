import runpy
import sys

import numpy as np
import onnx
import pytest

from opscope.engine import Workspace
from opscope.engine.dialects.onnx.versions import forms
from opscope.engine.errors import EditError, NotFoundError
from opscope.resources import sample_path
from tests.support.cli import opscope
from tests.support.models import run_onnxruntime
from tests.support.rewriting import edited, ints, noise, types_in, written

_MEAN, _STD = np.float32([0.485, 0.456, 0.406]), np.float32([0.229, 0.224, 0.225])


@pytest.fixture
def classifier(tmp_path):
    text = """g (float[N,3,6,5] x) => (float[N,2,4,3] y) {
        n = Neg(b) a = Conv(x, w, n) i = Identity(a) y = Softmax<axis=1>(i)}"""
    return written(tmp_path / "m.onnx", text, 11, w=noise(2, 3, 3, 3), b=noise(2))


@pytest.fixture
def branching(tmp_path):
    text = """g (float[N,4] x, bool c) => (float[N,4] y) {a = Relu(x) y = If<
        then_branch = t () => (float[N,4] r) {k = Neg(m) p = MatMul(a, k) r = local.f<by=0.3>(p)},
        else_branch = e () => (float[N,4] s) {s = Neg(a)}>(c)}
        <domain: "local", opset_import: ["" : 17]> f <by> (p) => (q) {
            q = LeakyRelu<alpha: float = @by>(p)}"""
    return written(tmp_path / "m.onnx", text, m=noise(4, 4))


def saved(ws, path):
    ws.save(out := path.with_name("out.onnx"))
    onnx.checker.check_model(out, full_check=True)
    return out


def test_an_adapted_input_takes_bytes_with_the_channels_last(classifier):
    ws = Workspace.open(classifier)
    ws.adapt_input("x", nhwc=True, uint8=True, mean=_MEAN, std=_STD)
    picture = np.random.default_rng(0).integers(0, 256, (2, 6, 5, 3), np.uint8)
    prepared = ((picture / np.float32(255) - _MEAN) / _STD).transpose(0, 3, 1, 2)
    want = run_onnxruntime(classifier, {"x": prepared})["y"]
    got = run_onnxruntime(saved(ws, classifier), {"x": picture})["y"]
    np.testing.assert_allclose(got, want, atol=1e-5)


@pytest.mark.parametrize(
    ("options", "message"),
    [({}, "nothing would change"), ({"mean": [1, 2]}, "for each channel"), ({"std": 0}, "not 0")],
)
def test_an_adaptation_that_makes_no_sense_is_refused(classifier, options, message):
    with pytest.raises(EditError, match=message):
        Workspace.open(classifier).adapt_input("x", **options)


def test_a_constant_selection_folds_and_another_needs_feeds(branching):
    result = edited(branching, lambda ws: ws.fold_nodes("y/then_branch/Neg#0"))
    assert types_in(result.graph).count("Neg") == 1
    ws, feeds = Workspace.open(branching), {"x": noise(2, 4)}
    with pytest.raises(EditError, match="depends on 'x'"):
        ws.fold_nodes("a")
    ws.fold_nodes("a", feeds)
    np.testing.assert_array_equal(ws.constant("a"), np.maximum(feeds["x"], 0))


def test_a_branch_and_a_function_become_models(branching):
    ws, x = Workspace.open(branching), noise(3, 4)
    want = run_onnxruntime(branching, {"x": x, "c": np.array(True)})["y"]
    ws.lift_graph("y/then_branch")
    assert (ws.inputs, ws.outputs, ws.layout("a").dims) == (["a"], ["r"], ("N", 4))
    got = run_onnxruntime(saved(ws, branching), {"a": np.maximum(x, 0)})["r"]
    np.testing.assert_allclose(got, want, 1e-5)
    ws.undo()
    ws.lift_graph("f")
    got = run_onnxruntime(saved(ws, branching), {"p": x})["q"]
    np.testing.assert_allclose(got, np.where(x > 0, x, 0.3 * x), 1e-6)
    ws.undo()
    assert saved(ws, branching).read_bytes() == branching.read_bytes()


def test_the_body_of_a_loop_becomes_a_model(tmp_path):
    text = """g (float[2] x) => (float[2] y) {y = Loop<body = b (int64 i, bool go, float[2] t) =>
        (bool on, float[2] u) {on = Identity(go) u = Add(t, x)}>(three, "", x)}"""
    ws = Workspace.open(path := written(tmp_path / "m.onnx", text, three=ints(3)))
    ws.lift_graph("y/body")
    feeds = {"i": np.array(0), "go": np.array(True), "t": noise(2), "x": noise(2)}
    np.testing.assert_array_equal(run_onnxruntime(saved(ws, path), feeds)["u"], 2 * noise(2))


def test_metadata_is_read_written_and_removed(classifier):
    result = edited(classifier, lambda ws: ws.set_metadata("names", "cat\nхата"))
    assert [(entry.key, entry.value) for entry in result.metadata_props] == [("names", "cat\nхата")]
    onnx.save(result, classifier)
    ws = Workspace.open(classifier)
    assert ws.metadata == {"names": "cat\nхата"}
    assert not edited(classifier, lambda ws: ws.set_metadata("names", None)).metadata_props
    with pytest.raises(NotFoundError):
        ws.set_metadata("absent", None)
    with pytest.raises(EditError, match="is text"):
        ws.set_metadata("stride", 32)


def test_a_script_repeats_them_all(classifier, tmp_path, monkeypatch):
    ws = Workspace.open(classifier)
    ws.fold_nodes("n")
    ws.adapt_input("x", nhwc=True, uint8=True, mean=0.5)
    ws.simplify()
    ws.set_opset(18)
    ws.set_metadata("k", "v")
    ws.fold_nodes("y", {"x": np.ones((1, 6, 5, 3), np.uint8)})
    ws.export_script(script := tmp_path / "edits.py")
    monkeypatch.setattr(sys, "argv", ["edits.py"])
    runpy.run_path(str(script))
    assert (tmp_path / "m.edited.onnx").read_bytes() == saved(ws, classifier).read_bytes()


def test_convert_applies_them_in_order_and_checks_each(classifier, tmp_path):
    outcome = opscope(
        "convert", classifier, out := tmp_path / "out.onnx", "--shape", "x=2,3,6,5", "--simplify",
        "--opset", "21", "--metadata", "a=b=c", "--nhwc", "--uint8", "--mean", "0.4, 0.5,0.6",
        "--check",
    )  # fmt: skip
    assert (outcome.status, outcome.out.strip()) == (0, str(out))
    assert outcome.err.count("agree") == 3 and "it passes its input on" in outcome.err
    onnx.checker.check_model(result := onnx.load(out), full_check=True)
    assert "Identity" not in types_in(result.graph) and result.opset_import[0].version == 21
    assert Workspace.open(out).metadata == {"a": "b=c"}


def test_the_check_notices_a_change_of_results(classifier, tmp_path, monkeypatch):
    monkeypatch.delitem(forms.UP, ("Softmax", 13))
    outcome = opscope("convert", classifier, tmp_path / "out.onnx", "--opset", "13", "--check")
    assert outcome.status == 1 and "outputs differ" in outcome.err


@pytest.mark.parametrize("options", [["--opset", "99"], ["--metadata", "key"], ["--std", "a"]])
def test_convert_writes_nothing_when_it_refuses(options, tmp_path):
    outcome = opscope("convert", sample_path("digits"), tmp_path / "out.onnx", *options)
    assert outcome.status == 2 and not (tmp_path / "out.onnx").exists()


def test_the_revision_before_can_be_compared_with(classifier):
    ws, feeds = Workspace.open(classifier), {"x": noise(2, 3, 6, 5)}
    with pytest.raises(EditError, match="no edit yet"):
        ws.compare("previous", feeds)
    ws.simplify()
    assert ws.compare("previous", feeds).outputs_agree
    ws.set_tensor("w", noise(2, 3, 3, 3, seed=1))
    assert ws.compare("previous", feeds).outputs_agree is False
