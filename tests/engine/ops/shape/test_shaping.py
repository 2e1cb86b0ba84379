"""Shaping and indexing operators against ONNX Runtime, in old and new opsets."""

import numpy as np
import pytest

from opscope.engine.errors import RunError
from tests.support.models import run_onnxruntime, workspace_of
from tests.support.single_nodes import agree, first_error, reals, single_node

F = np.float32
X = reals(np.random.default_rng(0), 2, 8, 4, 6)
END = 2**63 - 1


def matches(op_type, operands, *args, **settings):
    """For operators whose sizes depend on their data."""
    model, feeds = single_node(op_type, operands, *args, **settings)
    outputs = workspace_of(model).run(feeds, fallback=False)
    for name, want in run_onnxruntime(model, feeds).items():
        np.testing.assert_array_equal(outputs[name], want, strict=True)


@pytest.mark.parametrize(
    ("name", "operands", "settings"),
    [
        ("Reshape", [X, [0, -1, 3]], {"version": 7}),
        ("Reshape", [X[:0], [0, 5]], {"allowzero": 1}),
        ("Flatten", [X], {"axis": 4, "version": 9}),
        ("Flatten", [X], {"axis": -1}),
        ("Squeeze", [X[:1, :, :1]], {"axes": [-2], "version": 11}),
        ("Unsqueeze", [X], {"axes": [4, 0], "version": 7}),
        ("Unsqueeze", [X, [-1, 2]], {}),
        ("Transpose", [X], {}),
        ("Transpose", [X], {"perm": [0, 2, 1, 3], "version": 7}),
        ("DepthToSpace", [X], {"blocksize": 2, "version": 7}),
        ("DepthToSpace", [X], {"blocksize": 2, "mode": "CRD"}),
        ("SpaceToDepth", [X], {"blocksize": 2, "version": 7}),
        ("Shape", [X], {"start": -3, "end": 9}),
        ("Size", [X], {"version": 7}),
        ("Concat", [X, X[:, :3], X[:, :0]], {"axis": -3, "fed": (0, 1)}),
        ("Split", [X], {"outputs": 2, "axis": 1, "split": [3, 5], "version": 7}),
        ("Split", [X], {"outputs": 3, "axis": 3, "version": 13}),
        ("Split", [X], {"outputs": 3, "axis": 1, "num_outputs": 3}),
        ("Slice", [X], {"starts": [1, -3], "ends": [END, -1], "axes": [1, 3], "version": 9}),
        ("Expand", [X[:, :1], [3, 1, 5, 1, 1]], {"version": 8}),
        ("Tile", [X, [2, 1, 0, 3]], {"version": 7}),
        ("Tile", [X, [2, 1, 2, 3]], {}),
        ("Pad", [X], {"pads": [0, 1, 2, 3, 1, 0, -1, 2], "value": 2.5, "version": 7}),
        ("Pad", [X, [1, -2, 3, 1], F(7), [-1, 1]], {}),
        ("Trilu", [X, np.int64(-1)], {"upper": 0}),
        ("EyeLike", [X[0, 0]], {"k": 1, "dtype": 7, "version": 9}),
        ("OneHot", [[[0, -1], [7, 2]], F(4), F([-1, 3])], {"axis": 1}),
        ("Dropout", [X], {"ratio": 0.3, "version": 7}),
        ("Dropout", [X, F(0.3), False], {"outputs": 2}),
        ("Gather", [X, [[0, -1], [3, 3]]], {"axis": 2, "fed": (0, 1)}),
        ("Gather", [X, np.int32(1)], {"version": 7}),
        ("GatherElements", [X, np.full((1, 3, 9, 2), -2)], {"axis": 2}),
        ("GatherND", [X, [[[1, -1]], [[7, 0]]]], {"batch_dims": 1}),
        ("Scatter", [X[0, 0], [[1, 0], [3, 2]], F([[1, 2], [3, 4]])], {"version": 9}),
        ("ScatterND", [X, [[1, -1], [0, 2]], X[0, :2]], {"version": 11}),
        ("ReverseSequence", [X, [8, 3]], {"batch_axis": 0, "time_axis": 1}),
        ("TopK", [X], {"outputs": 2, "k": 3, "axis": 1, "version": 7}),
        ("Compress", [X, [True, False, True]], {"axis": -1}),
    ],
)
def test_against_onnxruntime(name, operands, settings):
    agree(name, operands, **settings)


@pytest.mark.parametrize("mode", ["edge", "reflect", "wrap"])
def test_padding_modes(mode):
    agree("Pad", [X, [0, 0, 3, 1, 1, 2, 0, 4]], mode=mode)


def test_padding_wider_than_the_axis():
    model, feeds = single_node("Pad", [X[0, 0], [9, 0, 2, 14]], mode="reflect")
    want = np.pad(X[0, 0], [(9, 2), (0, 14)], "reflect")
    assert np.array_equal(workspace_of(model).run(feeds)["y0"], want)


