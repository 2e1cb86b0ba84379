import numpy as np
import onnx
import pytest
from onnx.helper import make_node

from tests.support.models import make_model
from tests.support.user import rest


@pytest.fixture
def model(ui, tmp_path):
    """The path of the open model: two products that share a weight, with a Relu between them."""
    nodes = [
        make_node("MatMul", ["x", "w"], ["a"], "first"),
        make_node("Relu", ["a"], ["b"], "relu"),
        make_node("MatMul", ["b", "w"], ["y"], "second"),
    ]
    weights = {"w": np.arange(9, dtype=np.float32).reshape(3, 3)}
    proto = onnx.shape_inference.infer_shapes(make_model(nodes, {"x": [2, 3]}, ["y"], weights))
    onnx.save(proto, path := tmp_path / "model.onnx")
    ui.open(path)
    rest(ui)
    return path
