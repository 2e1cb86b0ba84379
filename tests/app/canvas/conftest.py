import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from tests.support.models import make_model
from tests.support.user import rest


@pytest.fixture
def blocks(ui, tmp_path):
    """The path of the open model: two residual blocks, then a Reshape to a computed shape."""
    nodes, source = [], "x"
    for block in ("a", "b"):
        nodes += [
            make_node("MatMul", [source, "w"], [f"{block}1"], f"/{block}/dense"),
            make_node("LeakyRelu", [f"{block}1"], [f"{block}2"], f"/{block}/act", alpha=0.5),
            make_node("Add", [f"{block}2", source], [source := f"{block}3"], f"/{block}/add"),
        ]
    nodes += [
        make_node("Shape", ["b3"], ["sizes"], "measure"),
        make_node("Gather", ["sizes", "swap"], ["swapped"], "swap_sizes"),
        make_node("Reshape", ["b3", "swapped"], ["y"], "<b>&last</b>"),
    ]
    constants = {"w": np.eye(4, dtype=np.float32), "swap": np.int64([1, 0])}
    onnx.save(make_model(nodes, {"x": [2, 4]}, ["y"], constants), path := tmp_path / "blocks.onnx")
    ui.open(path)
    rest(ui)
    return path
