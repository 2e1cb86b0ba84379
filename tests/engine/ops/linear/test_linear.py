"""Convolutions, pools and products against ONNX Runtime and numpy."""

import os
import platform
import subprocess
import sys

import numpy as np
import pytest
from onnx import helper

from opscope.engine import OpscopeError
from opscope.engine.kernels import threads
from opscope.engine.ops.convolution.conv import Conv, ConvTranspose
from opscope.engine.ops.convolution.pooling import GlobalPool, MaxPool
from opscope.engine.ops.core.context import Context
from opscope.engine.ops.core.image_grids import BLOCKED
from opscope.engine.ops.core.values import blocked, plain
from opscope.engine.ops.linear.matmul import matmul
from tests.support.models import make_model, run_onnxruntime, workspace_of


def dirty_context():
    """Its memory starts as NaN, so whatever a kernel fails to write shows."""
    return Context(lambda shape, dtype: np.full(shape, np.nan, dtype))


def normal(rng, *shape):
    return rng.standard_normal(shape).astype(np.float32)


def single(op_type, x, constants=(), outputs=("y",), **attributes):
    named = {f"c{i}": c for i, c in enumerate(constants)}
    node = helper.make_node(op_type, ["x", *named], outputs, **attributes)
    return make_model([node], {"x": x}, outputs, named)


def assert_like_onnxruntime(model, x):
    workspace = workspace_of(model)
    got = workspace.run({"x": x}, fallback=False)
    for name, want in run_onnxruntime(model, {"x": x}).items():
        assert workspace.layout(name).dims == want.shape
        np.testing.assert_allclose(got[name], want, atol=2e-5 * np.abs(want).max(), strict=True)


