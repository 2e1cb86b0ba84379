import numpy as np
import onnx
import pytest

from opscope.engine import Workspace
from opscope.engine.errors import EditError
from tests.support.corpus import arrays_beside, assert_matches, corpus_file
from tests.support.models import run_onnxruntime
from tests.support.rewriting import edited, ints, noise, types_in, written

_CONSTANTS = {
    "w": noise(4, 4, 3, 3), "half": noise(4, 2, 3, 3), "m": noise(4, 4), "v": noise(4),
    "c": noise(4, 1, 1), "var": noise(4) ** 2 + 1, "one": np.float32(1), "two": np.float32(2),
    "huge": np.float32(-3e38), "i0": ints(0), "i1": ints(1), "i2": ints(2), "i4": ints(4),
    "rest": ints(-1), "big": ints(512, 512), "border": ints(0, 0, 1, 1, 0, 0, 1, 1),
    "codes": np.arange(16, dtype=np.int8).reshape(4, 4), "tied": noise(8192, 4),
    "lw": noise(1, 8, 4), "lr": noise(1, 8, 2),
}  # fmt: skip
_IMAGE = "g (float[N,4,H,W] x) => (float[?,?,?,?] y)"
_ROWS, _TEXT = "g (float[N,4] x) => (float[?,?] y)", "g (float[N,S,4] x) => (float[?,?,?] y)"
_BRANCHES = """<then_branch = t () => (float[?,?] r) {r = MatMul(a, m)},
    else_branch = e () => (float[?,?] r) {k = Transpose(m) i = Identity(a) r = Gemm(i, k)}>"""

# The graph, and the operators that should be left. Half are near misses, which must stay.
_CASES = [
    (_IMAGE, "a = Conv(x, w) b = BatchNormalization(a, v, v, v, var) y = Mul(b, c)", "Conv"),
    (_IMAGE, "a = ConvTranspose<group=2>(x, half) b = Mul(a, c) y = Sub(c, b)", "ConvTranspose"),
    (_IMAGE, "a = Conv(x, w) b = Mul(a, c) y = Add(a, b)", "Conv Mul Add"),
    (_IMAGE, "a = Sub(x, c) b = Div(a, c) y = Conv<group=2>(b, half)", "Conv"),
    (_IMAGE, "a = Sub(x, c) b = Div(a, c) y = Conv<pads=[1,1,1,1]>(b, w)", "Sub Conv"),
    (_IMAGE, "a = Pad(x, border) y = Conv(a, w)", "Conv"),
    (_IMAGE, "a = Pad(x, border) y = AveragePool<kernel_shape=[3,3]>(a)", "AveragePool"),
    (_IMAGE, "a = Pad(x, border) y = MaxPool<kernel_shape=[3,3]>(a)", "Pad MaxPool"),
    (_IMAGE, "a = Transpose<perm=[0,2,3,1]>(x) b = Relu(a) y = Transpose<perm=[0,3,1,2]>(b)",
     "Relu"),
    (_IMAGE, "a = Transpose<perm=[0,2,3,1]>(x) b = Add(a, v) y = Transpose<perm=[0,3,1,2]>(b)",
     "Transpose Add Transpose"),
    (_ROWS, "a = MatMul(x, m) b = Add(a, v) y = BatchNormalization(b, v, v, v, var)", "Gemm"),
    (_TEXT, "a = MatMul(x, m) b = Mul(a, v) y = Add(b, v)", "MatMul Add"),
    (_ROWS, "a = Mul(x, two) b = Add(a, v) d = Div(b, two) y = Sub(d, one)", "Add"),
    (_ROWS, "s = Sign(x) r = Relu(s) a = Sub(one, r) b = Mul(a, huge) y = Add(b, two)",
     "Sign Relu Sub Mul Add"),
    (_ROWS, "a = Exp(x) b = Exp(x) d = Neg(x) e = Mul(a, one) y = Add(e, b)", "Exp Add"),
    (_ROWS, "a = Cast<to=11>(x) b = Cast<to=1>(a) y = Relu(b)", "Relu"),
    (_ROWS, "a = Cast<to=10>(x) y = Cast<to=1>(a)", "Cast Cast"),
    (_ROWS, "a = Slice(x, i1, i4, i1) y = Slice(a, i1, i2, rest)", "Slice"),
    (_ROWS, "a = Slice(x, i0, i2, i1) b = Slice(x, i2, i4, i1) y = Mul(a, b)", "Split Mul"),
    (_ROWS, "a = Slice(x, i0, i2, i0) y = Relu(a)", "Slice Relu"),
    (_ROWS, "a = Unsqueeze(x, i1) b = Squeeze(a, i1) y = Relu(b)", "Relu"),
    (_ROWS, "y = Identity(x)", "Identity"),
    (_ROWS, "a = Shape(x) b = Gather(a, i1) d = Cast<to=1>(b) y = Mul(m, d)", ""),
    (_TEXT, "s = Shape<end=2>(x) t = Concat<axis=0>(s, i4) a = Relu(x) y = Reshape(a, t)", "Relu"),
    (_TEXT, "s = Shape<end=1>(x) t = Concat<axis=0>(s, rest, i2) y = Reshape(x, t)", "Reshape"),
    (_TEXT, "n = Shape<end=1>(x) s = Shape<start=1, end=2>(x) t = Concat<axis=0>(s, n, i4) "
     "y = Reshape(x, t)", "Shape Shape Concat Reshape"),
    (_TEXT, "s = Shape<start=1, end=2>(x) t = Concat<axis=0>(i1, s, i2) z = ConstantOfShape(t) "
     'l, y = LSTM<hidden_size=2>(x, lw, lr, "", "", z, z)', "LSTM"),
    (_ROWS, "s = Shape(x) e = Expand(v, s) y = Mul(x, e)", "Mul"),
    (_ROWS, "y = ConstantOfShape(big)", "ConstantOfShape"),
    (_ROWS, "t = Transpose(tied) a = MatMul(x, t) y = MatMul(a, tied)", "Gemm MatMul"),
    (_ROWS, "d = DequantizeLinear(codes, two) y = MatMul(x, d)", "DequantizeLinear MatMul"),
    (_ROWS, f"a = Relu(x) s = Shape<start=1>(x) k0 = Equal(s, i4) y = If{_BRANCHES}(k0)",
     "Relu MatMul"),
    (_ROWS, f"b = Relu(x) a = Identity(b) s = Shape<end=1>(x) k0 = Equal(s, i1) "
     f"y = If{_BRANCHES}(k0)",
     "Relu Shape Equal If MatMul Gemm"),
    (_ROWS, """y = Loop<body = b (int64 i, bool go, float[?,?] t) => (bool on, float[?,?] u) {
        on = Identity(go) s = Shape<end=1>(t) f = Cast<to=1>(s) d = Mul(t, f) e = Identity(d)
        u = Concat<axis=0>(e, x)}>(i2, "", x)""", "Loop Identity Shape Cast Mul Concat"),
]  # fmt: skip


