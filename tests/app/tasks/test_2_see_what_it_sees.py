"""See what it sees."""

import numpy as np
from PySide6.QtTest import QTest

from tests.support.corpus import corpus_file
from tests.support.gestures import drop_file, selected_labels, tensor_view
from tests.support.models import run_onnxruntime


def test_text_regions_emerge_and_the_pointer_reads_a_value(ui):
    path, canvas, runner = corpus_file("onnx/ocr_det.onnx"), ui.window.canvas, ui.window.runner
    ui.open(path)
    canvas.reveal("x", animate=False)
    drop_file(ui, canvas, canvas.point_of("x"), corpus_file("images/printed.png"))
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

    QTest.mouseMove(view.heatmap.viewport(), view.heatmap.viewport().rect().center())
    index, value = view.readout.text().split(" = ")
    place = tuple(map(int, index.strip("[]").split(",")))
    assert np.float32(value) == view.shown.subject.array[place]
    assert np.allclose(place[2:], np.array(want.shape[2:]) / 2, atol=8)
