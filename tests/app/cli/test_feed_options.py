"""The feed options, which are declared once, reach the commands that share them."""

import json

import numpy as np
import pytest
from PIL import Image

from opscope.app.cli.parser import run_command_line
from opscope.engine import Workspace


@pytest.fixture
def model(tmp_path):
    workspace = Workspace.new()
    workspace.add_input("x", [1, 3, 4, 4])
    workspace.add_node("Relu", "x", name="y")
    workspace.add_output("y")
    workspace.save(model := tmp_path / "model.onnx")
    for name, level in (("dark.png", 51), ("light.png", 102)):
        Image.fromarray(np.full((4, 4, 3), level, np.uint8)).save(tmp_path / name)
    return model


@pytest.mark.parametrize(("options", "level"), [([], 0.2), (["--normalise", "0..255"], 51)])
def test_run_reads_a_picture_by_the_options(model, options, level):
    picture, out = model.with_name("dark.png"), model.with_name("out.npz")
    arguments = ["run", model, "--input", f"x={picture}", "--save", out, *options]
    assert run_command_line(list(map(str, arguments))) == 0
    with np.load(out) as saved:
        np.testing.assert_allclose(saved["y"], level, rtol=1e-6)


def test_compare_feeds_each_side_its_own_picture(model, capsys):
    dark, light = model.with_name("dark.png"), model.with_name("light.png")
    pictures = ["--input", f"x={dark}", "--other-input", f"x={light}"]
    assert run_command_line(["compare", str(model), *pictures, "--json"]) == 1
    report = json.loads(capsys.readouterr().out)
    assert report["inputs"] == {"x": str(dark)}
    assert report["tensors"]["y"]["max_abs_error"] == pytest.approx(0.2)
