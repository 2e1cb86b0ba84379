"""The debugger through the public interface."""

import numpy as np
import pytest

from opscope.engine import OpscopeError, Workspace
from opscope.engine.session import Session
from opscope.resources import sample_path
from tests.support.corpus import corpus_file
from tests.support.models import (
    doubling_loop,
    make_model,
    named,
    run_onnxruntime,
    session_of,
    workspace_of,
)


def branches():
    rng = np.random.default_rng(0)
    nodes = [
        named("Conv", "conv", "x", "w", pads=[1] * 4),
        named("LeakyRelu", "left", "conv", alpha=0.1),
        named("Sigmoid", "right", "conv"),
        named("Conv", "mix", "left", "v"),
        named("Add", "sum", "mix", "right"),
        named("Tanh", "y", "sum"),
    ]
    weights = {"w": rng.normal(size=(5, 2, 3, 3)), "v": rng.normal(size=(5, 5, 1, 1))}
    weights = {name: value.astype(np.float32) for name, value in weights.items()}
    feeds = {"x": rng.normal(size=(1, 2, 6, 6)).astype(np.float32)}
    return make_model(nodes, feeds, ["y"], weights), feeds


def test_steps_breakpoints_and_run_to():
    model, feeds = branches()
    debugger = workspace_of(model).debug(feeds)
    assert debugger.current == "conv"
    with pytest.raises(OpscopeError, match="not been computed"):
        debugger.tensor("conv")
    debugger.add_breakpoint("sum")
    debugger.add_breakpoint(type="Sigmoid")
    assert [debugger.resume().node, debugger.resume().node] == ["right", "sum"]
    debugger.step_back()
    assert debugger.current == "mix"
    debugger.run_to("left")
    assert debugger.current == "left"
    debugger.remove_breakpoint(type="Sigmoid")
    debugger.resume()
    assert debugger.resume() is None and debugger.current is None
    np.testing.assert_allclose(debugger.tensor("y"), run_onnxruntime(model, feeds)["y"], atol=1e-5)


def test_a_patch_reruns_only_what_it_affects():
    model, feeds = branches()
    debugger = workspace_of(model).debug(feeds)
    debugger.resume()
    before = debugger.machine.computed
    debugger.patch("right", np.zeros((1, 5, 6, 6), np.float32))
    debugger.resume()
    assert debugger.machine.computed - before == 2
    np.testing.assert_allclose(debugger.tensor("y"), np.tanh(debugger.tensor("mix")), atol=1e-6)
    with pytest.raises(OpscopeError, match="1x5x6x6"):
        debugger.patch("right", np.zeros((2, 2)))


@pytest.mark.parametrize("seed", range(25))
def test_any_sequence_of_moves_ends_as_a_fresh_run_does(seed):
    model, feeds = branches()
    rng, session = np.random.default_rng(seed), session_of(model)
    if seed % 2:
        session.store.set_budget(3000)
    workspace, tensors = Workspace(session), [node.output[0] for node in model.graph.node]
    debugger, patches, handed_out, edits = workspace.debug(feeds), {}, [], 0
    for move in rng.choice(["step", "step", "back", "resume", "patch", "edit", "undo", "read"], 30):
        name = rng.choice(tensors)
        if move == "patch":
            patches[name] = rng.normal(size=(1, 5, 6, 6)).astype(np.float32)
            debugger.patch(name, patches[name])
        elif move == "edit":
            edits += 1
            if rng.random() < 0.5:
                workspace.set_attribute("left", "alpha", rng.random())
            else:
                workspace.set_tensor("v", rng.normal(size=(5, 5, 1, 1)).astype(np.float32))
        elif move == "undo" and edits:
            edits -= 1
            workspace.undo()
        elif move == "read":
            debugger.run_to("y")
            handed_out += [(x := debugger.tensor("sum"), x.copy())]
        elif move != "undo":
            {"step": debugger.step, "back": debugger.step_back, "resume": debugger.resume}[move]()
    debugger.resume()
    fresh = Workspace(Session(session.model)).debug(feeds)
    for name, value in patches.items():
        fresh.patch(name, value)
    fresh.resume()
    for name in tensors:
        np.testing.assert_allclose(debugger.tensor(name), fresh.tensor(name), 1e-5, 1e-6)
    for array, copy in handed_out:
        np.testing.assert_array_equal(array, copy)


