import random
import sys

import numpy as np
import pytest
from onnx import helper

from opscope.engine import OpscopeError
from opscope.engine.analysis.infer import Analysis
from opscope.engine.editing.dependencies import SetDependencies
from opscope.engine.editing.values import SetAttribute, SetInputShape, SetTensor
from opscope.engine.graph.tensor import Tensor
from tests.support.models import make_model, session_of, workspace_of


def node(kind, inputs, name, **attributes):
    return helper.make_node(kind, inputs.split(), [name], name, **attributes)


def network():
    nodes = [
        node("Conv", "x w", "conv", pads=[1] * 4),
        node("Add", "conv bias", "biased"),
        node("Relu", "biased", "relu"),
        node("GlobalAveragePool", "relu", "pooled"),
        node("Shape", "relu", "sizes"),
        node("Gather", "sizes first", "batch"),
        node("Concat", "batch rest", "target", axis=0),
        node("Reshape", "pooled target", "flat"),
        node("MatMul", "flat dense", "y"),
        node("Neg", "other", "aside"),
    ]
    constants = {
        "w": np.ones((4, 3, 3, 3), np.float32),
        "bias": np.ones((4, 1, 1), np.float32),
        "first": np.int64([0]),
        "rest": np.int64([-1]),
        "dense": np.ones((4, 2), np.float32),
    }
    return make_model(nodes, {"x": (1, 3, 8, 8), "other": (2,)}, ["y", "aside"], constants)


def test_the_wave_reaches_every_user_even_past_an_unchanged_layout():
    ws = workspace_of(network())
    trace = ws.set_attribute("conv", "strides", [2, 2])
    behind = {"biased", "relu", "pooled", "sizes", "batch", "target", "flat", "y"}
    assert set(trace.invalidated) == behind
    assert trace.changed == ["conv", "biased", "relu"]
    assert ws.layout("relu").dims == (1, 4, 4, 4)
    assert ws.undo().changed == trace.changed
    assert ws.layout("relu").dims == (1, 4, 8, 8)
    assert ws.redo().invalidated == trace.invalidated


@pytest.mark.parametrize(("name", "shape"), [("w", (4, 3, 3, 3)), ("bias", (4, 1, 1))])
def test_new_weights_start_no_wave(name, shape):
    trace = workspace_of(network()).set_tensor(name, np.zeros(shape, np.float32))
    assert (trace.invalidated, trace.changed) == ([], [])


def test_small_contents_that_sizes_depend_on_start_a_wave():
    ws = workspace_of(network())
    trace = ws.set_tensor("first", np.int64([1]))
    assert trace.invalidated == ["batch", "target", "flat", "y"]
    assert ws.layout("flat").dims == (4, 1)
    assert trace.failed == ["y"]


def test_symbols_flow_through_shape_chains():
    ws = workspace_of(network())
    ws.set_input_shape("x", ("batch", 3, "height", None))
    assert ws.layout("relu").dims == ("batch", 4, "height", None)
    assert ws.layout("y").dims == ("batch", 2)
    assert ws.problems == []


def test_a_failure_blocks_what_follows_and_is_reported_once():
    ws = workspace_of(network())
    trace = ws.set_input_shape("x", (1, 5, 8, 8))
    assert trace.failed == ["conv"]
    assert {event.detail for event in trace.settled[1:]} == {"conv"}
    assert [problem.node for problem in ws.problems] == ["conv"]
    ws.undo()
    assert ws.problems == [] and ws.layout("y").dims == (1, 2)


def test_manual_mode_recalculates_only_a_node_and_its_ancestors():
    session = session_of(network())
    session.automatic = False
    session.apply(SetInputShape("x", (2, 3, 8, 8)))
    assert session.snapshot.analysis.layout("relu").dims == (1, 4, 8, 8)
    trace = session.settle([session.model.locate("pooled")[1].id])
    assert trace.changed == ["conv", "biased", "relu", "pooled"]
    invalid = {session.model.graph.nodes[i].label for i in session.snapshot.analysis.invalid}
    assert invalid == {"sizes", "batch", "target", "flat", "y"}


def random_edit(rng, model):
    nodes = list(model.graph.nodes.values())
    size = lambda: rng.choice([1, 2, 3, 4, 8, "n", None])  # noqa: E731
    victim = rng.choice(nodes)
    inputs = list(victim.inputs)
    inputs[rng.randrange(len(inputs))] = rng.choice([n.outputs[0] for n in nodes])
    return rng.choice(
        [
            SetInputShape("x", (size(), rng.choice([3, 3, 3, 5]), size(), size())),
            SetAttribute("conv", "strides", rng.choice([None, (1, 1), (2, 3)])),
            SetAttribute("conv", "pads", rng.choice([None, (1,) * 4, (0, 2, 1, 0)])),
            SetTensor("first", Tensor.of([rng.randrange(5)], np.int64)),
            SetTensor("rest", Tensor.of(rng.choice([[-1], [4], [2, 2]]), np.int64)),
            SetTensor("bias", Tensor.of(np.full((rng.choice([1, 4]), 1, 1), rng.random()), "f")),
            SetDependencies(victim.label, tuple(inputs)),
        ]
    )


@pytest.mark.parametrize("seed", range(60))
def test_the_incremental_analysis_equals_a_fresh_one(seed):
    rng, session = random.Random(seed), session_of(network())
    for _ in range(30):
        session.automatic = rng.random() < 0.5
        action = rng.choice(["edit", "edit", "edit", "undo", "undo", "redo", "ask"])
        try:
            if action == "edit":
                session.apply(random_edit(rng, session.model))
            elif action == "ask":
                session.settle([rng.choice(list(session.model.graph.nodes))])
            else:
                session.go_to(session.history.position + (1 if action == "redo" else -1))
        except OpscopeError:  # a cycle, or nothing to undo
            continue
        partial = session.snapshot.analysis
        assert partial.graph.topology.descendants(partial.invalid) == partial.invalid
        fresh, _ = Analysis(session.model).settled()
        for node_id in partial.graph.nodes.keys() - partial.invalid:
            (name,) = partial.graph.nodes[node_id].outputs
            assert partial.facts[name].same_as(fresh.facts[name]), name
        settled, _ = partial.settled()
        assert settled.facts.keys() == fresh.facts.keys()
        assert all(fact.same_as(fresh.facts[name]) for name, fact in settled.facts.items())
        assert {i: s.summary for i, s in settled.states.items()} == {
            i: s.summary for i, s in fresh.states.items()
        }


def test_a_chain_longer_than_the_recursion_limit():
    length = 3 * sys.getrecursionlimit()
    nodes = [node("Relu", f"t{i}", f"t{i + 1}") for i in range(length)]
    ws = workspace_of(make_model(nodes[::-1], {"t0": (1,)}, [f"t{length}"]))
    assert len(ws.set_input_shape("t0", (2,)).changed) == length
    assert ws.describe(f"t{length}")["in data flow"]
