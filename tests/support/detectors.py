"""Detectors whose outputs are constants, so that a test knows where each box must be."""

import numpy as np
import onnx
from PIL import Image

from tests.support.models import make_model, named

# On a picture of 200 by 100, through an input of 64 by 32.
CORNERS = np.float32([[0.1, 0.2, 0.4, 0.8], [0.5, 0.1, 0.9, 0.5], [0.11, 0.2, 0.4, 0.8]])
PLACES = [(20, 20, 80, 80), (100, 10, 180, 50)]
SCORES = np.float32([[0, 0.9], [0.6, 0], [0, 0.8]])  # the third box repeats the first
CENTRED = np.hstack([(CORNERS[:, :2] + CORNERS[:, 2:]) / 2, CORNERS[:, 2:] - CORNERS[:, :2]])
YOLOV5 = np.hstack([CENTRED * np.float32([64, 32] * 2), np.ones((3, 1), "f"), SCORES])[None]


def write_detector(folder, **outputs):
    """With `picture.png` beside it, which is black but for a white patch at the first place."""
    nodes = [named("Identity", name, f"{name} values") for name in outputs]
    nodes.append(named("AveragePool", "pooled", "image", kernel_shape=[2, 2], strides=[2, 2]))
    constants = {f"{name} values": value for name, value in outputs.items()}
    model = make_model(nodes, {"image": [1, 3, 32, 64]}, [*outputs, "pooled"], constants)
    onnx.save(model, path := folder / "detector.onnx")
    picture = Image.new("RGB", (200, 100))
    picture.paste("white", PLACES[0])
    picture.save(folder / "picture.png")
    return path


def places(boxes):
    return [tuple(map(round, box[:4])) for box in boxes]
