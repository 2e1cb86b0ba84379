import numpy as np
import pytest

from opscope.engine import Workspace
from opscope.engine.errors import RunError
from tests.support.tflite_files import INT4, T, constant, draw, fed, result, single

BYTES, SIGNED, CODES = ("i1", "u1"), ("i1", "i2"), ("i1", "u1", "i2")
ACTIVATIONS = ("NONE", "RELU", "RELU6", "RELU_N1_TO_1")
SHAPES = (((3, 40, 11),) * 2, ((2, 5, 3, 7), (7,)), ((2, 1, 6), (4, 1)), ((), (9,)))


def cases(table):
    return [(name, dtype) for names, types in table for name in names.split() for dtype in types]


def every_code(rng, dtype, reach):
    x = draw(rng, dtype, (300,), reach=reach)
    if x.scale is not None:
        x.values = np.arange(256**x.dtype.itemsize).astype(x.dtype)
    return x


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases(
        [
            ("RELU RELU6 LEAKY_RELU GELU", ("f4", *CODES)),
            ("RELU_N1_TO_1 RELU_0_TO_1 HARD_SWISH", ("f4", *BYTES)),
            ("ABS EXP LOG", ("f4", *SIGNED)),
            ("ELU", ("f4", "i1")),
            ("NEG SIN COS SQUARE FLOOR CEIL ROUND SIGN", ("f4",)),
        ]
    ),
)
def test_functions_of_one(check, rng, name, dtype):
    for index, reach in enumerate((0.5, 2, 4, 7, 20, 40)):
        x = every_code(rng, dtype, min(reach, 3) if name == "EXP" else reach)
        y = result(rng, dtype, reach * rng.uniform(0.3, 2))
        options = {"alpha": (0.2, 0.01, 1.5)[index % 3], "approximate": index % 2 == 1}
        check(name, [x], y, **options)


@pytest.mark.parametrize("dtype", ["f4", *SIGNED])
@pytest.mark.parametrize("name", ["SQRT", "RSQRT"])
def test_roots(check, rng, name, dtype):
    for reach in (0.01, 0.5, 4, 100):
        x = every_code(rng, dtype, reach)
        x.values = x.values[x.values >= x.zero]
        check(name, [x], result(rng, dtype, reach**0.5 if name == "SQRT" else 8 / reach**0.5))


def test_a_negative_code_has_no_root(tmp_path):
    file = single("RSQRT", [fed([-3, 4], "i1", scale=0.1)], T("i1", scale=0.1))
    with pytest.raises(RunError, match="root of a negative number"):
        Workspace.open(file.save(tmp_path)).run(file.feeds)


@pytest.mark.parametrize("dtype", ["f4", *CODES])
@pytest.mark.parametrize("name", ["LOGISTIC", "TANH"])
def test_squashing(check, rng, name, dtype):
    ends = {"i1": (1 / 256, -128), "u1": (1 / 256, 0), "i2": (2**-15, 0), "f4": (None, 0)}
    if name == "TANH":
        ends |= {"i1": (1 / 128, 0), "u1": (1 / 128, 128)}
    for reach in (0.3, 1, 3, 6, 12, 30, 8j, 16j, 4j):
        x = every_code(rng, dtype, abs(reach))
        if reach.imag and dtype == "i2":
            x.scale = reach.imag / 32768
        check(name, [x], T(dtype, None, *ends[dtype]))


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases([("ADD SUB MUL DIV", ("f4", *CODES)), ("SQUARED_DIFFERENCE", ("f4", "i1"))]),
)
def test_arithmetic(check, rng, name, dtype):
    for shapes in SHAPES:
        for activation in ACTIVATIONS:
            a, b = (draw(rng, dtype, shape, reach=rng.uniform(1, 6)) for shape in shapes)
            b.values[b.values == b.zero] += name == "DIV"
            y = result(rng, dtype, 20 if "SQ" in name else 6)
            check(name, [a, b], y, fused_activation_function=activation)


@pytest.mark.parametrize(
    ("name", "dtype"), cases([("ADD SUB MUL DIV PRELU", CODES), ("SQUARED_DIFFERENCE", ("i1",))])
)
def test_the_last_bits_of_a_multiplier(check, rng, name, dtype):
    """Whether it is worked out in float32 or in float64 decides a few codes in a million."""
    for _ in range(12):
        a = draw(rng, dtype, (256, 256))
        b = draw(rng, dtype.replace("2", "1") if name == "PRELU" else dtype, (1, 256))
        b.values[b.values == b.zero] += name == "DIV"
        check(name, [a, b], result(rng, dtype, 8))


@pytest.mark.parametrize("name", ["ADD", "SUB"])
@pytest.mark.parametrize("by_shifts", [False, True])
def test_sums_on_powers_of_two(check, rng, name, by_shifts):
    for powers in ((12, 12, 12), (15, 12, 12), (11, 13, 11)):
        a, b, y = draw(rng, "i2", (500,)), draw(rng, "i2", (500,)), result(rng, "i2")
        a.scale, b.scale, y.scale = (2.0**-power for power in powers)
        check(name, [a, b], y, pot_scale_int16=by_shifts)


@pytest.mark.parametrize("dtype", ["f4", *CODES])
def test_prelu(check, rng, dtype):
    for shape in ((1, 1, 6), (6,), (4, 5, 6), (1, 4, 5, 6)):
        x, slopes = (
            draw(rng, dtype, (1, 4, 5, 6)),
            draw(rng, dtype.replace("2", "1"), shape, False, 0.7),
        )
        check("PRELU", [x, slopes], result(rng, dtype))


