"""See what it sees."""

import numpy as np
import onnx
import pytest
from PIL import Image
from PySide6.QtCore import QPoint
from PySide6.QtTest import QTest

from tests.support.corpus import corpus_file
from tests.support.gestures import drop_file, selected_labels, tensor_view
from tests.support.models import make_model, named, run_onnxruntime


def ink_detector(folder):
    """A model that marks what is dark, and a page with a bar across it."""
    nodes = [named("Conv", "ink", "x", "w", "b"), named("Relu", "dark", "ink")]
    weights = {"w": np.full((1, 3, 1, 1), -1, np.float32), "b": np.float32([2])}
    model = make_model([*nodes, named("Tanh", "y", "dark")], {"x": [1, 3, 40, 90]}, ["y"], weights)
    onnx.save(model, folder / "ink.onnx")
    (page := Image.new("RGB", (90, 40), "white")).paste("black", (10, 15, 80, 25))
    page.save(folder / "printed.png")
    return folder / "ink.onnx", folder / "printed.png"


@pytest.mark.parametrize("real", [None, ("onnx/ocr_det.onnx", "images/printed.png")])
def test_text_regions_emerge_and_the_pointer_reads_a_value(ui, tmp_path, real):
    path, page = map(corpus_file, real) if real else ink_detector(tmp_path)
    canvas, runner = ui.window.canvas, ui.window.runner
    ui.open(path)
    canvas.reveal("x", animate=False)
    drop_file(ui, canvas, canvas.point_of("x"), page)
    assert runner.sources["x"].path.name == "printed.png"
    picture = tensor_view(ui).shown.subject.array

    ui.press("F10")
    ui.press("F10")
    first = runner.report.last
    assert selected_labels(ui) == [first.label] and tensor_view(ui).name == first.outputs[0]

    last = ui.document.snapshot.model.graph.sorted_nodes()[-1]
    ui.click_node(last.label)
    ui.press("Ctrl+F10")
    ui.press("F10")
    view = tensor_view(ui)
    (want,) = run_onnxruntime(path, {"x": picture}).values()
    np.testing.assert_allclose(view.shown.subject.array, want, atol=1e-3)
    assert 0.02 < (want > 0.5).mean() < 0.6

    # The pointer may be at the centre already, and then Qt would send no event.
    QTest.mouseMove(view.heatmap.viewport(), QPoint(1, 1))
    QTest.mouseMove(view.readout)  # an earlier test may have left the pointer at the next place
    QTest.mouseMove(view.heatmap.viewport(), view.heatmap.viewport().rect().center())
    index, value = view.readout.text().split(" = ")
    place = tuple(map(int, index.strip("[]").split(",")))
    assert np.float32(value) == view.shown.subject.array[place]
    assert np.allclose(place[2:], np.array(want.shape[2:]) / 2, atol=8)
