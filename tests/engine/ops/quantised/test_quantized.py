import os
import platform
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest

from tests.support.single_nodes import (
    agree,
    codes,
    first_error,
    reals,
    run_checking_layouts,
    single_node,
)

F, U8, I8 = np.float32, np.uint8, np.int8


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def scales(rng, *shape):
    return np.asarray(rng.uniform(0.01, 0.03, shape), F)


def weights(rng, *shape):
    """Of 7 bits, because ONNX Runtime's sums saturate on processors without VNNI."""
    return codes(rng, *shape, dtype=I8) // 2


def coded(rng, *shape, dtype=U8):
    return [codes(rng, *shape, dtype=dtype), scales(rng), dtype(100)]


@pytest.mark.parametrize("left", [U8, I8])
@pytest.mark.parametrize("right", [U8, I8])
@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((13, 301), (301, 70)),
        ((2, 3, 8), (8, 1)),
        ((2, 1, 7, 9), (3, 9, 130)),
        ((9,), (2, 9, 5)),
        ((4, 9), (9,)),
        ((3, 0), (0, 4)),
    ],
)
def test_integer_products_are_exact(rng, left, right, a, b):
    x, w = codes(rng, *a, dtype=left), codes(rng, *b, dtype=right)
    x_zero = codes(rng, *a[-2:-1], dtype=left)
    w_zero = codes(rng, *b[1:][-1:], dtype=right)
    rows = x_zero[:, None] if x_zero.ndim else x_zero
    want = (x.astype(np.int64) - rows) @ (w.astype(np.int64) - w_zero)
    got = run_checking_layouts(*single_node("MatMulInteger", [x, w, x_zero, w_zero]))["y0"]
    np.testing.assert_array_equal(got, want)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="this is an x86 target")
def test_integer_products_are_exact_without_vnni():
    environment = {**os.environ, "NUMBA_CPU_NAME": "nehalem", "NUMBA_CPU_FEATURES": "+sse4.2"}
    command = [
        "pytest",
        "-xq",
        "-pno:cacheprovider",
        f"{__file__}::test_integer_products_are_exact",
    ]
    done = subprocess.run([sys.executable, "-m", *command], env=environment, capture_output=True)
    assert done.returncode == 0, done.stdout.decode()[-3000:]


@pytest.mark.parametrize("channels", [4, 100, 600])
def test_integer_convolution_is_exact_beyond_float32(rng, channels):
    x = rng.integers(250, 256, (1, channels, 4, 4), U8)
    w = rng.integers(250, 256, (5, channels, 3, 3), U8)
    windows = np.lib.stride_tricks.sliding_window_view(x.astype(np.int64), (3, 3), (2, 3))
    want = np.einsum("nchwij,ocij->nohw", windows, w)
    got = run_checking_layouts(*single_node("ConvInteger", [x, w]))["y0"]
    np.testing.assert_array_equal(got, want)


