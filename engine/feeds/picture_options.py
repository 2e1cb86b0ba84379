"""The choices in turning a picture into a tensor."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from opscope.engine.errors import FeedError, FileError
from opscope.engine.feeds.beside import find_beside, read_config
from opscope.engine.formats.record import Normalisation
from opscope.engine.formats.registry import format_of_file

PREPROCESSOR = "preprocessor_config.json"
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
    """`longest_side` scales a picture down for an input whose size is open; 0 leaves it.

    `mean` and `std`, where given, replace those of `normalise`. They are on the scale 0 to 1, for
    red, green and blue or for all three. `size` is the height and width for an open input.
    """

    resize: str = "stretch"
    channels: str = "rgb"
    normalise: str = "0..1"
    longest_side: int = 0
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()
    size: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        for what, value, choices in (
            ("resizing", self.resize, RESIZES),
            ("channel order", self.channels, CHANNEL_ORDERS),
            ("normalisation", self.normalise, NORMALISATIONS),
        ):
            if value not in choices:
                raise FeedError(f"the {what} '{value}' is not one of {', '.join(choices)}")
        for what, numbers in (("mean", self.mean), ("deviation", self.std)):
            if len(numbers) not in (0, 1, 3, 4) or not all(map(math.isfinite, numbers)):
                raise FeedError(f"the {what} takes one finite number, or one for each channel")
        if 0 in self.std:
            raise FeedError("the deviation cannot be 0, since pixels are divided by it")

    @property
    def mean_and_spread(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """On the scale 0 to 255."""
        mean, spread = NORMALISATIONS[self.normalise]
        return tuple(255 * x for x in self.mean) or mean, tuple(255 * x for x in self.std) or spread


def _normalised(stated: Normalisation) -> ImageOptions:
    """By name if it is one of the usual ones."""
    for name, usual in NORMALISATIONS.items():
        if all(set(a) == set(b) for a, b in zip(usual, stated, strict=True)):
            return ImageOptions(normalise=name)
    mean, std = (tuple(x / 255 for x in values) for values in stated)
    return ImageOptions(mean=mean, std=std)


def options_beside(model: Path | None) -> ImageOptions:
    """What the model's file or a `preprocessor_config.json` with it asks for, else the defaults."""
    if model and (stated := format_of_file(model, b"").normalisation(model)):
        return _normalised(stated)
    if (path := find_beside(model, PREPROCESSOR)) is None:
        return ImageOptions()
    config = read_config(path)
    if not {"image_mean", "image_std", "do_rescale", "rescale_factor"} & config.keys():
        return ImageOptions()  # it is for audio
    try:
        return _configured(config)
    except (TypeError, ValueError, ZeroDivisionError, FeedError) as error:
        raise FileError(path, f"its mean, deviation or scale cannot be used: {error}") from None


def _configured(config: dict[str, Any]) -> ImageOptions:
    factor = config.get("rescale_factor") or 1 / 255
    scale = 255 * (factor if config.get("do_rescale", True) else 1)

    def numbers(key: str, default: float) -> tuple[float, ...]:
        given = config.get(key) if config.get("do_normalize", True) else None
        given = default if given is None else given
        return tuple(float(x) / scale for x in (given if isinstance(given, list) else [given]))

    size = config.get("crop_size" if config.get("do_center_crop") else "size")
    sides = (size.get("height"), size.get("width")) if isinstance(size, dict) else (size, size)
    is_fixed = all(isinstance(side, int) and side > 0 for side in sides)
    return ImageOptions(
        channels="bgr" if config.get("do_flip_channel_order") else "rgb",
        mean=numbers("image_mean", 0),
        std=numbers("image_std", 1),
        size=sides if is_fixed and "max_size" not in config else (),  # type: ignore[arg-type]
    )
