"""First minute."""

import numpy as np
import onnx

from opscope.resources import sample_path
from tests.support.gestures import tensor_view
from tests.support.models import run_onnxruntime


def test_a_sample_shows_its_feature_maps(ui):
    ui.click(ui.window.welcome.samples["digits"])
    path, graph = sample_path("digits"), ui.document.snapshot.model.graph
    conv = next(node for node in graph.sorted_nodes() if node.type == "Conv")
    ui.click_node(conv.label)
    assert tensor_view(ui).name == conv.inputs[1]  # weights need no run

    ui.press("F5")
    assert ui.window.runner.report.finished
    view, model = tensor_view(ui), onnx.load(path)
    model.graph.output.add(name=conv.outputs[0])
    want = run_onnxruntime(model, dict(np.load(path.with_suffix(".inputs.npz"))))[conv.outputs[0]]
    np.testing.assert_allclose(view.shown.subject.array, want, atol=1e-5)
    assert view.shown.arrangement.mode == "mosaic" and view.shown.tiling.count == want.shape[1]
    assert view.histogram.isVisible() and f"{want.max():.4g}" in view.summary.text()
    assert conv.id in ui.document.marks.thumbnails
