import numpy as np
import pytest

from opscope.engine.feeds.picture_options import ImageOptions, options_beside
from opscope.engine.feeds.pictures import image_feed
from opscope.engine.feeds.samples import complete_feeds
from opscope.engine.formats.detect import read_model
from tests.support.corpus import corpus_file
from tests.support.tflite_files import T, fed, single

PIXELS = np.array([[[0], [51]], [[204], [255]]], np.float32)


def saved(folder, dtype, scale, zero):
    x = fed(np.zeros((1, 2, 2, 1)), dtype, scale=scale, zero=zero)
    return single("DEQUANTIZE", [x], T()).save(folder)


def test_a_picture_is_normalised_and_then_quantised(tmp_path):
    model = read_model(saved(tmp_path, "i1", 0.01, -20))
    codes = image_feed(PIXELS, model, "t0_0", ImageOptions(normalise="-1..1"))
    assert (codes.dtype, codes.ravel().tolist()) == (np.int8, [-120, -80, 40, 80])


@pytest.mark.parametrize(("dtype", "zero", "lowest"), [("i1", -14, -128), ("u1", 128, 0)])
def test_by_default_pixels_spread_over_all_the_codes(tmp_path, dtype, zero, lowest):
    path = saved(tmp_path, dtype, 0.0187, zero)
    codes = image_feed(PIXELS, read_model(path), "t0_0", options_beside(path))
    np.testing.assert_array_equal(codes.ravel(), PIXELS.ravel() + lowest)


def test_sample_codes_are_not_all_near_zero(tmp_path):
    feeds, _ = complete_feeds(read_model(saved(tmp_path, "i2", 1e-4, 0)), {})
    assert np.abs(feeds["t0_0"]).max() > 1000


def test_the_metadata_gives_the_normalisation():
    assert options_beside(corpus_file("tflite/ssd_mobilenet_uint8.tflite")).normalise == "-1..1"
    assert options_beside(corpus_file("tflite/resnet8.tflite")) == ImageOptions()
