"""Rounding in float32 gives the very values of the narrow types that it stands for."""

import numpy as np
import pytest
from onnx import helper

from opscope.engine import Workspace
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.values import convert_float
from opscope.engine.ops.elementwise.activations import Activation
from opscope.engine.ops.quantised.block_weights import BlockMatMul
from opscope.engine.ops.quantised.quantize import Dequantize, Quantize
from tests.support.compiled import compiled
from tests.support.models import make_model, session_of

RANDOM = np.random.default_rng(0)
HALVES = np.arange(1 << 16, dtype=np.uint16).view(np.float16)


def assert_identical(got, want):
    np.testing.assert_array_equal(got, want, strict=True)
    assert (np.signbit(got) == np.signbit(want))[~np.isnan(want)].all()


def test_rounding_to_half_is_numpys_at_and_beside_every_tie():
    with np.errstate(all="ignore"):
        exact = HALVES.astype(np.float32)
        ties = (exact[:-1] + exact[1:]) / 2
        edges = np.float32([65519.996, 65520, -65520, 1e38, 1e-45, 2.0**-25])
        x = np.concatenate([exact, edges, ties, *(np.nextafter(ties, to) for to in (-1e9, 1e9))])
        x, want = x.astype(np.float32), x.astype(np.float32).astype(np.float16)
    assert_identical(Activation("round_to_half").run(Context(), x), want.astype(np.float32))
    assert_identical(convert_float(Context(), x, want.dtype), want)
    assert_identical(convert_float(Context(), HALVES, x.dtype), exact)


@pytest.mark.parametrize("zero", [np.uint8(0), np.uint8(131), np.int8(-128), np.int8(5)])
@pytest.mark.parametrize("count", [20, 5000])
def test_rounding_to_a_byte_is_quantising_and_back(zero, count):
    scale, zero, ctx = np.array(0.037, np.float32), np.array(zero), Context()
    edges = np.float32([np.nan, np.inf, -np.inf, -0.0, -1e-9])
    x = np.concatenate([edges, RANDOM.integers(-600, 600, count).astype(np.float32) / 2 * scale])
    want = Dequantize().run(ctx, Quantize().run(ctx, x, scale, zero), scale, zero)
    lowest = np.iinfo(zero.dtype).min - int(zero)
    assert_identical(Activation("round_to_byte", scale.item(), lowest).run(ctx, x), want)


def test_a_float16_convolution_rounds_and_overflows_in_its_kernel():
    nodes = [
        helper.make_node("Conv", ["x", "w"], ["c"]),
        helper.make_node("Relu", ["c"], ["r"]),
        helper.make_node("Mul", ["r", "tenth"], ["y"]),
    ]
    weights = RANDOM.integers(-8, 8, (16, 4, 1, 1)).astype(np.float16)
    model = make_model(nodes, {"x": [1, 4, 6, 6]}, ["y"], {"w": weights, "tenth": np.float16(0.1)})
    model.graph.input[0].type.tensor_type.elem_type = helper.np_dtype_to_tensor_dtype(weights.dtype)
    session = session_of(model)
    for _ in range(3):  # whole numbers, so that the sums are exact
        feeds = {"x": RANDOM.integers(-7000, 7000, (1, 4, 6, 6)).astype(np.float16)}
        sums = np.einsum("oi,bihw->bohw", weights[..., 0, 0], feeds["x"], dtype=np.float64)
        with np.errstate(all="ignore"):
            want = np.maximum(sums, 0).astype(np.float16) * np.float16(0.1)
        assert np.isinf(want).any()
        for optimize in (False, True):
            np.testing.assert_array_equal(Workspace(session).run(feeds, optimize)["y"], want)
    types = [node.type for node in compiled(session, feeds).last.model.graph.nodes.values()]
    assert "Conv+Relu+Round+Mul" in types


@pytest.mark.parametrize(("bits", "block"), [(4, 32), (4, 128), (8, 16), (8, 64)])
@pytest.mark.parametrize("has_zeros", [False, True])
def test_a_few_rows_read_packed_weights_as_they_are(bits, block, has_zeros):
    codes = RANDOM.integers(0, 1 << bits, (5, 256 // block, block), np.uint8)
    scales = RANDOM.random((5, 256 // block, 1), np.float32)
    zeros = RANDOM.random(scales.shape, np.float32) * 9 if has_zeros else None
    weights = (codes - (zeros if has_zeros else 2.0 ** (bits - 1))) * scales
    packed = codes if bits == 8 else codes[..., ::2] | codes[..., 1::2] << 4
    x, bias = RANDOM.standard_normal((3, 256), np.float32), np.arange(5, dtype=np.float32)
    x[1, 7] = np.nan
    got = BlockMatMul(256, 5, block, bits).run(Context(), x, packed, scales, zeros, None, bias)
    want = x @ weights.reshape(5, 256).T + bias
    np.testing.assert_allclose(got, want, atol=1e-5 * np.nanmax(np.abs(want)))
