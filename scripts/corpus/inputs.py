"""What each model of the corpus is fed: a picture or speech where that matters, else noise."""

from __future__ import annotations

import wave
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

Shape = tuple[int, ...]
Slots = dict[str, tuple[Shape, np.dtype]]  # a model's inputs; an open size is 1
Arrays = dict[str, np.ndarray]
Recipe = Callable[[Path, Shape], np.ndarray]  # from the corpus's folder and an input's shape


def _random() -> np.random.Generator:
    return np.random.default_rng(0)


def picture(low: float, high: float, name: str = "astronaut", bgr: bool = False) -> Recipe:
    def make(folder: Path, shape: Shape) -> np.ndarray:
        channels_first = shape[1] <= 4
        channels, height, width = shape[1:] if channels_first else (shape[3], *shape[1:3])
        with Image.open(folder / "images" / f"{name}.png") as image:
            resized = image.convert("RGBA").resize((width, height), Image.Resampling.BILINEAR)
        pixels = np.asarray(resized)[..., :channels][..., :: -1 if bgr else 1]
        pixels = low + pixels * ((high - low) / 255)
        return (pixels.transpose(2, 0, 1) if channels_first else pixels)[None]

    return make


def speech(folder: Path, shape: Shape) -> np.ndarray:
    with wave.open(str(folder / "audio" / "speech.wav")) as sound:
        samples = np.frombuffer(sound.readframes(sound.getnframes()), "<i2")
    return np.resize(samples / 32768, shape)


def uniform(low: float, high: float) -> Recipe:
    return lambda _, shape: _random().uniform(low, high, shape)


def value(values: object) -> Recipe:
    return lambda _, shape: np.broadcast_to(np.array(values), shape)


def sized(shape: Shape, recipe: Recipe) -> Recipe:
    return lambda folder, _: recipe(folder, shape)


def render(folder: Path, shape: Shape) -> np.ndarray:
    """A photograph with noise stands in for a path tracer's image."""
    clean = picture(0, 1, "coffee")(folder, shape)
    return (clean * _random().gamma(4, 1 / 4, shape)).clip(0, 1)


_WORDS = sized((1, 16), uniform(1, 40))
_FACE = {"": picture(0, 255, bgr=True)}
_CODES = {"": picture(-128, 127, "chelsea")}
_BYTES = {"": picture(0, 255, "chelsea")}
_FEATURES = {"": uniform(-3, 3)}
_MOBILENET = {"": sized((1, 3, 128, 128), picture(-1, 1, "chelsea"))}
# By the start of the file's name, then by a part of the input's name. The first match counts.
_RECIPES: dict[str, dict[str, Recipe]] = {
    "ir/summator": {"": value(3)},
    "ir/": _FACE,
    "onnx/bidi_lstm": {"": _WORDS},
    "onnx/loop_scan_outputs": {"M": value(3), "cond": value(True)},
    "onnx/mobilenetv2": _MOBILENET,
    "onnx/ocr_cls": {"": sized((1, 3, 48, 192), uniform(0, 1))},
    "onnx/ocr_det": {"": sized((1, 3, 160, 448), picture(-1, 1, "printed"))},
    "onnx/silero_vad": {"input": sized((1, 576), speech), "sr": value(16000)},
    "onnx/squeezenet": {"": picture(-120, 135, "chelsea")},
    "onnx/tiny_gpt2": {
        "input_ids": _WORDS,
        "position_ids": sized((1, 16), value(range(16))),
        "attention_mask": sized((1, 16), value(1)),
        "past": sized((2, 1, 4, 0, 8), value(0)),
    },
    "tflite/basic_pitch": {"": speech},
    "tflite/blazeface": {"": picture(-1, 1)},
    "tflite/dilated_conv": {"": sized((1, 21, 19, 3), picture(0, 1))},
    "tflite/hair_segmentation": {"": picture(0, 1)},
    "tflite/hey_mycroft": _FEATURES,
    "tflite/kws_dynamic": _FEATURES,
    "tflite/lyra_": {
        "indices": sized((46, 1, 1), uniform(0, 16)),
        "num_quantizers": value(30),
        "": uniform(-6, 6),
    },
    "tflite/mobilenet_v1": _BYTES,
    "tflite/mobilenet_v2": _CODES,
    "tflite/resnet8_int8": _CODES,
    "tflite/resnet8": _BYTES,
    "tflite/seanet": {"/stack": value([1, 3, 12, 64])},
    "tflite/selfie": {"": picture(0, 1)},
    "tflite/ssd_mobilenet": _BYTES,
    "tflite/toy_llm": {"tokens": uniform(0, 400), "positions": value(range(100))},
    "tflite/yamnet": {"": speech},
    "tza/": {"color": render, "albedo": picture(0, 1, "coffee"), "normal": uniform(-1, 1)},
}


def _noise(shape: Shape, dtype: np.dtype, seed: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    if dtype.kind == "f":
        return random.random(shape)
    reach = np.iinfo(dtype).max // (1 if dtype.itemsize == 1 else 8)
    return random.integers(-reach if dtype.kind == "i" else 0, reach, shape)


def inputs_for(model: Path, slots: Slots) -> Arrays:
    file = f"{model.parent.name}/{model.name}"
    recipes = next((found for start, found in _RECIPES.items() if file.startswith(start)), {})
    arrays = {}
    for seed, (name, (shape, dtype)) in enumerate(slots.items()):
        recipe = next((found for part, found in recipes.items() if part in name), None)
        values = recipe(model.parents[1], shape) if recipe else _noise(shape, dtype, seed)
        arrays[name] = np.array(values, dtype, order="C")
    return arrays


def draw_print(path: Path) -> None:
    """Two lines for the text detector to find."""
    image = Image.new("RGB", (448, 160), "white")
    pen, font = ImageDraw.Draw(image), ImageFont.load_default(30)
    pen.text((20, 20), "Every edge has a size", "black", font)
    pen.text((70, 90), "64 channels, 56 rows", "navy", font)
    image.save(path)
