"""Where did quantisation hurt?"""

import numpy as np
import pytest

from tests.support import stand_ins
from tests.support.corpus import corpus_file
from tests.support.gestures import choose


@pytest.mark.parametrize("real", [False, True])
def test_the_first_node_over_tolerance_is_selected_with_its_difference(ui, tmp_path, real):
    if real:
        model, twin = (corpus_file(f"onnx/mobilenetv2_{x}.onnx") for x in ("keras_tf2onnx", "qdq"))
    else:
        model, twin = stand_ins.network(tmp_path), stand_ins.quantised_network(tmp_path)
    ui.open(model)
    choose(ui, "Compare", "With another model…", file=twin)
    panel, nodes = ui.window.panels["Compare"], ui.document.snapshot.model.graph.nodes
    rows, colouring = panel.tensors.rows, ui.document.marks.colouring
    convolutions = {i for i, node in nodes.items() if node.type == "Conv"}
    assert len(convolutions & colouring.values.keys()) >= 0.9 * len(convolutions)
    assert colouring.title == "Error" and panel.plot.isVisible()

    choose(ui, "Compare", "Go to the first difference")
    first = next(row for row in rows if row.accumulated.relative > 0.05)
    assert ui.document.selection.nodes == (first.node.id,) and panel.tensors.current is first
    sides = ui.window.panels["Tensor"].currentWidget()
    ours, theirs, difference = (view.shown.subject.array for view in sides.views)
    np.testing.assert_allclose(difference, ours - theirs)
    assert np.isclose(np.abs(difference).max(), first.accumulated.absolute)
