"""Makes the sample that uses all five engine primitives, and pins its batch."""

from __future__ import annotations

from functools import partial

import numpy as np
from image_filter import scene
from sample_files import node, write_sample


def main() -> None:
    random, primitive = np.random.default_rng(0), partial(node, domain="opscope")
    weights = {
        "features.weight": random.normal(0, 0.3, (8, 3, 3, 3)).astype(np.float32),
        "mix.weight": random.normal(0, 0.3, (6, 5, 3, 3)).astype(np.float32),
        "floor": np.float32([0.05]),
        "batch_and_pixels": np.int64([0, 2, 3]),
        "one_row": np.int64([1, -1]),
        "head.weight": random.normal(0, 1, (8, 4)).astype(np.float32),
    }
    memory = {"shape": [1, 8, 1, 1], "buffer": "last_mean"}
    nodes = [
        primitive("Power", "normalise", "image", scale=2.0, shift=-1.0),
        node("Conv", "features", "normalise", "features.weight", strides=[2, 2]),
        primitive("Reorder", "blocked", "features", format="nChw8c"),
        primitive("Power", "energy", "blocked", power=2.0),
        primitive("WeightsReorder", "padded_weights", "mix.weight", block=8),
        node("Conv", "mix", "energy", "padded_weights", pads=[1] * 4),
        node("Shape", "sizes", "features"),
        node("Cast", "dims", "sizes", to=6),
        primitive("Fill", "fill", "dims", "floor"),
        node("Max", "at_least", "mix", "fill"),
        primitive("MutableData", "recall", filler="xavier", **memory),
        node("Sub", "novelty", "at_least", "recall"),
        node("ReduceMean", "mean", "at_least", "batch_and_pixels"),
        primitive("MutableData", "remember", "mean", output="memory", **memory),
        node("GlobalMaxPool", "pool", "novelty"),
        node("Reshape", "flatten", "pool", "one_row"),
        node("Tanh", "squash", "flatten"),
        node("MatMul", "head", "squash", "head.weight", output="scores"),
    ]
    picture = scene()[..., ::2, ::2]
    write_sample(
        "primitives",
        "Power, Fill, MutableData, WeightsReorder and Reorder. Change the input's size to start a "
        "wave; a batch of 4 ends in an error that one click repairs.",
        nodes,
        {"image": picture.shape},
        {"scores": (1, 4), "memory": (1, 8, 1, 1)},
        weights,
        {"image": picture},
    )


if __name__ == "__main__":
    main()
