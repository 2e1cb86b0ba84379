import hashlib

import numpy as np
import pytest
from onnx import helper

from opscope.engine import OpscopeError
from tests.support.models import make_model, workspace_of

# The SHA-256 of what libstdc++ (g++ 12.2) draws. The last case has a draw that rounds to 1.
XAVIER = {
    (1, 1, 1, 1): "022214c3b8919a6ff133d08f3334f710a2ff6354d7baee0a808283b3bce6c3c4",
    (1, 3, 1, 1): "dd0f211ca5f6fb501b3b2da0e6f933fa2e5716e472108c19612d7677adcf98da",
    (2, 3, 4, 5): "b6fade5706a27d446764213b182e81546d3ac6aa4729a544c4cd2518202edf9d",
    (8, 3, 3, 3): "9f0d9889a8c478c7d55ca7785b8865506e16ec2ccb47ad07999325075154cbf3",
    (32, 9, 3, 3): "07f08eff5926897cc93b609a720ef6e97dfd3b22510ecbb5f0e76960bd3d92d6",
    (10, 784, 1, 1): "dc5063c32ff4a40a5df1635968ad21cbe1c288b3221ef4d1a5bc3cff1a1c2edd",
    (512, 256, 3, 3): "1a5608f108e5d86367d72d300c46120d97dc048cf68a1ebf590c80615bcc1225",
    (7120, 512, 3, 3): "3fc8d36d140599823db5d7b4f0d946e84cd0200ff8b2a6ce03ee427944bc1d11",
}


def buffer(inputs, output, **attributes):
    return helper.make_node("MutableData", inputs, [output], output, domain="opscope", **attributes)


def reader(**attributes):
    return workspace_of(make_model([buffer([], "held", **attributes)], {}, ["held"]))


@pytest.fixture
def accumulator():
    nodes = [
        buffer([], "before", shape=[2, 3], filler="one", buffer="total"),
        helper.make_node("Add", ["before", "x"], ["sum"], "add"),
        buffer(["sum"], "after", shape=[2, 3], buffer="total"),
        helper.make_node("Neg", ["sum"], ["negated"], "neg"),
    ]
    return workspace_of(make_model(nodes, {"x": (1,)}, ["before", "after", "negated"]))


TWO = {"x": np.float32([2])}


@pytest.mark.parametrize("shape", XAVIER)
def test_xavier_is_bit_exact(shape):
    held = reader(shape=shape, filler="xavier").run({})["held"]
    assert held.shape == shape
    assert hashlib.sha256(held.astype("<f4")).hexdigest() == XAVIER[shape]


@pytest.mark.parametrize(("filler", "value"), [("no_fill", 0), ("zero", 0), ("one", 1)])
def test_plain_fillers(filler, value):
    assert reader(shape=[2, 2], filler=filler).run({})["held"].tolist() == [[value] * 2] * 2


def test_a_filler_needs_float32():
    (problem,) = reader(shape=[2], filler="one", dtype=6).problems
    assert (problem.severity, problem.node) == ("error", "held")
    assert "float32" in problem.message and "int32" in problem.message


@pytest.mark.parametrize("optimize", [False, True])
def test_contents_persist_until_a_reset(accumulator, optimize):
    runs = [accumulator.run(TWO, optimize=optimize) for _ in range(3)]
    assert [(run["before"][0, 0], run["after"][0, 0]) for run in runs] == [(1, 3), (3, 5), (5, 7)]
    accumulator.reset_state()
    assert (accumulator.run(TWO, optimize=optimize)["after"] == 3).all()


def test_attaching_the_same_layout_starts_no_wave_and_does_not_refill(accumulator):
    accumulator.run(TWO)
    array = np.full((2, 3), 10, np.float32)
    trace = accumulator.attach_memory("before", array)
    array[...] = -1
    assert trace.invalidated == []
    assert [accumulator.run(TWO)["after"][0, 0] for _ in range(2)] == [12, 14]
    accumulator.reset_state()
    assert accumulator.run(TWO)["before"][0, 0] == 1


def test_attaching_another_layout_starts_a_wave(accumulator):
    trace = accumulator.attach_memory("before", np.zeros((5, 4), np.float32))
    assert set(trace.invalidated) == {"add", "after", "neg"}
    assert set(trace.changed) == {"before", "add", "after", "neg"}
    assert accumulator.run(TWO)["negated"].shape == (5, 4)
    accumulator.undo()
    assert accumulator.run(TWO)["after"].tolist() == [[3] * 3] * 2


def test_only_a_buffer_takes_memory(accumulator):
    with pytest.raises(OpscopeError, match="'add'"):
        accumulator.attach_memory("add", np.zeros(3, np.float32))


def test_storing_another_size_is_an_error():
    ws = workspace_of(make_model([buffer(["x"], "y", shape=[2, 3])], {"x": (2, 4)}, ["y"]))
    (problem,) = ws.problems
    assert "2x3" in problem.message and "2x4" in problem.message
    assert problem.causes == ("x",)


def test_a_buffer_is_never_constant():
    nodes = [buffer(["w"], "y", shape=[2])]
    described = workspace_of(make_model(nodes, {}, ["y"], {"w": np.float32([1, 2])})).describe("y")
    assert (described["constant"], described["in data flow"]) == (False, True)
