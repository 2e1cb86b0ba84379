"""Kernels on boxes and on regions of an image. Inputs are flat."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.kernels.jit import kernel


@kernel
def keep_distinct(corners: Any, threshold: Any, kept: Any) -> int:
    """Fills `kept` with the boxes that overlap no earlier kept one by more than `threshold`.

    A box is its low corner, then its high one. Returns how many were kept.
    """
    count = 0
    for box in range(corners.size // 4):
        if count == kept.size:
            break
        top, left, bottom, right = corners[4 * box : 4 * box + 4]
        area = (bottom - top) * (right - left)
        for k in range(count):
            at = 4 * kept[k]
            height = min(bottom, corners[at + 2]) - max(top, corners[at])
            width = min(right, corners[at + 3]) - max(left, corners[at + 1])
            if height > 0 and width > 0:
                other = (corners[at + 2] - corners[at]) * (corners[at + 3] - corners[at + 1])
                if height * width / (area + other - height * width) > threshold:
                    break
        else:
            kept[count] = box
            count += 1
    return count


@kernel
def _sample_taps(start: Any, length: Any, samples: int, size: int) -> tuple[Any, Any]:
    """The two pixels and weights of each evenly spread sample. Those outside weigh nothing."""
    pixels, weights = np.zeros((samples, 2), np.uint64), np.zeros((samples, 2))
    for sample in range(samples):
        at = start + (sample + 0.5) * length / samples
        if -1 <= at <= size:
            at = min(max(at, 0.0), size - 1.0)
            low = int(at)
            pixels[sample, 0], pixels[sample, 1] = low, min(low + 1, size - 1)
            weights[sample, 0], weights[sample, 1] = 1 - (at - low), at - low
    return pixels, weights


@kernel
def align_regions(
    x: Any, height: int, width: int, items: Any, boxes: Any, grids: Any, largest: bool, out: Any
) -> None:
    """A box is (left, top, width, height), and its grid the samples across and down one bin."""
    regions, channels, rows, columns = out.shape
    for r in range(regions):
        across, down = grids[2 * r], grids[2 * r + 1]
        xs, x_weights = _sample_taps(boxes[4 * r], boxes[4 * r + 2], columns * across, width)
        ys, y_weights = _sample_taps(boxes[4 * r + 1], boxes[4 * r + 3], rows * down, height)
        ys *= np.uint64(width)
        for channel in range(channels):
            plane = x[(items[r] * channels + channel) * height * width :]
            for row in range(rows):
                for column in range(columns):
                    total = -np.inf if largest and across * down else 0.0
                    for i in range(row * down, (row + 1) * down):
                        for j in range(column * across, (column + 1) * across):
                            for a in range(2):
                                for b in range(2):
                                    weight = y_weights[i, a] * x_weights[j, b]
                                    term = weight * plane[ys[i, a] + xs[j, b]]
                                    total = np.maximum(total, term) if largest else total + term
                    out[r, channel, row, column] = (
                        total if largest else total / max(across * down, 1)
                    )


@kernel
def pool_regions(x: Any, height: int, width: int, items: Any, ys: Any, xs: Any, out: Any) -> None:
    """The largest value of each bin. `ys` and `xs` are [regions, bins, 2]: its start and end."""
    regions, channels, rows, columns = out.shape
    for r in range(regions):
        for channel in range(channels):
            plane = x[(items[r] * channels + channel) * height * width :]
            for row in range(rows):
                top, bottom = ys[r, row, 0], ys[r, row, 1]
                for column in range(columns):
                    left, right = xs[r, column, 0], xs[r, column, 1]
                    best = -np.inf if top < bottom and left < right else 0.0
                    for i in range(top, bottom):
                        for j in range(left, right):
                            best = np.maximum(best, plane[i * width + j])
                    out[r, channel, row, column] = best
