"""The verdict on small models, each with one known fault or one harmless change."""

import re

import numpy as np
import onnx
import pytest
from onnx import numpy_helper, parser

from opscope.engine import OpscopeError, Workspace
from opscope.engine.compare.outputs import check_output, outputs_agree
from tests.support.cli import opscope
from tests.support.twins import renamed


def noise(*dims, seed=0):
    return np.random.default_rng(seed).standard_normal(dims).astype(np.float32)


def name_nodes(nodes):
    for node in nodes:
        node.name = node.output[0]
        for attribute in node.attribute:
            name_nodes(attribute.g.node)


@pytest.fixture
def build(tmp_path):
    """A file from ONNX's text form, in which each node is named as its first output."""

    def write(text, hide_names=False, **constants):
        model = parser.parse_model('<ir_version: 8, opset_import: ["": 17, "my": 1]>\n' + text)
        for nodes in (model.graph.node, *(function.node for function in model.functions)):
            name_nodes(nodes)
        for name, value in constants.items():
            model.graph.initializer.append(numpy_helper.from_array(np.asarray(value), name))
        path = tmp_path / f"m{len(list(tmp_path.iterdir()))}.onnx"
        onnx.save(renamed(model) if hide_names else model, path)
        return path

    return write


def compare(first, second, **feeds):
    return Workspace.open(first).compare(second, feeds)


ENDS = "g (float[8,16] x) => (float[8,16] y)"
X, W, V = noise(8, 16), noise(16, 16, seed=1), noise(16, 16, seed=2)


def test_a_fault_below_tolerance_is_the_cause_of_what_crosses_it_later(build):
    text = ENDS + "{ a = Mul(x, k) b = Sub(a, x) y = MatMul(b, w) }"
    first, second = (build(text, k=np.float32(k), w=W) for k in (1.0102, 1.01))
    verdict = compare(first, second, x=X)
    assert (verdict.outputs_agree, verdict.first_difference, verdict.cause) == (False, "b", ["a"])
    assert repr(verdict).startswith("The outputs differ") and "Mul 'a'" in repr(verdict)


def test_the_cause_is_given_within_tolerance_too(build):
    text = ENDS + "{ a = Mul(x, k) y = Relu(a) }"
    verdict = compare(*(build(text, k=np.float32(k)) for k in (1.0002, 1)), x=X)
    assert (verdict.outputs_agree, verdict.differs(), verdict.cause) == (True, False, ["a"])


def test_rounding_that_a_cancellation_magnifies_is_no_cause(build):
    first = build(ENDS + "{ a = Sub(x, m) y = Mul(a, k) }", m=np.float32(500), k=np.float32(0.3))
    text = ENDS + "{ p = Mul(x, k) y = Sub(p, m) }"
    second = build(text, m=np.float32(150), k=np.float32(0.3))
    verdict = compare(first, second, x=X + 500)
    assert verdict.outputs[0].errors.overall > 1e-5 and verdict.cause == []


def test_a_large_harmless_error_ranks_below_a_small_one_that_matters(build):
    text = ENDS + "{ a = Add(x, shift) b = Softmax(a) c = Mul(b, k) y = Neg(c) }"
    first = build(text, shift=np.float32(9), k=np.float32(1.01))
    second = build(text, shift=np.float32(1), k=np.float32(1))
    verdict = compare(first, second, x=X)
    assert (verdict.first_difference, verdict.cause) == ("a", ["c"])


def test_a_node_that_makes_up_for_part_of_an_error_is_not_its_cause(build):
    text = ENDS + "{ a = Add(x, p) b = Neg(a) c = Add(b, q) d = Neg(c) e = Add(d, r) y = Neg(e) }"
    first, second = (
        build(text, **dict(zip("pqr", np.float32(shifts), strict=True)))
        for shifts in ((0.4, -0.3, -0.5), (0, 0, 0))
    )
    assert compare(first, second, x=X).cause == ["a"]


def test_only_the_outputs_decide_if_asked(build):
    text = ENDS + "{ a = Add(x, shift) y = Softmax(a) }"
    files = [build(text, shift=np.float32(shift)) for shift in (9, 1)]
    assert opscope("compare", *files).status == 1
    assert opscope("compare", *files, "--outputs-only").status == 0


