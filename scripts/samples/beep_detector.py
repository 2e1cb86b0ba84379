"""Makes a streaming model that listens for a 1 kHz beep, and a recording with three of them."""

from __future__ import annotations

import wave

import numpy as np
from sample_files import FOLDER, node, write_sample

RATE, CHUNK = 8000, 256
PITCHES = np.arange(250, 2250, 250)


def recording() -> np.ndarray:
    """Noise with three beeps, and one lower tone that the model should pass over."""
    time = np.arange(64 * CHUNK) / RATE
    sound = np.random.default_rng(0).normal(0, 0.03, len(time))
    for start, end, pitch in (
        (0.2, 0.4, 1000),
        (0.6, 0.9, 500),
        (1.1, 1.2, 1000),
        (1.5, 1.85, 1000),
    ):
        sound += 0.4 * np.sin(2 * np.pi * pitch * time) * ((start <= time) & (time < end))
    return sound


def main() -> None:
    angles = 2 * np.pi * np.arange(CHUNK)[:, None] * PITCHES / RATE
    weights = {
        "waves": (np.hstack([np.cos(angles), np.sin(angles)]) * 2 / CHUNK).astype(np.float32),
        "by_phase": np.int64([1, 2, len(PITCHES)]),
        "phase_axis": np.int64([1]),
        "fading": np.float32(0.6),
        "head.weight": np.where(PITCHES == 1000, 12, -3).astype(np.float32)[None],
        "head.bias": np.float32([-4]),
    }
    nodes = [
        node("MatMul", "correlate", "audio", "waves"),
        node("Reshape", "phases", "correlate", "by_phase"),
        node("ReduceL2", "loudness", "phases", "phase_axis", keepdims=0),
        node("Mul", "fade", "state", "fading"),
        node("Add", "remember", "fade", "loudness", output="next_state"),
        node("Gemm", "head", "next_state", "head.weight", "head.bias", transB=1),
        node("Sigmoid", "beep", "head"),
    ]
    sound, state = recording(), (1, len(PITCHES))
    write_sample(
        "beep_detector",
        "Takes 256 samples at 8 kHz in each run, and says whether it hears a beep of 1 kHz.",
        nodes,
        {"audio": (1, CHUNK), "state": state},
        {"beep": (1, 1), "next_state": state},
        weights,
        {"audio": np.float32(sound[None, 8 * CHUNK : 9 * CHUNK]), "state": np.zeros(state, "f4")},
    )
    with wave.open(str(FOLDER / "beeps.wav"), "wb") as file:
        file.setparams((1, 2, RATE, 0, "NONE", ""))
        file.writeframes((sound * 32767).astype("<i2").tobytes())


if __name__ == "__main__":
    main()
