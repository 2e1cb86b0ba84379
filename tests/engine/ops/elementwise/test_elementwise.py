"""Elementwise operators and casts against ONNX Runtime, on sizes that reach the kernels."""

import ml_dtypes
import numpy as np
import pytest

from opscope.engine.errors import RunError
from opscope.engine.kernels import elementwise
from opscope.engine.kernels.arrays import readable
from opscope.engine.ops.core.vectorised import _broadcast_plan
from opscope.engine.ops.elementwise.cast import convert
from tests.support.models import run_onnxruntime, workspace_of
from tests.support.single_nodes import agree, first_error, reals, single_node

F = np.float32
ACTIVATIONS = {
    "Relu": {},
    "LeakyRelu": {"alpha": 0.3},
    "Elu": {"alpha": 0.7},
    "Selu": {"gamma": 2.0},
    "Celu": {"alpha": 2.0},
    "Sigmoid": {},
    "HardSigmoid": {"alpha": 0.3, "beta": 0.4},
    "HardSwish": {},
    "Tanh": {},
    "Gelu": {},
    "Softplus": {},
    "Mish": {},
    "Softsign": {},
    "Erf": {},
    "Exp": {},
    "Clip": {},
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def run(op_type, operands, **settings):
    model, feeds = single_node(op_type, operands, **settings)
    return workspace_of(model).run(feeds, fallback=False)["y0"]


@pytest.mark.parametrize("name", ACTIVATIONS)
def test_activation_matches_and_keeps_nan(name, rng):
    for shape in [(), (3, 5), (7, 53)]:
        agree(name, [np.asarray(3 * reals(rng, *shape))], **ACTIVATIONS[name])
    for size in (5, 99):
        x = reals(rng, size)
        x[-1] = np.nan
        assert np.array_equal(np.isnan(run(name, [x], **ACTIVATIONS[name])), np.isnan(x))


@pytest.mark.parametrize("name", [*ACTIVATIONS, "Swish"])
def test_float32_kernels_follow_float64_into_the_tails(name):
    x = np.r_[np.linspace(-30, 30, 301), np.inf].astype(F)
    settings = {"version": 28, **ACTIVATIONS.get(name, {})}
    exact = run(name, [x.astype(np.float64)], **settings)
    assert exact.dtype == np.float64
    exact[exact == np.finfo(np.float64).max] = np.finfo(F).max  # the default bound of Clip
    np.testing.assert_allclose(run(name, [x], **settings), exact, rtol=1e-5, atol=1e-6)


def test_other_activations(rng):
    x = reals(rng, 4, 6, 11)
    agree("Gelu", [x], approximate="tanh")
    agree("Shrink", [x], lambd=0.4, bias=0.1)
    agree("ThresholdedRelu", [x], alpha=0.2, version=10)
    agree("PRelu", [x, reals(rng, 6, 1)], version=7)
    agree("Clip", [x], min=-0.5, max=0.25, version=7)
    agree("Clip", [x, None, F(0.25)], version=11)
    agree("Clip", [x, F(1), F(-1)], version=13)
    agree("Clip", [np.arange(-5, 5), np.int64(-2)], version=13)


@pytest.mark.parametrize("name", ["Add", "Sub", "Mul", "Div", "Max", "Min", "Less"])
def test_random_broadcasts(name, rng):
    for _ in range(12):
        shape = rng.choice([1, 2, 3, 16, 19, 35], rng.integers(1, 5))
        a, b = (np.where(rng.random(len(shape)) < 0.3, 1, shape) for _ in "ab")
        operands = [np.asarray(reals(rng, *s[rng.integers(len(s) + 1) // 2 :])) for s in (a, b)]
        agree(name, operands, fed=(0, 1))


@pytest.mark.parametrize("parts", [2, 3, 7])
@pytest.mark.parametrize("shapes", [((101,), ()), ((2, 37), (37,)), ((3, 1, 20), (5, 1))])
def test_threads_share_a_broadcast_without_gaps(shapes, parts, rng):
    a, b = (np.asarray(reals(rng, *shape)) for shape in shapes)
    shape, plan = _broadcast_plan(*shapes)
    out = np.full(shape, np.nan, F)
    for part in range(parts):
        operands = readable(a), readable(b), out.reshape(-1)
        elementwise.binary(part, parts, elementwise.SUB, *operands, plan)
    assert np.array_equal(out, a - b)


def test_empty_operands(rng):
    assert run("Add", [reals(rng, 0, 1), reals(rng, 100)]).shape == (0, 100)
    assert run("Relu", [reals(rng, 3, 0)]).shape == (3, 0)


def test_integer_arithmetic(rng):
    a, b = rng.integers(-50, 50, (4, 9)), rng.choice([-7, -2, -1, 1, 3, 8], 9)
    agree("Div", [a, b])
    agree("Mod", [a, b])
    agree("Mod", [a, b], fmod=1)
    agree("Pow", [a, np.abs(b) % 4])
    agree("BitShift", [np.abs(a).astype(np.uint32), np.abs(b).astype(np.uint32)], direction="LEFT")
    with pytest.raises(RunError, match="divided by zero"):
        run("Div", [a, b * 0])


@pytest.mark.parametrize("exponent", [2, 3, 0.5, -1.5])
def test_powers(exponent, rng):
    agree("Pow", [np.abs(reals(rng, 9, 13)) + F(0.1), F(exponent)], version=11)


def test_several_operands_and_where(rng):
    operands = [reals(rng, 3, 1, 40), reals(rng, 5, 1), reals(rng, 40)]
    for name in ("Sum", "Mean", "Min", "Max"):
        agree(name, operands, version=8)
    agree("Where", [operands[1] > 0, operands[0], operands[2]], fed=(0, 1), version=9)


def test_opset_6_broadcasts_from_an_axis(rng):
    x, bias = reals(rng, 2, 3, 4, 3), reals(rng, 3)
    got = run("Add", [x, bias], broadcast=1, axis=1, version=6)
    assert np.array_equal(got, x + bias[:, None, None])
    got = run("PRelu", [x, bias], version=6)
    assert np.array_equal(got, np.where(x < 0, x * bias[:, None, None], x))


def test_float16_is_rounded_after_the_node():
    x = np.full(100, 300, np.float16)
    assert np.isposinf(run("Mul", [x, x])).all()


def test_float16_conversions_equal_numpys_bit_for_bit():
    every = np.arange(2**16, dtype=np.uint16).view(np.float16)
    wide = every.astype(F)
    with np.errstate(all="ignore"):
        ties = np.r_[wide[:-1] / 2 + wide[1:] / 2, F([65520, -65520, 1e30, 1e-30])]
        between = np.r_[wide, ties, np.nextafter(ties, F(0)), np.nextafter(ties, 2 * ties)]
        for x, to, want in ((every, 1, wide), (between, 10, between.astype(np.float16))):
            got, known = run("Cast", [x], to=to), ~np.isnan(want)
            assert got[known].tobytes() == want[known].tobytes() and np.isnan(got[~known]).all()


@pytest.mark.parametrize("to", [1, 2, 3, 6, 7, 9, 10, 11])
def test_casts(to, rng):
    agree("Cast", [np.abs(40 * reals(rng, 30)).clip(0, 127).round(1)], to=to, version=9)
    agree("Cast", [rng.integers(-1000, 1000, 30)], to=to, version=9)


@pytest.mark.parametrize(
    "x", [F([0.1, -3, 1e-9, 1e20, np.nan, -np.inf]), np.array([-5, 2**62 + 1])]
)
def test_numbers_to_text_and_back(x):
    model, feeds = single_node("Cast", [x], to=8)
    text = workspace_of(model).run(feeds)["y0"]
    assert text.tolist() == run_onnxruntime(model, feeds)["y0"].tolist()
    np.testing.assert_array_equal(convert(text, x.dtype), x)


def test_text_that_is_no_number_is_named():
    with pytest.raises(RunError, match="'seven' is not a number"):
        run("Cast", [np.array(["1", "seven"], object)], to=7)


def test_narrow_types_saturate_or_wrap():
    for dtype, largest in ((ml_dtypes.float8_e5m2, 57344), (ml_dtypes.float8_e4m3fn, 448)):
        assert convert(F([np.inf, -1e9]), np.dtype(dtype)).tolist() == [largest, -largest]
        assert not np.isfinite(convert(F([1e9]), np.dtype(dtype), saturate=False).astype(F))
    assert convert(np.array([9, -9]), np.dtype(ml_dtypes.int4)).tolist() == [-7, 7]


def test_infinity_saturates_in_every_float8_only_since_opset_24():
    x, e4m3fnuz = F([np.inf, 1e9]), 18
    np.testing.assert_equal(run("Cast", [x], to=e4m3fnuz, version=23).astype(F), [np.nan, 240])
    np.testing.assert_equal(run("Cast", [x], to=e4m3fnuz, version=24).astype(F), [240, 240])


def test_mismatches_say_what_was_expected(rng):
    message = first_error("Add", [reals(rng, 2, 3), reals(rng, 4)])
    assert "2x3" in message and "expected 3 or 1, found 4" in message
    assert "float32 and int64" in first_error("Mul", [reals(rng, 3), np.arange(3)])
    assert "32 bits" in first_error("BitCast", [np.arange(3)], to=1, version=26)