def random_window(rng):
    rank = rng.choice([1, 2, 2, 2, 3])
    kernel, dilations = rng.integers(1, 5, rank), rng.choice([1, 1, 2], rank)
    settings = {
        "kernel_shape": kernel,
        "dilations": dilations,
        "strides": rng.integers(1, 4, rank),
        "pads": rng.integers(0, np.tile(kernel, 2)),
    }
    sizes = kernel * dilations + rng.integers(2, 30 // rank, rank)
    return sizes.tolist(), {name: values.tolist() for name, values in settings.items()}


GROUPINGS = [
    (1, 3, 20), (1, 1, 8), (1, 21, 43), (1, 70, 90), (1, 32, 1), (1, 16, 3), (2, 16, 32),
    (3, 5, 7), (4, 4, 4), (2, 16, 5), (2, 3, 16), (24, 1, 1), (3, 1, 1), (37, 1, 1), (6, 1, 2),
]  # fmt: skip


@pytest.mark.parametrize("op_type", ["Conv", "ConvTranspose"])
@pytest.mark.parametrize("seed", range(45))
def test_convolutions(op_type, seed):
    rng = np.random.default_rng(seed)
    groups, inputs, outputs = GROUPINGS[seed % len(GROUPINGS)]
    sizes, settings = random_window(rng)
    x = normal(rng, rng.integers(1, 4), groups * inputs, *sizes)
    channels = (groups * outputs, inputs)
    if op_type == "ConvTranspose":
        channels = (groups * inputs, outputs)
        settings["output_padding"] = rng.integers(0, settings["strides"]).tolist()
    elif seed % 4 == 0:
        settings.update(
            pads=None, dilations=None, auto_pad=["SAME_UPPER", "SAME_LOWER"][seed % 8 > 0]
        )
    constants = [normal(rng, *channels, *settings["kernel_shape"]), normal(rng, groups * outputs)]
    model = single(op_type, x, constants[: 1 + seed % 2], group=groups, **settings)
    assert_like_onnxruntime(model, x)


@pytest.mark.parametrize("width", [3, 5, 7, 19, 600])
@pytest.mark.parametrize(("kernel", "stride"), [(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)])
def test_depthwise_convolutions_of_every_tile(kernel, stride, width):
    rng = np.random.default_rng(0)
    x, constants = (
        normal(rng, 2, 19, 4, width),
        [normal(rng, 19, 1, kernel, kernel), normal(rng, 19)],
    )
    settings = {"group": 19, "strides": [stride] * 2, "pads": [kernel // 2] * 4}
    assert_like_onnxruntime(single("Conv", x, constants, **settings), x)


@pytest.mark.parametrize("op_type", ["MaxPool", "AveragePool", "LpPool"])
@pytest.mark.parametrize("seed", range(20))
def test_pools(op_type, seed):
    rng = np.random.default_rng(seed)
    sizes, settings = random_window(rng)
    x = normal(rng, 2, rng.choice([1, 5, 16, 35]), *sizes)
    outputs = ["y"]
    if op_type == "AveragePool":
        settings["count_include_pad"] = seed // 2 % 2
    if op_type == "MaxPool" and seed % 3 == 0:
        outputs, settings["storage_order"] = ["y", "indices"], seed // 6 % 2
    assert_like_onnxruntime(single(op_type, x, (), outputs, ceil_mode=seed % 2, **settings), x)


@pytest.mark.parametrize("kind", ["average", "max", "lp"])
def test_global_pools_in_both_formats(kind):
    x, ctx = normal(np.random.default_rng(0), 2, 21, 40, 33) + 3, dirty_context()
    rows = x.reshape(2, 21, 1, 1, -1).astype(np.float64)
    want = {"average": rows.mean(-1), "max": rows.max(-1), "lp": np.linalg.norm(rows, axis=-1)}
    for value in (x, blocked(ctx, x)):
        np.testing.assert_allclose(plain(ctx, GlobalPool(kind).run(ctx, value)), want[kind], 2e-6)


@pytest.mark.parametrize(
    ("a", "b"),
    [
        ((11, 37), (37, 53)), ((1, 900), (900, 130)), ((300, 70), (70, 5)), ((70,), (70, 9)),
        ((9, 70), (70,)), ((70,), (70,)), ((2, 3, 7, 20), (20, 33)), ((2, 1, 7, 20), (3, 20, 33)),
        ((7, 20), (2, 3, 20, 17)), ((70,), (2, 70, 3)), ((7, 20), (1, 1, 20, 9)), ((0, 9), (9, 80)),
        ((80, 0), (0, 80)), ((260, 1000), (1000, 270)),
    ],
)  # fmt: skip
def test_products_of_arrays_and_views(a, b):
    rng = np.random.default_rng(0)
    a, b = normal(rng, *a), normal(rng, *b)
    want = a.astype(np.float64) @ b
    for view in (np.asarray, np.asfortranarray, lambda m: np.repeat(m, 2, 0)[::2]):
        got = matmul(dirty_context(), view(a), view(b))
        np.testing.assert_allclose(got, want.astype(np.float32), atol=2e-4, strict=True)


@pytest.mark.parametrize("c", [(), (40,), (9, 1), (9, 40)])
@pytest.mark.parametrize("settings", [{}, {"transB": 1}, {"transA": 1, "alpha": 0.5, "beta": 2.0}])
def test_gemm(c, settings):
    rng = np.random.default_rng(0)
    x, b = normal(rng, 9, 30), normal(rng, 30, 40)
    x, b = x.T if "transA" in settings else x, b.T if "transB" in settings else b
    assert_like_onnxruntime(single("Gemm", x, [b, normal(rng, *c)], **settings), x)


@pytest.mark.parametrize("dtype", [np.float64, np.int32])
@pytest.mark.parametrize("kind", [Conv, ConvTranspose])
def test_other_types_agree_with_the_kernel(kind, dtype):
    rng, ctx = np.random.default_rng(0), dirty_context()
    operands = [rng.integers(-9, 9, shape) for shape in ((2, 6, 9, 8), (6, 3, 3, 2), (6,))]
    op = kind(strides=(2, 3), pads=(1, 0, 2, 1), groups=2)
    want = plain(ctx, op.run(ctx, *(x.astype(np.float32) for x in operands)))
    got = op.run(ctx, *(x.astype(dtype) for x in operands))
    np.testing.assert_array_equal(got, want.astype(dtype), strict=True)


@pytest.mark.parametrize("groups", [1, 7])
def test_nan_and_inf_reach_what_they_should_and_no_spare_lane(groups):
    rng, ctx = np.random.default_rng(0), dirty_context()
    x, w = normal(rng, 1, 7, 9, 9), normal(rng, 7, 7 // groups, 3, 3)
    x[0, 0, 0, 0], x[0, 1, 5, 5] = np.inf, np.nan
    for op, operands in (
        (Conv(pads=(1, 1, 1, 1), groups=groups), (x, w)),
        (MaxPool(kernel=(2, 2), pads=(1, 1, 0, 0)), (x,)),
    ):
        got = op.run(ctx, *operands)
        with np.errstate(all="ignore"):
            want = op.run(ctx, *(v.astype(np.float64) for v in operands))
        assert got.layout.format == BLOCKED and np.isnan(want).any() and np.isinf(want).any()
        np.testing.assert_allclose(got.buffer, blocked(ctx, want).buffer, atol=1e-5)


def test_two_threads_give_the_same_bits():
    rng, ctx = np.random.default_rng(0), dirty_context()
    x, before = normal(rng, 1, 48, 41, 39), threads.thread_count()
    cases = [(1, normal(rng, 70, 48, 3, 3)), (48, normal(rng, 48, 1, 5, 5))]
    results = []
    try:
        for count in (1, 2):
            threads.set_thread_count(count)
            results.append([plain(ctx, Conv(groups=g).run(ctx, x, w)) for g, w in cases])
    finally:
        threads.set_thread_count(before)
    np.testing.assert_equal(*results)


def test_symbolic_sizes():
    weights = np.zeros((8, 3, 3, 3), np.float32)
    model = single("Conv", ["n", 3, "h", 9], [weights], pads=[1] * 4, strides=[1, 2])
    assert workspace_of(model).layout("y").dims == ("n", 8, "h", 5)


@pytest.mark.parametrize(
    ("op_type", "x", "weights", "settings", "words"),
    [
        ("Conv", (1, 3, 9, 9), (8, 5, 3, 3), {}, "expected 5 input channels.*found 3"),
        ("Conv", (1, 3, 4, 9), (8, 3, 7, 7), {}, "spans 7.*has 4"),
        ("Conv", (1, 3, 9, 9), (8, 3, 3, 3), {"strides": [0, 1]}, "strides of at least 1"),
        ("Conv", (1, 3, 9, 9), (8, 3, 3, 3), {"pads": [1, 1]}, "4 entries in pads"),
        ("Conv", (1, 3, 9, 9), (8, 3, 3, 3), {"pads": [2**40] * 4}, "the limit is"),
        ("Conv", (1, 4, 9, 9), (7, 2, 3, 3), {"group": 2}, "7 filters.*2 groups"),
        ("ConvTranspose", (1, 3, 9, 9), (4, 8, 3, 3), {}, "expected 4 input channels.*found 3"),
        ("MatMul", (4, 6), (5, 2), {}, "inner sizes are 6 and 5"),
    ],
)
def test_mistakes_are_explained(op_type, x, weights, settings, words):
    x = np.zeros(x, np.float32)
    workspace = workspace_of(single(op_type, x, [np.zeros(weights, np.float32)], **settings))
    with pytest.raises(OpscopeError, match=words):
        workspace.run({"x": x})


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="these are x86 targets")
@pytest.mark.parametrize(
    ("cpu", "features", "lanes"), [("haswell", "+avx,+avx2,+fma", 8), ("nehalem", "+sse4.2", 4)]
)
def test_narrower_vectors(cpu, features, lanes):
    chosen = "convolutions or pools or products or gemm or nan_and_inf or winograd or in_place"
    files = [
        __file__,
        os.path.join(os.path.dirname(__file__), "..", "..", "compiler", "test_passes.py"),
    ]
    script = (
        f"from opscope.engine.kernels.simd import W; assert W == {lanes}; import pytest;"
        f"raise SystemExit(pytest.main(['-xq', '-pno:cacheprovider', '-k{chosen}', *{files!r}]))"
    )
    environment = {**os.environ, "NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features}
    done = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode()[-3000:]
