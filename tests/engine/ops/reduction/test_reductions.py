"""Reductions, the softmax family and normalisations against ONNX Runtime."""

import numpy as np
import pytest

from opscope.engine.dialects.onnx.reductions import REDUCTIONS
from tests.support.models import workspace_of
from tests.support.single_nodes import agree, first_error, reals, single_node

F = np.float32
RNG = np.random.default_rng(0)
X = reals(RNG, 3, 6, 5, 37)
SCALE, BIAS, MEAN, VARIANCE = reals(RNG, 6), reals(RNG, 6), reals(RNG, 6), RNG.random(6, F)


def run(op_type, operands, **settings):
    model, feeds = single_node(op_type, operands, **settings)
    return workspace_of(model).run(feeds, fallback=False)["y0"]


@pytest.mark.parametrize("name", REDUCTIONS)
def test_reductions(name):
    x = 1 + X / F(20)
    for axes in ([-1], [1], [2, 1], [0, 3]):
        agree(name, [x], axes=axes, version=11)
        agree(name, [x, axes], keepdims=0, version=18)
    agree(name, [x], version=7, tolerance=1e-4)


@pytest.mark.parametrize("name", ["ReduceSum", "ReduceMean", "ReduceMax", "ReduceL2"])
def test_integer_reductions(name):
    agree(name, [(X * 20).astype(np.int32), [1, 2]])


def test_a_long_sum_keeps_its_precision():
    x = np.full((2, 400_000), 0.1, F)
    np.testing.assert_allclose(run("ReduceMean", [x, [1]]), F(0.1), rtol=1e-5)
    np.testing.assert_allclose(run("ReduceMean", [x.T.copy(), [0]]), F(0.1), rtol=1e-4)


def test_indices_of_extremes_and_running_sums():
    agree("ArgMax", [X.round()], axis=1, version=7)
    agree("ArgMin", [X.round()], axis=-1, keepdims=0, select_last_index=1)
    agree("CumSum", [X, np.int64(-2)], exclusive=1, reverse=1, version=11)
    agree("CumSum", [X, np.int64(1)], exclusive=1, reverse=1)


@pytest.mark.parametrize("version", [7, 11, 13])
@pytest.mark.parametrize("name", ["Softmax", "LogSoftmax", "Hardmax"])
def test_softmax_changed_its_meaning_in_opset_13(name, version):
    agree(name, [X * 30], version=version)
    for axis in range(4):
        agree(name, [X], axis=axis, version=version)


@pytest.mark.parametrize("axis", [0, 1])
def test_softmax_spreads_nan_over_its_own_line_only(axis):
    x = X[0].reshape(30, 37).copy()
    x[3, 36], x[5, 7] = np.nan, -np.inf
    powers = np.exp(x.astype(np.float64))
    want = powers / powers.sum(axis, keepdims=True)
    np.testing.assert_allclose(run("Softmax", [x], axis=axis), want, rtol=1e-5)


@pytest.mark.parametrize("version", [7, 9, 15])
def test_batch_normalisation(version):
    for x in (X, X[:, :, 0, 0], X[:, :, 0]):
        agree("BatchNormalization", [x, SCALE, BIAS, MEAN, VARIANCE], epsilon=0.01, version=version)


def test_batch_normalisation_in_its_other_modes():
    agree("BatchNormalization", [X, SCALE, BIAS, MEAN, VARIANCE], 3, training_mode=1)
    agree("BatchNormalization", [X, X[0], X[1], X[2], np.abs(X[0])], spatial=0, version=7)


def test_other_normalisations():
    agree("InstanceNormalization", [X + 5, SCALE, BIAS], version=7)
    agree("GroupNormalization", [X, SCALE, BIAS], num_groups=2)
    agree("GroupNormalization", [X, SCALE[:3], BIAS[:3]], num_groups=3, version=18)
    agree("LayerNormalization", [X + 5, X[0, 0, 0], X[0, 0, 1]], 3)
    agree("LayerNormalization", [X, X[0, 0]], axis=2)
    agree("LayerNormalization", [X, X[0, 0, 0], X[0, 0, :, :1]], axis=2)
    agree(
        "LayerNormalization",
        [X.astype(np.float16), X[0, 0, 0].astype(np.float16)],
        3,
        tolerance=2e-3,
    )
    agree("RMSNormalization", [X, X[0, 0, 0]], version=23)
    agree("MeanVarianceNormalization", [X], version=9)
    agree("LpNormalization", [X], axis=1, p=1, version=7)
    agree("LpNormalization", [X])
    agree("LRN", [X], size=5, alpha=0.5, version=7)


def test_layer_normalisation_survives_a_large_offset():
    x = X[0, 0] + F(1e4)
    exact = x.astype(np.float64)
    want = (exact - exact.mean(1, keepdims=True)) / exact.std(1, keepdims=True)
    np.testing.assert_allclose(run("LayerNormalization", [x, np.ones(37, F)]), want, atol=5e-3)


def test_parameters_of_the_wrong_size():
    message = first_error("BatchNormalization", [X, SCALE, BIAS[:5], MEAN, VARIANCE])
    assert "expected 6" in message and "bias" in message and "found 5" in message
    assert "expected 37 or 1, found 6" in first_error("LayerNormalization", [X, SCALE])
    assert "4 groups" in first_error("GroupNormalization", [X, SCALE, BIAS], num_groups=4)
    assert "rank 4" in first_error("Softmax", [X], axis=4)
