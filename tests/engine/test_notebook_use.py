"""What makes the workspace comfortable in a notebook."""

import numpy as np
import onnx
import pytest

from opscope.engine import OpscopeError, Workspace
from opscope.resources import sample_path
from tests.support.models import make_model, named

FEEDS = {"image": np.ones((1, 1, 28, 28), np.float32)}


def test_a_proto_is_opened_as_a_copy():
    workspace = Workspace.open(proto := onnx.load(sample_path("digits")))
    proto.graph.Clear()
    assert workspace.find("type:^Conv$") == ["conv1", "conv2"]
    node = workspace.node("conv1")
    assert node.type == "Conv" and isinstance(node.attributes["pads"], list)
    assert "1x12x28x28" in repr(node) and "'image' -> 'probabilities'" in repr(workspace)
    assert "before 'conv1'" in repr(workspace.debug(FEEDS))


def test_any_tensor_can_be_asked_for():
    workspace = Workspace.open(sample_path("digits"))
    found = workspace.run(FEEDS, outputs=["relu1", "conv1"])
    np.testing.assert_array_equal(found["relu1"], found["conv1"].clip(0))
    for call, meant in (
        (lambda: workspace.run(FEEDS, outputs="Relu1"), "'relu1'"),
        (lambda: workspace.node("cnov1"), "'conv1'"),
        (lambda: workspace.run({"imgae": 0}), "'image'"),
    ):
        with pytest.raises(OpscopeError, match=f"did you mean {meant}"):
            call()


def test_run_each_carries_what_is_evident_unless_told_otherwise():
    nodes = [named("Add", "stateN", "state", "x"), named("Neg", "y", "stateN")]
    workspace = Workspace.open(make_model(nodes, {"x": [1], "state": [1]}, ["y", "stateN"]))

    def results(many, **options):
        return [outputs["y"].item() for outputs in workspace.run_each(many, **options)]

    assert results([{"x": [1], "state": [10]}, {"x": [2]}]) == [-11, -13]
    same = [{"x": [1], "state": [0]}] * 3
    assert results(same, carry={"stateN": "state"}) == [-1, -2, -3]
    assert results(same, carry={}) == [-1, -1, -1]


@pytest.mark.parametrize("kind", ["cache", "no cache", "one token at a time"])
def test_decoders_of_each_kind_give_the_same_text(kind):
    workspace = Workspace.open(sample_path("storyteller"))
    if kind == "no cache":
        for part, width in (("key", 8), ("value", workspace.layout("logits").dims[-1])):
            workspace.add_constant(part + "s0", np.zeros((1, 2, 0, width), np.float32))
            workspace.connect(part + "s0", f"all_{part}s", 0)
            workspace.remove_output(f"present.0.{part}")
        workspace.remove_unused()
    elif kind != "cache":
        workspace.set_input_shape("input_ids", [1, 1])
    assert workspace.generate("the old cat", steps=3) == " sat on the"
    assert workspace.generate("the old", steps=40).endswith("watched the moon.")


@pytest.mark.parametrize(("weight", "flaw"), [(0, "all equal"), (np.nan, "NaN")])
def test_broken_scores_are_not_taken_for_the_end_of_the_text(weight, flaw):
    workspace = Workspace.open(sample_path("storyteller"))
    workspace.set_tensor("head.weight", np.full_like(workspace.constant("head.weight"), weight))
    with pytest.warns(RuntimeWarning, match=flaw):
        assert workspace.generate("the old") == ""
