"""Makes the image filter: a blur, Sobel edges, and the picture with its edges inked in."""

from __future__ import annotations

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from sample_files import node, write_sample

WIDTH, HEIGHT = 192, 128


def scene() -> np.ndarray:
    """A sun, hills and a word under a graded sky, drawn large and reduced for smooth edges."""
    sky = np.linspace((70, 130, 220), (250, 215, 170), 4 * HEIGHT).astype(np.uint8)
    image = Image.fromarray(np.repeat(sky[:, None], 4 * WIDTH, axis=1))
    draw = ImageDraw.Draw(image)
    draw.ellipse((560, 60, 690, 190), "#ffe066")
    draw.polygon([(-40, 512), (220, 190), (480, 512)], "#55607a")
    draw.polygon([(260, 512), (500, 260), (800, 512)], "#3b4560")
    draw.ellipse((-200, 410, 900, 760), "#3f8f4f")
    draw.text((40, 40), "Opscope", "white", ImageFont.load_default(96), stroke_width=2)
    return np.asarray(image.reduce(4), np.float32).transpose(2, 0, 1)[None] / 255


def main() -> None:
    binomial = np.float32([1, 4, 6, 4, 1]) / 16
    across = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.float32)
    weights = {
        "margins": np.int64([0, 0, 3, 3] * 2),
        "luma": np.float32([0.299, 0.587, 0.114]).reshape(1, 3, 1, 1),
        "gaussian": np.outer(binomial, binomial)[None, None],
        "sobel": np.stack([across, across.T])[:, None],
        "channel_axis": np.int64([1]),
        "ink": np.float32(-2.5),
    }
    nodes = [
        node("Pad", "extend", "image", "margins", mode="edge"),
        node("Conv", "grey", "extend", "luma"),
        node("Conv", "blur", "grey", "gaussian"),
        node("Conv", "gradients", "blur", "sobel"),
        node("ReduceL2", "strength", "gradients", "channel_axis", output="edges"),
        node("Mul", "darkness", "edges", "ink"),
        node("Exp", "shade", "darkness"),
        node("Mul", "outline", "image", "shade", output="outlined"),
    ]
    write_sample(
        "image_filter",
        "Finds the edges in a picture of any size, and inks them in.",
        nodes,
        {"image": (1, 3, "height", "width")},
        {"edges": (1, 1, "height", "width"), "outlined": (1, 3, "height", "width")},
        weights,
        {"image": (scene() * 255).round() / np.float32(255)},
    )


if __name__ == "__main__":
    main()
