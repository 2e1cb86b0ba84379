import numpy as np
import onnx
import pytest

from opscope.engine import Workspace
from tests.support.models import run_onnxruntime

# Each is what follows an input x of 1x2x4x4, with the rank of its output.
PINNED = {
    "flatten": (2, "t = Constant<value_ints=[1,32]>() y = Reshape(x, t)"),
    "swallow": (3, "t = Constant<value_ints=[1,-1,4]>() y = Reshape(x, t)"),
    "resize": (4, "t = Constant<value_ints=[1,2,4,4]>() r = Resize(x, , , t) y = Add(x, r)"),
    "anchors": (
        3,
        "t = Constant<value_ints=[1,-1,4]>() r = Reshape(x, t) k = Reshape(token, t)"
        " a = Concat<axis=1>(k, k, k, k) c = Concat<axis=1>(r, r) y = Mul(c, a)",
    ),
    "token": (4, "y = Concat<axis=1>(token, x)"),
    "squeeze": (4, "a = Constant<value_ints=[0]>() s = Squeeze(x, a) y = Unsqueeze(s, a)"),
}


def write(path, rank, body):
    text = f"g (float[1,2,4,4] x) => (float[{','.join('?' * rank)}] y) {{ {body} }}"
    model = onnx.parser.parse_model('<ir_version: 8, opset_import: ["" : 17]>' + text)
    token = onnx.numpy_helper.from_array(np.ones((1, 1, 4, 4), np.float32), "token")
    model.graph.initializer.append(token)
    onnx.save(model, path)
    return path


@pytest.mark.parametrize("batch", ["N", 3])
@pytest.mark.parametrize("case", PINNED)
def test_a_repair_gives_each_item_its_own_result(case, batch, tmp_path):
    path = write(tmp_path / "m.onnx", *PINNED[case])
    ws = Workspace.open(path)
    assert ws.problems == []
    ws.set_input_shape("x", (batch, 2, 4, 4))
    assert any(problem.pins_a_size for problem in ws.problems)
    ws.repair_all()
    assert ws.problems == []
    ws.save(tmp_path / "out.onnx")
    x = np.random.default_rng(0).random((3, 2, 4, 4), np.float32)
    expected = np.concatenate([run_onnxruntime(path, {"x": item[None]})["y"] for item in x])
    np.testing.assert_allclose(run_onnxruntime(tmp_path / "out.onnx", {"x": x})["y"], expected)
    ws.undo()
    ws.repair("Let the batch through")
    ws.undo()
    ws.undo()
    ws.save(tmp_path / "undone.onnx")
    assert (tmp_path / "undone.onnx").read_bytes() == path.read_bytes()


@pytest.mark.parametrize(
    ("last", "messages"), [("Softmax<axis=1>", 0), ("Softmax<axis=0>", 1)], ids=["own", "across"]
)
def test_merging_and_splitting_is_fine_but_mixing_is_not(last, messages, tmp_path):
    body = "t = Constant<value_ints=[-1,16]>() u = Constant<value_ints=[-1,2,16]>()"
    body += f" m = Reshape(x, t) s = Reshape(m, u) y = {last}(s)"
    ws = Workspace.open(write(tmp_path / "m.onnx", 3, body))
    ws.set_input_shape("x", ("N", 2, 4, 4))
    assert [problem.repair for problem in ws.problems] == [None] * messages
