import onnx
from onnx.helper import make_node

from opscope.engine import Workspace
from tests.support.models import make_model


def _write(path, *names):
    nodes = [make_node("Relu", [a], [b]) for a, b in zip(("x", *names), names, strict=False)]
    onnx.save(make_model(nodes, {"x": [4]}, ["y"]), path)


def test_an_edit_follows_a_nameless_node_that_has_moved(tmp_path):
    _write(path := tmp_path / "m.onnx", "t", "y")
    ws = Workspace.open(path)
    ws.change_type("Relu#0", "Tanh")
    _write(path, "new", "t", "y")
    ws.reload()
    assert len(set(ws.nodes)) == 3
    ws.save()
    assert [node.op_type for node in onnx.load(path).graph.node] == ["Relu", "Tanh", "Relu"]
