"""Feeds as people have them give the clean result, or a message that names the cause."""

import wave

import numpy as np
import onnx
import pytest
from onnx.helper import make_node
from PIL import Image

from opscope.engine import OpscopeError
from opscope.engine.feeds.files import array_names, read_file
from opscope.engine.feeds.picture_options import ImageOptions
from tests.support.models import make_model, session_of, workspace_of

CLEAN = np.arange(24, dtype=np.float32).reshape(1, 2, 3, 4)
PIXELS = np.random.default_rng(0).integers(0, 256, (4, 6, 3), np.uint8)


def echo(example):
    return make_model([make_node("Identity", ["x"], ["y"])], {"x": example}, ["y"])


def fed(path, example, **options):
    model = session_of(echo(example)).model
    return read_file(path, model, "x", ImageOptions(**options)).feeds["x"]


@pytest.mark.parametrize(
    "given",
    [
        CLEAN.astype(np.float64),
        CLEAN.astype(np.int64),
        CLEAN.astype(">f4"),
        CLEAN[0],
        np.asfortranarray(CLEAN),
        CLEAN.tolist(),
    ],
)
def test_arrays_in_other_forms(given, tmp_path):
    y = workspace_of(echo(CLEAN)).run({"x": given})["y"]
    np.testing.assert_array_equal(y, CLEAN, strict=True)
    np.save(tmp_path / "x.npy", given)
    np.testing.assert_array_equal(fed(tmp_path / "x.npy", CLEAN), CLEAN, strict=True)


@pytest.mark.parametrize(
    ("example", "given", "cause"),
    [
        (np.int32([0]), np.int64([2**40]), "cannot hold the 1099511627776"),
        (np.int32([0]), [0.5], "cannot hold the 0.5"),
        (np.float32([0]), [1e300], "cannot hold"),
        (np.zeros((1, 3, 8, 8), np.float32), np.zeros((8, 8, 3)), "move its channels"),
        (CLEAN, "text", "expects float32"),
    ],
)
def test_what_would_lose_meaning_is_refused(example, given, cause):
    with pytest.raises(OpscopeError, match=cause):
        workspace_of(echo(example)).run({"x": given})


def test_test_tensors_and_archives(tmp_path):
    onnx.save_tensor(onnx.numpy_helper.from_array(CLEAN), tmp_path / "input_0.pb")
    np.savez(tmp_path / "all.npz", other=np.ones(3), x=CLEAN)
    for name in ("input_0.pb", "all.npz"):
        np.testing.assert_array_equal(fed(tmp_path / name, CLEAN), CLEAN)
    assert array_names(tmp_path / "all.npz") == ["other", "x"]


def test_pickles_are_never_loaded(tmp_path):
    np.save(tmp_path / "x.npy", np.array([{}], object))
    with pytest.raises(OpscopeError, match="pickled"):
        fed(tmp_path / "x.npy", CLEAN)


def test_pictures_in_other_forms(tmp_path):
    colour, grey = Image.fromarray(PIXELS), PIXELS[..., 0]
    turned = Image.Exif()
    turned[0x0112] = 6
    colour.save(tmp_path / "plain.PNG")
    colour.convert("RGBA").save(tmp_path / "alpha.png")
    colour.rotate(90, expand=True).save(tmp_path / "turned.png", exif=turned)
    Image.fromarray(grey).save(tmp_path / "grey.png")
    Image.fromarray(grey.astype(np.uint16) * 257).save(tmp_path / "deep.png")
    for names, pixels in (
        (("plain.PNG", "alpha.png", "turned.png"), PIXELS),
        (("grey.png", "deep.png"), np.dstack([grey] * 3)),
    ):
        for name in names:
            want = pixels.transpose(2, 0, 1)[None] / 255
            np.testing.assert_allclose(fed(tmp_path / name, [1, 3, "h", "w"]), want, atol=1e-6)


def test_channel_order_and_normalisation(tmp_path):
    Image.fromarray(PIXELS).save(tmp_path / "a.png")
    got = fed(tmp_path / "a.png", [1, "h", "w", 3], channels="bgr", normalise="-1..1")
    np.testing.assert_allclose(got[0], PIXELS[..., ::-1] / 127.5 - 1, atol=1e-6)


def test_stereo_sound_is_mixed_down(tmp_path):
    samples = np.int16([[0, 0], [16384, 0], [-32768, -32768]])
    with wave.open(str(tmp_path / "a.wav"), "wb") as file:
        file.setparams((2, 2, 16000, 0, "NONE", ""))
        file.writeframes(samples.tobytes())
    assert fed(tmp_path / "a.wav", [1, "n"]).tolist() == [[0, 0.25, -1]]


@pytest.mark.parametrize(
    ("dtype", "white"),
    [("f4", 1), ("f4", 255), ("f8", 1), ("u2", 65535), (">u2", 65535), ("i2", 32767)]
    + [("i4", 255), ("i4", 65535), ("u4", 2**32 - 1)],
)
@pytest.mark.parametrize("pixels", [PIXELS, PIXELS[..., :1].repeat(3, -1)], ids=["rgb", "grey"])
def test_deep_tiffs(tmp_path, dtype, white, pixels):
    is_grey = (pixels == pixels[..., :1]).all()
    values = ((pixels[..., 0] if is_grey else pixels) / 255 * white).astype(dtype)
    pytest.importorskip("tifffile").imwrite(
        tmp_path / "a.tif", values, photometric="minisblack" if is_grey else "rgb"
    )
    got = fed(tmp_path / "a.tif", [1, "h", "w", 3])
    np.testing.assert_allclose(got[0], pixels / 255, atol=1 / white if white > 1 else 1e-6)


@pytest.mark.parametrize("values", [[-3, 2], [0, 4], [0, 1e6]])
def test_a_picture_of_unclear_scale_is_refused(tmp_path, values):
    pytest.importorskip("tifffile").imwrite(tmp_path / "a.tif", np.float32([values]))
    with pytest.raises(OpscopeError, match="black and white"):
        fed(tmp_path / "a.tif", [1, 3, "h", "w"])


@pytest.mark.parametrize(("riff", "size"), [(0, 0), (36, 0), (44, 0), (38, 2), (2**32 - 1,) * 2])
def test_a_streamed_wav_is_read_to_its_end(tmp_path, riff, size):
    with wave.open(str(path := tmp_path / "a.wav"), "wb") as file:
        file.setparams((1, 2, 16000, 0, "NONE", ""))
        file.writeframes(np.int16([0, 0, 8192, -16384]).tobytes())
    data = bytearray(path.read_bytes())
    data[4:8], data[40:44] = riff.to_bytes(4, "little"), size.to_bytes(4, "little")
    path.write_bytes(data)
    assert fed(path, [1, "n"]).tolist() == [[0, 0, 0.25, -0.5]]
    path.write_bytes(data[:40] + bytes(4))
    with pytest.raises(OpscopeError, match="no samples"):
        fed(path, [1, "n"])
