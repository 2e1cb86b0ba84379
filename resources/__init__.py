"""The icon, the desktop entry and the sample models."""

from pathlib import Path

_FOLDER = Path(__file__).parent
ICON = _FOLDER / "opscope.svg"
DESKTOP_ENTRY = _FOLDER / "opscope.desktop"

# Each sample's title, and what to try with it.
SAMPLES = {
    "digits": ("Digit classifier", "Press F5, then click a convolution to see its feature maps."),
    "image_filter": ("Image filter", "Drop a photo on its input and step through with F10."),
    "planted_nan": ("Planted NaN", "Run with the stop on NaN and Inf to find the guilty node."),
    "primitives": ("Engine primitives", "Change the input's size and watch the wave spread."),
}


def sample_path(stem: str) -> Path:
    return _FOLDER / "samples" / f"{stem}.onnx"
