"""Fills an image with many thousands of cards and wires, faster than Qt can."""

from __future__ import annotations

import numpy as np

from opscope.app.placement.network import Array
from opscope.engine.kernels.jit import kernel


@kernel(bare=True)
def fill_boxes(image: Array, boxes: Array, chosen: Array, fills: Array, view: Array) -> None:
    """`view` is the scale and the offset of x, then of y. Each box gets at least one pixel."""
    height, width = image.shape
    for box in chosen:
        left, right = boxes[0, box] * view[0] + view[1], boxes[2, box] * view[0] + view[1]
        top, bottom = boxes[1, box] * view[2] + view[3], boxes[3, box] * view[2] + view[3]
        if right >= 0 and bottom >= 0 and left < width and top < height:
            x0, y0 = int(max(left, 0.0)), int(max(top, 0.0))
            x1, y1 = max(int(min(right, width)), x0 + 1), max(int(min(bottom, height)), y0 + 1)
            for y in range(y0, y1):
                for x in range(x0, x1):
                    image[y, x] = fills[box]


@kernel(bare=True)
def draw_pieces(
    image: Array, pieces: Array, wires: Array, fills: Array, view: Array, horizontal: bool
) -> None:
    """`view` is the scale and the offset across, then along."""
    flat, (height, width) = image.flat, image.shape
    length, breadth = (width, height) if horizontal else (height, width)
    along_step, across_step = (1, width) if horizontal else (width, 1)
    least, most = -(view[1] + 1) / view[0], (breadth - view[1]) / view[0]
    first, last = -(view[3] + 1) / view[2], (length - view[3]) / view[2]
    for piece in range(len(wires)):
        if max(pieces[0, piece], pieces[3, piece]) < least:
            continue
        if min(pieces[0, piece], pieces[3, piece]) > most:
            continue
        stops = pieces[1, piece], pieces[2, piece], pieces[4, piece]
        if max(stops) < first or min(stops) > last:
            continue
        # Clamped to just outside the image, which also makes them fit an integer.
        a0 = int(min(max(pieces[0, piece] * view[0] + view[1] + 1, 0.0), breadth + 1)) - 1
        a1 = int(min(max(pieces[3, piece] * view[0] + view[1] + 1, 0.0), breadth + 1)) - 1
        l0 = int(min(max(pieces[1, piece] * view[2] + view[3] + 1, 0.0), length + 1)) - 1
        l1 = int(min(max(pieces[4, piece] * view[2] + view[3] + 1, 0.0), length + 1)) - 1
        if a0 == a1 and l0 == l1:
            continue
        track = int(min(max(pieces[2, piece] * view[2] + view[3] + 1, 0.0), length + 1)) - 1
        fill = fills[wires[piece]]
        for across, end in ((a0, l0), (a1, l1)):
            if 0 <= across < breadth:
                for along in range(max(min(end, track), 0), min(max(end, track) + 1, length)):
                    flat[along * along_step + across * across_step] = fill
        if 0 <= track < length:
            for across in range(max(min(a0, a1), 0), min(max(a0, a1) + 1, breadth)):
                flat[track * along_step + across * across_step] = fill


def load() -> None:
    """Compile the kernels, or read them from the cache."""
    image, none = np.zeros((1, 1), np.uint32), np.zeros(0, np.int64)
    fill_boxes(image, np.zeros((4, 2)), none, image[0], np.zeros(4))
    draw_pieces(image, np.zeros((5, 2)), none, image[0], np.ones(4), False)
