"""A picture keeps its proportions where an input fixes only one side."""

import numpy as np
import pytest
from onnx.helper import make_node
from PIL import Image

from opscope.engine import OpscopeError
from tests.support.models import make_model, workspace_of


def run_on_a_picture(shape, folder):
    Image.new("RGB", (24, 16)).save(folder / "picture.png")
    ws = workspace_of(make_model([make_node("Relu", ["x"], ["y"])], {"x": shape}, ["y"]))
    return ws.read(folder / "picture.png").outputs["y"]


def test_the_free_side_follows_the_fixed_one(tmp_path):
    assert np.shape(run_on_a_picture(["height", 960, 1], tmp_path)) == (640, 960, 1)


def test_a_picture_is_not_enlarged_to_the_length_of_a_recording(tmp_path):
    with pytest.raises(OpscopeError, match="would have to grow to 43,844 by"):
        run_on_a_picture(["batch", 43844, 1], tmp_path)
