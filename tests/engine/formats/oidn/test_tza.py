"""Open Image Denoise's weights: every network, both versions of the file, and the curves."""

import random
import struct

import numpy as np
import pytest

from opscope.engine import Workspace
from opscope.engine.errors import FileError, OpscopeError
from tests.support.corpus import assert_matches
from tests.support.ir_models import noise
from tests.support.models import run_onnxruntime

_DECODER = "U3 d4a d4b U2 d3a d3b U1 d2a d2b U0 d1a d1b"
NETWORKS = {
    "2019": "c1 c1b P c2 P c3 P c4 P c5 P U4 c6 c6b U3 c7 c7b U2 c8 c8b U1 c9 c9b U0 c10 c10b c11",
    "1.2": f"e0 e1 P e2 P e3 P e4 P e5 P U4 d5a d5b {_DECODER} d0",
    "base": f"e0 e1 P e2 P e3 P e4 P e5a e5b {_DECODER} d0",
    "large": f"e1a e1b P e2a e2b P e3a e3b P e4a e4b P e5a e5b {_DECODER} d1c",
}
COLOUR = abs(noise(1, 3, 21, 37)) / 2


def unet(network, x):
    """Random weights, and the result that they give, in plain numpy."""
    steps, tensors = NETWORKS[network].split(), {}
    height, width = x.shape[1:]
    multiple = 2 ** steps.count("P")
    skips = [x := np.pad(x, [(0, 0), (0, -height % multiple), (0, -width % multiple)])]
    for index, step in enumerate(steps):
        if step == "P":
            skips.append(x := x.reshape(len(x), -1, 2, x.shape[2] // 2, 2).max((2, 4)))
        elif step[0] == "U":
            x = np.concatenate([x.repeat(2, 1).repeat(2, 2), skips[int(step[1])]])
        else:
            w = noise(3 if step == steps[-1] else 5, len(x), 3, 3, seed=index) / (3 * len(x) ** 0.5)
            name = {"c": "conv", "e": "enc_conv", "d": "dec_conv"}[step[0]] + step[1:]
            ends = ("/W", "/b") if network == "2019" else (".weight", ".bias")
            bias = np.full(len(w), 0.3, np.float32)
            tensors |= {name + ends[0]: w, name + ends[1]: bias}
            padded = np.pad(x, [(0, 0), (1, 1), (1, 1)])
            windows = np.lib.stride_tricks.sliding_window_view(padded, (3, 3), (1, 2))
            x = (np.einsum("iyxab,oiab->oyx", windows, w) + 0.3).clip(0)
    return tensors, x[None, :, :height, :width]


def write(path, tensors, major=2):
    data, table = bytearray(64), struct.pack("<I", len(tensors))
    for name, array in tensors.items():
        table += struct.pack("<B" if major == 1 else "<H", len(name)) + name.encode()
        table += struct.pack(f"<B{array.ndim}I", array.ndim, *array.shape)
        table += (b"oihw" if array.ndim == 4 else b"x") + (b"f" if array.itemsize == 4 else b"h")
        table += array.tobytes() if major == 1 else struct.pack("<Q", len(data))
        data += array.tobytes() + bytes(-array.nbytes % 64)
    data[:12] = struct.pack("<HBBQ", 0x41D7, major, 0, len(data))
    path.write_bytes((data[:4] if major == 1 else data) + table)
    return path


def srgb(y):
    return np.where(y <= 0.0031308, 12.92 * y, 1.055 * y ** (1 / 2.4) - 0.055)


def perceptual(y):
    middle = 1.64593172 * y**0.431384981 - 0.00294139609
    bright = 0.192653254 * np.log(y + 0.00626026094) + 0.998620152
    return np.where(y <= 1.5794576e-6, 1412.83765 * y, np.where(y <= 0.0322087631, middle, bright))


@pytest.mark.parametrize("network", NETWORKS)
def test_each_network_on_an_odd_size(network, tmp_path):
    is_old = network == "2019"
    curve = (lambda y: y ** (1 / 2.2)) if is_old else srgb
    albedo, normal = noise(1, 3, 21, 37, seed=1), noise(1, 3, 21, 37, seed=2)
    unit = normal / np.linalg.norm(normal, axis=1, keepdims=True) if is_old else normal.clip(-1, 1)
    features = np.concatenate([curve(COLOUR.clip(0, 1)), albedo.clip(0, 1), unit / 2 + 0.5], 1)
    tensors, want = unet(network, features[0])
    ws = Workspace.open(write(tmp_path / "rt_ldr_alb_nrm.tza", tensors, 1 if is_old else 2))
    feeds = {"color": COLOUR, "albedo": albedo, "normal": normal}
    assert (ws.inputs, ws.outputs, ws.problems) == (list(feeds), ["output"], [])
    ws.save(out := tmp_path / "out.onnx")
    for outputs in (ws.run(feeds), ws.run(feeds, optimize=True), run_onnxruntime(out, feeds)):
        assert_matches({"output": curve(outputs["output"])}, {"output": want.clip(0, 1)}, 1e-4)


def test_the_hdr_curve_follows_the_name_and_can_be_overridden(tmp_path):
    colour = abs(noise(1, 3, 32, 48)) ** 4
    light = np.einsum("cyx,c->yx", colour[0], [0.212671, 0.715160, 0.072169])
    exposure = 0.18 / np.exp(np.log(light.reshape(2, 16, 3, 16).mean((1, 3))).mean())

    def curve(y):
        return perceptual(y * exposure) / perceptual(np.float64(65504))

    tensors, want = unet("base", curve(colour)[0])
    named, unnamed = (Workspace.open(write(tmp_path / x, tensors)) for x in ("rt_hdr.tza", "w.tza"))
    assert "curve" in unnamed.problems[0].message
    unnamed.set_attribute("input_curve", "curve", "hdr")
    unnamed.save(out := tmp_path / "out.onnx")
    feeds = {"color": colour}
    for outputs in (named.run(feeds), unnamed.run(feeds, True), run_onnxruntime(out, feeds)):
        assert_matches({"output": curve(outputs["output"])}, {"output": want}, 1e-4)


def test_nan_counts_as_black(tmp_path):
    ws = Workspace.open(write(tmp_path / "rt_ldr.tza", unet("base", COLOUR[0])[0]))
    black, broken = (np.where(COLOUR > 1, np.float32(x), COLOUR) for x in (0, np.nan))
    assert_matches(ws.run({"color": broken}), ws.run({"color": black}), 0)


@pytest.mark.parametrize(("major", "dtype"), [(1, np.float32), (2, np.float32), (2, np.float16)])
def test_weight_edits_are_saved(major, dtype, tmp_path):
    tensors = {name: x.astype(dtype) for name, x in unet("base", COLOUR[0])[0].items()}
    ws = Workspace.open(path := write(tmp_path / "rt_ldr.tza", tensors, major))
    wider = {
        "dec_conv1b.weight": (7, 5, 3, 3),
        "dec_conv1b.bias": (7,),
        "dec_conv0.weight": (3, 7, 3, 3),
    }
    for shapes in ({"enc_conv2.bias": (5,)}, wider):
        for name, shape in shapes.items():
            ws.set_tensor(name, noise(*shape))
            tensors[name] = noise(*shape).astype(dtype)
        ws.save()
        assert path.read_bytes() == write(tmp_path / "want.tza", tensors, major).read_bytes()


def test_an_edited_graph_needs_onnx(tmp_path):
    ws = Workspace.open(write(tmp_path / "rt_ldr.tza", unet("base", COLOUR[0])[0]))
    ws.bypass_nodes("enc_conv0_relu")
    with pytest.raises(FileError, match="export the model as ONNX"):
        ws.save()


def test_an_undownloaded_file_says_so(tmp_path):
    (path := tmp_path / "rt_ldr.tza").write_text("version https://git-lfs.github.com/spec/v1\n")
    with pytest.raises(FileError, match="git lfs pull"):
        Workspace.open(path)


@pytest.mark.parametrize("major", [1, 2])
def test_damaged_files_raise_only_our_errors(major, tmp_path):
    path = write(tmp_path / "rt_ldr.tza", unet("base", COLOUR[0])[0], major)
    data, rng, refused = path.read_bytes(), random.Random(0), 0
    for length in (1, 3, 11, 70, len(data) // 2, len(data) - 1):
        path.write_bytes(data[:length])
        with pytest.raises(FileError, match="truncated"):
            Workspace.open(path)
    for _ in range(60):
        damaged = bytearray(data)
        place = rng.randrange(45) if major == 1 or rng.random() < 0.2 else -rng.randrange(1200)
        damaged[place] = rng.choice([0, 1, 255, rng.randrange(256)])
        path.write_bytes(damaged)
        try:
            Workspace.open(path).run({"color": COLOUR})
        except OpscopeError:
            refused += 1
    assert refused > 20