@pytest.mark.parametrize("order", [1, -1])
def test_an_overflow_is_the_fault_of_the_node_where_it_arises(build, order):
    body = """{ h = Cast<to=%d>(x) square = Mul(h, h) mean = ReduceMean<axes=[-1]>(square)
        root = Sqrt(mean) scaled = Div(h, root) y = Cast<to=1>(scaled) }"""
    files = [build(ENDS + body % code) for code in (10, 1)][::order]
    verdict = compare(*files, x=X * 300)
    assert verdict.cause == ["square"] and "overflows" in repr(verdict)
    assert [found.tensor for found in verdict.culprits] == ["square"]
    assert compare(*files, x=X).cause == []


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("error", [1, 1.01])
def test_a_name_on_a_tensor_that_has_changed_is_no_pair(build, order, error):
    text = ENDS + "{ a = MatMul(x, w) b = Mul(a, k) c = Relu(b) y = MatMul(c, v) }"
    source = build(text, w=W * np.float32(error), k=np.float32(3), v=V)
    folded = build(ENDS + "{ a = MatMul(x, w) c = Relu(a) y = MatMul(c, v) }", w=W * 3, v=V)
    verdict = compare(*[source, folded][::order], x=X)
    assert verdict.differs() == (error != 1)
    assert verdict.cause == ([] if error == 1 else ["a", "b"] if order == 1 else ["a"])


def test_a_scale_that_moved_past_an_activation_is_no_difference(build):
    text = ENDS + "{ a = MatMul(x, w) b = Relu(a) y = MatMul(b, v) }"
    verdict = compare(build(text, w=W * 3, v=V / 3), build(text, w=W, v=V), x=X)
    assert (verdict.differs(), verdict.cause, verdict.unmatched) == (False, [], ["a", "b"])


def test_a_long_stretch_of_permuted_channels_is_no_difference(build):
    steps = " ".join(f"t{i + 1} = Sin(t{i})" for i in range(12))
    text = ENDS + f"{{ t0 = MatMul(x, w) {steps} y = MatMul(t12, v) }}"
    verdict = compare(build(text, w=W[:, ::-1], v=V[::-1]), build(text, w=W, v=V), x=X)
    assert (verdict.differs(), verdict.cause, len(verdict.unmatched)) == (False, [], 13)


SPELLED_OUT = """{ r = Relu(x) mean = ReduceMean<axes=[-1]>(r) d = Sub(r, mean) s = Mul(d, d)
    variance = ReduceMean<axes=[-1]>(s) with_eps = Add(variance, eps) root = Sqrt(with_eps)
    unit = Div(d, root) with_scale = Mul(unit, scale) with_bias = Add(with_scale, bias)
    y = MatMul(with_bias, w) }"""


@pytest.mark.parametrize("wrong", [None, "eps", "scale", "bias", "operator"])
def test_a_layer_norm_that_is_spelled_out_against_a_fused_one(build, wrong):
    right = {"eps": np.float32(1e-2), "scale": W[0], "bias": W[1], "w": W}
    text = "{ r = Relu(x) n = LayerNormalization<epsilon=0.01>(r, scale, bias) y = MatMul(n, w) }"
    fused = build(ENDS + text, **right)
    text = SPELLED_OUT.replace("Sqrt", "Abs") if wrong == "operator" else SPELLED_OUT
    spelled = build(ENDS + text, **{k: x * 2 if k == wrong else x for k, x in right.items()})
    cause = compare(spelled, fused, x=X).cause
    if wrong == "operator":
        assert "root" in cause and not {"r", "y"}.intersection(cause)
    else:
        assert cause == ([f"with_{wrong}"] if wrong else [])
    assert compare(fused, spelled, x=X).cause == (["n"] if wrong else [])


@pytest.mark.parametrize("fault", [1, 1.2])
def test_dynamic_codes_are_read_with_their_own_sides_scales(build, fault):
    layer = """q{0}, s{0}, z{0} = DynamicQuantizeLinear(t{0}) p{0} = MatMulInteger(q{0}, w, z{0})
        c{0} = Cast<to=1>(p{0}) m{0} = Mul(s{0}, k{0}) r{0} = Mul(c{0}, m{0}) t{1} = Sin(r{0})"""
    body = " ".join(layer.format(i, i + 1) for i in range(4))
    text = ENDS + f"{{ t0 = Mul(x, last_bit) {body} y = Neg(t4) }}"
    constants = {f"k{i}": np.float32(0.03) for i in range(4)} | {"w": np.int8(W * 30)}
    x = np.float32(np.arange(128).reshape(8, 16) * 2 + 0.5)  # each halfway between two codes
    x[-1, -1] = 255
    ones = np.ones((8, 16), np.float32)
    right = build(text, last_bit=ones, **constants)
    constants["k2"] *= np.float32(fault)
    ones[:-1] += 2e-7
    verdict = compare(build(text, last_bit=ones, **constants), right, x=x)
    assert verdict.first_difference and verdict.cause == ([] if fault == 1 else ["m2"])
    assert ("round the other way" in repr(verdict)) == (fault == 1)


