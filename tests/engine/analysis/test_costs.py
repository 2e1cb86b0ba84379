"""Summary and Steps count the multiply-adds that the textbook does, compiled or not."""

import numpy as np
import pytest
from onnx.helper import make_node

from opscope.engine.analysis.costs import Accountant, total
from tests.support.compiled import compiled, finished_machine
from tests.support.models import make_model, session_of

CASES = {
    "Conv": ((1, 4, 5, 5), (6, 4, 3, 3), np.float32, 6 * 3 * 3 * 4 * 9),
    "MatMul": ((2, 3, 4), (4, 5), np.float32, 2 * 3 * 4 * 5),
    "MatMulInteger": ((3, 4), (4, 5), np.uint8, 3 * 4 * 5),
    "Attention": ((1, 2, 3, 4), (1, 2, 5, 4), np.float32, 2 * 3 * 5 * (4 + 4)),
}


@pytest.mark.parametrize("op_type", CASES)
def test_summary_and_steps_agree_with_the_textbook(op_type):
    shape, weights, dtype, expected = CASES[op_type]
    node = make_node(op_type, ["x", "w", "w"][: 3 if op_type == "Attention" else 2], ["y"])
    feeds = {"x": np.ones(shape, dtype)}
    session = session_of(make_model([node], feeds, ["y"], {"w": np.ones(weights, dtype)}, 23))
    compilation = compiled(session, feeds)
    for stage in (compilation.stages[0], compilation.last):
        analysis, graph = stage.analysis, stage.model.graph
        costs = Accountant(analysis, analysis, [graph]).costs_of(graph.nodes.values())
        results = finished_machine(session, stage, feeds).root.results.values()
        assert total(costs.multiply_adds) == expected
        assert sum(result.multiply_adds for result in results) == expected
