"""A script's feeds and options, which mean what the command line's do."""

from __future__ import annotations

import operator
import os
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from opscope.engine.errors import FeedError
from opscope.engine.feeds.conform import conform, input_layout
from opscope.engine.feeds.files import kind_within
from opscope.engine.feeds.picture_options import options_beside
from opscope.engine.feeds.sources import FeedPlan, Source
from opscope.engine.graph.model import Model

_PICTURE_OPTIONS = ("resize", "channels", "normalise", "mean", "std")
_COUNTS = ("rate", "steps", "chunk", "hop")
_OPTIONS = (*_PICTURE_OPTIONS, *_COUNTS, "text", "tokenizer", "carry")


def plan_of(
    model: Model, path: Path | None, feeds: Mapping[str, Any], options: Mapping[str, Any]
) -> FeedPlan:
    """A feed may be the path of a file or a folder. `path` is the model's."""
    if not isinstance(feeds, Mapping):
        raise FeedError(f"give files or arrays by their input's name, not {type(feeds).__name__}")
    if unknown := next((name for name in options if name not in _OPTIONS), None):
        raise FeedError(f"the option '{unknown}' is not one of {', '.join(_OPTIONS)}")
    options = {name: value for name, value in options.items() if value is not None}
    counts = {name: operator.index(options[name]) for name in _COUNTS if name in options}
    if small := next((name for name, count in counts.items() if count < 1), None):
        raise FeedError(f"{small} is 1 or more, not {counts[small]}")
    files = {name: Path(x).expanduser() for name, x in feeds.items() if is_file(model, name, x)}
    has_pictures = "image" in map(kind_within, files.values())
    images = replace(options_beside(path if has_pictures else None), **picture_choices(options))
    layouts, carry = model.graph.inputs, options.get("carry")
    return FeedPlan(
        {name: Source(file, images) for name, file in files.items()},
        given={n: conform(n, x, layouts[n]) for n, x in feeds.items() if n not in files},
        text=options.get("text"),
        tokenizer=Path(options["tokenizer"]) if "tokenizer" in options else None,
        # A script says {} for "none" and None for "the evident ones", the reverse of a plan.
        carry={} if carry is None else dict(carry) or None,
        model_path=path,
        **counts,  # type: ignore[arg-type]
    )


def is_file(model: Model, name: str, value: Any) -> bool:
    """A string is a path, unless the input takes text."""
    dtype = input_layout(model.graph, name).dtype
    takes_text = dtype is not None and dtype.hasobject
    return isinstance(value, os.PathLike) or (isinstance(value, str) and not takes_text)


def picture_choices(options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of `ImageOptions` among them."""
    changes: dict[str, Any] = {"mean": (), "std": ()} if "normalise" in options else {}
    for name in options.keys() & _PICTURE_OPTIONS:
        changes[name] = _numbers(name, options[name]) if name in ("mean", "std") else options[name]
    return changes


def _numbers(name: str, given: Any) -> tuple[float, ...]:
    try:
        return tuple(map(float, np.ravel(given)))
    except (TypeError, ValueError):
        raise FeedError(f"{name} takes a number, or one for each channel, not {given!r}") from None
