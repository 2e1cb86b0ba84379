"""Every mode of Resize and Upsample against ONNX Runtime."""

import numpy as np
import pytest

from tests.support.models import workspace_of
from tests.support.single_nodes import agree, first_error, reals, single_node

F = np.float32
X = reals(np.random.default_rng(0), 2, 3, 10, 21)
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric"]


def each_target(**settings):
    for scales in ([1, 1, 2, 3], [1, 1, 0.7, 1.5], [1, 1, 1, 0.4]):
        agree("Resize", [X, None, F(scales)], **settings)
    for sizes in ([2, 3, 17, 9], [2, 3, 1, 42], [2, 3, 2, 2]):
        agree("Resize", [X, None, None, sizes], **settings)


@pytest.mark.parametrize("coordinates", [*COORDINATES, "align_corners"])
@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"])
def test_nearest(coordinates, rounding):
    each_target(coordinate_transformation_mode=coordinates, nearest_mode=rounding)


@pytest.mark.parametrize("coordinates", [*COORDINATES, "align_corners"])
@pytest.mark.parametrize("mode", ["linear", "cubic"])
def test_interpolation(coordinates, mode):
    each_target(coordinate_transformation_mode=coordinates, mode=mode, tolerance=3e-5)


@pytest.mark.parametrize("mode", ["linear", "cubic"])
@pytest.mark.parametrize("exclude_outside", [0, 1])
def test_antialiasing(mode, exclude_outside):
    each_target(mode=mode, antialias=1, exclude_outside=exclude_outside, tolerance=3e-5)


@pytest.mark.parametrize("mode", ["nearest", "linear"])
def test_old_opsets(mode):
    agree("Upsample", [X], scales=[1.0, 1.0, 2.0, 1.5], mode=mode, version=7)
    agree("Upsample", [X, F([1, 1, 2.5, 3])], mode=mode, version=9)
    agree("Resize", [X, F([1, 1, 0.6, 2])], mode=mode, version=10)
    agree("Resize", [X, F([]), F([]), [2, 3, 5, 30]], mode=mode, version=11)


def test_cropping_and_other_ranks_and_types():
    region = F([0, 0, 0.1, -0.2, 1, 1, 0.8, 1.3])
    crop = {"coordinate_transformation_mode": "tf_crop_and_resize", "extrapolation_value": 9.0}
    agree("Resize", [X, region, None, [2, 3, 7, 8]], mode="linear", **crop)
    agree("Resize", [X[None], None, F([1, 1, 2, 2, 2])], mode="linear")
    agree("Resize", [X[0], None, F([2])], axes=[2])
    agree(
        "Resize", [(np.abs(X) * 50).astype(np.uint8), None, F([1, 1, 2, 2])], mode="linear", steps=1
    )


def test_an_infinity_reaches_only_its_neighbours():
    x = np.zeros((1, 1, 9, 9), F)
    x[0, 0, 4, 4] = np.inf
    settings = {"mode": "linear", "coordinate_transformation_mode": "align_corners"}
    model, feeds = single_node("Resize", [x, None, None, [1, 1, 17, 17]], **settings)
    y = workspace_of(model).run(feeds)["y0"]
    assert np.isposinf(y[0, 0, 7:10, 7:10]).all() and np.count_nonzero(y) == 9


def test_malformed_targets():
    assert "expected 4 scales" in first_error("Resize", [X, None, F([2, 2])])
    assert "above 0" in first_error("Resize", [X, None, F([1, 1, 0, 2])])
    assert "neither" in first_error("Resize", [X])
    assert "'area'" in first_error("Resize", [X, None, F([1, 1, 2, 2])], mode="area")
