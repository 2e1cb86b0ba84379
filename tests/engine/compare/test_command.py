"""`opscope compare` on small models."""

import importlib.util

import numpy as np
import onnx
import pytest
from onnx import helper

from opscope.engine.compare.metrics import measure
from opscope.engine.compare.runtimes import process
from tests.support.cli import opscope
from tests.support.models import make_model
from tests.support.twins import renamed

RANDOM = np.random.default_rng(0)
X = RANDOM.normal(size=(1, 3, 5, 6)).astype(np.float32)
W = RANDOM.normal(size=(4, 3, 1, 1)).astype(np.float32)


def node(kind, inputs, name, **attributes):
    return helper.make_node(kind, inputs.split(), [name], f"/block/{name}/{kind}", **attributes)


def network(alpha=0.1, extra=None, last="Tanh", gate="conv"):
    nodes = [node("Conv", "x w", "conv"), node("LeakyRelu", "conv", "leaky", alpha=alpha)]
    nodes += [node(extra, "leaky", "extra")] if extra else []
    nodes += [node("Mul", f"{nodes[-1].output[0]} {gate}", "gated"), node(last, "gated", "y")]
    return make_model(nodes, {"x": X}, ["y"], {"w": W})


@pytest.fixture
def compare(tmp_path):
    np.savez(tmp_path / "feeds.npz", x=X)

    def run(first, second=None, *options):
        onnx.save(first, tmp_path / "first.onnx")
        if isinstance(second, onnx.ModelProto):
            onnx.save(second, second := tmp_path / "second.onnx")
        files = [tmp_path / "first.onnx", *([second] if second else [])]
        return opscope("compare", *files, "--inputs", tmp_path / "feeds.npz", *options)

    return run


def test_the_figures_agree_with_numpy():
    want = RANDOM.normal(size=1000).astype(np.float32)
    got = want + RANDOM.normal(scale=0.1, size=1000).astype(np.float32)
    a, b = got.astype(np.float64), want.astype(np.float64)
    error, norm = np.abs(a - b).max(), np.linalg.norm
    expected = (
        error,
        error / np.abs(b).max(),
        a @ b / norm(a) / norm(b),
        20 * np.log10(norm(b) / norm(a - b)),
    )
    assert measure(got, want)[:4] == pytest.approx(expected)


def test_nan_and_masks_count_only_where_they_differ():
    want = np.float32([[np.nan, -np.inf, -3e38], [1, 2, np.inf]])
    errors = measure(np.float32([[np.nan, -np.inf, -3e38], [1.5, np.nan, -np.inf]]), want)
    assert (errors.absolute, errors.relative) == (0.5, 0.5)
    assert (errors.nonfinite, errors.first_nonfinite) == (2, (1, 1))


def test_large_integers_and_strings_are_compared_exactly():
    assert not measure(np.int64([2**60]), np.int64([2**60 + 1])).is_zero
    assert measure(np.array(["a"], object), np.array(["a"])).is_zero
    assert measure(np.array(["a"], object), np.array(["b"])).mismatch


def test_the_table_and_the_exit_status(compare):
    same, other = compare(network(), renamed(network())), compare(network(), network(alpha=0.3))
    assert (same.status, other.status) == (0, 1)
    assert "No difference in 4 tensors" in same.out
    assert "The first is 'leaky'" in other.out
    assert same.out.startswith("The outputs agree") and other.out.startswith("The outputs differ")
    every = compare(network(), network(alpha=0.3), "--verbose").out
    rows = {line.split()[0]: line for line in every.splitlines() if line}
    assert rows["/block/leaky/LeakyRelu"].endswith("cause")
    assert rows["/block/gated/Mul"].endswith("victim") and "gated" not in other.out


def test_tolerances_can_be_changed(compare):
    assert compare(network(), network(alpha=0.11)).status == 1
    assert compare(network(), network(alpha=0.11), "--rtol", "0.5").status == 0
    assert compare(network(), network(alpha=0.11), "--atol", "10").status == 0


