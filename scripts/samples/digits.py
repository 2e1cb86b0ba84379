"""Trains the digit classifier, with numpy, on digits that it draws itself."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image, ImageDraw, ImageFont
from sample_files import node, write_sample

Array = np.ndarray
SIDE, DRAWN_SIDE = 28, 84
TRAINING, HELD_OUT, BATCH, EPOCHS = 6000, 1000, 50, 4
SHAPES = {"conv1": (12, 1, 5, 5), "conv2": (16, 12, 3, 3), "classify": (10, 16 * 7 * 7)}


def draw(digit: int, random: np.random.Generator) -> Array:
    """White on black, with its own size, weight, slant, turn and place."""
    image, middle = Image.new("L", (DRAWN_SIDE, DRAWN_SIDE)), DRAWN_SIDE / 2
    font, weight = ImageFont.load_default(random.uniform(56, 80)), int(random.integers(0, 4))
    ImageDraw.Draw(image).text((middle, middle), str(digit), 255, font, "mm", stroke_width=weight)
    warp = np.eye(2) + random.uniform(-0.22, 0.22, (2, 2))
    shift = middle - warp @ [middle, middle] + random.uniform(-7, 7, 2)
    affine = np.column_stack([warp, shift]).ravel().tolist()
    image = image.transform(image.size, Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    return np.asarray(image.reduce(DRAWN_SIDE // SIDE), np.float32)[None] / 255


def windows(x: Array, size: int) -> Array:
    margin = (size // 2, size // 2)
    return sliding_window_view(np.pad(x, [(0, 0), (0, 0), margin, margin]), (size, size), (2, 3))


def convolve(x: Array, weights: Array) -> Array:
    return np.einsum("nchwij,ocij->nohw", windows(x, weights.shape[-1]), weights, optimize=True)


def forward(parameters: dict[str, Array], x: Array) -> tuple[Array, list[Any]]:
    """The probabilities, and what each layer needs for its gradient."""
    tape: list[Any] = []
    for layer in ("conv1", "conv2"):
        sums = convolve(x, parameters[f"{layer}.weight"])
        active = np.maximum(sums + parameters[f"{layer}.bias"][:, None, None], 0)
        n, c, h, w = active.shape
        cells = active.reshape(n, c, h // 2, 2, w // 2, 2)
        pooled = cells.max(axis=(3, 5), keepdims=True)
        tape.append((layer, x, (cells == pooled) & (cells > 0)))
        x = pooled.reshape(n, c, h // 2, w // 2)
    logits = x.reshape(len(x), -1) @ parameters["classify.weight"].T + parameters["classify.bias"]
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True), [*tape, x]


def gradients(parameters: dict[str, Array], x: Array, labels: Array) -> dict[str, Array]:
    probabilities, (*tape, features) = forward(parameters, x)
    error = (probabilities - np.eye(10, dtype=np.float32)[labels]) / len(x)
    found = {
        "classify.weight": error.T @ features.reshape(len(x), -1),
        "classify.bias": error.sum(axis=0),
    }
    error = (error @ parameters["classify.weight"]).reshape(features.shape)
    for layer, source, winners in reversed(tape):
        weights = parameters[f"{layer}.weight"]
        error = (winners * error[:, :, :, None, :, None]).reshape(len(x), -1, *source.shape[2:])
        seen = windows(source, weights.shape[-1])
        found[f"{layer}.weight"] = np.einsum("nchwij,nohw->ocij", seen, error, optimize=True)
        found[f"{layer}.bias"] = error.sum(axis=(0, 2, 3))
        if layer != "conv1":
            error = convolve(error, weights.transpose(1, 0, 2, 3)[..., ::-1, ::-1])
    return found


def train(images: Array, labels: Array, random: np.random.Generator) -> dict[str, Array]:
    """Gradient descent with momentum. Weight decay lets the filters outgrow their random start."""
    parameters = {}
    for layer, shape in SHAPES.items():
        spread = np.float32(np.prod(shape[1:]) ** -0.5)
        parameters[f"{layer}.weight"] = random.standard_normal(shape, np.float32) * spread
        parameters[f"{layer}.bias"] = np.zeros(shape[0], np.float32)
    velocity = {name: np.zeros_like(value) for name, value in parameters.items()}
    for epoch in range(EPOCHS):
        for batch in random.permutation(len(images)).reshape(-1, BATCH):
            for name, slope in gradients(parameters, images[batch], labels[batch]).items():
                velocity[name] = 0.9 * velocity[name] + slope + 0.004 * parameters[name]
                parameters[name] -= 0.04 * (1 - epoch / EPOCHS) * velocity[name]
    return parameters


def main() -> None:
    random = np.random.default_rng(0)
    labels = np.arange(TRAINING + HELD_OUT) % 10
    images = np.stack([draw(digit, random) for digit in labels])
    parameters = train(images[:TRAINING], labels[:TRAINING], random)
    guesses = forward(parameters, images[TRAINING:])[0].argmax(axis=1)
    accuracy = np.mean(guesses == labels[TRAINING:])
    print(f"{accuracy:.1%} of {HELD_OUT} held-out digits are read correctly")
    halve = {"kernel_shape": [2, 2], "strides": [2, 2]}
    nodes = [
        node("Conv", "conv1", "image", "conv1.weight", "conv1.bias", pads=[2] * 4),
        node("Relu", "relu1", "conv1"),
        node("MaxPool", "pool1", "relu1", **halve),
        node("Conv", "conv2", "pool1", "conv2.weight", "conv2.bias", pads=[1] * 4),
        node("Relu", "relu2", "conv2"),
        node("MaxPool", "pool2", "relu2", **halve),
        node("Flatten", "flatten", "pool2"),
        node("Gemm", "classify", "flatten", "classify.weight", "classify.bias", transB=1),
        node("Softmax", "softmax", "classify", output="probabilities"),
    ]
    write_sample(
        "digits",
        f"Reads a digit drawn white on black. Trained on {TRAINING} rendered digits.",
        nodes,
        {"image": (1, 1, SIDE, SIDE)},
        {"probabilities": (1, 10)},
        parameters,
        {"image": images[None, TRAINING + 3]},
    )


if __name__ == "__main__":
    main()