def test_random_transposes():
    rng = np.random.default_rng(4)
    for _ in range(40):
        shape = rng.choice([1, 2, 3, 16, 21, 33], rng.integers(2, 5))
        agree("Transpose", [reals(rng, *shape)], perm=rng.permutation(len(shape)).tolist())


def test_random_slices():
    rng = np.random.default_rng(1)
    bounds = [*range(-10, 11), END - 1, -END]
    for _ in range(120):
        starts, ends = rng.choice(bounds, (2, 2))
        agree("Slice", [X, starts, ends, [1, -1], rng.choice([-3, -1, 1, 1, 2], 2)], version=11)


@pytest.mark.parametrize("reduction", ["add", "mul", "max", "min"])
def test_scatters_combine_repeated_indices(reduction):
    rng = np.random.default_rng(2)
    indices = rng.integers(-4, 4, (2, 5, 9, 6))
    agree("ScatterElements", [X, indices, reals(rng, 2, 5, 9, 6)], axis=2, reduction=reduction)
    agree("ScatterND", [X, [[1, 2], [0, 0], [1, 2]], X[0, :3]], reduction=reduction)


@pytest.mark.parametrize("largest", [0, 1])
@pytest.mark.parametrize("k", [1, 7, 60])
@pytest.mark.parametrize("dtype", [F, np.int64])
def test_top_k_keeps_equal_values_in_order(k, largest, dtype):
    x = np.random.default_rng(3).integers(-9, 9, (3, 100, 2)).astype(dtype)
    agree("TopK", [x, [k]], 2, axis=1, largest=largest)


def test_sizes_that_depend_on_data():
    x = X[0, :, :2, 0].round() + F(0)
    matches("NonZero", [x], version=9)
    matches("Unique", [x], 4, sorted=0)
    matches("Unique", [x], 4, axis=0)
    matches("Compress", [x, x.ravel() > 0], fed=(0, 1))
    matches("Squeeze", [X[:1, :, :1]], version=7)
    matches("Range", [F(1), F(-2.2), F(-0.5)])
    matches("Range", [np.int64(3), np.int64(10), np.int64(3)])
    matches("ConstantOfShape", [[2, 0, 3]], version=9)


@pytest.mark.parametrize(
    ("name", "operands", "settings", "parts"),
    [
        ("Reshape", [X[0, 0, 0], [4, 2]], {}, ["4x2", "expected 8 elements, found 6"]),
        ("Reshape", [X, [-1, 5]], {}, ["multiple of 5", "found 384"]),
        ("Reshape", [X, [-1, -1]], {}, ["-1 has no meaning on axis 1"]),
        ("Concat", [X, X[:1]], {"axis": 1}, ["expected 2, found 1"]),
        ("Squeeze", [X, [1]], {}, ["expected 1", "found 8"]),
        ("Transpose", [X], {"perm": [0, 1, 1, 2]}, ["twice"]),
        ("Split", [X, [3, 3]], {"outputs": 2, "axis": 1}, ["expect 6", "found 8"]),
        ("Expand", [X, [5]], {}, ["expected 6 or 1, found 5"]),
        ("Gather", [X, [2]], {}, ["from -2 to 1", "found 2"]),
        ("Slice", [X, [0], [1], [0], [0]], {}, ["step"]),
        ("Pad", [X, [0, 0, -3, 0, 0, 0, -2, 0]], {}, ["5 elements", "the 4"]),
        ("TopK", [X, [7]], {"outputs": 2}, ["at least 7", "found 6"]),
        ("DepthToSpace", [X], {"blocksize": 3}, ["8", "9"]),
    ],
)
def test_provable_mismatches(name, operands, settings, parts):
    message = first_error(name, operands, **settings)
    assert all(part in message for part in parts), message


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("Gather", [X, [0, 2]]),
        ("GatherND", [X, [[0, -9]]]),
        ("GatherElements", [X, np.full((1, 1, 1, 1), 2)]),
        ("ScatterND", [X, [[2]], X[:1]]),
    ],
)
def test_a_fed_index_outside_the_axis_stops_the_run(name, operands):
    model, feeds = single_node(name, operands, fed=(0, 1))
    with pytest.raises(RunError, match="expected indices from"):
        workspace_of(model).run(feeds)


@pytest.mark.parametrize(
    ("name", "operands"),
    [
        ("ConstantOfShape", [[2**31, 2**31]]),
        ("Expand", [F([1]), [2**45]]),
        ("Tile", [F([1]), [2**45]]),
        ("Range", [np.int64(0), np.int64(2**45), np.int64(1)]),
        ("Pad", [F([1]), [0, 2**45]]),
        ("Resize", [F([1, 2]), None, None, [2**45]]),
    ],
)
def test_a_result_too_large_to_hold_is_refused(name, operands):
    model, feeds = single_node(name, operands)
    with pytest.raises(RunError, match="limit"):
        workspace_of(model).run(feeds)
