"""Damaged models open or are refused. `scripts/fuzz` tries many more."""

import numpy as np
import onnx
import pytest
from onnx import helper

from opscope.engine import OpscopeError
from opscope.engine.ops.convolution.conv import Conv
from opscope.resources import SAMPLES, sample_path
from tests.support.corpus import corpus_file
from tests.support.damaged_nodes import cases_by_operator, failure_of
from tests.support.models import make_model, workspace_of
from tests.support.mutants import use, write_mutant

REAL = (
    "onnx/nested_if_loop_scan.onnx",
    "onnx/bidi_lstm.onnx",
    "onnx/mnist_cntk.onnx",
    "ir/samplenet_v10_fp32.xml",
    "ir/summator_v10_stateful.xml",
    "legacy/samplenet_v2_fp32.xml",
    "tflite/hey_mycroft_while.tflite",
    "tflite/micro_speech_int8.tflite",
    "tza/rt_ldr_small.tza",
)


@pytest.mark.parametrize("name", [*SAMPLES, *REAL])
def test_no_mutant_ends_in_a_traceback(name, tmp_path):
    source = sample_path(name) if name in SAMPLES else corpus_file(name)
    seeds = range(8 if name.startswith("tza") else 32)
    statuses = [use(write_mutant(source, tmp_path, seed), seed) for seed in seeds]
    assert {status for each in statuses for status in each} <= {0, 1, 2}
    assert any(each[0] != 2 for each in statuses)


def test_no_damaged_node_makes_opscope_fail():
    found = (failure_of(operator, seed) for operator in cases_by_operator() for seed in range(12))
    assert [failure.report for failure in found if failure] == []


def test_both_kinds_of_mutant_show_a_planted_typo(monkeypatch, tmp_path):
    monkeypatch.setattr(Conv, "infer", lambda self, x, *others: x.shpae)
    assert any(failure_of("Conv", seed) for seed in range(12))
    with pytest.raises(AssertionError, match="shpae"):
        for seed in range(32):
            use(write_mutant(sample_path("digits"), tmp_path, seed), seed)


def test_an_optimised_subgraph_that_reads_an_unknown_name():
    read = helper.make_node("Identity", ["nowhere"], ["out"])
    branch = helper.make_graph([read], "branch", [], [onnx.ValueInfoProto(name="out")])
    node = helper.make_node("If", ["c"], ["y"], then_branch=branch, else_branch=branch)
    feeds = {"c": onnx.numpy_helper.to_array(helper.make_tensor("c", 9, [], [True]))}
    with pytest.raises(OpscopeError, match="nowhere"):
        workspace_of(make_model([node], feeds, ["y"])).run(feeds, optimize=True)


@pytest.mark.parametrize("optimize", [False, True])
@pytest.mark.parametrize("side", [2**20, 2**40])
def test_a_vast_tensor_is_refused_with_its_node(side, optimize):
    nodes = [
        helper.make_node("Expand", ["x", "shape"], ["wide"], name="grow"),
        helper.make_node("Relu", ["wide"], ["kept"]),
        helper.make_node("ReduceSum", ["kept"], ["y"]),
    ]
    workspace = workspace_of(make_model(nodes, {"x": [1]}, ["y"], {"shape": [side, side]}))
    with pytest.raises(OpscopeError, match="'grow'.*(memory|limit)"):
        workspace.run({"x": [1]}, optimize=optimize)


def test_a_sequence_in_place_of_a_tensor_is_named():
    split = helper.make_node("SplitToSequence", ["x"], ["parts"])
    model = make_model([split, helper.make_node("Add", ["parts", "x"], ["y"])], {"x": [2]}, ["y"])
    with pytest.raises(OpscopeError, match="'parts' is a sequence"):
        workspace_of(model).run({"x": np.ones(2, np.float32)})
