"""Compiles test models and runs their stages."""

import numpy as np

from opscope.engine.compiler.pipeline import compile_model
from opscope.engine.graph.layout import Layout
from opscope.engine.session import Snapshot


def compiled(session, feeds, **settings):
    inputs = {name: Layout(value.dtype, value.shape) for name, value in feeds.items()}
    return compile_model(session.snapshot.analysis, inputs=inputs, **settings)


def finished_machine(session, stage, feeds):
    machine = session.machine(feeds, snapshot=Snapshot(stage.analysis, None, False, (), 0))
    machine.finish()
    return machine


def distinct_stages(compilation):
    """Those whose pass changed the graph."""
    pairs = zip(compilation.stages, compilation.stages[1:], strict=False)
    return [stage for before, stage in pairs if stage.model is not before.model]


def assert_same_values(got, want, where=""):
    """NaN and Inf must be in the same places."""
    for name, values in want.items():
        scale = np.abs(values[np.isfinite(values)]).max(initial=0)
        np.testing.assert_allclose(got[name], values, 0, 1e-4 * scale, err_msg=where, strict=True)


def types_in(stage):
    return [node.type for node in stage.model.graph.sorted_nodes() if node.type != "PackWeights"]
