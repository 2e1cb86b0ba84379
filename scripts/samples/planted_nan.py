"""Makes the model with a planted NaN: a local contrast normalisation with a negative epsilon."""

from __future__ import annotations

import numpy as np
from image_filter import scene
from sample_files import node, write_sample


def main() -> None:
    random = np.random.default_rng(0)
    weights = {
        "features.weight": random.normal(0, 0.4, (4, 3, 3, 3)).astype(np.float32),
        "epsilon": np.float32(-1e-5),
        "head.weight": random.normal(0, 1, (5, 4)).astype(np.float32),
    }
    nearby = {"kernel_shape": [7, 7], "pads": [3] * 4}
    nodes = [
        node("Conv", "features", "image", "features.weight"),
        node("AveragePool", "local_mean", "features", **nearby),
        node("Sub", "centre", "features", "local_mean"),
        node("Mul", "square", "centre", "centre"),
        node("AveragePool", "variance", "square", **nearby),
        node("Add", "add_epsilon", "variance", "epsilon"),
        node("Sqrt", "deviation", "add_epsilon"),
        node("Div", "normalise", "centre", "deviation"),
        node("Relu", "relu", "normalise"),
        node("GlobalAveragePool", "pool", "relu"),
        node("Flatten", "flatten", "pool"),
        node("Gemm", "head", "flatten", "head.weight", output="scores", transB=1),
    ]
    picture = scene()[..., ::2, ::2]
    write_sample(
        "planted_nan",
        "Every score is NaN. Run with the stop on NaN and Inf to see where that starts.",
        nodes,
        {"image": picture.shape},
        {"scores": (1, 5)},
        weights,
        {"image": picture},
    )


if __name__ == "__main__":
    main()
