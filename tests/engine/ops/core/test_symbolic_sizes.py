"""Sizes stay expressions through shape arithmetic, and what is proved of them is true."""

import operator
import random

import numpy as np
import onnx.parser
import pytest

from opscope.engine.graph import dims
from opscope.engine.graph.dims import Unknown, at_most, substitute, symbol
from tests.support.models import run_onnxruntime, session_of, workspace_of

HEAD = """<ir_version: 10, opset_import: ["": 21]>
g (float[batch, seq, 12] x, int64[1] fed) => (y)
<int64 i0 = {0}, int64 i1 = {1}, int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2},
 int64[1] rest = {-1}, int64[1] end = {9223372036854775807}, float[1] half = {0.5}> {
    shape = Shape(x)
    b = Slice(shape, zero, one)
    s = Gather(shape, one)
"""


def model_of(body):
    return onnx.parser.parse_model(HEAD + body + "}")


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("t = Concat<axis=0>(b, s, two, rest) y = Reshape(x, t)", ("batch", "seq", 2, 6)),
        ("n = Mul(b, s) t = Concat<axis=0>(n, rest) y = Reshape(x, t)", ("batch*seq", 12)),
        ("n = ReduceProd(shape) y = Reshape(x, n)", ("12*batch*seq",)),
        ("n = ReduceMax(shape) y = ConstantOfShape(n)", ("max(12,batch,seq)",)),
        ("y = Concat<axis=1>(x, x)", ("batch", "2*seq", 12)),
        ("n = Squeeze(s) y = Range(i0, n, i1)", ("seq",)),
        ("y = Slice(x, zero, s, one)", ("batch", "seq", 12)),
        ("n = Neg(end) y = Slice(x, rest, n, one, rest)", ("batch", "seq", 12)),
        ("n = Neg(s) c = Concat<axis=1>(x, x) y = Slice(c, n, end, one)", ("batch", "seq", 12)),
        ("n = Div(s, two) y = ConstantOfShape(n)", ("seq//2",)),
        ("n = Mod(s, two) m = Add(s, n) y = ConstantOfShape(m)", ("2*seq-2*(seq//2)",)),
        (
            "f = Cast<to=1>(s) h = Mul(f, half) c = Ceil(h) n = Cast<to=7>(c) "
            "y = ConstantOfShape(n)",
            ("(seq+1)//2",),
        ),
        (
            "t = Concat<axis=0>(b, rest, s) e = Equal(t, rest) w = Where(e, one, t) "
            "y = Expand(half, w)",
            ("batch", 1, "seq"),
        ),
        ("p = Concat<axis=0>(zero, s) y = Pad(x, p, , two)", ("batch", "seq", "seq+12")),
        ("t = ScatterElements(shape, two, b) y = ConstantOfShape(t)", ("batch", "seq", "batch")),
    ],
)
def test_shape_arithmetic(body, expected):
    model = model_of(body)
    layout = workspace_of(model).layout("y")
    assert layout.dims == expected
    for batch, seq in ((1, 4), (3, 7)):
        feeds = {"x": np.zeros((batch, seq, 12), np.float32), "fed": np.array([2])}
        sizes = tuple(substitute(dim, {"batch": batch, "seq": seq}) for dim in layout.shape)
        assert sizes == run_onnxruntime(model, feeds)["y"].shape


def test_an_unknown_size_keeps_its_reason_and_hides_no_other():
    session = session_of(model_of("t = Concat<axis=0>(b, fed, two) y = ConstantOfShape(t)"))
    batch, unknown, two = session.snapshot.analysis.layout("y").shape
    assert (batch, two) == (symbol("batch"), 2) and "only in a run" in unknown.reason
    session = session_of(model_of("n = NonZero(x) t = Transpose(n) y = Flatten<axis=0>(t)"))
    assert "not 0" in session.snapshot.analysis.layout("y").shape[1].reason


def test_only_a_provable_mismatch_is_an_error():
    def errors(body):
        return [p for p in workspace_of(model_of(body)).problems if p.severity == "error"]

    assert not errors("t = Transpose<perm=[1, 0, 2]>(x) y = Add(x, t)")
    assert not errors("t = Concat<axis=0>(two, two, rest) y = Reshape(x, t)")
    assert errors(
        "n = Add(s, one) t = Concat<axis=0>(b, n, two) c = ConstantOfShape(t) "
        "y = Concat<axis=2>(x, c)"
    )


def test_random_expressions_keep_their_values_and_their_proofs():
    rng = random.Random(0)
    pairs = [(f, f) for f in (operator.add, operator.sub, operator.mul)]
    pairs += [(dims.minimum, min), (dims.maximum, max)]
    points = [{"a": a, "b": b} for a in (0, 1, 2, 3, 5, 16, 31) for b in (0, 1, 4, 9)]
    proofs = 0
    for _ in range(60):
        made = [(symbol(name), [point[name] for point in points]) for name in "ab"]
        made += [(k, [k] * len(points)) for k in (1, 3)]
        for _ in range(8):
            (x, xs), (y, ys), k = *rng.choices(made, k=2), rng.choice([2, 3, 4])
            symbolic, plain = rng.choice(pairs)
            made += [(symbolic(x, y), list(map(plain, xs, ys))), (x // k, [v // k for v in xs])]
        for x, xs in made:
            if not isinstance(x, Unknown):
                assert [substitute(x, point) for point in points] == xs, x
            for y, ys in rng.sample(made, 6):
                if at_most(x, y):
                    proofs += 1
                    assert all(map(operator.le, xs, ys)), f"{x} <= {y}"
    assert proofs > 1000


def test_rounding_up_twice_is_known_to_be_larger():
    h = symbol("h")
    assert dims.maximum((h + 15) // 16, 2 * ((h + 31) // 32)) == 2 * ((h + 31) // 32)
