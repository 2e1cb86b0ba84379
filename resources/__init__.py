"""The icon, the desktop entry and the sample models."""

from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent
ICON = _FOLDER / "opscope.svg"
DESKTOP_ENTRY = _FOLDER / "opscope.desktop"

# Each sample's title, and what to try with it.
SAMPLES = {
    "digits": ("Digit classifier", "Press F5, then click a convolution to see its feature maps."),
    "image_filter": ("Image filter", "Drop a photo on its input and step through with F10."),
    "planted_nan": ("Planted NaN", "Run with the stop on NaN and Inf to find the guilty node."),
    "primitives": ("Engine primitives", "Change the input's size and watch the wave spread."),
    "storyteller": (
        "Storyteller",
        "Press F5 to generate a sentence, one run for each word.",
    ),
    "beep_detector": ("Beep detector", "Press F5 to stream a recording, and see the Timeline."),
}
# What the window feeds a sample until the user chooses otherwise, in the form that it stores.
SAMPLE_PLANS: dict[str, dict[str, Any]] = {
    "storyteller": {"text": "the little", "steps": 12},
    "beep_detector": {
        "sources": {"audio": {"path": str(_FOLDER / "samples" / "beeps.wav")}},
        "chunk": 256,
    },
}


def sample_path(stem: str) -> Path:
    return _FOLDER / "samples" / f"{stem}.onnx"
