"""Tensors as sound."""

from __future__ import annotations

from typing import Any

import numpy as np

from opscope.engine.graph.stored import Array

USUAL_RATE = 22050
LEAST_SAMPLES = 64  # for a spectrogram
_MOST_CHANNELS = 8
_MOST_WINDOW, _MOST_FRAMES, _DEPTH_DB = 512, 8192, 90


def is_sound(shape: tuple[int, ...], dtype: np.dtype[Any]) -> bool:
    sizes = [size for size in shape if size != 1]
    has_channels = len(sizes) == 2 and min(sizes) <= _MOST_CHANNELS
    return (dtype.kind == "f" or dtype == np.int16) and (len(sizes) < 2 or has_channels)


def channels_of(array: Array) -> Array:
    """Channels by frames, with full scale at 1."""
    sound = np.atleast_2d(np.squeeze(array)) / np.float32(32768 if array.dtype == np.int16 else 1)
    return sound.T if len(sound) > sound.shape[1] else sound


def flaws(sound: Array) -> list[str]:
    """What a WAV file of it loses."""
    counts = {
        "lie beyond -1 to 1, and were clipped": np.count_nonzero(np.abs(sound) > 1),
        "are NaN, and were written as silence": np.count_nonzero(np.isnan(sound)),
    }
    return [f"{count:,} samples {fate}" for fate, count in counts.items() if count]


def spectrogram(samples: Array) -> tuple[Array, int]:
    """Decibels by frequency, from 0 to half the rate, and by frame; and the hop between frames.

    A full-scale sine has 0 dB. A frame with a NaN or an Inf in it is NaN.
    """
    size = min(_MOST_WINDOW, 1 << max(2, (len(samples) // 4).bit_length() - 1))
    hop = max(size // 4, len(samples) // _MOST_FRAMES)
    size = max(size, 1 << (hop - 1).bit_length())  # so that no sample falls between two frames
    window = np.hanning(size + 1)[:-1]
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(samples, size // 2), size)[::hop]
    with np.errstate(all="ignore"):
        levels = 20 * np.log10(np.abs(np.fft.rfft(frames * window)) * (2 / window.sum()) + 1e-12)
    levels[~np.isfinite(frames).all(1)] = np.nan
    floor = np.fmax.reduce(levels, axis=None, initial=-240) - _DEPTH_DB
    return np.maximum(levels, floor).T.astype(np.float32), hop


def rulers(levels: Array, hop: int, rate: int) -> tuple[list[str], list[str]]:
    """Captions for a spectrogram's frequencies, from the highest down, and for its frames."""
    bands, frames = levels.shape
    unit, scale = ("s", 1) if frames * hop > rate else ("ms", 1000)
    rows = [f"{hertz:,.0f} Hz" for hertz in np.linspace(rate / 2, 0, bands)]
    return rows, [f"{frame * hop / rate * scale:.2f} {unit}" for frame in range(frames)]
