"""Repairs of the forms that exported detectors have, judged by other runtimes."""

import numpy as np
import onnx
import openvino as ov
import openvino.opset13 as o
import pytest

from opscope.engine import Workspace
from opscope.engine.errors import EditError
from tests.support.cli import opscope
from tests.support.ir_models import noise, openvino_model, run_openvino
from tests.support.models import run_onnxruntime
from tests.support.text_models import write_text_model

ITEMS = noise(3, 2, 4, 4)
CORNERS = np.array([[[0, c, h, 0] for h in range(4)] for c in range(2)])[None]
BRANCHES = """c = Cast<to=9>(one) y = If<
    then_branch = a () => (float[?,?] p) { p = Reshape(x, t) },
    else_branch = b () => (float[?,?] q) { n = Neg(x) q = Reshape(n, t) }>(c)"""
LOOP = """y = Loop<body = b (int64 i, bool c, float[?,?,?,?] v) => (bool d, float[?,?,?,?] w) {
    d = Identity(c) f = Reshape(SOURCE, t) s = Softmax(f) w = Reshape(s, u) }>(two, , x)"""
LOOP_CONSTANTS = {"t": [1, 32], "u": [1, 2, 4, 4], "two": 2}
FUNCTION = """<domain: "local", opset_import: ["" : 17]>
    flat (a) => (b) { t = Constant<value_ints=[1,32]>() b = Reshape(a, t) }"""
SHARED = """<domain: "local", opset_import: ["" : 17]>
    flat (a, t) => (b) { b = Reshape(a, t) }"""

# What follows an input x of 1x2x4x4: the output's rank, the nodes and their constants.
REPAIRED = {
    "rows with the batch inside": (
        2,
        "p = Transpose<perm=[2,3,0,1]>(x) r = Reshape(p, t) y = Sigmoid(r)",
        {"t": [-1, 2]},
    ),
    "no batch axis": (2, "r = Reshape(x, t) y = Transpose(r)", {"t": [2, -1]}),
    "rows of two scales": (
        2,
        "m = MaxPool<kernel_shape=[2,2], strides=[2,2]>(x) a = Reshape(x, t) b = Reshape(m, t)"
        " y = Concat<axis=0>(a, b)",
        {"t": [-1, 2]},
    ),
    "best rows": (
        3,
        "r = Reshape(x, t) s = ReduceMax<axes=[2], keepdims=0>(r) v, i = TopK(s, k)"
        " f = Flatten<axis=2>(r) y = Gather(f, i)",
        {"t": [1, 8, 4], "k": [3]},
    ),
    "assignment in place": (
        4,
        "u = ReduceMax<axes=[3], keepdims=0>(x) y = ScatterND(x, i, u)",
        {"i": CORNERS},
    ),
    "time first, merged for a Gemm": (
        3,
        "r = Reshape(x, t) p = Transpose<perm=[1,0,2]>(r) f = Reshape(p, u) g = Gemm(f, w)"
        " b = Reshape(g, t) y = Add(r, b)",
        {"t": [1, 8, 4], "u": [8, 4], "w": noise(4, 4)},
    ),
    "states, and transposes made reshapes": (
        3,
        "r = Reshape(x, t) s = LSTM<hidden_size=3>(r, w, v, , , h, h) y = Reshape(s, u)",
        {"t": [8, 1, 4], "u": [1, 8, 3], "w": noise(1, 12, 4), "v": noise(1, 12, 3)}
        | {"h": noise(1, 1, 3)},
    ),
    "expand": (
        4,
        "m = ReduceMax<axes=[1]>(x) e = Expand(k, t) y = Concat<axis=1>(m, e)",
        {"k": noise(4), "t": [1, 1, 4, 4]},
    ),
    "slice": (4, "y = Slice(x, a, b)", {"a": [0, 0], "b": [1, 1]}),
    "branches": (
        2,
        "g = Greater(w, w) z = Cast<to=1>(g) one = ReduceMax<keepdims=0>(z) " + BRANCHES,
        {"t": [1, 32], "w": noise(100)},
    ),
    "loop": (4, LOOP.replace("SOURCE", "x"), LOOP_CONSTANTS),
    "function": (2, "y = local.flat(x) } " + FUNCTION[:-1], {}),
    "function given its target": (2, "y = local.flat(x, t) } " + SHARED[:-1], {"t": [1, 32]}),
}


def write(folder, rank, body, constants, shape="1,2,4,4"):
    text = f"g (float[{shape}] x) => (float[{','.join('?' * rank)}] y) {{ {body} }}"
    return write_text_model(folder / "m.onnx", text, **constants)


def convert(path, batch="N"):
    out = path.with_name("out.onnx")
    return opscope("convert", path, out, "--shape", f"x={batch},2,4,4", "--repair"), out


@pytest.mark.parametrize("batch", ["N", 3])
@pytest.mark.parametrize("case", REPAIRED)
def test_each_item_gets_its_own_result(case, batch, tmp_path):
    path = write(tmp_path, *REPAIRED[case])
    result, out = convert(path, batch)
    assert result.status == 0, result.err
    assert "Let the batch through: in a run" in result.err
    assert opscope("inspect", out, "--strict").status == 0
    onnx.checker.check_model(out, full_check=True)
    expected = np.concatenate([run_onnxruntime(path, {"x": x[None]})["y"] for x in ITEMS])
    np.testing.assert_allclose(run_onnxruntime(out, {"x": ITEMS})["y"], expected, atol=1e-6)