@pytest.mark.parametrize(
    ("name", "dtype"),
    cases(
        [
            ("ADD SUB MUL MAXIMUM MINIMUM", ("i4", "i8")),
            ("DIV SQUARED_DIFFERENCE POW BITWISE_XOR", ("i4",)),
            ("FLOOR_DIV FLOOR_MOD", ("f4", "i4", "i2", "i1")),
            ("POW MAXIMUM MINIMUM", ("f4",)),
        ]
    ),
)
def test_plain_numbers(check, rng, name, dtype):
    for left, right in SHAPES:
        signs = 1 if name == "POW" else rng.choice([-1, 1], right)
        a, b = rng.uniform(-9, 9, left), rng.uniform(1, 5, right) * signs
        check(name, [fed(a, dtype), fed(b, dtype)], T(dtype))


@pytest.mark.parametrize("dtype", CODES)
@pytest.mark.parametrize("name", ["MAXIMUM", "MINIMUM"])
def test_extremes_of_codes(check, rng, name, dtype):
    a, b = draw(rng, dtype, (4, 30)), draw(rng, dtype, (30,))
    b.scale, b.zero = a.scale, a.zero
    check(name, [a, b], a.like())


@pytest.mark.parametrize("dtype", ["f4", "i4", *BYTES])
@pytest.mark.parametrize(
    "name", ["EQUAL", "NOT_EQUAL", "LESS", "LESS_EQUAL", "GREATER", "GREATER_EQUAL"]
)
def test_comparisons(check, rng, name, dtype):
    for reach in (0.2, 4):
        if dtype in BYTES:
            a, b = (draw(rng, dtype, shape, reach=reach) for shape in ((90, 1), (1, 90)))
        else:
            a, b = (fed(rng.integers(0, 4, shape), dtype) for shape in ((9, 1), (9, 9)))
        check(name, [a, b], T(bool))


def test_logic(check, rng):
    a, b = (fed(rng.integers(0, 2, shape), bool) for shape in ((4, 5), (5,)))
    for name in ("LOGICAL_AND", "LOGICAL_OR", "EQUAL"):
        check(name, [a, b], T(bool))
    check("LOGICAL_NOT", [a], T(bool))
    check("ADD_N", [draw(rng, "f4", (3, 4)) for _ in range(3)], T())
    check("RIGHT_SHIFT", [fed([-90, 90, 7], "i4"), fed([2, 3, 0], "i4")], T("i4"))


@pytest.mark.parametrize("dtype", ["f4", *CODES])
def test_selection(check, rng, dtype):
    a = draw(rng, dtype, (4, 4, 3))
    b = fed(a.values[::-1], dtype, scale=a.scale, zero=a.zero)
    for name, shape in (
        ("SELECT", (4, 4, 3)),
        ("SELECT", (4,)),
        ("SELECT", ()),
        ("SELECT_V2", (4, 1)),
    ):
        check(name, [fed(rng.integers(0, 2, shape), bool), a, b], a.like())


@pytest.mark.parametrize("source", ["f4", "i4", "i8", "u1", "i2", "?"])
def test_casts(check, rng, source):
    for target in ("f4", "i4", "i8", "u1", "i1", "i2", "u4", "?", "f2", "c8"):
        lowest = 0 if "u" in source + target else -100
        check("CAST", [fed(rng.uniform(lowest, 100, 70), source)], T(target))


@pytest.mark.parametrize("dtype", CODES)
def test_quantising(check, rng, dtype):
    y = result(rng, dtype)
    halves = (np.arange(-200, 200) + 0.5) * np.float32(y.scale)
    check("QUANTIZE", [fed([*halves, *rng.uniform(-9, 9, 500)])], y)
    check("DEQUANTIZE", [every_code(rng, dtype, 3)], T(), tolerance=0)
    for target in {"i1": CODES, "u1": BYTES, "i2": ("i1", "i2", "i4")}[dtype]:
        for reach in (1, 4, 9):
            y = T("i4", scale=reach / 1e5) if target == "i4" else result(rng, target, reach)
            check("QUANTIZE", [every_code(rng, dtype, 4)], y)


def test_a_scale_that_was_never_calibrated(check, rng):
    a, b = draw(rng, "u1", (40,)), draw(rng, "u1", (40,))
    check("MUL", [a, b], T("u1", scale=2.97e-35))


def test_only_the_sign_bit_differs_between_bytes(check, rng):
    x = every_code(rng, "u1", 1)
    check("QUANTIZE", [x], T("i1", scale=x.scale, zero=x.zero - 128))


@pytest.mark.parametrize("dtype", ["i1", INT4])
def test_scales_for_each_channel(check, rng, dtype):
    for axis, size in enumerate((3, 4, 5)):
        x = draw(rng, dtype, (3, 4, 5), False, symmetric=True)
        x.scale, x.axis = rng.uniform(0.01, 0.1, size), axis
        check("DEQUANTIZE", [x], T(), tolerance=0)
        check("QUANTIZE", [draw(rng, "f4", (3, 4, 5))], T("i1", scale=x.scale, axis=axis))


def test_float16_weights(check, rng):
    check("DEQUANTIZE", [constant(rng.normal(size=(9, 11)), "f2")], T(), tolerance=0)


def test_spectra(check, rng):
    for shape, lengths in (((3, 1, 20), (1, 32)), ((2, 8, 16), (8, 16)), ((5, 20), (4, 16))):
        check("RFFT2D", [draw(rng, "f4", shape), constant(lengths)], T("c8"))
    for name in ("COMPLEX_ABS", "REAL", "IMAG"):
        check(name, [fed(rng.normal(size=7) + 1j * rng.normal(size=7), "c8")], T())