@pytest.mark.parametrize("group", [1, 2, 8])
@pytest.mark.parametrize("op_type", ["QLinearConv", "ms.QLinearConv"])
def test_convolution_with_a_scale_for_each_filter(rng, group, op_type):
    last = {"channels_last": 1} if op_type.startswith("ms") else {}
    w = [weights(rng, 8, 8 // group, 3, 3), scales(rng, 8), np.zeros(8, I8)]
    bias = rng.integers(-5000, 5000, 8, np.int32)
    given = [*coded(rng, 2, 8, 9, 8), *w, F(0.3), U8(120), bias]
    agree(op_type, given, group=group, pads=[1, 0, 1, 2], strides=[2, 1], **last)


def test_product_with_a_scale_for_each_column(rng):
    w = [weights(rng, 40, 9), scales(rng, 9), np.zeros(9, I8)]
    agree("QLinearMatMul", [*coded(rng, 2, 5, 40), *w, F(0.3), U8(120)])


@pytest.mark.parametrize("result", [[], [F(0.2), U8(7)]])
@pytest.mark.parametrize("turned", [0, 1])
def test_gemm(rng, result, turned):
    a = coded(rng, *(20, 5)[:: 1 if turned else -1])
    b = [weights(rng, *(6, 20)[:: 1 if turned else -1]), scales(rng, 6), np.zeros(6, I8)]
    bias = rng.integers(-5000, 5000, 6, np.int32)
    agree("ms.QGemm", [*a, *b, bias, *result], alpha=0.5, transA=turned, transB=turned)


@pytest.mark.parametrize("columns", [(), (12,)])
def test_products_that_give_reals(rng, columns):
    w, scale, zero = weights(rng, 33, 12), scales(rng, *columns), np.full(columns, 3, I8)
    bias = reals(rng, 12)
    agree("ms.DynamicQuantizeMatMul", [reals(rng, 2, 4, 33), w, scale, zero, bias])
    agree("ms.MatMulIntegerToFloat", [codes(rng, 2, 4, 33), w, F(0.1), scale, U8(9), zero, bias])


def test_product_of_int16(rng):
    agree("ms.MatMulInteger16", [codes(rng, *x, dtype=np.int16) // 8 for x in ((3, 9), (9, 4))])


@pytest.mark.parametrize("dtype", [U8, I8])
@pytest.mark.parametrize(
    ("op_type", "scale", "settings"),
    [
        ("QLinearSigmoid", 1 / 256, {}),
        ("QLinearLeakyRelu", 0.02, {"alpha": 0.2}),
        ("QLinearGlobalAveragePool", 0.02, {}),
        ("QLinearGlobalAveragePool", 0.02, {"channels_last": 1}),
        ("QLinearAveragePool", 0.02, {"kernel_shape": [3, 2], "pads": [1, 0, 1, 1]}),
        ("QLinearAveragePool", 0.02, {"kernel_shape": [2, 2], "channels_last": 1}),
    ],
)
def test_from_codes_to_codes(rng, dtype, op_type, scale, settings):
    given = [*coded(rng, 2, 3, 6, 5, dtype=dtype), F(scale), dtype(10)]
    agree(f"ms.{op_type}", given, steps=1, **settings)


@pytest.mark.parametrize("opset", [11, 13])
def test_softmax_keeps_its_versions_meaning(rng, opset):
    agree(
        "ms.QLinearSoftmax", [*coded(rng, 2, 3, 5), F(1 / 256), U8(0)], steps=1, axis=1, opset=opset
    )


def test_several_coded_inputs(rng):
    a, b, result = coded(rng, 4, 6), coded(rng, 4, 6), [F(0.04), U8(90)]
    agree("ms.QLinearAdd", [*a, *coded(rng, 6), *result], steps=1)
    agree("ms.QLinearMul", [*a, *b, *result], steps=1)
    agree("ms.QLinearWhere", [reals(rng, 4, 6) > 0, *a, *b, *result], steps=1)
    agree("ms.QLinearConcat", [*result, *a, *b], fed=(2,), steps=1, axis=1)
    agree("ms.NhwcMaxPool", [codes(rng, 1, 6, 7, 3)], kernel_shape=[2, 3], strides=[2, 1])


@pytest.mark.parametrize("dtype", [U8, I8, np.uint16, np.int16])
def test_quantising_along_an_axis(rng, dtype):
    coding = [scales(rng, 5) / 2, codes(rng, 5, dtype=dtype)]
    for domain in ("", "ms."):
        agree(f"{domain}QuantizeLinear", [reals(rng, 3, 5, 40), *coding], axis=1)
        agree(f"{domain}DequantizeLinear", [codes(rng, 3, 5, 40, dtype=dtype), *coding], axis=1)


def test_dynamic_quantisation(rng):
    for x in (reals(rng, 7, 50), np.abs(reals(rng, 99)), np.zeros(70, F)):
        agree("DynamicQuantizeLinear", [x], 3)


@pytest.mark.parametrize("bits", [2, 4, 8])
@pytest.mark.parametrize("zeros", ["default", "packed"])
def test_weights_in_blocks(rng, bits, zeros):
    depth, width, blocks = 80, 2000, 3
    zero_points = codes(rng, width, -(-blocks * bits // 8)) if zeros == "packed" else None
    packed = codes(rng, width, blocks, 4 * bits)
    given = [reals(rng, 2, 3, depth), packed, scales(rng, width, blocks), zero_points]
    given += None, reals(rng, width)
    agree("ms.MatMulNBits", given, K=depth, N=width, bits=bits, block_size=32)


def test_weights_in_blocks_with_real_zero_points_or_reordered_columns(rng):
    given = [reals(rng, 3, 64), codes(rng, 6, 2, 16), scales(rng, 12)]
    settings = {"K": 64, "N": 6, "block_size": 32}
    agree("ms.MatMulNBits", [*given, reals(rng, 6, 2) + 8], **settings)
    order = rng.permutation(np.arange(64, dtype=np.int32) // 32)
    agree("ms.MatMulNBits", [*given, None, order], **settings)
    # With both, ONNX Runtime changes its answer even for the order that changes nothing.
    given.append(codes(rng, 6, 1))
    want = agree("ms.MatMulNBits", given, **settings)["y0"]
    got = run_checking_layouts(*single_node("ms.MatMulNBits", [*given, np.sort(order)], **settings))
    np.testing.assert_allclose(got["y0"], want, atol=1e-5)


@pytest.mark.parametrize("quant_type", [0, 1])
def test_bitsandbytes_weights(rng, quant_type):
    given = [reals(rng, 3, 40), codes(rng, 140), scales(rng, 18)]
    agree("ms.MatMulBnb4", given, K=40, N=7, block_size=16, quant_type=quant_type)


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_gathering_from_packed_blocks(rng, bits, has_zeros):
    zeros = codes(rng, 9, -(-3 * bits // 8)) if has_zeros else None
    given = [codes(rng, 9, 6 * bits), np.array([[0, 8], [-2, 3]]), scales(rng, 9, 3), zeros]
    agree("ms.GatherBlockQuantized", given, fed=(1,), bits=bits, block_size=16)


@pytest.mark.parametrize("axis", [0, 1])
def test_gathering_from_int4(rng, axis):
    table = (codes(rng, 32, 32, dtype=I8) // 16).astype(ml_dtypes.int4)
    given = [table, np.array([0, 31, 17]), scales(rng, *(32, 2)[:: 1 if axis else -1])]
    agree("ms.GatherBlockQuantized", given, fed=(1,), block_size=16, quantize_axis=axis)


def test_faults_are_named(rng):
    short = [reals(rng, 3, 64), codes(rng, 6, 2, 8), scales(rng, 12)]
    assert "192 bytes of weights" in first_error("ms.MatMulNBits", short, K=64, N=6, block_size=32)
    assert "'K' is missing" in first_error("ms.MatMulNBits", short, N=6, block_size=32)
    assert "8-bit codes" in first_error("MatMulInteger", [reals(rng, 2, 2), codes(rng, 2, 2)])
    wrong = [codes(rng, 2, 3), scales(rng, 4)]
    assert "expected 3 on axis 0 of the scale" in first_error("DequantizeLinear", wrong)