@pytest.mark.parametrize(
    ("first", "second", "kind", "words"),
    [
        (network(alpha=0.5), network(alpha=0.25), "attribute", "alpha: 0.25 → 0.5"),
        (network(extra="Abs"), network(), "added", "Abs"),
        (network(), renamed(network(extra="Abs")), "removed", "Abs"),
        (network(gate="leaky"), network(), "rewired", "leaky, leaky"),
    ],
)
def test_the_structural_diff(compare, first, second, kind, words):
    (change,) = compare(first, second, "--json").json["changes"]
    assert change["kind"] == kind and words in change["detail"]


def test_an_nhwc_model_lines_up_with_its_nchw_twin(compare):
    nodes = [node("MatMul", "pixels m", "conv"), node("LeakyRelu", "conv", "leaky", alpha=0.1)]
    nodes += [node("Mul", "leaky conv", "gated"), node("Tanh", "gated", "y")]
    nhwc = make_model(nodes, {"pixels": (1, 5, 6, 3)}, ["y"], {"m": W[:, :, 0, 0].T})
    outcome = compare(network(), nhwc, "--json")
    assert (outcome.status, len(outcome.json["tensors"])) == (0, 4)


def test_other_sizes_are_a_difference(compare):
    strided = network()
    strided.graph.node[0].attribute.append(helper.make_attribute("strides", [2, 2]))
    report = compare(network(), renamed(strided), "--json").json
    assert report["first_difference"] == "conv"
    assert "1x4x3x3" in report["tensors"]["conv"]["mismatch"]


def test_a_dump_is_matched_by_tensor_module_or_hand(compare, tmp_path):
    conv = np.einsum("oi,niyx->noyx", W[:, :, 0, 0], X)
    leaky, dump = np.maximum(conv, 0.1 * conv), tmp_path / "dump.npz"
    np.savez(dump, **{"conv": conv[0], "block.leaky": leaky, "product": leaky * conv + 1})
    report = compare(network(), dump, "--json").json
    assert (list(report["tensors"]), report["first_difference"]) == (["conv", "leaky"], None)
    assert (report["unmatched"], report["unmatched_in_reference"]) == (["gated", "y"], ["product"])
    report = compare(network(), dump, "--pair", "gated=product", "--json").json
    assert report["first_difference"] == "gated"
    assert report["tensors"]["gated"]["own"]["max_abs_error"] == pytest.approx(1, abs=1e-4)


def test_a_dump_supplies_the_inputs_that_it_holds(tmp_path):
    onnx.save(make_model([node("Neg", "x", "y")], {"x": X}, ["y"]), tmp_path / "m.onnx")
    np.savez(tmp_path / "dump.npz", x=X, y=-X)
    outcome = opscope("compare", tmp_path / "m.onnx", tmp_path / "dump.npz")
    assert (outcome.status, outcome.err) == (0, "")


def test_one_input_against_another(compare, tmp_path):
    np.save(tmp_path / "other.npy", X * 2)
    report = compare(network(), None, "--other-input", f"x={tmp_path}/other.npy", "--json").json
    assert report["tensors"]["conv"]["max_rel_error"] == pytest.approx(0.5)


def test_what_cannot_be_compared_is_one_line(compare, tmp_path, monkeypatch):
    np.savez(tmp_path / "strangers.npz", a=X)
    unknown = network(last="Mystery")
    outcomes = {
        "name one reference": compare(network()),
        "no tensor has a twin": compare(network(), tmp_path / "strangers.npz"),
        "absent.onnx": compare(network(), tmp_path / "absent.onnx"),
        "'Mystery' is unknown": compare(network(), unknown),
        "ONNX Runtime could not run it": compare(unknown, None, "--against", "onnxruntime"),
    }
    monkeypatch.setattr(process, "_CHILD", ("-c", "import os; os.abort()"))
    outcomes["OpenVINO crashed"] = compare(network(), None, "--against", "openvino")
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "openvino" or None)
    outcomes["pip install openvino"] = compare(network(), None, "--against", "openvino")
    for words, outcome in outcomes.items():
        assert (outcome.status, outcome.err.count("\n")) == (2, 1), words
        assert words in outcome.err