def test_with_too_few_twins_the_cause_cannot_be_located(build):
    steps = " ".join(f"t{i + 1} = MatMul(t{i}, w)" for i in range(6))
    workspace = Workspace.open(build(ENDS + f"{{ t0 = Relu(x) {steps} y = Neg(t6) }}", w=W))
    verdict = workspace.compare({"x": X, "y": workspace.run({"x": X})["y"] * 1.1})
    assert (verdict.outputs_agree, verdict.cause) == (False, [])
    assert "cannot be located" in repr(verdict)


def test_without_an_output_it_cannot_tell(build):
    verdict = compare(build(ENDS + "{ a = Relu(x) y = Neg(a) }"), {"a": X.clip(0)}, x=X)
    assert verdict.outputs_agree is None and repr(verdict).startswith("Cannot tell")


def test_both_sides_get_the_same_draw(build):
    text = ENDS + "{ r = RandomNormalLike(x) a = Add(x, r) y = Mul(a, k) }"
    first = build(text, k=np.float32(2))
    same = compare(first, build(text, hide_names=True, k=np.float32(2)), x=X)
    assert not same.differs() and same.outputs_agree and "is random" in repr(same)
    assert compare(first, build(text, hide_names=True, k=np.float32(3)), x=X).cause == ["y"]


@pytest.mark.parametrize("order", [1, -1])
def test_a_draw_is_shared_across_types(build, order):
    body = "{ h = Cast<to=%d>(x) r = RandomNormalLike(h) a = Add(h, r) y = Cast<to=1>(a) }"
    verdict = compare(*[build(ENDS + body % code) for code in (10, 1)][::order], x=X)
    assert (verdict.differs(), verdict.cause) == (False, [])


def test_sizes_that_depend_on_the_values(build):
    text = """g (float[8,16] x) => (float[N] y) { a = Add(x, k) keep = Greater(a, zero)
        flat = Reshape(keep, s) y = Compress(a, flat) }"""
    files = (build(text, k=np.float32(k), zero=np.float32(0), s=np.int64([-1])) for k in (0.3, 0))
    verdict = compare(*files, x=X)
    assert (verdict.outputs_agree, verdict.cause) == (False, ["a"])


INSIDE = {
    "if": """{ s = ReduceSum<keepdims=0>(x) c = Less(s, k) y = If(c) <
        then_branch = t () => (float[8,16] o) { p = Relu(x) guilty = MatMul(p, w) o = Neg(guilty) },
        else_branch = e () => (float[8,16] z) { z = MatMul(x, w) }> }""",
    "loop": """{ y = Loop(n, , x) <
        body = b (int64 i, bool c, float[8,16] h) => (bool d, float[8,16] o)
        { d = Identity(c) guilty = MatMul(h, w) o = Tanh(guilty) }> }""",
    "scan": """{ y = Scan(x) <num_scan_inputs = 1, body = b (float[16] h) => (float[16] o)
        { p = Relu(h) guilty = MatMul(p, w) o = Neg(guilty) }> }""",
    "function": """{ a = my.Layer(x, v) y = my.Layer(a, w) } <domain: "my", opset_import: ["": 17]>
        Layer (h, m) => (o) { p = Relu(h) guilty = MatMul(p, m) o = Neg(guilty) }""",
}


@pytest.mark.parametrize("kind", INSIDE)
def test_the_cause_is_found_inside(build, kind):
    def model(w):
        return build(ENDS + INSIDE[kind], w=w / 4, v=V, k=np.float32(1e9), n=np.int64(3))

    right = model(W)
    assert not compare(right, model(W), x=X).differs()
    verdict = compare(model(W * np.float32(1.05)), right, x=X)
    assert verdict.cause == ["guilty"] and "weight" in [c.kind for c in verdict.changes]


def test_another_branch_is_the_fault_of_the_condition(build):
    files = [build(ENDS + INSIDE["if"], w=W, k=np.float32(k)) for k in (1e9, -1e9)]
    assert compare(*files, x=X).cause == ["c"]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("(float[N,4] x) => (float[N,4] y) { y = Relu(x) }", "output 'z' is missing"),
        ("(float[2,4] x) => (float[N,4] y, float z) { y = Relu(x) z = Neg(y) }", "is frozen"),
        (
            "(float[N,4] x) => (float[N,4] y, float[N,4] z) { y = Relu(x) z = Reshape(y, s) }",
            "output 'z' is 2x4",
        ),
        (
            "(float[N,4] x) => (float[N,4] y, double z) { y = Relu(x) z = Cast<to=11>(y) }",
            "is float64",
        ),
        ("(float[B,4] x) => (float[7,7] y, float[B,4] z) { y = Relu(x) z = Neg(y) }", None),
    ],
)
def test_the_interface_goes_by_inferred_sizes(build, text, words):
    old = build("g (float[N,4] x) => (float[N,4] y, float[N,4] z) { y = Relu(x) z = Neg(y) }")
    verdict = compare(build(f"g {text}", s=np.int64([2, 4])), old, x=noise(2, 4))
    assert verdict.differs(outputs_only=True) == bool(words)
    assert words in " ".join(verdict.interface) if words else not verdict.interface


