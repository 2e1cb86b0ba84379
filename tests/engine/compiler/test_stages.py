"""Every stage of both pipelines gives the source's outputs."""

import os
from pathlib import Path

import numpy as np
import pytest

from opscope.engine import Workspace
from opscope.engine.compiler.pipeline import OPTIMIZED_PASSES, compile_model
from opscope.engine.compiler.program import Program
from opscope.engine.runtime.machine import RunOptions
from opscope.engine.runtime.replay import Recorder
from opscope.engine.runtime.store import Store
from opscope.engine.session import Session
from tests.support.compiled import assert_same_values, compiled, distinct_stages, finished_machine
from tests.support.corpus import arrays_beside, assert_matches
from tests.support.models import session_of
from tests.support.random_graphs import convolutional, random_feeds, transformer

GRAPHS = [(convolutional, seed) for seed in range(30)] + [(transformer, seed) for seed in range(8)]
CORPUS = [
    path
    for path in sorted(Path(os.environ.get("OPSCOPE_CORPUS", "/nonexistent")).glob("*/*"))
    if path.suffix in (".onnx", ".xml", ".tza") and path.with_suffix(".inputs.npz").exists()
]


def source_outputs(session, feeds):
    machine = session.machine(feeds)
    machine.finish()
    return machine.outputs()


@pytest.mark.parametrize(("build", "seed"), GRAPHS)
def test_random_graphs(build, seed):
    model, shapes = build(seed)
    session = session_of(model)
    runs = [random_feeds(shapes, seed + i, finite=i != 1) for i in range(3)]
    stages = [
        *distinct_stages(compiled(session, runs[0], optimize=False)),
        *distinct_stages(compiled(session, runs[0])),
        compile_model(session.snapshot.analysis).last,  # with symbolic sizes
    ]
    for feeds in runs:
        want = source_outputs(session, feeds)
        for stage in stages if feeds is not runs[2] else ():
            assert_same_values(finished_machine(session, stage, feeds).outputs(), want, stage.name)
        assert_same_values(Workspace(session).run(feeds, optimize=True), want, "pooled")


@pytest.mark.parametrize("name", [each.name for each in OPTIMIZED_PASSES])
def test_any_pass_can_be_switched_off(name):
    for model, shapes in (convolutional(1), convolutional(len(name)), transformer(len(name))):
        session, store = session_of(model), Store()
        compilation = compiled(session, random_feeds(shapes, 0), disabled={name})
        assert [stage.name for stage in compilation.stages if not stage.enabled] == [name]
        program = Program(compilation, Recorder(store.context), store)
        for feeds in (random_feeds(shapes, 0), random_feeds(shapes, 1)):
            got = program.run(feeds, session.mutable_buffers, RunOptions())
            assert_same_values(got, source_outputs(session, feeds))


@pytest.mark.parametrize(("build", "seed"), GRAPHS[::4])
def test_the_debug_pipeline_keeps_every_tensor_and_each_stage_tells_the_truth(build, seed):
    model, shapes = build(seed)
    session, feeds = session_of(model), random_feeds(shapes, seed)
    source = session.machine(feeds)
    source.finish()
    debug, optimized = (compiled(session, feeds, optimize=flag).last for flag in (False, True))
    assert {node.output[0] for node in model.graph.node} <= set(debug.tensors.values())
    for stage in (debug, optimized):
        machine, graph = finished_machine(session, stage, feeds), stage.model.graph
        for node in graph.nodes.values():
            assert set(stage.sources[node.id]) <= session.model.graph.nodes.keys()
            name = node.outputs[0]
            value, layout = machine.value(machine.slot(name)), stage.analysis.layout(name)
            assert value.shape == machine.tensor(name).shape == layout.shape
            assert layout.is_plain if isinstance(value, np.ndarray) else value.layout == layout
            if name in stage.tensors:
                want = source.tensor(stage.tensors[name])
                assert_same_values({name: machine.tensor(name)}, {name: want}, name)


def _comparable(outputs):
    """The order of a detector's unsure boxes depends on the last bit."""

    def sure(rows):
        return rows[(np.cumsum(rows[:, 0] < 0) == 0) & (rows[:, 2] > 0.3)]

    return {
        k: sure(v[0, 0]) if v.shape[-1:] == (7,) and v.ndim == 4 else v for k, v in outputs.items()
    }


@pytest.mark.parametrize("path", CORPUS, ids=lambda path: path.stem)
def test_corpus(path):
    session = Session.open(path)
    workspace, feeds = Workspace(session), arrays_beside(path, "inputs")
    if sum(x.size for x in feeds.values()) > 250_000 and "OPSCOPE_LARGE_MODELS" not in os.environ:
        pytest.skip("its inputs are large, and OPSCOPE_LARGE_MODELS is not set")
    want = _comparable(workspace.run(feeds))
    tolerance = 5e-2 if "int8" in path.stem or "qdq" in path.stem else 1e-3
    for optimize in (False, True):
        for stage in distinct_stages(compiled(session, feeds, optimize=optimize)):
            workspace.reset_state()
            got = finished_machine(session, stage, feeds).outputs()
            assert_matches(_comparable(got), want, tolerance)
    others = {name: x / 2 if x.dtype.kind == "f" else x for name, x in feeds.items()}
    for optimize in (False, True):  # the last of these replays what the others recorded
        for given in (others, feeds, others, feeds)[2 * optimize :]:
            workspace.reset_state()
            got = workspace.run(given, optimize=optimize)
        assert_matches(_comparable(got), want, tolerance)
