"""The choices in turning a picture into a tensor."""

from __future__ import annotations

from dataclasses import dataclass

from opscope.engine.errors import FeedError

RESIZES = ("stretch", "crop", "pad")
CHANNEL_ORDERS = ("rgb", "bgr")
# The mean and spread of red, green and blue, on a scale of 0 to 255.
NORMALISATIONS = {
    "0..1": ((0, 0, 0), (255, 255, 255)),
    "-1..1": ((127.5, 127.5, 127.5), (127.5, 127.5, 127.5)),
    "0..255": ((0, 0, 0), (1, 1, 1)),
    "imagenet": ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
}


@dataclass(frozen=True)
class ImageOptions:
    """`longest_side` scales a picture down for an input whose size is open; 0 leaves it."""

    resize: str = "stretch"
    channels: str = "rgb"
    normalise: str = "0..1"
    longest_side: int = 0

    def __post_init__(self) -> None:
        for what, value, choices in (
            ("resizing", self.resize, RESIZES),
            ("channel order", self.channels, CHANNEL_ORDERS),
            ("normalisation", self.normalise, NORMALISATIONS),
        ):
            if value not in choices:
                raise FeedError(f"the {what} '{value}' is not one of {', '.join(choices)}")