def test_sizes_set_for_the_run_are_no_change_of_interface(build):
    path = build("g (float[N,4] x) => (float[N,4] y) { y = Relu(x) }")
    assert opscope("compare", path, path, "--shape", "x=3,4").status == 0


@pytest.mark.parametrize("precision", ["float32", "quantised"])
def test_small_parts_are_judged_apart_unless_they_are_noise(precision):
    def agree(small, other):
        boxes = np.abs(noise(1, 4, 50)) * 640
        ours, theirs = ({"y": np.concatenate([boxes, part], 1)} for part in (small, other))
        return outputs_agree(ours, theirs, precision=precision)

    scores = np.random.default_rng(0).random((1, 3, 50), np.float32)
    assert not agree(scores * 0, scores) and not agree(scores, scores * 0)
    assert agree(scores * np.float32(1.0001), scores)
    assert agree(noise(1, 3, 50) * 1e-4, noise(1, 3, 50, seed=1) * 1e-4)


def test_the_top_class_and_the_next_token():
    logits = noise(1, 5, 2000)
    other = logits.copy()
    other[0, -1, 7] = 9
    assert "next token has changed" in str(check_output("logits", other, logits).top)
    assert "next token has changed" in str(check_output("logits", other, logits * 0).top)
    assert "top class is the same" in str(check_output("scores", other[:, 0], logits[:, 0]).top)
    assert check_output("embedding", other[:, 0], logits[:, 0]).top is None


def test_what_python_takes_as_a_reference(build):
    workspace = Workspace.open(path := build(ENDS + "{ y = Relu(x) }"))
    for reference in (str(path), Workspace.open(path), {"y": X.clip(0)}, "onnxruntime"):
        assert workspace.compare(reference, {"x": X}).outputs_agree
    assert "Sample data" in repr(workspace.compare(path))
    with pytest.raises(OpscopeError, match="not int"):
        workspace.compare(3)


def test_the_report_stands_alone_and_names_stay_text(build, tmp_path):
    files = [build(ENDS + "{ a = Mul(x, k) y = Relu(a) }", k=np.float32(k)) for k in (2, 1)]
    model = onnx.load(files[0])
    model.graph.node[0].name = "<b>gain</b>"
    onnx.save(model, files[0])
    assert opscope("compare", *files, "--report", tmp_path / "report.html").status == 1
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "<b>" not in page and "The cause is Mul &#39;&lt;b&gt;gain" in page
    assert page.count("<img") == 3 and "<svg" in page and "linear-gradient" in page
    assert all(link.startswith(("data:", "#")) for link in re.findall('(?:src|href)="(.*?)"', page))


@pytest.mark.parametrize(
    ("ours", "told"),
    [
        ("a = Neg(x) b = LeakyRelu<alpha=0.2>(a) y = MatMul(b, w)", "alpha: 0.1 → 0.2"),
        ("a = Neg(x) y = MatMul(a, w)", "'b', LeakyRelu, which only the reference has"),
        ("b = LeakyRelu<alpha=0.1>(x) y = MatMul(b, w)", "'a', Neg, which only the reference has"),
        ("a = Neg(x) b = LeakyRelu<alpha=0.1>(a) c = MatMul(b, w) y = Identity(c)", ""),
    ],
)
def test_the_verdict_tells_what_changed_at_the_cause(build, ours, told):
    theirs = "a = Neg(x) b = LeakyRelu<alpha=0.1>(a) y = MatMul(b, w)"
    verdict = compare(*(build(f"{ENDS} {{ {nodes} }}", w=W) for nodes in (ours, theirs)), x=X)
    said = [text for text in verdict.sentences if text.startswith("Changed there")]
    assert said == ([f"Changed there: {told}."] if told else [])


def test_an_edit_within_a_quantised_tolerance_is_not_called_no_difference(build):
    text = ENDS + "{ q = QuantizeLinear(x, s) d = DequantizeLinear(q, s) y = MatMul(d, w) }"
    edited = W.copy()
    edited[0, 0] += 0.1
    first, second = (build(text, s=np.float32(0.02), w=w) for w in (edited, W))
    verdict = compare(first, second, x=X)
    assert verdict.outputs_agree and not verdict.cause
    assert "MatMul 'y' has changed (w: by up to 0.1" in repr(verdict)
    assert "No difference" not in repr(verdict) and "No difference" in repr(compare(first, first))
