"""Reads and writes WAV files. The standard library's reader refuses floating-point samples."""

from __future__ import annotations

import io
import re
import struct
import wave

import numpy as np

from opscope.engine.graph.layout import Layout
from opscope.engine.graph.stored import Array
from opscope.engine.ops.core.checks import check_fits

_PCM, _FLOAT, _EXTENSIBLE = 1, 3, 0xFFFE


def read_wav(data: bytes) -> tuple[Array, int]:
    """Channels by frames, from -1 to 1, and the sample rate. Raises `ValueError` if damaged."""
    chunks, offset = {}, 12
    while offset + 8 <= len(data) and b"data" not in chunks:
        kind, size = struct.unpack_from("<4sI", data, offset)
        if kind == b"data" and _is_unfinished(data, offset + 8 + size + size % 2, size):
            size = len(data) - offset - 8
        chunks[kind] = data[offset + 8 : offset + 8 + size]
        if len(chunks[kind]) < size < 0x7FFF0000:  # writers to a pipe give the largest size instead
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
    if not len(raw) or not rate:
        raise ValueError("it holds no samples" if rate else "its sample rate is 0")
    if encoding == _FLOAT:
        samples = raw.view(f"<f{width}")
    elif width == 1:
        samples = (raw - 128.0) / 128
    else:
        wide = np.zeros((len(raw) // width, 4), np.uint8)
        wide[:, 4 - width :] = raw.reshape(-1, width)
        samples = wide.view("<i4") / 2.0**31
    return samples.astype(np.float32).reshape(-1, channels).T, rate


def _is_unfinished(data: bytes, end: int, size: int) -> bool:
    """Whether samples go on past `end`: a writer that streams may never correct the header."""
    rest = data[end : end + 8]
    fits = len(rest) == 8 and end + 8 + int.from_bytes(rest[4:], "little") <= len(data)
    if (fits and re.fullmatch(rb"[\w ]{4}", rest[:4])) or rest.startswith((b"ID3", b"TAG")):
        return False
    return bool(rest) and (not size or int.from_bytes(data[4:8], "little") + 8 <= end)


def resampled(sound: Array, rate: int, wanted: int) -> Array:
    import soxr

    check_fits((len(sound), sound.shape[1] * wanted // rate), np.float32, "the resampled audio")
    return soxr.resample(np.ascontiguousarray(sound.T), rate, wanted).T


def wav_bytes(sound: Array, rate: int) -> bytes:
    """16-bit PCM of channels by frames. What lies beyond -1 to 1 is clipped, and NaN is silence."""
    codes = (np.nan_to_num(sound.T).clip(-1, 1) * 32768).round().clip(max=32767).astype("<i2")
    with wave.open(data := io.BytesIO(), "wb") as file:
        file.setparams((len(sound), 2, rate, 0, "NONE", ""))
        file.writeframes(codes.tobytes())
    return data.getvalue()


def audio_feed(sound: Array, layout: Layout) -> Array:
    """Mixed down to one channel, unless the input has an axis for them all."""
    shape = layout.shape or ()
    if len(sound) == 1 or len(sound) not in shape[-2:]:
        sound = sound.mean(axis=0)
        sound = sound[:, None] if len(shape) > 2 and shape[-1] == 1 else sound
    elif shape[-1] == len(sound):
        sound = sound.T
    return (sound * 32768).round().clip(-32768, 32767) if layout.dtype == np.int16 else sound
