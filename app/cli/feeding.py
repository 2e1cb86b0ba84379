"""The options that feed a model, for the subcommands that run one."""

from __future__ import annotations

import inspect
import os
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from opscope.engine.errors import FeedError
from opscope.engine.feeds.picture_options import ImageOptions, options_beside
from opscope.engine.feeds.sources import FeedPlan, Source, listed
from opscope.engine.feeds.typed import parse_numbers, parse_pairs

if TYPE_CHECKING:
    from opscope.engine.feeds.runs import Runs
    from opscope.engine.graph.model import Model
    from opscope.engine.session import Session


def _option(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def _count(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help, min=1, max=2**31 - 1)


@dataclass(frozen=True)
class FeedOptions:
    """Each field but the last is an option of every command that has `with_feed_options`."""

    inputs: Annotated[
        Path | None, _option("FEEDS.npz", "Arrays by input name, or a folder of input_N.pb.")
    ] = None
    input: Annotated[
        list[str] | None,
        _option(
            "NAME=FILE",
            "Feed one input from .npy, .pb, a picture or a WAV file, or from a folder of them, "
            "one run each. Repeatable.",
        ),
    ] = None
    value: Annotated[
        list[str] | None,
        _option("NAME=0.667,1,0.8", "Type an input's values. One value fills it. Repeatable."),
    ] = None
    resize: Annotated[str | None, _option("stretch|crop|pad", "For pictures.")] = None
    channels: Annotated[str | None, _option("rgb|bgr", "For pictures.")] = None
    normalise: Annotated[str | None, _option("0..1|-1..1|0..255|imagenet", "For pictures.")] = None
    mean: Annotated[str | None, _option("R,G,B", "Taken from pictures on the scale 0 to 1.")] = None
    std: Annotated[str | None, _option("R,G,B", "What pictures are then divided by.")] = None
    text: Annotated[str | None, _option("WORDS", "Fill ids, masks and positions.")] = None
    tokenizer: Annotated[
        Path | None, _option("FILE", "By default, tokenizer.json beside the model or above it.")
    ] = None
    steps: Annotated[
        int | None, _count("N", "With --text, generate N tokens. Otherwise make N runs.")
    ] = None
    chunk: Annotated[int | None, _count("N", "Cut audio into runs of N samples.")] = None
    hop: Annotated[int | None, _count("N", "Samples from one chunk to the next.")] = None
    rate: Annotated[int | None, _count("HZ", "Resample audio to this rate.")] = None
    carry: Annotated[
        list[str] | None,
        _option(
            "OUTPUT=INPUT",
            "Feed an output to that input in the next run. Repeatable. Evident pairs need no "
            "option, and 'none' turns them off.",
        ),
    ] = None
    model_path: Path | None = None

    def plan(self, model: Model) -> FeedPlan:
        files = dict(_split(text, model, "--input takes NAME=FILE") for text in self.input or ())
        values = dict(_split(text, model, "--value takes NAME=VALUES") for text in self.value or ())
        if len(files | values) < len(self.input or ()) + len(self.value or ()):
            raise FeedError("--input or --value names the same input twice")
        if "" in files.values():
            raise FeedError("--input takes NAME=FILE, and the file is missing")
        if self.tokenizer and self.text is None:
            raise FeedError("--tokenizer needs --text")
        paths = {name: Path(text).expanduser() for name, text in files.items()}
        images = self.images(paths.values())
        return FeedPlan(
            {name: Source(path, images) for name, path in paths.items()},
            self.inputs,
            values=values,
            text=self.text,
            tokenizer=self.tokenizer,
            steps=self.steps or 0,
            chunk=self.chunk or 0,
            hop=self.hop or 0,
            rate=self.rate or 0,
            carry=parse_pairs(self.carry or [], model.graph),
            model_path=self.model_path,
        )

    def images(self, paths: Iterable[Path]) -> ImageOptions:
        """The options that were given, over those of a configuration beside the model."""
        from opscope.engine.feeds.files import kind_within

        beside = options_beside(self.model_path if "image" in map(kind_within, paths) else None)
        return replace(beside, **self.picture_choices())

    def picture_choices(self) -> dict[str, Any]:
        """The fields of `ImageOptions` that were given."""
        words = {"resize": self.resize, "channels": self.channels, "normalise": self.normalise}
        changes: dict[str, Any] = {"mean": (), "std": ()} if self.normalise else {}
        changes |= {name: word.lower() for name, word in words.items() if word is not None}
        for name, text in (("mean", self.mean), ("std", self.std)):
            if text is not None:
                changes[name] = parse_numbers(text, f"--{name}")
        return changes

    def runs(self, session: Session) -> Runs:
        """`for run in feed.runs(session)` gives each `run.feeds`, with what is carried into it."""
        from opscope.engine.feeds.series import open_runs

        plan = self.plan(session.model)
        if plan.carry and not plan.is_many:
            raise FeedError("--carry needs several runs: give a folder, --chunk or --steps")
        return open_runs(session.model, plan, lambda feeds: session.run(feeds, False, True, 0))


def with_feed_options(command: Callable[..., None]) -> Callable[..., None]:
    """Typer sees the fields of `FeedOptions` in place of the command's parameter `feed`."""
    declared = inspect.signature(FeedOptions).parameters
    fields = {name: field for name, field in declared.items() if name != "model_path"}
    types = inspect.get_annotations(FeedOptions, eval_str=True)
    options = [field.replace(annotation=types[name]) for name, field in fields.items()]
    parameters = [
        parameter.replace(kind=inspect.Parameter.KEYWORD_ONLY)
        for name, own in inspect.signature(command, eval_str=True).parameters.items()
        for parameter in (options if name == "feed" else [own])
    ]

    @wraps(command)
    def gathering(**given: Any) -> None:
        feed = FeedOptions(
            **{name: given.pop(name) for name in fields}, model_path=given.get("model")
        )
        command(feed=feed, **given)

    gathering.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    gathering.__annotations__ = {each.name: each.annotation for each in parameters}
    return gathering


def _split(text: str, model: Model, usage: str) -> tuple[str, str]:
    """Both a name and a path may hold "=", and a model with one input needs no name."""
    graph = model.graph
    names = [name for name in graph.inputs if text.startswith(f"{name}=")]
    if names:
        name = max(names, key=len)
        return name, text[len(name) + 1 :].strip()
    if len(graph.required_inputs) == 1 and ("=" not in text or os.path.exists(text)):
        return next(iter(graph.required_inputs)), text
    name, equals, rest = text.partition("=")
    if not equals:
        raise FeedError(f"{usage}, and the inputs are {listed(graph.inputs)}")
    return name.strip(), rest.strip()
