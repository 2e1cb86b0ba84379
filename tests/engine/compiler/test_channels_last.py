"""The passes that TensorFlow Lite's graphs need. Results are held against LiteRT."""

import numpy as np
import pytest

from opscope.engine.compiler.pipeline import compile_model
from opscope.engine.session import Session
from tests.support.tflite_files import File, T, constant, draw, fed, result, single

RNG = np.random.default_rng(0)


def compiled_kinds(file, folder):
    workspace = file.check(folder, optimize=True)
    # A second run repeats the recorded calls, on other inputs.
    file.feeds = {name: np.roll(x, 3) for name, x in file.feeds.items()}
    for name, want in next(file.reference()).items():
        got = workspace.run(file.feeds, optimize=True)[name]
        np.testing.assert_allclose(got, want, rtol=0, atol=1e-4)
    analysis = compile_model(Session.open(file.save(folder)).snapshot.analysis).last.analysis
    return [analysis.binder.kind_of(node) for node in analysis.graph.nodes.values()]


def conv(x, y, inputs, outputs, **options):
    is_float = x.scale is None
    weights = draw(RNG, x.dtype, (outputs, 3, 3, inputs), False, 0.2, True)
    bias = constant(RNG.normal(size=outputs) * (1 if is_float else 900), "f4" if is_float else "i4")
    return "CONV_2D", [x, weights, bias], [y], options


def between_convolutions(steps, a, b, channels):
    file, y = File(), T()
    first = conv(draw(RNG, "f4", (2, 6, 7, 3)), a, 3, 8)
    file.subgraph([first, *steps, conv(b, y, channels, 5)], [y])
    return file


A, B, C = T(), T(), T()


@pytest.mark.parametrize(
    ("steps", "channels"),
    [
        ([("PRELU", [A, draw(RNG, "f4", (1, 1, 8), False)], [B], {})], 8),
        ([("SUB", [draw(RNG, "f4", (7, 1), False), A], [B], {})], 8),
        ([("NEG", [A], [C], {}), ("CONCATENATION", [A, C], [B], {"axis": -1})], 16),
        ([("NEG", [A], [C], {}), ("CONCATENATION", [A, C], [B], {"axis": 2})], 8),
        ([("PAD", [A, constant([[0, 0], [1, 2], [0, 3], [0, 4]])], [B], {})], 12),
        ([("MEAN", [A, constant([1, -2])], [C], {"keep_dims": True}), ("MUL", [A, C], [B], {})], 8),
        ([("MAX_POOL_2D", [A], [B], {"filter_width": 2})], 8),
    ],
)
def test_only_the_ends_are_transposed(tmp_path, steps, channels):
    kinds = compiled_kinds(between_convolutions(steps, A, B, channels), tmp_path)
    assert kinds.count("transpose") == 2


def test_a_step_that_needs_its_channels_last_keeps_them_so(tmp_path):
    file = between_convolutions([("SOFTMAX", [A], [B], {})], A, B, 8)
    assert compiled_kinds(file, tmp_path).count("transpose") == 4


@pytest.mark.parametrize(
    ("padding", "batch", "stays"), [("VALID", 0, False), ("SAME", 0, True), ("VALID", 1, True)]
)
def test_a_border_of_zero_points_joins_the_convolution(tmp_path, padding, batch, stays):
    x, y, file = draw(RNG, "i1", (1, 6, 7, 3)), result(RNG, "i1"), File()
    pad = ("PAD", [x, constant([[0, batch], [1, 2], [0, 3], [0, 0]])], [padded := x.like()], {})
    options = {"padding": padding, "stride_w": 2, "fused_activation_function": "RELU"}
    file.subgraph([pad, conv(padded, y, 3, 20, **options)], [y])
    assert ("pad" in compiled_kinds(file, tmp_path)) == stays


def test_scales_outlast_a_tensor_that_is_dropped(tmp_path):
    x, y, file = draw(RNG, "i1", (4, 90)), result(RNG, "i1"), File()
    stacked, same = x.like(), x.like()
    steps = [
        ("PACK", [x], [stacked], {"values_count": 1}),
        ("RESHAPE", [stacked, constant([1, 4, 90])], [same], {}),
        ("ADD", [same, draw(RNG, "i1", (1, 4, 90))], [y], {}),
    ]
    file.subgraph(steps, [y])
    assert "reshape" not in compiled_kinds(file, tmp_path)


@pytest.mark.parametrize(("start", "unrolled"), [(constant(0), True), (fed([0], "i4"), False)])
def test_a_loop_of_known_length_is_unrolled(tmp_path, start, unrolled):
    given, results = [start, draw(RNG, "f4", (3,))], [T("i4"), T()]
    file = single("WHILE", given, results, condSubgraphIndex=1, bodySubgraphIndex=2)
    count, x, going, later, y = T("i4"), T(shape=(3,)), T(bool), T("i4"), T()
    file.subgraph([("LESS", [count, constant(4)], [going], {})], [going], [count, x])
    steps = [("ADD", [count, constant(1)], [later], {}), ("COS", [x], [y], {})]
    file.subgraph(steps, [later, y], [count, x])
    kinds = compiled_kinds(file, tmp_path)
    assert (kinds.count("cos"), kinds.count("loop")) == ((4, 0) if unrolled else (0, 1))
