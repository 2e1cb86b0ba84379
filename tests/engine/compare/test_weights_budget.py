"""Packed weights count towards a comparison's memory."""

import tracemalloc

import numpy as np
from onnx import helper

from opscope.engine.compare import targets
from opscope.engine.compare.tolerance import Tolerance
from tests.support.models import make_model, session_of


def test_packed_weights_are_let_go_when_they_do_not_fit():
    # Large enough that the slabs in which weights are packed do not blur the count.
    x, w = np.ones((16, 1024), np.float32), np.eye(1024, dtype=np.float32)
    nodes = [helper.make_node("MatMul", [f"t{i}", f"w{i}"], [f"t{i + 1}"]) for i in range(16)]
    proto = make_model(nodes, {"t0": x}, ["t16"], {f"w{i}": w for i in range(16)})
    model = session_of(proto).model

    def peak(budget):
        session, target = session_of(proto), targets.OtherModel("the copy", model)
        session.store.set_budget(budget)
        for graph in (session.model.graph, model.graph):
            assert all(tensor.array.size for tensor in graph.constants.values())
        tracemalloc.start()
        try:
            found = targets.compare(session.snapshot.analysis, {"t0": x}, session.store, target)
            assert found.verdict(Tolerance()).outputs_agree
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    session_of(proto).run({"t0": x}, False, True, 0)  # loads the kernels
    assert peak(1 << 30) > 16 * w.nbytes > peak(16 * w.nbytes)
