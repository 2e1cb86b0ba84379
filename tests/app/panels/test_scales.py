"""A TensorFlow Lite tensor's scale on its edge, in the Inspector and in the viewer; its tiles."""

import numpy as np
import pytest

from opscope.app.marks import Selection
from tests.support.cli import opscope
from tests.support.gestures import tensor_view
from tests.support.tflite_files import File, T, constant, fed, single


@pytest.fixture
def path(tmp_path):
    x = fed([1, 2, 3], "i1", scale=0.5, zero=-3, fields={"name": "x"})
    w = constant([4, 5, 6], "i1", scale=0.25, fields={"name": "w"})
    return single("ADD", [x, w], T("i1", scale=0.125, zero=7, fields={"name": "y"})).save(tmp_path)


def test_edges(path):
    assert opscope("render", path, picture := path.with_suffix(".svg")).status == 0
    assert all(text in picture.read_text("utf-8") for text in ("0.5·(q+3)", "0.125·(q-7)"))


def test_the_viewer_and_an_edit_in_the_inspector(ui, path):
    ui.open(path)
    ui.document.select(Selection(tensor="w"))
    ui.wait(lambda: tensor_view(ui).real is not None)
    np.testing.assert_array_equal(tensor_view(ui).real, [1, 1.25, 1.5])
    assert (ui.find("scale").text(), ui.find("zero point").text()) == ("0.25", "0")
    ui.type_into(ui.find("zero point"), "2")
    ui.wait(lambda: tensor_view(ui).real[0] == 0.5)
    for wrong in ("0", "a half"):
        ui.type_into(ui.find("scale"), wrong)
        assert ui.document.snapshot.model.graph.quantisation["w"].scale == 0.25


def test_channels_are_tiles_whatever_the_sizes(ui, tmp_path):
    x, a, y, z = fed(np.ones((1, 12, 7, 5))), T(), T(fields={"name": "y"}), T(fields={"name": "z"})
    w, file = constant(np.ones((6, 3, 2, 5)), "f4", fields={"name": "w"}), File()
    steps = [
        ("CONV_2D", [x, w, None], [a], {"stride_w": 1, "stride_h": 1}),
        ("TANH", [a], [y], {}),
        ("TRANSPOSE", [y, constant([0, 3, 1, 2])], [z], {}),
    ]
    file.subgraph(steps, [z])
    ui.open(file.save(tmp_path))
    ui.press("F5")
    for name, tiles in (("y", (3,)), ("w", (0, 3)), ("z", (1,))):
        ui.document.select(Selection(tensor=name))
        view = tensor_view(ui)
        ui.wait(lambda view=view, name=name: view.shown and view.shown.meaning.name == name)
        assert view.shown.arrangement.tiles[-1] == tiles[-1], name
        assert name == "z" or view.shown.arrangement.tiles == tiles
