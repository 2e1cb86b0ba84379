"""Where the window gets its feeds."""

from __future__ import annotations

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opscope.app.running.report import Source
from opscope.engine.errors import FileError

if TYPE_CHECKING:
    from opscope.engine.graph.model import Model


def load_feeds(
    model: Model, path: Path | None, sources: Mapping[str, Source]
) -> tuple[dict[str, Any], list[str]]:
    """The feeds, and the names of those that hold sample data. Call it on a worker."""
    from opscope.engine.feeds.files import read_feed
    from opscope.engine.feeds.samples import complete_feeds

    given = default_feeds(model, path)
    chosen = {name: source for name, source in sources.items() if name in model.graph.inputs}
    for name, source in chosen.items():
        feeds = read_feed(source.path, model, name, source.images)
        given.update({n: x for n, x in feeds.items() if n == name or n not in chosen})
    return complete_feeds(model, given)


def default_feeds(model: Model, path: Path | None) -> dict[str, Any]:
    """Those of `NAME.inputs.npz` beside the model, for as long as they fit it."""
    from opscope.engine.feeds.files import read_feeds

    with suppress(FileError):
        return read_feeds(defaults_file(path), model) if path else {}
    return {}


def defaults_file(model: Path) -> Path:
    return model.with_suffix(".inputs.npz")