def test_a_deliberate_mask_does_not_hide_the_culprit():
    nodes = [
        named("Where", "masked", "keep", "x", "minus_inf"),
        named("Softmax", "weights", "masked"),
        named("Sub", "centred", "weights", "half"),
        named("Sqrt", "y", "centred"),
    ]
    constants = {
        "keep": np.array([True, True, False]),
        "minus_inf": np.float32(-np.inf),
        "half": np.float32(0.25),
    }
    debugger = workspace_of(make_model(nodes, {"x": [3]}, ["y"], constants)).debug({"x": [1, 1, 1]})
    debugger.stop_on(nonfinite=True)
    stops = [stop.node for stop in iter(debugger.resume, None)]
    assert stops[-1] == "y" and set(stops) <= {"masked", "y"}
    debugger.restart()
    debugger.ignore("masked")
    assert debugger.resume().node == "y"


@pytest.mark.parametrize(
    ("condition", "node"), [({"magnitude": 50}, "big"), ({"zeros": True}, "y")]
)
def test_conditions_stop_where_they_begin_to_hold(condition, node):
    nodes = [named("Mul", "big", "x", "k"), named("Neg", "down", "big"), named("Relu", "y", "down")]
    model = make_model(nodes, {"x": [2]}, ["y"], {"k": np.float32(100)})
    debugger = workspace_of(model).debug({"x": [1, 2]})
    debugger.stop_on(**condition)
    assert [stop.node for stop in iter(debugger.resume, None)] == [node]


def test_a_kernel_error_keeps_the_run_and_a_patch_gets_past_it():
    nodes = [named("Abs", "size", "x"), named("Gather", "y", "size", "at")]
    feeds = {"x": np.float32([-1, 2]), "at": np.int64([5])}
    debugger = workspace_of(make_model(nodes, feeds, ["y"])).debug(feeds)
    with pytest.raises(OpscopeError, match="'y'.*5"):
        debugger.resume()
    assert debugger.current == "y" and debugger.tensor("size").tolist() == [1, 2]
    debugger.patch("at", [1])
    debugger.resume()
    assert debugger.tensor("y").tolist() == [2]


def test_stepping_into_a_loop_shows_the_iteration():
    debugger = workspace_of(doubling_loop(3)).debug({"x": [1]})
    debugger.step_into()
    assert debugger.current == "again"
    first = debugger.stack
    for _ in range(3):
        debugger.step()
    assert debugger.stack != first and "iteration" in debugger.stack[0][1]
    assert debugger.tensor("total").tolist() == [2]
    debugger.step_out()
    assert debugger.current == "y" and debugger.tensor("loop").tolist() == [8]


def test_an_endless_loop_can_be_paused():
    debugger, steps = workspace_of(doubling_loop(2**62)).debug({"x": [0]}), iter(range(10**6))
    debugger.on_step = lambda: next(steps) == 500 and debugger.pause()
    debugger.resume()
    assert debugger.stack and debugger.current is not None


def run_within(path, feeds, budget):
    session = Session.open(path)
    session.settle()
    session.store.set_budget(budget)
    debugger, most = session.debugger(feeds), [0]
    debugger.on_step = lambda: most.append(session.store.nbytes)
    debugger.resume()
    return debugger, session.store, max(most)


def check_budget(path, feeds, budget, at_least):
    free, store, _ = run_within(path, feeds, 10**10)
    assert store.nbytes > at_least
    tight, store, most = run_within(path, feeds, budget)
    assert most <= budget
    for node in free.machine.root.nodes:
        name = node.outputs[0]
        assert tight.statistics(name) == free.statistics(name)
        np.testing.assert_array_equal(tight.tensor(name), free.tensor(name))
        assert store.nbytes <= budget


def test_evicted_tensors_come_back_the_same():
    feeds = {"image": np.random.default_rng(0).random((1, 1, 28, 28), np.float32)}
    check_budget(sample_path("digits"), feeds, 110_000, 120_000)


def test_the_text_detector_stays_within_200_megabytes():
    feeds = {"x": np.random.default_rng(0).random((1, 3, 640, 640), np.float32)}
    check_budget(corpus_file("onnx/ocr_det.onnx"), feeds, 200 * 10**6, 500 * 10**6)
