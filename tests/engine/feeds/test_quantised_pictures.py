import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema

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


def stating(mean, deviation):
    """ModelMetadata whose first input has these NormalizationOptions."""
    builder = flatbuffers.Builder(0)

    def table(fields, kind=0):
        builder.StartObject(5)
        for number, offset in fields.items():
            builder.PrependUOffsetTRelativeSlot(number, offset, 0)
        builder.PrependUint8Slot(0, kind, 0)
        return builder.EndObject()

    numbers = (builder.CreateNumpyVector(np.float32(x)) for x in (mean, deviation))
    inner = table({1: table(dict(enumerate(numbers)))}, kind=1)
    for field in (4, 2, 3):  # process_units, input_tensor_metadata, subgraph_metadata
        builder.StartVector(4, 1, 4)
        builder.PrependUOffsetTRelative(inner)
        inner = table({field: builder.EndVector()})
    builder.Finish(inner, b"M001")
    return bytes(builder.Output())


def test_stated_normalisation_comes_before_the_scale(tmp_path):
    file = single("DEQUANTIZE", [fed(np.zeros((1, 2, 2, 3)), "u1", scale=0.1, zero=9)], T())
    file.root.metadata = [schema.MetadataT("TFLITE_METADATA", len(file.root.buffers))]
    file.root.buffers.append(schema.BufferT(list(stating([10, 20, 30], [51]))))
    mean, spread = options_beside(file.save(tmp_path)).mean_and_spread
    np.testing.assert_allclose([*mean, *spread], [10, 20, 30, 51])