@pytest.mark.parametrize(("header", "body", "left"), _CASES)
def test_what_is_left(header, body, left, tmp_path):
    # A convolution needs more than the one pixel that a symbol may stand for.
    header = header.replace("H,W", "5,6") if "Conv" in body else header
    path = written(tmp_path / "m.onnx", f"{header} {{{body}}}", **_CONSTANTS)
    result = edited(path, Workspace.simplify)
    assert types_in(result.graph) == left.split()
    assert result.graph.input == onnx.load(path).graph.input
    assert result.ByteSize() < path.stat().st_size + 1000


def test_a_second_time_changes_nothing_and_the_list_says_why(tmp_path):
    body = "a = Conv(x, w) b = Mul(a, c) z = ConstantOfShape(big) r = ReduceMax(z) y = Add(b, z)"
    text = f"g (float[N,4,514,514] x) => (float[?,?,?,?] y) {{{body}}}"
    ws = Workspace.open(written(tmp_path / "m.onnx", text, **_CONSTANTS))
    changes = {(r.rule, r.removed, r.declined): r.reason for r in ws.simplify().rewrites}
    assert changes["weights", ("a", "b"), False] == "Mul folds into the constants of Conv"
    assert changes["unused", ("r",), False] == "no output depends on it"
    assert "would grow by 1,048,560 bytes" in changes["fold", ("z",), True]
    assert all(each.declined for each in ws.simplify().rewrites)


def test_survivors_keep_their_names_and_notes(tmp_path):
    text = f"{_ROWS} {{a = MatMul(x, m) b = Add(a, v) y = Relu(b)}}"
    model = onnx.load(path := written(tmp_path / "m.onnx", text, ir_version=10, **_CONSTANTS))
    for node in model.graph.node:
        node.doc_string = f"about {node.name}"
        node.metadata_props.add(key="module", value=node.name)
    onnx.save(model, path)
    nodes = edited(path, Workspace.simplify).graph.node
    found = [(n.op_type, n.name, n.doc_string, n.metadata_props[0].value) for n in nodes]
    assert found == [("Gemm", "a", "about a", "a"), ("Relu", "y", "about y", "y")]


def test_an_input_with_a_default_can_still_be_fed(tmp_path):
    text = "g (float[N,4] x, float one) => (float[N,4] y) {a = Mul(x, one) y = Mul(a, two)}"
    result = edited(written(tmp_path / "m.onnx", text, **_CONSTANTS), Workspace.simplify)
    feeds = {"x": noise(2, 4), "one": np.array(3, np.float32)}
    np.testing.assert_allclose(run_onnxruntime(result, feeds)["y"], feeds["x"] * 6, 1e-6)


def test_random_nodes_are_neither_merged_nor_folded(tmp_path):
    text = f"{_ROWS} {{a = RandomNormalLike(m) b = RandomNormalLike(m) y = Sub(a, b)}}"
    ws = Workspace.open(written(tmp_path / "m.onnx", text, **_CONSTANTS))
    ws.simplify()
    assert ws.nodes == ["a", "b", "y"]


