"""Reads WAV files. The standard library's reader refuses floating-point samples."""

from __future__ import annotations

import struct

import numpy as np

from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE


def read_wav(data: bytes) -> tuple[Array, int]:
    """Channels by frames, from -1 to 1, and the sample rate. Raises `ValueError` if damaged."""
    chunks, offset = {}, 12
    while offset + 8 <= len(data) and b"data" not in chunks:
        kind, size = struct.unpack_from("<4sI", data, offset)
        chunks[kind] = data[offset + 8 : offset + 8 + size]
        if len(chunks[kind]) < size < 0x7FFFF000:  # writers to a pipe give the largest size instead
            raise ValueError("the WAV file is cut short")
        offset += 8 + size + size % 2
    header = chunks.get(b"fmt ", b"")
    if data[8:12] != b"WAVE" or len(header) < 16 or b"data" not in chunks:
        raise ValueError("it is not a complete WAV file")
    encoding, channels, rate, _, _, bits = struct.unpack_from("<HHIIHH", header)
    if encoding == _EXTENSIBLE:
        encoding = int.from_bytes(header[24:26], "little")
    if not channels or bits not in {_PCM: (8, 16, 24, 32), _FLOAT: (32, 64)}.get(encoding, ()):
        raise ValueError("its samples are compressed; save it as PCM or floating-point WAV")
    width = bits // 8
    raw = np.frombuffer(chunks[b"data"], np.uint8)
    raw = raw[: len(raw) - len(raw) % (width * channels)]
    if encoding == _FLOAT:
        samples = raw.view(f"<f{width}")
    elif width == 1:
        samples = (raw - 128.0) / 128
    else:
        wide = np.zeros((len(raw) // width, 4), np.uint8)
        wide[:, 4 - width :] = raw.reshape(-1, width)
        samples = wide.view("<i4") / 2.0**31
    return samples.astype(np.float32).reshape(-1, channels).T, rate


def audio_feed(sound: Array, layout: Layout) -> Array:
    """Mixed down to one channel, unless the input has an axis for them all."""
    shape = layout.shape or ()
    if len(sound) == 1 or len(sound) not in shape[-2:]:
        sound = sound.mean(axis=0)
        sound = sound[:, None] if len(shape) > 2 and shape[-1] == 1 else sound
    elif shape[-1] == len(sound):
        sound = sound.T
    return (sound * 32768).round().clip(-32768, 32767) if layout.dtype == np.int16 else sound
