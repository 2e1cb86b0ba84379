"""A fault planted in Opscope is reported as its own, and a malformed node as the model's."""

from pathlib import Path

import numpy as np
import onnx
import openvino as ov
import pytest
from onnx import helper

from opscope.engine import OpscopeError, Workspace, failures
from opscope.engine.compiler import pipeline
from opscope.engine.compiler.stages import Pass
from opscope.engine.dialects.onnx.table import BINDINGS, load_every_family
from opscope.engine.formats.to_onnx.builder import Builder
from opscope.engine.ops.elementwise.binary import Binary
from opscope.engine.ops.linear.determinant import Det
from opscope.engine.ops.norm.softmax import Softmax
from opscope.engine.ops.shape.gather import Gather
from tests.support.cli import opscope
from tests.support.ir_models import small_ir
from tests.support.models import doubling_loop, make_model, named, workspace_of

TYPOS = (AttributeError, TypeError, KeyError, IndexError, ValueError, NameError, ZeroDivisionError)
X = np.eye(3, dtype=np.float32)


def typo(kind=AttributeError):
    def planted(*arguments, **settings):
        raise kind("planted\nsecond line")

    return planted


def saved(model, folder):
    onnx.save(model, folder / "model.onnx")
    return folder / "model.onnx"


@pytest.fixture
def path(tmp_path):
    nodes = [named("Relu", "before", "x"), named("Det", "det", "before"), named("Neg", "y", "det")]
    return saved(make_model(nodes, {"x": X}, ["before", "y"]), tmp_path)


def assert_ours(outcome, node):
    line = outcome.err.splitlines()[-1]
    assert outcome.status == 2 and f"Opscope failed on node '{node}'" in line
    assert "Traceback" not in outcome.err and "error:" not in outcome.out
    assert "in planted" in Path(line.rpartition(" is in ")[2]).read_text()


@pytest.mark.parametrize("kind", TYPOS)
@pytest.mark.parametrize("method", ["infer", "run"])
@pytest.mark.parametrize("flags", [(), ("--json",), ("--optimize",), ("--optimize", "--json")])
def test_a_typo_ends_a_run_and_keeps_what_came_before(path, monkeypatch, kind, method, flags):
    monkeypatch.setattr(Det, method, typo(kind))
    outcome = opscope("run", path, *flags)
    assert_ours(outcome, "det")
    assert outcome.err.count("\n") == 1 and "before" in outcome.out
    if "--json" in flags:
        assert list(outcome.json["outputs"]) == ["before"]
        assert (outcome.json["stopped_at"], outcome.json["errors"]) == ("det", [])


@pytest.mark.parametrize("place", ["rule", "binding"])
def test_no_command_passes_over_an_unchecked_node(path, monkeypatch, place):
    load_every_family()
    if place == "rule":
        monkeypatch.setattr(Det, "infer", typo())
    else:
        monkeypatch.setitem(BINDINGS, ("", "Det"), {1: typo()})
    out = path.with_name("out.onnx")
    for command in ("inspect",), ("run",), ("compare", path), ("convert", out):
        assert_ours(opscope(command[0], path, *command[1:]), "det")
    assert not out.exists()
    (problem,) = opscope("inspect", path, "--json").json["problems"]
    assert (problem["severity"], problem["node"]) == ("warning", "det")
    assert problem["failure"] == {"log": str(failures.log_path())}
    workspace = Workspace.open(path)
    assert "Opscope failed" in workspace.problems[0].message
    for optimize in (False, True):
        with pytest.raises(OpscopeError, match="Opscope failed on node 'det'"):
            workspace.run({"x": X}, optimize=optimize)


def test_a_comparison_that_was_cut_short_gives_no_all_clear(path, monkeypatch):
    monkeypatch.setattr(Det, "run", typo())
    outcome = opscope("compare", path, path)
    assert_ours(outcome, "det")
    assert outcome.out.startswith("Cannot tell") and "No difference" not in outcome.out