def test_functions_are_simplified_or_dropped(tmp_path):
    head = '<domain: "local", opset_import: ["" : 17]>'
    text = f"""{_ROWS} {{y = local.f(x)}}
        {head} f (p) => (q) {{
            a = Identity(p) k = Constant<value_float=3.0>() n = Neg(k) q = Mul(a, n)}}
        {head} g (p) => (q) {{q = Relu(p)}}"""
    (function,) = edited(written(tmp_path / "m.onnx", text), Workspace.simplify).functions
    assert types_in(function) == ["Mul"]


def test_a_model_with_an_error_is_refused(tmp_path):
    ws = Workspace.open(written(tmp_path / "m.onnx", f"{_ROWS} {{y = MatMul(x, w)}}", **_CONSTANTS))
    with pytest.raises(EditError, match="while it has an error: node 'y'"):
        ws.simplify()
    assert not ws.history


def _random_chain(rng):
    """Steps that keep rank 3, on tensors whose sizes are partly symbolic."""
    lines, names, constants = [], ["x"], {}

    def constant(values):
        constants[name := f"k{len(constants)}"] = values
        return name

    for index in range(rng.integers(4, 12)):
        x, y = names[-1], f"t{index}"
        axis, order = constant(ints(rng.integers(-3, 3))), rng.permutation(3).tolist()
        start, end, step = (
            constant(ints(rng.choice(each)))
            for each in ([0, 0, 1, -9], [3, 9, 2**63 - 1], [1, 1, 2])
        )
        number = constant(np.float32(rng.choice([1, 0.5, -2])))
        sizes = f"{y}s = Shape({x}) {y}g = Gather({y}s, {constant(ints(*order))})"
        steps = [
            f"{y} = Transpose<perm={order}>({x})",
            f"{y}p = Concat<axis={order[0]}>({x}, {x}) "
            f"{y} = Slice({y}p, {constant(ints(0))}, {end}, {axis}, {step})",
            f"{y}p = Pad({x}, {constant(ints(*[1] * 6))}) "
            f"{y}q = Slice({y}p, {start}, {end}, {axis}) "
            f"{y} = Slice({y}q, {constant(ints(0))}, {end}, {axis}, {step})",
            f"{y} = {rng.choice(['Add', 'Sub', 'Mul', 'Div'])}({x}, {number})",
            f"{y} = {rng.choice(['Relu', 'Neg', 'Identity', 'Tanh'])}({x})",
            f"{sizes} {y} = Reshape({x}, {y}g)",
            f"{sizes} {y}f = Flatten<axis={order[0]}>({x}) {y} = Reshape({y}f, {y}g)",
            f"{y}u = Unsqueeze({x}, {constant(ints(0))}) {y}t = Transpose<perm=[1,0,2,3]>({y}u) "
            f"{y} = Squeeze({y}t, {constant(ints(1))})",
            f"{y} = Reshape({x}, {constant(ints(*rng.permutation([-1, 1, 1])))})",
            f"{y} = Softmax<axis={order[0]}>({x})",
        ]  # fmt: skip
        lines.append(steps[rng.integers(len(steps))])
        names.append(y)
    outputs = ", ".join(f"float[?,?,?] {name}" for name in {names[-1]: 0, rng.choice(names[1:]): 0})
    return f"g (float[N,3,S] x) => ({outputs}) {{{' '.join(lines)}}}", constants


@pytest.mark.parametrize("seed", range(60))
def test_random_chains_keep_their_results_at_every_size(seed, tmp_path):
    text, constants = _random_chain(np.random.default_rng(seed))
    path = written(tmp_path / "m.onnx", text, **constants)
    before = len(types_in(onnx.load(path).graph))
    assert len(types_in(edited(path, Workspace.simplify).graph)) <= before
    edited(path, lambda ws: ws.set_opset(11 + seed % 2 * 10))


@pytest.mark.parametrize(
    ("name", "most"),
    [
        ("bidi_lstm", 12),
        ("mnist_cntk", 8),
        ("ocr_cls", 179),
        ("silero_vad", 88),
        ("ultraface_rfb320", 124),
    ],
)
@pytest.mark.parametrize("opset", [12, 21])
def test_real_models_shrink_and_move(name, most, opset, tmp_path):
    ws = Workspace.open(path := corpus_file(f"onnx/{name}.onnx"))
    ws.set_opset(opset)
    ws.simplify()
    ws.save(out := tmp_path / "out.onnx")
    onnx.checker.check_model(out, full_check=True)
    assert len(types_in(onnx.load(out).graph)) <= most
    outputs = run_onnxruntime(out, arrays_beside(path, "inputs"))
    assert_matches(outputs, arrays_beside(path, "expected"))
    ws.undo()
    ws.undo()
    ws.save(out)
    assert out.read_bytes() == path.read_bytes()
