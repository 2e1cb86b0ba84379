"""The options that feed a model, for the subcommands that run one."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NamedTuple

import typer

from opscope.engine.errors import FeedError

if TYPE_CHECKING:
    from opscope.engine.feeds.picture_options import ImageOptions
    from opscope.engine.graph.model import Model

SAMPLE = "seeded sample data"

InputsOption = Annotated[
    Path | None,
    typer.Option(
        "--inputs", metavar="FEEDS.npz", help="Arrays by input name, or a folder of input_N.pb."
    ),
]
InputOption = Annotated[
    list[str] | None,
    typer.Option(
        "--input",
        metavar="NAME=FILE",
        help="Feed one input from .npy, .pb, an image or a WAV file. Repeatable.",
    ),
]


class Feeding(NamedTuple):
    """`sources` has, for each input, the file that it came from or `SAMPLE`."""

    feeds: dict[str, Any]
    sources: dict[str, str]

    @property
    def note(self) -> str:
        """Says which inputs were made up; empty if none was."""
        sampled = ", ".join(f"'{name}'" for name, kind in self.sources.items() if kind == SAMPLE)
        return sampled and f"using {SAMPLE} for {sampled}"


def gather_feeds(
    model: Model,
    inputs: Path | None,
    named: list[str] | None,
    images: ImageOptions | None = None,
) -> Feeding:
    """`--input` overrides `--inputs`, and what neither gives gets sample data."""
    from opscope.engine.feeds.files import read_feed, read_feeds
    from opscope.engine.feeds.samples import complete_feeds

    given = read_feeds(inputs, model) if inputs else {}
    sources = dict.fromkeys(given, str(inputs))
    files = dict(_split(text, model) for text in named or ())
    if len(files) < len(named or ()):
        raise FeedError("--input names the same input twice")
    for name, path in files.items():
        for fed, value in read_feed(path, model, name, images).items():
            if fed == name or fed not in given:
                given[fed], sources[fed] = value, str(path)
    feeds, sampled = complete_feeds(model, given)
    return Feeding(feeds, sources | dict.fromkeys(sampled, SAMPLE))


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
