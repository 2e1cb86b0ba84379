"""Where the window gets its feeds."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from opscope.engine.errors import FileError

if TYPE_CHECKING:
    from opscope.engine.graph.model import Model


def default_feeds(model: Model, path: Path | None) -> dict[str, Any]:
    """Those of `NAME.inputs.npz` beside the model, for as long as they fit it."""
    from opscope.engine.feeds.files import read_feeds

    with suppress(FileError):
        return read_feeds(defaults_file(path), model) if path else {}
    return {}


def defaults_file(model: Path) -> Path:
    return model.with_suffix(".inputs.npz")