@pytest.mark.parametrize("method", ["infer", "run"])
def test_a_typo_inside_a_subgraph(tmp_path, monkeypatch, method):
    monkeypatch.setattr(Binary, method, typo())
    assert_ours(opscope("run", saved(doubling_loop(3), tmp_path)), "twice")


@pytest.mark.parametrize("method", ["infer", "run"])
def test_a_typo_inside_an_operator_that_is_made_of_others(tmp_path, monkeypatch, method):
    monkeypatch.setattr(Softmax, method, typo())
    node = named("SoftmaxCrossEntropyLoss", "loss", "x", "labels")
    model = make_model([node], {"x": X}, ["loss"], {"labels": [0, 1, 2]})
    assert_ours(opscope("run", saved(model, tmp_path)), "loss")


@pytest.mark.parametrize("kind", TYPOS)
@pytest.mark.parametrize("size", [3, "n"])
def test_a_typo_met_while_following_sizes(tmp_path, monkeypatch, kind, size):
    nodes = [named("Shape", "sizes", "x"), named("Gather", "first", "sizes", "zero")]
    path = saved(make_model(nodes, {"x": [size, 2]}, ["first"], {"zero": 0}), tmp_path)
    monkeypatch.setattr(Gather, "run", typo(kind))
    assert_ours(opscope("inspect", path), "first")


def test_a_symbol_as_an_index_is_nobodys_fault():
    nodes = [named("Shape", "sizes", "x"), named("Gather", "y", "table", "sizes")]
    assert not workspace_of(make_model(nodes, {"x": ["n"]}, ["y"], {"table": [4, 5, 6]})).problems


def test_a_typo_in_a_pass(path, monkeypatch):
    def apply(rewriter):
        for node, _ in rewriter.nodes(Det):
            typo()(node)

    monkeypatch.setattr(pipeline, "OPTIMIZED_PASSES", (Pass("odd", "", "", apply),))
    outcome = opscope("run", path, "--optimize")
    assert_ours(outcome, "det")
    assert "the pass 'odd'" in outcome.err


def test_a_typo_in_an_export(tmp_path, monkeypatch):
    monkeypatch.setattr(Builder, "_emitted", typo())
    source = tmp_path / "small.xml"
    ov.save_model(small_ir(), source)
    outcome = opscope("convert", source, tmp_path / "out.onnx")
    assert outcome.status == 2 and "while exporting it" in outcome.err


def test_any_other_exception_is_one_line_even_without_a_log(path, monkeypatch):
    monkeypatch.setattr("opscope.app.cli.inspect.open_session", typo())
    outcome = opscope("inspect", path)
    assert outcome.status == 2 and outcome.err.count("\n") == 1
    assert str(failures.log_path()) in outcome.err
    monkeypatch.setattr(failures, "log_path", lambda: path / "failures.log")
    assert "The log could not be written" in opscope("inspect", path).err


@pytest.mark.parametrize("flags", [(), ("--optimize",)])
@pytest.mark.parametrize(
    ("node", "words"),
    [
        (named("Det", "y", "row"), "square matrices"),
        (named("Det", "y"), "'X' is not connected"),
        (named("Det", "y", "x", "x"), "at most 1"),
        (named("Det", "y", "parts"), "'parts' is a sequence"),
        (named("Concat", "y", "x", "", axis=0), "not connected"),
        (named("Concat", "y", "x"), "'axis' is missing"),
        (named("LeakyRelu", "y", "x", alpha="much"), "a number as 'alpha'"),
        (named("Transpose", "y", "x", perm=1), "a list"),
        (named("BitwiseNot", "y", "x"), "float32"),
        (named("Dropout", "y", "x", "row", "yes"), "one value as its input 'ratio'"),
    ],
)
def test_a_malformed_node_is_a_finding(tmp_path, node, words, flags):
    nodes = [helper.make_node("SplitToSequence", ["x"], ["parts"]), node]
    model = make_model(nodes, {"x": X}, ["y"], {"row": X[0], "yes": True})
    outcome = opscope("run", saved(model, tmp_path), *flags)
    assert outcome.status == 1 and words in outcome.out
    assert "Opscope failed" not in outcome.out + outcome.err