@pytest.mark.parametrize(
    ("rank", "body", "constants", "cause"),
    [
        (3, "y = Gather(x, i)", {"i": 0}, "mixes or drops items"),
        (1, "f = Reshape(x, t) y, i = TopK(f, k)", {"t": [-1], "k": [3]}, "mixes or drops items"),
        (4, "y = CumSum(x, a)", {"a": 0}, "a run mixes the items"),
        (4, LOOP.replace("SOURCE", "v"), LOOP_CONSTANTS, "fails if N is 3"),
    ],
    ids=["first item", "best of all", "running sum", "carried by a loop"],
)
def test_a_model_that_mixes_items_is_not_written(rank, body, constants, cause, tmp_path):
    result, out = convert(write(tmp_path, rank, body, constants))
    assert (result.status, out.exists()) == (1, False)
    assert cause in result.err


@pytest.mark.parametrize("body", ["y = Relu(x)", "y, mask = Dropout(x)"])
def test_a_batch_that_needs_no_repair_is_run_too(body, tmp_path):
    result, _ = convert(write(tmp_path, 4, body, {}))
    assert result.status == 0
    assert "needs no repair: in a run" in result.err


def test_indices_that_count_the_items_raise_no_alarm(tmp_path):
    body = "s = Shape(x) n = Gather(s, zero) i = Range(zero, n, one) y = Gather(x, i)"
    ws = Workspace.open(write(tmp_path, 4, body, {"zero": 0, "one": 1}))
    ws.set_input_shape("x", ("N", 2, 4, 4))
    assert ws.problems == []


def test_interleaved_rows_are_found_in_a_saved_file(tmp_path):
    ws = Workspace.open(write(tmp_path, *REPAIRED["rows with the batch inside"], shape="N,2,4,4"))
    (problem,) = ws.problems
    assert "interleaved in the output 'y'" in problem.message
    assert problem.causes[0] == "r"


def test_a_repair_that_a_run_disproves_is_not_made(tmp_path):
    body = "s = CumSum(x, a) y = Reshape(s, t)"
    ws = Workspace.open(write(tmp_path, 2, body, {"a": 0, "t": [1, 32]}))
    ws.set_input_shape("x", ("N", 2, 4, 4))
    history = ws.history
    with pytest.raises(EditError, match=r"not made.*mixes the items in 'y'"):
        ws.repair_all()
    assert ws.history == history
    assert ws.problems


@pytest.mark.parametrize(
    ("body", "reason"),
    [("s = RandomNormalLike(x)", "is random"), ("s = Sub(x, x)", "too alike")],
    ids=["random", "constant"],
)
def test_a_repair_that_no_run_can_check_says_so(body, reason, tmp_path):
    ws = Workspace.open(write(tmp_path, 2, body + " y = Reshape(s, t)", {"t": [1, 32]}))
    ws.set_input_shape("x", ("N", 2, 4, 4))
    with pytest.warns(UserWarning, match=f"not checked.*{reason}"):
        ws.repair_all()


def test_a_length_is_freed_too(tmp_path):
    body = "r = Reshape(x, t) y = Softmax(r)"
    ws = Workspace.open(write(tmp_path, 4, body, {"t": [1, 5, 2, 4]}, shape="1,5,8"))
    ws.set_input_shape("x", (1, "seq", 8))
    (problem,) = ws.problems
    assert "works only if seq is 5" in problem.message
    ws.repair("Let seq vary")
    assert ws.problems == []
    ws.save(out := tmp_path / "out.onnx")
    e = np.exp(x := noise(1, 7, 8)).reshape(1, 7, 2, 4)
    np.testing.assert_allclose(run_onnxruntime(out, {"x": x})["y"], e / e.sum(3)[..., None], 1e-5)


IR = {
    "flatten": lambda x: o.relu(o.reshape(x, [1, 32], False)),
    "token": lambda x: o.concat([o.constant(noise(1, 1, 4, 4)), x], 1),
    "rows": lambda x: o.reshape(o.transpose(x, [2, 3, 0, 1]), [-1, 2], False),
    "squeeze": lambda x: o.unsqueeze(o.relu(o.squeeze(x, [0])), [0]),
}


@pytest.mark.parametrize("batch", ["N", 3])
@pytest.mark.parametrize("case", IR)
def test_an_ir_model_is_repaired_in_its_own_layers(case, batch, tmp_path):
    model, _ = openvino_model(IR[case], [ITEMS[:1]])
    ov.save_model(model, path := tmp_path / "m.xml", compress_to_fp16=False)
    out = tmp_path / "out.xml"
    result = opscope("convert", path, out, "--shape", f"x0={batch},2,4,4", "--repair")
    assert result.status == 0, result.err
    expected = np.concatenate([run_openvino(path, {"x0": x[None]})["y0"] for x in ITEMS])
    np.testing.assert_allclose(run_openvino(out, {"x0": ITEMS})["y0"], expected)
