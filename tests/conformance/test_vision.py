import numpy as np
import pytest

from tests.conformance.peer import assert_agrees, assert_refused, noise, one_node, run

WILD = np.array([np.nan, np.inf, -np.inf, 1e30, -1e30], np.float32)


@pytest.mark.parametrize("align_corners", [0, 1])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
@pytest.mark.parametrize(
    ("mode", "opset", "image", "points"),
    [
        ("bilinear", 16, (5, 7), (13, 11)),
        ("bicubic", 16, (5, 7), (13, 11)),
        ("nearest", 20, (5, 7), (13, 11)),
        ("linear", 20, (3, 4, 5), (2, 3, 4)),
    ],
)
def test_grid_sample(mode, opset, image, points, padding_mode, align_corners):
    inputs = [noise(2, 3, *image), 1.5 * noise(2, *points, len(image))]
    settings = {"mode": mode, "padding_mode": padding_mode, "align_corners": align_corners}
    assert_agrees(*one_node("GridSample", inputs, opset=opset, **settings), 1e-4)


@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("padding_mode", ["zeros", "border", "reflection"])
def test_grid_sample_stays_inside_the_image(mode, padding_mode):
    inputs = [np.ones((1, 1, 1, 3), np.float32), np.stack([WILD, WILD], -1)[None, None]]
    (y,) = run(*one_node("GridSample", inputs, mode=mode, padding_mode=padding_mode))
    assert np.isnan(y.flat[0])
    np.testing.assert_allclose(y.flat[3:], padding_mode != "zeros", atol=1e-6)


@pytest.mark.parametrize("size", [(2, 3, 4, 5), (2, 1, 3, 4, 2)])
@pytest.mark.parametrize("align_corners", [0, 1])
def test_affine_grid(size, align_corners):
    inputs = [noise(2, len(size) - 2, len(size) - 1), size]
    assert_agrees(*one_node("AffineGrid", inputs, opset=20, align_corners=align_corners))


def test_deform_conv_with_groups_strides_and_a_mask():
    inputs = [
        noise(2, 12, 7, 8),
        noise(4, 6, 3, 2),
        noise(2, 36, 4, 7),
        noise(4),
        noise(2, 18, 4, 7),
    ]
    geometry = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    assert_agrees(*one_node("DeformConv", inputs, group=2, offset_group=3, **geometry), 1e-4)


@pytest.mark.parametrize("centred", [0, 1])
@pytest.mark.parametrize("settings", [(), (5,), (1000, 0.1), (2**62, 0.4, 0.5)])
def test_non_max_suppression(centred, settings):
    limits = [np.array([x], np.float32 if k else np.int64) for k, x in enumerate(settings)]
    inputs = [np.abs(noise(2, 200, 4)), noise(2, 3, 200), *limits]
    assert_agrees(*one_node("NonMaxSuppression", inputs, center_point_box=centred))


@pytest.mark.parametrize("opset", [10, 16])
@pytest.mark.parametrize(("mode", "samples"), [("avg", 0), ("avg", 3), ("max", 0)])
def test_roi_align(opset, mode, samples):
    regions = np.sort(12 * noise(9, 2, 2) + 8, axis=1).reshape(9, 4)
    inputs = [noise(2, 3, 10, 12), regions, np.arange(9) % 2]
    settings = {"output_height": 3, "output_width": 2, "spatial_scale": 0.5, "mode": mode}
    assert_agrees(*one_node("RoiAlign", inputs, opset=opset, sampling_ratio=samples, **settings))


def test_max_roi_pool():
    corners = np.sort(12 * noise(20, 2, 2) + 8, axis=1).reshape(20, 4)
    regions = np.column_stack([np.arange(20) % 2, corners]).astype(np.float32)
    inputs = [noise(2, 3, 10, 12), regions]
    assert_agrees(*one_node("MaxRoiPool", inputs, opset=13, pooled_shape=[4, 2], spatial_scale=0.5))


def test_col2im():
    geometry = {"strides": [2, 1], "dilations": [1, 2], "pads": [1, 0, 1, 1]}
    assert_agrees(*one_node("Col2Im", [noise(2, 18, 28), [7, 8], [3, 2]], **geometry))


def test_image_decoder_gives_nothing_for_other_bytes():
    (image,) = run(*one_node("ImageDecoder", [np.frombuffer(b"\x89PNG\r\n\x1a\n..", np.uint8)]))
    assert image.shape == (0, 0, 3)


IMAGES = noise(1, 2, 4, 4)


@pytest.mark.parametrize(
    ("op_type", "inputs", "attributes", "message"),
    [
        ("GridSample", [IMAGES, noise(2, 3, 3, 2)], {}, "expected 1 on axis 0 of the grid"),
        ("GridSample", [IMAGES, noise(1, 3, 3, 3)], {}, "expected 2 on axis 3 of the grid"),
        ("GridSample", [IMAGES, noise(1, 3, 3, 2)], {"mode": "area"}, "found 'area'"),
        ("RoiAlign", [IMAGES, noise(1, 4), [1]], {}, "item 1 of a batch of 1"),
        ("RoiAlign", [IMAGES, noise(2, 4), [0]], {}, "batch indices"),
        ("RoiAlign", [IMAGES, WILD[None, :4], [0]], {}, "NaN or infinite"),
        ("RoiAlign", [IMAGES, np.float32([[0, 0, 1e12, 1]]), [0]], {}, "the limit is"),
        (
            "MaxRoiPool",
            [IMAGES, np.float32([[-1, 0, 0, 1, 1]])],
            {"pooled_shape": [2, 2]},
            "item -1",
        ),
        ("MaxUnpool", [IMAGES, np.full(IMAGES.shape, 50)], {"kernel_shape": [2, 2]}, "index 50"),
        ("Col2Im", [noise(1, 4, 8), [4, 4], [2, 2]], {}, "expected 9 on axis 2"),
        ("Col2Im", [noise(1, 4, 9), [4, 4], [2, 2]], {"strides": [0, 1]}, "strides"),
        ("DeformConv", [IMAGES, noise(1, 2, 2, 2), noise(1, 6, 3, 3)], {}, "expected 8 on axis 1"),
        ("CenterCropPad", [IMAGES, [2**20] * 4], {}, "the limit is"),
        ("NonMaxSuppression", [noise(1, 5, 4), noise(1, 1, 6)], {}, "expected 5 on axis 2"),
    ],
)
def test_bad_operands_are_named(op_type, inputs, attributes, message):
    assert_refused(*one_node(op_type, inputs, **attributes), message)
