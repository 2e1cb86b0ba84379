"""The plan, and the memory that an optimised run really uses."""

import itertools

import numpy as np
import pytest

from opscope.engine import Workspace
from opscope.engine.compiler.operations.joined import Joined
from opscope.engine.graph.layout import Layout
from opscope.engine.session import Session
from tests.support.compiled import assert_same_values, compiled
from tests.support.corpus import arrays_beside, corpus_file, large_model
from tests.support.models import session_of
from tests.support.random_graphs import Builder, convolutional, random_feeds, transformer


def assert_no_live_tensors_overlap(session, feeds):
    """By real addresses, and by lifetimes that are worked out here from the graph alone."""
    program = session.optimizer.program(session.snapshot.analysis, feeds)
    graph, plan = program.compilation.last.model.graph, program.compilation.plan
    nodes = graph.sorted_nodes()
    born = {name: i for i, node in enumerate(nodes) for name in node.outputs}
    dies = born | {name: i for i, node in enumerate(nodes) for name in node.reads}
    dies |= dict.fromkeys(graph.outputs, len(nodes))
    # Only a node that has nothing to do may leave its result in its operand's memory.
    family = {name: {name} for name in program.memory}
    for node in (node for node in nodes if node.label in plan.views):
        operands = node.inputs if isinstance(node.origin, Joined) else node.inputs[:1]
        members = set().union(*(family[name] for name in (*operands, *node.outputs)))
        family |= dict.fromkeys(members, members)
    reused = 0
    for a, b in itertools.combinations(program.memory, 2):
        if b not in family[a] and np.may_share_memory(program.memory[a], program.memory[b]):
            assert dies.get(a, 0) < born.get(b, 0) or dies.get(b, 0) < born.get(a, 0), (a, b)
            assert plan.buffer_of[b] in plan.shares_with(plan.buffer_of[a])
            reused += 1
    assert reused and program.pool.size == plan.size >= plan.peak
    return program


@pytest.mark.parametrize("build", [convolutional, transformer])
@pytest.mark.parametrize("seed", range(40, 55))
def test_random_graphs(build, seed):
    model, shapes = build(seed)
    session, feeds = session_of(model), random_feeds(shapes, seed)
    program, want = assert_no_live_tensors_overlap(session, feeds), Workspace(session).run(feeds)
    for _ in range(2):  # padding and spare lanes must be written again in every run
        program.pool[:] = 255
        assert_same_values(Workspace(session).run(feeds, optimize=True), want)
        assert (program.pool != 255).any()


@pytest.mark.parametrize("name", ["fastestdet", "ultraface_rfb320", "tiny_gpt2_ort_contrib"])
def test_corpus(name):
    path = corpus_file(f"onnx/{name}.onnx")
    assert_no_live_tensors_overlap(Session.open(path), arrays_beside(path, "inputs"))


def test_reshapes_and_crops_are_views():
    b = Builder()
    crop = b("Slice", b("Reshape", b("Exp", "x"), [1, 10, 20]), [3], [7], [1])
    session = session_of(b.model({"x": (200,)}, [b("Neg", crop)]))
    plan = compiled(session, {"x": b.normal(200)}).plan
    assert plan.views == {"Reshape1", "Slice2"}
    assert plan.buffer_of[crop].tensors == {"Exp0": 0, "Reshape1": 0, crop: 3 * 20 * 4}


def test_a_tensor_of_unknown_size_outlives_the_buffer_that_it_was_cut_from():
    b = Builder()
    cut = b("Slice", b("Exp", "x"), [0], "end")
    y = b("Concat", b("Sin", b("Neg", b("Abs", "x"))), cut, axis=0)
    feeds = {"x": b.normal(200), "end": np.array([150])}
    workspace = Workspace(session_of(b.model(feeds, [y])))
    assert_same_values(workspace.run(feeds, optimize=True), workspace.run(feeds))


def test_the_pool_of_resnet50_is_near_its_live_peak():
    session = Session.open(large_model("resnet50"))
    feeds = {"pixel_values": Layout(np.dtype(np.float32), (1, 3, 224, 224))}
    plan = compiled(session, feeds).plan
    assert plan.peak <= plan.size <= 1.2 * plan.peak
