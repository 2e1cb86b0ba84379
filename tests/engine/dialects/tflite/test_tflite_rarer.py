import pytest

from tests.support.tflite_files import T, draw, fed


@pytest.mark.parametrize("padding", ["SAME", "VALID"])
def test_windows(check, rng, padding):
    given = [draw(rng, "f4", shape) for shape in ((2, 5, 6, 7, 3), (2, 3, 2, 3, 4), (4,))]
    options = {"padding": padding, "stride_w": 2, "fused_activation_function": "RELU"}
    check("CONV_3D", given, T(), stride_d=3, dilation_h_factor=2, **options)
    x = draw(rng, "f4", (2, 6, 7, 3))
    check("L2_POOL_2D", [x], T(), filter_width=3, filter_height=2, **options)


@pytest.mark.parametrize("dtype", ["f4", "i4"])
def test_sorting_into_groups(check, rng, dtype):
    x = fed(rng.integers(-5, 5, 30), dtype)
    check("UNIQUE", [x], [T(dtype), T("i4")])
    check("BUCKETIZE", [x], T("i4"), boundaries=(-2.0, 0.5, 3.0))


def test_fake_quantisation(check, rng):
    for low, high, bits in ((-1.3, 2.0, 8), (0.5, 3.0, 4)):
        check("FAKE_QUANT", [draw(rng, "f4", (200,))], T(), min=low, max=high, num_bits=bits)
