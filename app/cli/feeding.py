"""The options that feed a model, for the subcommands that run one."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opscope.engine.errors import FeedError
from opscope.engine.feeds.picture_options import ImageOptions
from opscope.engine.feeds.sources import FeedPlan, Source

if TYPE_CHECKING:
    from opscope.engine.feeds.loading import Feeding
    from opscope.engine.graph.model import Model


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


@dataclass(frozen=True)
class FeedOptions:
    """Each field is an option of every command that has `with_feed_options`."""

    inputs: Annotated[
        Path | None, _option("FEEDS.npz", "Arrays by input name, or a folder of input_N.pb.")
    ] = None
    input: Annotated[
        list[str] | None,
        _option("NAME=FILE", "Feed one input from .npy, .pb, an image or a WAV file. Repeatable."),
    ] = None
    resize: Annotated[str, _option("stretch|crop|pad", "For images.")] = "stretch"
    channels: Annotated[str, _option("rgb|bgr", "For images.")] = "rgb"
    normalise: Annotated[str, _option("0..1|-1..1|0..255|imagenet", "For images.")] = "0..1"

    def plan(self, model: Model) -> FeedPlan:
        images = ImageOptions(self.resize.lower(), self.channels.lower(), self.normalise.lower())
        files = dict(_split(text, model) for text in self.input or ())
        if len(files) < len(self.input or ()):
            raise FeedError("--input names the same input twice")
        return FeedPlan({name: Source(path, images) for name, path in files.items()}, self.inputs)

    def load(self, model: Model) -> Feeding:
        from opscope.engine.feeds.loading import load_feeds

        return load_feeds(model, self.plan(model))


def with_feed_options(
    command: Callable[..., None], without: Collection[str] = ()
) -> Callable[..., None]:
    """Typer sees the fields of `FeedOptions` in place of the command's parameter `feed`."""
    declared = inspect.signature(FeedOptions).parameters
    fields = {name: field for name, field in declared.items() if name not in without}
    types = inspect.get_annotations(FeedOptions, eval_str=True)
    options = [field.replace(annotation=types[name]) for name, field in fields.items()]
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, own in inspect.signature(command, eval_str=True).parameters.items()
        for parameter in (options if name == "feed" else [own])
    ]

    @wraps(command)
    def gathering(**given: Any) -> None:
        feed = FeedOptions(**{name: given.pop(name) for name in fields})
        command(feed=feed, **given)

    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathering


def _split(text: str, model: Model) -> tuple[str, Path]:
    """Both a name and a path may hold "=", and a model with one input needs no name."""
    graph = model.graph
    names = [name for name in graph.inputs if text.startswith(f"{name}=")]
    if names:
        name = max(names, key=len)
        return name, Path(text[len(name) + 1 :].strip()).expanduser()
    if len(graph.required_inputs) == 1 and ("=" not in text or Path(text).is_file()):
        return next(iter(graph.required_inputs)), Path(text)
    name, equals, path = text.partition("=")
    if not equals:
        raise FeedError(f"--input takes NAME=FILE, and the inputs are {', '.join(graph.inputs)}")
    return name.strip(), Path(path.strip()).expanduser()
