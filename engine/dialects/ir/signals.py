"""Fourier transforms."""

from __future__ import annotations

from opscope.engine.dialects.ir.table import modern
from opscope.engine.dialects.vocabulary import Layer, flag
from opscope.engine.ops.core.base import Op
from opscope.engine.ops.linear.spectra import Fourier, FrameSpectra


@modern("DFT IDFT", "data axes signal_size?", since=7)
@modern("RDFT IRDFT", "data axes signal_size?", since=9)
def fourier(layer: Layer) -> Op:
    """Gives the Fourier transform over the axes, or its inverse."""
    return Fourier(inverse=layer.type.startswith("I"), real="R" in layer.type)


@modern("STFT", "signal window frame_size frame_step", since=15, transpose_frames=flag())
def short_time_fourier(layer: Layer) -> Op:
    """Gives the spectrum of each frame of a real signal."""
    return FrameSpectra(layer["transpose_frames"])
